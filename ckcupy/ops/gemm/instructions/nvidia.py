"""NVIDIA's matrix instructions: mma.sync for a warp, from sm_75 on, and Hopper's wgmma for a warpgroup."""

import functools

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction, Swizzle, usual_accumulator
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, I32, DType
from ckcupy.runtime.program import template
from ckcupy.runtime.records import record, replace

WGMMA_TYPES = F16, BF16, I8
WGMMA_M, WGMMA_K_BYTES, WARPGROUP_THREADS = 64, 32, 128

_PTX_TYPES = {F16: "f16", BF16: "bf16", F32: "f32", F64: "f64", I8: "s8", I32: "s32"}
_CONSTRAINTS = {F32: "f", F64: "d", I32: "r"}
_ACC_ROW, _ACC_COLUMN = "lane // 4 + i // 2 * 8", "lane % 4 * 2 + i % 2"


@record
class MmaSync(Instruction):
    def swizzle(self, operand: FragmentLayout, *, k_major: bool) -> Swizzle:
        return Swizzle(grain=2 if operand.dtype == F64 else 1)

    def body(self) -> str:
        a, b = _fragment_constraints("a", self.a), _fragment_constraints("b", self.b)
        acc = _registers(0, self.acc_count)
        operands = f"{acc}, {_registers(self.acc_count, len(a))}, {_registers(self.acc_count + len(a), len(b))}, {acc}"
        types = _ptx_types(self.acc_dtype, self.a.dtype, self.b.dtype, self.acc_dtype)
        return f"""asm("mma.sync.aligned.m{self.m}n{self.n}k{self.k}.row.col.{types} {operands};"
        : {_acc_constraints(self)}
        : {", ".join(a + b)});"""


@record
class Wgmma(Instruction):
    """B comes from shared memory, through a matrix descriptor. So does A, unless it is in registers."""

    a_k_major: bool
    b_k_major: bool
    a_in_registers: bool

    def parameters(self) -> str:
        return f"{f'const Bits<{self.a.bytes}>&' if self.a_in_registers else 'u64'} a, u64 b, bool accumulate"

    def body(self) -> str:
        a = _fragment_constraints("a", self.a) if self.a_in_registers else ['"l"(a)']
        first, b = self.acc_count, self.acc_count + len(a)
        transposes = [not self.b_k_major] if self.a_in_registers else [not self.a_k_major, not self.b_k_major]
        flags = "" if self.a.dtype == I8 else ", 1, 1" + "".join(f", {int(x)}" for x in transposes)
        types = _ptx_types(self.acc_dtype, self.a.dtype, self.b.dtype)
        operands = f"{_registers(0, first)}, {_registers(first, len(a)) if self.a_in_registers else f'%{first}'}, %{b}"
        return f"""asm volatile("{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{b + 1}, 0;"
        "wgmma.mma_async.sync.aligned.m{self.m}n{self.n}k{self.k}.{types} "
        "{operands}, accumulate{flags}; }}"
        : {_acc_constraints(self)}
        : {", ".join(a)}, "l"(b), "r"(int(accumulate)));"""

    def emulated_body(self, name: str = "Mma") -> str:
        return f"{template('emulate_wgmma', name, self.a_k_major, self.b_k_major)}(acc, a, b, accumulate);"


def _narrow(dtype: DType) -> MmaSync:
    vector = 4 // dtype.itemsize
    k = f"lane % 4 * {vector} + i % {vector}"
    a_row, a_k = f"lane // 4 + i // {vector} % 2 * 8", f"{k} + i // {2 * vector} * {4 * vector}"
    a = FragmentLayout(dtype, 4 * vector, a_row, a_k, vector, uses_ldmatrix=True)
    b = FragmentLayout(
        dtype, 2 * vector, "lane // 4", f"{k} + i // {vector} * {4 * vector}", vector, uses_ldmatrix=True
    )
    return MmaSync(usual_accumulator(dtype), 16, 8, 8 * vector, 32, a, b, _ACC_ROW, _ACC_COLUMN, rate=512 * vector)


def _turing(dtype: DType) -> MmaSync:
    """Returns Turing's instruction, which has half the K of Ampere's, and for int8 half the rows too."""
    ampere = _narrow(dtype)
    m = 8 if dtype == I8 else 16
    a, b = ampere.a._replace(elements=ampere.a.elements * m // 32), ampere.b._replace(elements=ampere.b.elements // 2)
    return replace(ampere, m=m, k=ampere.k // 2, a=a, b=b, rate=ampere.rate // 2)


def _double(m: int) -> MmaSync:
    a, b = (FragmentLayout(F64, rows // 8, "lane // 4 + i * 8", "lane % 4") for rows in (m, 8))
    return MmaSync(F64, m, 8, 4, 32, a, b, _ACC_ROW, _ACC_COLUMN, rate=8 * m)


@functools.cache
def wide_double(*, b_k_major: bool) -> MmaSync:
    """Returns Hopper's float64 instruction with a K of 16.

    Lanes may take K in any order that is the same for A and B. This order reads TMA's tiles of B with no bank conflict.
    """
    k = "lane % 4 * 4 + {0}" if b_k_major else "lane % 4 * 2 + {0} % 2 + {0} // 2 * 8"
    a = FragmentLayout(F64, 8, "lane // 4 + i % 2 * 8", k.format("i // 2"))
    b = FragmentLayout(F64, 4, "lane // 4", k.format("i"), k_vector=2)
    return replace(_double(16), k=16, a=a, b=b)


_NARROW = tuple(map(_narrow, (F16, BF16, I8)))
_TURING = _turing(F16), _turing(I8)
_AMPERE, _HOPPER = (*_NARROW, _double(8)), (*_NARROW, _double(16))


def by_generation(sm: int) -> tuple[MmaSync, ...]:
    return _HOPPER if sm >= 90 else _AMPERE if sm >= 80 else _TURING if sm >= 75 else ()


@functools.cache
def wgmma(
    n: int, dtype: DType, *, a_k_major: bool = True, b_k_major: bool = True, a_in_registers: bool = False
) -> Wgmma:
    """Returns the wgmma of n columns. Each warp has 16 rows, in mma.sync's layout. int8 operands must be K-major."""
    warp = _narrow(dtype)
    first_row = "lane // 32 * 16 + "
    return Wgmma(
        *(warp.acc_dtype, WGMMA_M, n, WGMMA_K_BYTES // dtype.itemsize, WARPGROUP_THREADS),
        a=warp.a._replace(row=first_row + warp.a.row.replace("lane", "lane % 32")),
        b=warp.b._replace(elements=0),
        acc_row=first_row + "lane % 32 // 4 + i // 2 % 2 * 8",
        acc_column="lane % 4 * 2 + i // 4 * 8 + i % 2",
        rate=2 * warp.rate,
        a_k_major=a_k_major,
        b_k_major=b_k_major,
        a_in_registers=a_in_registers,
    )


def _ptx_types(*dtypes: DType) -> str:
    return ".".join(_PTX_TYPES[dtype] for dtype in dtypes)


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _fragment_constraints(name: str, layout: FragmentLayout) -> list[str]:
    word, held = (F64, "double") if layout.dtype == F64 else (I32, "u32")
    count = layout.bytes // word.itemsize
    return [f'"{_CONSTRAINTS[word]}"(bit_cast<Array<{held}, {count}>>({name})[{i}])' for i in range(count)]


def _acc_constraints(instruction: Instruction) -> str:
    return ", ".join(f'"+{_CONSTRAINTS[instruction.acc_dtype]}"(acc.items[{i}])' for i in range(instruction.acc_count))
