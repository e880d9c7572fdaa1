"""Runs a GEMM's main loop with the sink of kernels/tile/row_reducer.h."""

import math

from ckcupy.ops.gemm.epilogue import AuxLoad, tile_epilogue
from ckcupy.ops.gemm.hopper import HopperMainloop
from ckcupy.ops.gemm.mainloop import Mainloop, Sink
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.planner import GemmPlan, TiledPlan
from ckcupy.ops.gemm.portable import PortableMainloop
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule, WorkerLoad
from ckcupy.ops.gemm_reduce.problem import GemmReduceProblem
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.strided import divisor, divisors
from ckcupy.runtime.chips import WORD, Chip
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import Scalar, Tensor, ceil_div, round_up

MAX_LIST_REGISTERS = 32  # of a thread, for its rows' best entries
MAX_LIST_COLUMNS = 128  # of a tile; at least four lanes share a row, and each can pick among 32 terms
K_MULTIPLE = 4  # to which k is rounded up, so that nearby values share a kernel
MAX_ROUNDS = 8  # of jobs, for the sake of which the columns are split


@record
class RowSweep(Schedule):
    """A job is `row_tiles` rows of tiles, across `split_columns` columns of them."""

    row_tiles: int = 1
    split_columns: int = 1

    @property
    def splits(self) -> int:
        return ceil_div(self.columns, self.split_columns)

    @property
    def jobs(self) -> int:
        return math.prod(self._job_axes)

    def busiest(self, workers: int) -> WorkerLoad:
        tiles = ceil_div(self.jobs, workers) * self.row_tiles * self.split_columns
        return WorkerLoad(tiles * self.steps, 0, tiles)

    def scheduler(self) -> Part:
        fields: Struct = {
            "batches": divisors(self.batches[::-1]),
            "jobs": divisors(self._job_axes),
            "job_count": self.jobs,
            "columns": self.columns,
            "split_columns": self.split_columns,
            "steps": self.steps,
        }
        return Part(template("RowSweep", len(self.batches), self.row_tiles), fields, "tile/scheduler.h")

    @property
    def _job_axes(self) -> tuple[int, int, int]:
        return ceil_div(self.rows, self.row_tiles), self.splits, math.prod(self.batches)


@record
class Fused:
    """One main loop's plan for a reduced product."""

    problem: GemmReduceProblem
    mainloop: Mainloop
    chip: Chip

    def unsupported_reason(self) -> str | None:
        mainloop, product = self.mainloop, self.problem.product
        if isinstance(mainloop, PortableMainloop) and mainloop.waves[1] > 1:
            return "its waves share rows, and each must span the tile's columns"
        if isinstance(mainloop, HopperMainloop) and mainloop.cluster > 1:
            return "it has clusters"
        if reason := mainloop.unsupported_types_reason(product, self.chip):
            return reason
        if self._list_length and mainloop.cluster_tile.n > MAX_LIST_COLUMNS:
            return f"the k best can be kept of tiles that are at most {MAX_LIST_COLUMNS} wide"
        holds_two_wide_tiles = mainloop.splits_floats and mainloop.cluster_tile.n > MAX_LIST_COLUMNS // 2
        if self._list_registers > MAX_LIST_REGISTERS // (2 if holds_two_wide_tiles else 1):
            return f"the {self.problem.k} best of its rows would take {self._list_registers} registers a thread"
        return mainloop.unsupported_reason(self._form, self.chip)

    def estimate(self) -> float:
        if self.mainloop.unsupported_types_reason(self.problem.product, self.chip):
            return math.inf
        return self._cycles(self._form) if self.problem.product.n else 0

    def notes(self) -> list[str]:
        splits, copies = self._sweep(self._form).splits, GemmPlan(self._form, None).notes
        return [*copies, f"the columns are cut into {splits} splits"] if splits > 1 else copies

    def build(self, plan: PlanBuilder) -> None:
        form, sweep = self._form, self._sweep(self._form)
        states = self.problem.states(sweep.splits * (self._list_length or 1))
        if sweep.jobs:
            plan.reserve(*form.ab, states)
            for copy in form.copies:
                plan.add(copy)
            plan.launch(self.mainloop.launch(form, sweep, plan.chip, self._sink(form, sweep, states)))
        plan.add(self.problem.finishing(states))

    @property
    def _list_length(self) -> int:
        """Returns the number of entries that are kept of each row, or 0 if the row has one state."""
        return round_up(self.problem.k, K_MULTIPLE) if self.problem.is_top_k else 0

    @property
    def _row_tiles(self) -> int:
        """Returns the tiles that a block holds at once. Each of those has its own rows."""
        return self.mainloop.concurrent_tiles if isinstance(self.mainloop, HopperMainloop) else 1

    @property
    def _list_registers(self) -> int:
        entries = self._row_tiles * self.mainloop.cluster_tile.m * self._list_length
        words = entries * self.problem.reduce_op.state_bytes("u32") // WORD
        return words // self.mainloop.multiplying_threads(self.chip)

    @cached_property
    def _form(self) -> GemmProblem:
        """Returns the product, with its operands repacked if that is needed or pays."""
        product = self.problem.product
        forms = [x for x in self.mainloop.candidates(product, self.chip) if x.e == product.e]
        return min(forms, key=lambda x: (bool(self.mainloop.unsupported_reason(x, self.chip)), self._cycles(x)))

    def _cycles(self, form: GemmProblem) -> float:
        return TiledPlan(form, None, self.mainloop, self._sweep(form), self.chip).cycles

    def _sweep(self, form: GemmProblem) -> RowSweep:
        """Splits the columns so that the workers finish soonest. Starting a job costs more if it fills lists."""
        whole, workers = self.mainloop.schedule(form, self.chip), self.mainloop.workers(form, self.chip)
        sizes = whole.tile, whole.acc_dtype, whole.batches, whole.rows, whole.columns, whole.group_m, whole.steps
        unsplit = RowSweep(*sizes, row_tiles=self._row_tiles, split_columns=max(whole.columns, 1))
        counts = (max(1, rounds * workers // max(unsplit.jobs, 1)) for rounds in range(MAX_ROUNDS + 1))
        sweeps = (replace(unsplit, split_columns=ceil_div(unsplit.split_columns, count)) for count in counts)
        return min(sweeps, key=lambda x: ceil_div(x.jobs, workers) * (x.split_columns + 1 + 2 * self._list_length))

    def _sink(self, form: GemmProblem, sweep: RowSweep, states: Tensor) -> Sink:
        rows = Tensor.packed(states.name, states.buffer, states.dtype, (*form.e.shape[:-1], states.shape[-1]))
        epilogue = form.epilogue._replace(values=replace(Matrix.of(rows), shape=form.e.shape))
        terms = tile_epilogue(replace(form, epilogue=epilogue), list(map(_load, form.epilogue_inputs)))
        reduce_op = self.problem.reduce_op
        definition = template("RowReduction", terms.definition, reduce_op.definition("u32"), self._list_length)
        fields = {**terms.fields, "split_columns": divisor(sweep.split_columns * sweep.tile.n)}
        return Sink(Part(definition, fields, "tile/row_reducer.h"), [self.problem.term.definition("Formula")])


def _load(x: Matrix | Scalar) -> AuxLoad:
    if isinstance(x, Scalar):
        return AuxLoad("SCALAR")
    if x.strides[-2:] == (0, 1):
        return AuxLoad("ROW_BROADCAST")
    return AuxLoad("ELEMENTS" if x.strides[-1] else "COL_BROADCAST")
