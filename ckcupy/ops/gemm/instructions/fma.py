"""What stands in for a matrix instruction: a grid of lanes, each with a few rows of A, a few of B, and their acc."""

import functools
from dataclasses import dataclass

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.tensors import WIDEST_ACCESS

LANES_DOWN = 8


@dataclass(frozen=True)
class MultiplyAdd(Instruction):
    @property
    def acc_dtype(self) -> DType:
        return self.ab_dtype

    def body(self) -> str:
        a, b = (f"bit_cast<Array<Acc, {side}::COUNT>>({side.lower()})" for side in "AB")
        return f"multiply_add_rows<A, B, K>(acc, {a}, {b});"

    emulated_body = body


@functools.cache
def multiply_add(acc_dtype: DType, lanes: int, wave_tile: tuple[int, int], k_major: tuple[bool, bool]) -> Instruction:
    """A lane's share of each operand is as deep and as high as one 16-byte read, whichever way its lines run."""
    depth, across = WIDEST_ACCESS // acc_dtype.itemsize, lanes // LANES_DOWN
    rows, columns = (max(1, min(depth, size // n)) for size, n in zip(wave_tile, (LANES_DOWN, across), strict=True))

    def side(place: str, places: int, count: int, is_k_major: bool, own: str) -> tuple[FragmentLayout, str]:
        """Lanes take rows in turn if each is a line of its own, and else in runs."""
        row = f"{place} + {{}} * {places}" if is_k_major else f"{place} * {count} + {{}}"
        if is_k_major or count == 1:
            return FragmentLayout(
                count * depth, row.format(f"i // {depth}"), f"i % {depth}", k_vector=depth
            ), row.format(own)
        return FragmentLayout(count * depth, row.format(f"i % {count}"), f"i // {count}", row_vector=count), row.format(
            own
        )

    # Shared memory serves 16-byte reads twice as fast if lanes 1 apart, or lanes 2 apart, ask for the same.
    a, acc_row = side(f"lane // 2 % {LANES_DOWN}", LANES_DOWN, rows, k_major[0], f"i // {columns}")
    b, acc_column = side(f"(lane % 2 + lane // {2 * LANES_DOWN} * 2)", across, columns, k_major[1], f"i % {columns}")
    rate = {"f4": 128, "f8": 64, "i4": 64}.get(acc_dtype.str[1:], 16)
    return MultiplyAdd(acc_dtype, LANES_DOWN * rows, across * columns, depth, lanes, a, b, acc_row, acc_column, rate)
