"""Plain multiply-adds, described as if they were a matrix instruction.

The lanes of a wave form a grid. Each lane holds a few rows of A, a few rows of B, and their product's accumulators.
"""

import functools

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction
from ckcupy.runtime.chips import WORD, Chip
from ckcupy.runtime.dtypes import F32, F64, I32, DType
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import WIDEST_ACCESS

LANES_M = 8
MOST_ACCUMULATORS = 128

# The multiply-adds of one compute unit in a cycle. AMD multiplies integers at a quarter of the rate of floats.
_NVIDIA_RATES = {F32: 128, F64: 64, I32: 64}
_CDNA_RATES = {F32: 64, F64: 32, I32: 16}
_RDNA_RATES = {F32: 128, F64: 8, I32: 32}


@record
class MultiplyAdd(Instruction):
    def body(self) -> str:
        a, b = (f"bit_cast<Array<Acc, {operand}::COUNT>>({operand.lower()})" for operand in "AB")
        return f"multiply_add_rows<A, B, K>(acc, {a}, {b});"

    def emulated_body(self, name: str = "Mma") -> str:
        return self.body()


@functools.cache
def multiply_add(dtype: DType, chip: Chip, wave_tile: tuple[int, int], k_major: tuple[bool, bool]) -> Instruction:
    """Returns the record in which a lane's fragments are one 16-byte read long, both along K and along the rows.

    Beside the most accumulators that a lane can hold, there is room for only half of that K.
    """
    k, lanes_n = WIDEST_ACCESS // dtype.itemsize, chip.lanes // LANES_M
    rows, columns = (max(1, min(k, size // n)) for size, n in zip(wave_tile, (LANES_M, lanes_n), strict=True))
    if dtype.itemsize == WORD and wave_tile[0] * wave_tile[1] >= MOST_ACCUMULATORS * chip.lanes:
        k //= 2

    def operand(place: str, places: int, count: int, is_k_major: bool, own: str) -> tuple[FragmentLayout, str]:
        """Returns a layout, and the accumulator's. Lanes take K-major rows in turn, and other rows in vectors."""
        row = f"{place} + {{}} * {places}" if is_k_major else f"{place} * {count} + {{}}"
        if is_k_major or count == 1:
            layout = FragmentLayout(dtype, count * k, row.format(f"i // {k}"), f"i % {k}", k_vector=k)
        else:
            layout = FragmentLayout(dtype, count * k, row.format(f"i % {count}"), f"i // {count}", row_vector=count)
        return layout, row.format(own)

    # Shared memory serves 16-byte reads twice as fast if lanes 1 apart, or lanes 2 apart, ask for the same address.
    a, acc_row = operand(f"lane // 2 % {LANES_M}", LANES_M, rows, k_major[0], f"i // {columns}")
    b, acc_column = operand(f"(lane % 2 + lane // {2 * LANES_M} * 2)", lanes_n, columns, k_major[1], f"i % {columns}")
    shape = LANES_M * rows, lanes_n * columns, k
    return MultiplyAdd(dtype, *shape, chip.lanes, a, b, acc_row, acc_column, _rate(dtype, chip))


def _rate(dtype: DType, chip: Chip) -> int:
    if dtype == F32 and 70 <= chip.sm <= 80:
        return _NVIDIA_RATES[F32] // 2  # Volta, Turing and the A100 have half as many lanes for it
    rates = _NVIDIA_RATES if not chip.is_amd else _CDNA_RATES if chip.lanes == 64 else _RDNA_RATES
    return rates.get(dtype, rates[I32] // 4)
