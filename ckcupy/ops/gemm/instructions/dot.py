"""AMD's dot products, v_dot2_f32_f16 and v_dot4_i32_i8, for the chips that have no matrix instructions.

They are described as one instruction with 16 x 16 accumulators. The lanes of a wave form a grid, and each holds 8 bytes
of a few rows of A and of B.
"""

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction, Swizzle, usual_accumulator
from ckcupy.runtime.dtypes import F16, I8, DType
from ckcupy.runtime.records import record

SIDE, LANES_M, ROW_BYTES = 16, 8, 8


@record
class DotProduct(Instruction):
    def swizzle(self, operand: FragmentLayout, *, k_major: bool) -> Swizzle:
        return Swizzle(unit=ROW_BYTES) if k_major else Swizzle()

    def body(self) -> str:
        return "dot_rows<A, B, K>(acc, a, b);"

    def emulated_body(self, name: str = "Mma") -> str:
        return self.body()


def _dot_product(dtype: DType, lanes: int) -> DotProduct:
    k, lanes_n = ROW_BYTES // dtype.itemsize, lanes // LANES_M
    rows, columns = SIDE // LANES_M, SIDE // lanes_n
    row, column = f"lane // {lanes_n} + {{}} * {LANES_M}", f"lane % {lanes_n} + {{}} * {lanes_n}"
    a = FragmentLayout(dtype, rows * k, row.format(f"i // {k}"), f"i % {k}", k_vector=k)
    b = FragmentLayout(dtype, columns * k, column.format(f"i // {k}"), f"i % {k}", k_vector=k)
    acc_row, acc_column = row.format(f"i // {columns}"), column.format(f"i % {columns}")
    rate = {64: 64, 32: 128}[lanes] * 4 // dtype.itemsize
    return DotProduct(usual_accumulator(dtype), SIDE, SIDE, k, lanes, a, b, acc_row, acc_column, rate)


_RDNA_CHIPS = "gfx1011", "gfx1012", *(f"gfx103{digit}" for digit in range(7))

BY_CHIP = {
    name: tuple(_dot_product(dtype, lanes) for dtype in (F16, I8))
    for names, lanes in ((("gfx906",), 64), (_RDNA_CHIPS, 32))
    for name in names
}
