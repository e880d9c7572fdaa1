"""The record that describes a matrix instruction, and the C++ struct that is generated from it.

A record says which matrix element a lane holds as element `i` of each fragment. It does so in expressions that read the
same in Python and, with `//` as `/`, in C++. The kernel's addressing and the emulator's arithmetic both come from them.
"""

import functools
from typing import NamedTuple

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F32, F64, I32, DType, is_float
from ckcupy.runtime.program import cpp
from ckcupy.runtime.records import record


class FragmentLayout(NamedTuple):
    """The lane layout of the A operand, or of B taken as N x K."""

    dtype: DType
    elements: int  # in one lane
    row: str
    k: str
    k_vector: int = 1  # how many neighbours along K are neighbours in the fragment too
    row_vector: int = 1  # the same, for neighbouring rows
    uses_ldmatrix: bool = False  # whether each register is part of 8 lines of 16 bytes, as ldmatrix reads them
    has_transposed_read: bool = False  # whether gfx950's ds_read_b64_tr_b16 can read it from lines that cross K

    @property
    def bytes(self) -> int:
        return self.elements * self.dtype.itemsize


class Swizzle(NamedTuple):
    """The last two parameters of `SharedTile` in kernels/tile/shared_tile.h."""

    unit: int = 16
    grain: int = 1


@record
class Instruction:
    """An instruction with which `lanes` threads add A (m x k) times B (k x n) to their accumulators."""

    acc_dtype: DType
    m: int
    n: int
    k: int
    lanes: int
    a: FragmentLayout
    b: FragmentLayout
    acc_row: str
    acc_column: str
    rate: int  # the multiply-adds that one compute unit does in a cycle, roughly

    @property
    def acc_count(self) -> int:
        return self.m * self.n // self.lanes

    def swizzle(self, operand: FragmentLayout, *, k_major: bool) -> Swizzle:
        """Returns the swizzle with which a wave reads that operand's fragments with no bank conflict."""
        return Swizzle()

    def definition(self, chip: Chip, name: str = "Mma") -> str:
        """Returns the C++ struct that kernels/tile/ takes as its `Mma` parameter."""
        return _definition(self, chip.emulated, name)

    def _write_definition(self, is_emulated: bool, name: str) -> str:
        return f"""struct {name} {{
  static constexpr int M = {self.m}, N = {self.n}, K = {self.k}, THREADS = {self.lanes}, ACC_COUNT = {self.acc_count};
  using Acc = {cpp(self.acc_dtype)};
  using Accumulators = Array<Acc, ACC_COUNT>;
{_fragment_struct("A", self.m, self.a)}
{_fragment_struct("B", self.n, self.b)}
  {_layout_function("acc_row", self.acc_row)}
  {_layout_function("acc_column", self.acc_column)}

  static CK_DEVICE void multiply_add(Accumulators& acc, {self.parameters()}) {{
    {self.emulated_body(name) if is_emulated else self.body()}
  }}
}};"""

    def parameters(self) -> str:
        return f"const Bits<{self.a.bytes}>& a, const Bits<{self.b.bytes}>& b"

    def body(self) -> str:
        raise NotImplementedError

    def emulated_body(self, name: str = "Mma") -> str:
        a, b = (f"convert_all<Acc>(bit_cast<Array<{x}::Element, {x}::COUNT>>({x.lower()}))" for x in "AB")
        return f"emulate_mma<{name}>(acc, {a}, {b});"


_definition = functools.lru_cache(256)(Instruction._write_definition)


def usual_accumulator(dtype: DType) -> DType:
    """Returns the type in which both makers' instructions accumulate products of this type."""
    return F64 if dtype == F64 else F32 if is_float(dtype) else I32


def _layout_function(name: str, expression: str) -> str:
    return f"static CK_DEVICE constexpr u32 {name}(u32 lane, u32 i) {{ return {expression.replace('//', '/')}; }}"


def _fragment_struct(name: str, rows: int, layout: FragmentLayout) -> str:
    return f"""  struct {name} {{
    using Element = {cpp(layout.dtype)};
    static constexpr int ROWS = {rows}, COUNT = {layout.elements};
    static constexpr int K_VEC = {layout.k_vector}, ROW_VEC = {layout.row_vector};
    static constexpr bool USES_LDMATRIX = {cpp(layout.uses_ldmatrix)};
    static constexpr bool HAS_TRANSPOSED_READ = {cpp(layout.has_transposed_read)};
    {_layout_function("row", layout.row)}
    {_layout_function("k", layout.k)}
  }};"""
