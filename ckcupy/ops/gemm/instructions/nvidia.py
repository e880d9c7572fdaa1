"""NVIDIA's matrix instructions: mma.sync for a wave, from sm_80 on, and Hopper's wgmma for four waves together."""

from dataclasses import dataclass

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction, Swizzle
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, I32, DType

WGMMA_ACCUMULATORS = {F16: F32, BF16: F32, I8: I32}
WGMMA_K_BYTES = 32

_PTX_TYPES = {F16: "f16", BF16: "bf16", F32: "f32", F64: "f64", I8: "s8", I32: "s32"}
_CONSTRAINTS = {F32: "f", F64: "d", I32: "r"}


@dataclass(frozen=True)
class MmaSync(Instruction):
    def swizzle(self, *, k_major: bool) -> Swizzle:
        return Swizzle(grain=2 if self.ab_dtype == F64 else 1)

    def body(self) -> str:
        word = F64 if self.ab_dtype == F64 else I32
        a, b = (side.elements * self.ab_dtype.itemsize // word.itemsize for side in (self.a, self.b))
        acc_dtype, ab_dtype, total = (
            _registers(0, self.acc_count),
            _PTX_TYPES[self.ab_dtype],
            _PTX_TYPES[self.acc_dtype],
        )
        operands = f"{acc_dtype}, {_registers(self.acc_count, a)}, {_registers(self.acc_count + a, b)}, {acc_dtype}"
        held = "double" if word == F64 else "u32"
        inputs = [
            f'"{_CONSTRAINTS[word]}"(bit_cast<Array<{held}, {count}>>({name})[{i}])'
            for name, count in (("a", a), ("b", b))
            for i in range(count)
        ]
        return (
            f'asm("mma.sync.aligned.m{self.m}n{self.n}k{self.k}.row.col.{total}.{ab_dtype}.{ab_dtype}.{total} '
            f'{operands};"\n        : {_acc_constraints(self.acc_dtype, self.acc_count)}\n'
            f"        : {', '.join(inputs)});"
        )


_ACC_ROW, _ACC_COLUMN = "lane // 4 + i // 2 * 8", "lane % 4 * 2 + i % 2"


def _narrow(ab_dtype: DType) -> MmaSync:
    run = 4 // ab_dtype.itemsize
    k = f"lane % 4 * {run} + i % {run}"
    a = FragmentLayout(
        4 * run, f"lane // 4 + i // {run} % 2 * 8", f"{k} + i // {2 * run} * {4 * run}", run, uses_ldmatrix=True
    )
    b = FragmentLayout(2 * run, "lane // 4", f"{k} + i // {run} * {4 * run}", run, uses_ldmatrix=True)
    return MmaSync(ab_dtype, 16, 8, 8 * run, 32, a, b, _ACC_ROW, _ACC_COLUMN, rate=512 * run)


def _double(m: int) -> MmaSync:
    a, b = (FragmentLayout(rows // 8, "lane // 4 + i * 8", "lane % 4") for rows in (m, 8))
    return MmaSync(F64, m, 8, 4, 32, a, b, _ACC_ROW, _ACC_COLUMN, rate=8 * m)


_NARROW = tuple(map(_narrow, (F16, BF16, I8)))
_AMPERE, _HOPPER = (*_NARROW, _double(8)), (*_NARROW, _double(16))


def by_generation(sm: int) -> tuple[MmaSync, ...]:
    return _HOPPER if sm >= 90 else _AMPERE if sm >= 80 else ()


def wgmma_wrapper(n: int, ab_dtype: DType, *, a_k_major: bool, b_k_major: bool) -> str:
    """64 x n acc, from operands in shared memory. Only 16-bit operands may be scaled and transposed."""
    count, acc_dtype, name = n // 2, WGMMA_ACCUMULATORS[ab_dtype], _PTX_TYPES[ab_dtype]
    flags = f", 1, 1, {int(not a_k_major)}, {int(not b_k_major)}" * (ab_dtype != I8)
    return f"""CK_DEVICE void wgmma(Array<Acc, {count}>& acc, u64 a, u64 b, bool accumulate) {{
  asm volatile("{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{count + 2}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{n}k{WGMMA_K_BYTES // ab_dtype.itemsize}.{_PTX_TYPES[acc_dtype]}.{name}.{name} "
      "{_registers(0, count)}, %{count}, %{count + 1}, accumulate{flags}; }}"
      : {_acc_constraints(acc_dtype, count)}
      : "l"(a), "l"(b), "r"(int(accumulate)));
}}"""


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _acc_constraints(acc_dtype: DType, count: int) -> str:
    return ", ".join(f'"+{_CONSTRAINTS[acc_dtype]}"(acc.items[{i}])' for i in range(count))
