"""The matrix instructions, one record each, and the C++ wrappers that are generated from them.

A record says which matrix element a lane holds in slot `i` of each operand, in expressions that read the same in
Python and, with `//` as `/`, in C++. The kernel's addressing and the emulator's arithmetic both come from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BF16, F16, DType
from ckcupy.runtime.program import cpp


class Side(NamedTuple):
    """The A operand, or B as N x K."""

    elements: int  # in a lane
    row: str
    k: str
    k_run: int  # neighbours along K that lie in neighbouring slots
    in_matrices: bool = False  # each register is an 8x8 matrix, as NVIDIA's ldmatrix reads them


@dataclass(frozen=True)
class Instruction:
    """D += A B for one wave, where D is m x n."""

    m: int
    n: int
    k: int
    lanes: int
    a: Side
    b: Side
    sum_row: str
    sum_column: str
    rate: int  # multiply-adds that one unit does in a cycle, roughly

    @property
    def sum_count(self) -> int:
        return self.m * self.n // self.lanes

    def wrapper(self, element: DType, chip: Chip) -> str:
        """`struct Mma`, the portable kernel's whole view of the instruction."""
        return f"""struct Mma {{
  static constexpr int M = {self.m}, N = {self.n}, K = {self.k}, SUM_COUNT = {self.sum_count};
  using Sums = Array<Sum, SUM_COUNT>;
{_side("A", self.m, self.a)}
{_side("B", self.n, self.b)}
  {_layout("sum_row", self.sum_row)}
  {_layout("sum_column", self.sum_column)}

  static CK_DEVICE void multiply_add(Sums& sums, const Bits<{self.a.elements * element.itemsize}>& a, \
const Bits<{self.b.elements * element.itemsize}>& b) {{
    {self._body(element, chip)}
  }}
}};"""

    def _body(self, element: DType, chip: Chip) -> str:
        """Unless a subclass has something better, the emulator's."""
        a, b = (
            f"convert_all<Sum>(bit_cast<Array<{cpp(element)}, {side.elements}>>({name}))"
            for name, side in (("a", self.a), ("b", self.b))
        )
        return f"emulate_mma<Mma>(sums, {a}, {b});"


@dataclass(frozen=True)
class Mfma(Instruction):
    builtins: Mapping[DType, tuple[str, str]]  # each element type's builtin, and the type that it is passed as

    def _body(self, element: DType, chip: Chip) -> str:
        if chip.emulated:
            return super()._body(element, chip)
        builtin, passed_as = self.builtins[element]
        a, b = (f"bit_cast<NativeVector<{passed_as}, {self.a.elements}>>({name})" for name in "ab")
        sums = "bit_cast<NativeVector<Sum, SUM_COUNT>>(sums)"
        return f"sums = bit_cast<Sums>(__builtin_amdgcn_{builtin}({a}, {b}, {sums}, 0, 0, 0));"


@dataclass(frozen=True)
class MmaSync(Instruction):
    def _body(self, element: DType, chip: Chip) -> str:
        if chip.emulated:
            return super()._body(element, chip)
        a, b = (side.elements * element.itemsize // 4 for side in (self.a, self.b))
        sums = _registers(0, self.sum_count)
        operands = f"{sums}, {_registers(self.sum_count, a)}, {_registers(self.sum_count + a, b)}, {sums}"
        inputs = [f'"r"({name}.words[{i}])' for name, count in (("a", a), ("b", b)) for i in range(count)]
        return (
            f'asm("mma.sync.aligned.m{self.m}n{self.n}k{self.k}.row.col.f32.{cpp(element)}.{cpp(element)}.f32 '
            f'{operands};"\n        : {_sum_constraints(self.sum_count)}\n        : {", ".join(inputs)});'
        )


@dataclass(frozen=True)
class MultiplyAdd(Instruction):
    """No matrix instruction at all: each lane has one row of A, one of B, and their one sum."""

    def _body(self, element: DType, chip: Chip) -> str:
        return "multiply_add_rows(sums[0], bit_cast<Array<Sum, K>>(a), bit_cast<Array<Sum, K>>(b));"


_MFMA_SIDE = Side(4, row="lane % 16", k="lane // 16 * 4 + i", k_run=4)
MFMA_16X16X16 = Mfma(
    16, 16, 16, lanes=64, a=_MFMA_SIDE, b=_MFMA_SIDE, sum_row="lane // 16 * 4 + i", sum_column="lane % 16", rate=512,
    builtins={F16: ("mfma_f32_16x16x16f16", "_Float16"), BF16: ("mfma_f32_16x16x16bf16_1k", "short")},
)  # fmt: skip
MMA_16X8X16 = MmaSync(
    16, 8, 16, lanes=32,
    a=Side(8, row="lane // 4 + i // 2 % 2 * 8", k="lane % 4 * 2 + i % 2 + i // 4 * 8", k_run=2, in_matrices=True),
    b=Side(4, row="lane // 4", k="lane % 4 * 2 + i % 2 + i // 2 * 8", k_run=2, in_matrices=True),
    sum_row="lane // 4 + i // 2 * 8", sum_column="lane % 4 * 2 + i % 2", rate=1024,
)  # fmt: skip

MATRIX_ELEMENTS = F16, BF16
_MFMA_CHIPS = "gfx90a", "gfx942"


def matrix_instruction(chip: Chip) -> Instruction | None:
    """The chip's instruction for 16-bit floats. A chip that is not known to have one gets none."""
    return MFMA_16X16X16 if chip.name in _MFMA_CHIPS else MMA_16X8X16 if chip.sm >= 80 else None


def multiply_add(chip: Chip, sums: DType) -> Instruction:
    """Stands in for a matrix instruction. It is as deep as one 16-byte read."""
    across, depth = chip.lanes // 8, 16 // sums.itemsize
    row, column = f"lane // {across}", f"lane % {across}"
    a, b = (Side(depth, row=index, k="i", k_run=depth) for index in (row, column))
    return MultiplyAdd(8, across, depth, chip.lanes, a, b, row, column, rate=256 // sums.itemsize)


WGMMA_K = 16


def wgmma_wrapper(n: int, element: DType, *, a_k_major: bool, b_k_major: bool) -> str:
    """Hopper's instruction for a warpgroup: 64 x n x 16, on operands in shared memory."""
    count, flags = n // 2, f"1, 1, {int(not a_k_major)}, {int(not b_k_major)}"  # the scales of A and B; transposes
    return f"""CK_DEVICE void wgmma(Array<Sum, {count}>& sums, u64 a, u64 b, bool accumulate) {{
  asm volatile("{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{count + 2}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{n}k{WGMMA_K}.f32.{cpp(element)}.{cpp(element)} "
      "{_registers(0, count)}, %{count}, %{count + 1}, accumulate, {flags}; }}"
      : {_sum_constraints(count)}
      : "l"(a), "l"(b), "r"(int(accumulate)));
}}"""


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _sum_constraints(count: int) -> str:
    return ", ".join(f'"+f"(sums.items[{i}])' for i in range(count))


def _layout(name: str, expression: str) -> str:
    return f"static CK_DEVICE u32 {name}(u32 lane, u32 i) {{ return {expression.replace('//', '/')}; }}"


def _side(name: str, rows: int, side: Side) -> str:
    return f"""  struct {name} {{
    static constexpr int ROWS = {rows}, COUNT = {side.elements}, K_RUN = {side.k_run};
    static constexpr bool IN_MATRICES = {cpp(side.in_matrices)};
    {_layout("row", side.row)}
    {_layout("k", side.k)}
  }};"""
