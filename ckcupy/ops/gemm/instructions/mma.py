"""What the portable kernel must know of an instruction.

A record says which matrix element a lane holds in slot `i` of each operand, in expressions that read the same in
Python and, with `//` as `/`, in C++. The kernel's addressing and the emulator's arithmetic both come from them.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F32, F64, I32, DType, is_float
from ckcupy.runtime.program import cpp


class FragmentLayout(NamedTuple):
    """The A operand, or B as N x K."""

    elements: int  # in a lane
    row: str
    k: str
    k_vector: int = 1  # neighbours along K that lie in neighbouring slots
    row_vector: int = 1  # likewise, down the rows
    uses_ldmatrix: bool = False  # each register is part of 8 lines of 16 bytes, as NVIDIA's ldmatrix reads them


class Swizzle(NamedTuple):
    """As in kernels/gemm/portable/shared_tile.h."""

    unit: int = 16
    grain: int = 1


@dataclass(frozen=True)
class Instruction:
    """D += A B for one wave, where D is m x n."""

    ab_dtype: DType
    m: int
    n: int
    k: int
    lanes: int
    a: FragmentLayout
    b: FragmentLayout
    acc_row: str
    acc_column: str
    rate: int  # multiply-adds that one unit does in a cycle, roughly

    @property
    def acc_dtype(self) -> DType:
        return F64 if self.ab_dtype == F64 else F32 if is_float(self.ab_dtype) else I32

    @property
    def acc_count(self) -> int:
        return self.m * self.n // self.lanes

    def swizzle(self, *, k_major: bool) -> Swizzle:
        """That lets a wave read its fragments with no bank conflict."""
        return Swizzle()

    def wrapper(self, chip: Chip) -> str:
        """`struct Mma`, the portable kernel's whole view of the instruction."""
        a_bytes, b_bytes = (side.elements * self.ab_dtype.itemsize for side in (self.a, self.b))
        return f"""struct Mma {{
  static constexpr int M = {self.m}, N = {self.n}, K = {self.k}, ACC_COUNT = {self.acc_count};
  using Accumulators = Array<Acc, ACC_COUNT>;
{_side("A", self.m, self.a)}
{_side("B", self.n, self.b)}
  {_layout("acc_row", self.acc_row)}
  {_layout("acc_column", self.acc_column)}

  static CK_DEVICE void multiply_add(Accumulators& acc, const Bits<{a_bytes}>& a, const Bits<{b_bytes}>& b) {{
    {self.emulated_body() if chip.emulated else self.body()}
  }}
}};"""

    def body(self) -> str:
        raise NotImplementedError

    def emulated_body(self) -> str:
        a, b = (
            f"convert_all<Acc>(bit_cast<Array<{cpp(self.ab_dtype)}, {side}::COUNT>>({side.lower()}))" for side in "AB"
        )
        return f"emulate_mma<Mma>(acc, {a}, {b});"


def _layout(name: str, expression: str) -> str:
    return f"static CK_DEVICE u32 {name}(u32 lane, u32 i) {{ return {expression.replace('//', '/')}; }}"


def _side(name: str, rows: int, side: FragmentLayout) -> str:
    return f"""  struct {name} {{
    static constexpr int ROWS = {rows}, COUNT = {side.elements}, K_VEC = {side.k_vector}, ROW_VEC = {side.row_vector};
    static constexpr bool USES_LDMATRIX = {cpp(side.uses_ldmatrix)};
    {_layout("row", side.row)}
    {_layout("k", side.k)}
  }};"""
