"""NVIDIA's matrix instructions: mma.sync for a wave, from sm_80 on, and Hopper's wgmma for four waves together."""

from dataclasses import dataclass

from ckcupy.ops.gemm.instructions.record import Instruction, Side, Swizzle
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, I32, DType

WGMMA_SUMS = {F16: F32, BF16: F32, I8: I32}
WGMMA_K_BYTES = 32

_PTX_TYPES = {F16: "f16", BF16: "bf16", F32: "f32", F64: "f64", I8: "s8", I32: "s32"}
_CONSTRAINTS = {F32: "f", F64: "d", I32: "r"}


@dataclass(frozen=True)
class MmaSync(Instruction):
    def swizzle(self, *, k_major: bool) -> Swizzle:
        return Swizzle(grain=2 if self.element == F64 else 1)

    def body(self) -> str:
        word = F64 if self.element == F64 else I32
        a, b = (side.elements * self.element.itemsize // word.itemsize for side in (self.a, self.b))
        sums, element, total = _registers(0, self.sum_count), _PTX_TYPES[self.element], _PTX_TYPES[self.sums]
        operands = f"{sums}, {_registers(self.sum_count, a)}, {_registers(self.sum_count + a, b)}, {sums}"
        held = "double" if word == F64 else "u32"
        inputs = [
            f'"{_CONSTRAINTS[word]}"(bit_cast<Array<{held}, {count}>>({name})[{i}])'
            for name, count in (("a", a), ("b", b))
            for i in range(count)
        ]
        return (
            f'asm("mma.sync.aligned.m{self.m}n{self.n}k{self.k}.row.col.{total}.{element}.{element}.{total} '
            f'{operands};"\n        : {_sum_constraints(self.sums, self.sum_count)}\n        : {", ".join(inputs)});'
        )


_SUM_ROW, _SUM_COLUMN = "lane // 4 + i // 2 * 8", "lane % 4 * 2 + i % 2"


def _narrow(element: DType) -> MmaSync:
    run = 4 // element.itemsize
    k = f"lane % 4 * {run} + i % {run}"
    a = Side(4 * run, f"lane // 4 + i // {run} % 2 * 8", f"{k} + i // {2 * run} * {4 * run}", run, in_matrices=True)
    b = Side(2 * run, "lane // 4", f"{k} + i // {run} * {4 * run}", run, in_matrices=True)
    return MmaSync(element, 16, 8, 8 * run, 32, a, b, _SUM_ROW, _SUM_COLUMN, rate=512 * run)


def _double(m: int) -> MmaSync:
    a, b = (Side(rows // 8, "lane // 4 + i * 8", "lane % 4") for rows in (m, 8))
    return MmaSync(F64, m, 8, 4, 32, a, b, _SUM_ROW, _SUM_COLUMN, rate=8 * m)


_NARROW = tuple(map(_narrow, (F16, BF16, I8)))
_AMPERE, _HOPPER = (*_NARROW, _double(8)), (*_NARROW, _double(16))


def by_generation(sm: int) -> tuple[MmaSync, ...]:
    return _HOPPER if sm >= 90 else _AMPERE if sm >= 80 else ()


def wgmma_wrapper(n: int, element: DType, *, a_k_major: bool, b_k_major: bool) -> str:
    """64 x n sums, from operands in shared memory. Only 16-bit operands may be scaled and transposed."""
    count, sums, name = n // 2, WGMMA_SUMS[element], _PTX_TYPES[element]
    flags = f", 1, 1, {int(not a_k_major)}, {int(not b_k_major)}" * (element != I8)
    return f"""CK_DEVICE void wgmma(Array<Sum, {count}>& sums, u64 a, u64 b, bool accumulate) {{
  asm volatile("{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{count + 2}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{n}k{WGMMA_K_BYTES // element.itemsize}.{_PTX_TYPES[sums]}.{name}.{name} "
      "{_registers(0, count)}, %{count}, %{count + 1}, accumulate{flags}; }}"
      : {_sum_constraints(sums, count)}
      : "l"(a), "l"(b), "r"(int(accumulate)));
}}"""


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _sum_constraints(sums: DType, count: int) -> str:
    return ", ".join(f'"+{_CONSTRAINTS[sums]}"(sums.items[{i}])' for i in range(count))
