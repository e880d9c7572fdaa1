"""DevicePermute, which configures kernels/copy/permute.hip and transpose.hip."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ckcupy.epilogues.formula import bind
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.call import Call, CallSpec
from ckcupy.ops.checks import one_of
from ckcupy.ops.copy.problem import CopyProblem, lower_copy
from ckcupy.ops.copy.tiling import COLUMN, DESTINATION, LINE_BYTES, ROW, PatchAccess, Sides, Tiling
from ckcupy.ops.formulas import chained
from ckcupy.ops.strided import Grid, count, counter, divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BF16, F16, F32, DType
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

METHODS = "direct", "registers", "shared"
CASTINGS = "no", "equiv", "safe", "same_kind", "unsafe"
SECTOR_BYTES = 32


class DevicePermute(DeviceOperation[CopyProblem]):
    """One instance of a copy between any two layouts, which may convert the type or apply a formula.

    Args:
        method: "direct" moves one vector of neighbouring elements in each thread. The other two are for layouts that
            are contiguous along different axes: "registers" transposes a small patch in each thread, and "shared"
            transposes a tile in each block's shared memory.
        threads: The number of threads in a block.
    """

    problem_type = CopyProblem
    name_format: ClassVar = {"method": METHODS, "threads": "threads"}

    def __init__(self, *, method: str = "direct", threads: int = 256) -> None:
        self.method = one_of("method", method, METHODS)
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DevicePermute"]:
        return tuple(cls(method=method) for method in METHODS)

    @staticmethod
    def make_argument(
        src: Array, dst: Array, casting: str = "same_kind", *, epilogue: Any = None
    ) -> Argument[CopyProblem]:
        """Returns the argument for `dst[...] = epilogue(src)`. To permute, pass a transposed view of either array."""
        return Argument.of(Call(lower_copyto, ("src",), (src,), (bind(epilogue),), (dst,), (casting,), ("dst",)))

    def unsupported_reason(self, problem: CopyProblem, chip: Chip) -> str | None:
        if self.method == "direct":
            return None
        sides = Sides(problem)
        if not sides.is_transposing:
            return "the source and the destination are contiguous along the same axis"
        return (
            "the array to transpose is an operand of the formula"
            if self.method == "shared" and sides.source != 1
            else None
        )

    def estimate(self, problem: CopyProblem, chip: Chip) -> float:
        """Counts sectors, of which an access costs a whole one however little of it is used."""
        sides = Sides(problem)
        tiling = self._tiling(sides)
        size, source_size = (sides.tensors[number].dtype.itemsize for number in (DESTINATION, sides.source))
        written, read = (PatchAccess.of(sides.tensors[x], x, tiling).bytes_at_once for x in (DESTINATION, sides.source))
        slots = count(tiling.axes) * tiling.down.length * tiling.across.length
        if self.method == "shared":
            per_element = max(size + source_size, 6) * 1.1
        elif self.method == "registers":
            per_element = size * max(1, WIDEST_ACCESS / written) + source_size * max(1, WIDEST_ACCESS / 2 / read)
        else:
            # The lines that a block reads in part serve its other threads, if the destination's rows are short.
            is_scattered = sides.is_transposing and tiling.columns * size > LINE_BYTES / 4
            per_element = max(size + (SECTOR_BYTES if is_scattered else source_size), 8 if sides.is_transposing else 0)
        return slots * per_element / chip.compute_units / 18

    def launches(self, problem: CopyProblem, chip: Chip) -> Sequence[Launch]:
        sides = Sides(problem)
        tiling, is_shared = self._tiling(sides), self.method == "shared"
        destination, *inputs = (PatchAccess.of(x, number, tiling) for number, x in enumerate(sides.tensors))
        accessors = (x.accessor(number, problem.formula.inputs[number], tiling) for number, x in enumerate(inputs))
        items, rows, columns = count(tiling.axes), tiling.down.length, tiling.across.length
        grid = Grid.of(items if is_shared else ceil_div(items, self.threads), self.threads, items)
        size = sides.tensors[1].dtype.itemsize
        shared_bytes = rows * (columns * size + max(size, 4)) if is_shared else 0
        program = Program(
            entry=f"permute_{self.method}",
            file="copy/transpose.hip" if is_shared else "copy/permute.hip",
            threads=self.threads,
            blocks_per_unit=max(1, 512 // self.threads),
            headers=["copy/patch.h"],
            code=[problem.formula.definition("Formula")],
            definitions={
                "THREADS": self.threads,
                "SHARED_BYTES": shared_bytes,
                "Index": grid.index_type,
                "RANK": len(tiling.axes),
                "ROWS": rows,
                "COLUMNS": columns,
                "Destination": destination.accessor(0, problem.destination.dtype, tiling),
                "Inputs": template("List", *accessors),
            },
        )
        parameters = (
            divisors(axis.length for axis in tiling.axes),
            (items, tiling.rows, tiling.columns),
            *(counter(number, tiling.across, tiling.axes) for number in (ROW, COLUMN)),
            *(x.fields() for x in (destination, *inputs)),
        )
        return [Launch(program, grid.blocks, shared_bytes, parameters)]

    def _tiling(self, sides: Sides) -> Tiling:
        return {"direct": sides.in_vectors, "registers": sides.in_patches, "shared": sides.in_tiles}[self.method]()


def lower_copyto(spec: CallSpec, casting: str) -> CopyProblem:
    """`casting` is NumPy's rule for a plain conversion. A formula's value is rounded and saturated instead."""
    (source,), (formula, *_), (out,) = spec.inputs, spec.formulas, spec.outs
    if not _can_cast(source.dtype, out.dtype, one_of("casting", casting, CASTINGS)) and formula is None:
        raise TypeError(
            f"{source.name} is {source.dtype} and {out.name} is {out.dtype}, and casting={casting!r} forbids that; "
            "pass casting='unsafe', or an epilogue"
        )
    return lower_copy(source, spec.output(out.shape, out.dtype), chained(*spec.formulas))


def _can_cast(source: DType, destination: DType, casting: Any) -> bool:
    """bfloat16 is a float like the others: it holds what float16 does of the integers, and float32 holds it."""
    if source == destination or casting in ("no", "equiv"):
        return source == destination
    if casting == "safe" and destination == BF16:
        return source.itemsize == 1
    return bool(np.can_cast(F32 if source == BF16 else source, F16 if destination == BF16 else destination, casting))
