"""DeviceScan, which configures kernels/scan/scan.hip."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce import io
from ckcupy.ops.registry import register
from ckcupy.ops.scan.lowering import make_scan_call
from ckcupy.ops.scan.problem import ScanProblem
from ckcupy.ops.strided import Access, Axis, Grid
from ckcupy.ops.thread_map import ReduceDims, ThreadMap, VectorizedDims
from ckcupy.runtime.chips import LINE_BYTES, REGISTER_FILE, WORD, Chip
from ckcupy.runtime.dtypes import F64, is_float
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, next_power_of_two

MAX_BATCH = 8  # a thread's vectors in one tile
ROW_BYTES, COLUMN_BYTES = 128, 64  # of a thread's running totals, if the lines are contiguous and if they are not
LEAST_TILES = 16  # that each thread should walk through, if a line of narrow vectors is given several waves
ENOUGH_BLOCKS = 4  # for each compute unit
SPLIT_BLOCKS = 128  # for each compute unit; with so many, all units finish at nearly the same time
OTHER_REGISTERS = 44  # that a thread needs beside its running totals and its carries, if the totals have four bytes
# These three are estimates, and not fitted.
TILE_CYCLES, LAUNCH_CYCLES, UNIT_BYTES_PER_CYCLE = 2000, 4000, 18
RESULT, CARRIES, POSITIONS = 1, 2, 3  # the places of their strides in each axis, after the input's


@register
class DeviceScan(DeviceOperation[ScanProblem]):
    """One instance of a running sum or product.

    Args:
        method: With "blockwise", one block walks along the whole of a line. With "multiblock", a line is split. Each
            split is first totalled, so the input is read twice, but no block waits for another.
        threads: The number of threads in a block.
    """

    problem_type = ScanProblem
    name_format: ClassVar = {"method": ("blockwise", "multiblock"), "threads": "threads"}

    def __init__(self, *, method: str = "blockwise", threads: int = 256) -> None:
        self.method = one_of("method", method, self.name_format["method"])
        self.threads = one_of("threads", threads, (64, 128, 256, 512))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceScan"]:
        return cls(method="blockwise"), cls(method="multiblock")

    @staticmethod
    def make_argument(x: Array, out: Array, op: str = "sum", axis: Any = None, dtype: Any = None) -> Argument[Any]:
        """Returns the argument for `ck.cumsum` if `op` is "sum", and for `ck.cumprod` if it is "prod"."""
        return Argument.of(make_scan_call(x, out, op, axis, dtype))

    def estimate(self, problem: ScanProblem, chip: Chip) -> float:
        thread_map = self._thread_map(problem, chip)
        steps = thread_map.split_items // (thread_map.reduced_threads * thread_map.batch)
        moved = problem.x.distinct_bytes + problem.writes[0].distinct_bytes
        scanning = max(steps * TILE_CYCLES, moved / chip.compute_units / UNIT_BYTES_PER_CYCLE)
        totalling = 2 * LAUNCH_CYCLES + problem.x.distinct_bytes / chip.compute_units / UNIT_BYTES_PER_CYCLE
        return LAUNCH_CYCLES + scanning + (totalling if thread_map.splits > 1 else 0)

    def notes(self, problem: ScanProblem, chip: Chip) -> list[str]:
        return ["x is first copied to a workspace"] if problem.flattening else []

    def build(self, problem: ScanProblem, plan: PlanBuilder) -> None:
        if problem.flattening:
            plan.add(problem.flattening)
        thread_map, carries = self._thread_map(problem, plan.chip), problem.writes[0]  # which one split never reads
        if thread_map.splits > 1:
            length = thread_map.split_items * (thread_map.dims.vector.length if thread_map.dims.is_rowwise else 1)
            totalling, scanning = problem.carries(thread_map.splits, length)
            plan.add(totalling)
            plan.add(scanning)
            carries = scanning.x
        plan.launch(_launch(problem, replace(thread_map, dims=_dims(problem, carries)), carries))

    def _thread_map(self, problem: ScanProblem, chip: Chip) -> ThreadMap:
        dims = _dims(problem, problem.writes[0])
        thread_bytes = ROW_BYTES if dims.is_rowwise else COLUMN_BYTES
        most = min(MAX_BATCH, max(1, thread_bytes // (dims.vector.length * dims.unvectorized.state_bytes)))
        batch = min(most, next_power_of_two(dims.reduced_items))
        least_lines = max(1, self.threads // next_power_of_two(ceil_div(dims.reduced_items, batch)))
        wanted = self._contiguous_lines(dims, batch, chip) if dims.is_rowwise else self._neighbouring_lines(dims, chip)
        lines = max(least_lines, wanted)
        whole = ThreadMap(dims, self.threads, lines, 1, batch)
        return (
            whole.split(ceil_div(SPLIT_BLOCKS * chip.compute_units, whole.tiles))
            if self.method == "multiblock"
            else whole
        )

    def _contiguous_lines(self, dims: VectorizedDims, batch: int, chip: Chip) -> int:
        """Returns the contiguous lines that a block takes, which are several if their vectors are narrow.

        Fewer threads on each line then exchange fewer totals, and leave less of its last tile empty.
        """
        if dims.vector_bytes >= WIDEST_ACCESS:
            return 1
        threads = max(chip.lanes, next_power_of_two(ceil_div(dims.reduced_items, LEAST_TILES * batch)))
        return min(max(1, self.threads // threads), _most_lines(dims, chip))

    def _neighbouring_lines(self, dims: VectorizedDims, chip: Chip) -> int:
        """Returns the vectors of lines that a block takes: at least a cache line, and more if blocks remain many."""
        wanted = max(LINE_BYTES // dims.vector_bytes, _most_lines(dims, chip))
        return min(self.threads, next_power_of_two(dims.kept_items), wanted)


def _most_lines(dims: VectorizedDims, chip: Chip) -> int:
    """Returns the most lines that a block may take, if there are to be enough blocks."""
    return next_power_of_two(dims.kept_items // (2 * ENOUGH_BLOCKS * chip.compute_units) or 1)


def _dims(problem: ScanProblem, carries: Tensor) -> VectorizedDims:
    x, state_bytes = problem.x, problem.reduce_op.term.itemsize
    return VectorizedDims.of(
        ReduceDims.of(x.shape, (x.ndim - 1,), [x], [problem.writes[0], carries, None], state_bytes)
    )


def _launch(problem: ScanProblem, thread_map: ThreadMap, carries: Tensor) -> Launch:
    dims, op, threads = thread_map.dims, problem.reduce_op, thread_map.threads
    carry_op = op._replace(term=F64) if is_float(op.term) else op
    source = io.source([problem.x], problem.term, dims, POSITIONS)
    result = Access.of(problem.writes[0], RESULT, dims.vector, [*dims.kept, *dims.reduced])
    carried = Access.of(carries, CARRIES, dims.kept_vector, [*dims.kept, Axis(2, dims.unvectorized.reduced[0].strides)])
    grid = Grid.of(thread_map.tiles * thread_map.splits, threads, dims.kept_items + threads, 2 * problem.x.shape[-1])
    shared_bytes = threads * op.term.itemsize * (thread_map.batch if dims.is_rowwise else dims.vector.length)
    totals = thread_map.batch * dims.vector.length + dims.kept_vector.length
    registers = (OTHER_REGISTERS + totals) * op.term.itemsize // WORD
    program = Program(
        entry="scan",
        file="scan/scan.hip",
        threads=threads,
        blocks_per_unit=max(1, REGISTER_FILE // (registers * threads)),
        headers=["reduce/io.h"],
        code=[problem.term.definition("TermFormula")],
        definitions={
            **thread_map.definitions(grid, shared_bytes),
            "BATCH": thread_map.batch,
            "ReduceOp": op.definition(grid.index_type),
            "CarryOp": carry_op.definition(grid.index_type),
            "Source": source.definition,
            "Carries": carried.accessor(0, carry_op.term),
            "Result": result.accessor(0, op.term),
        },
    )
    arrays = {"source": source.fields, "carries": carried.fields(), "result": result.fields()}
    return Launch(program, grid.blocks, shared_bytes, {**thread_map.fields(), **arrays})
