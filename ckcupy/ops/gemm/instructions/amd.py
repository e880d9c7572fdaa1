"""AMD's matrix instructions: MFMA on CDNA's 64 lanes, and WMMA on RDNA's 32. All give 16 x 16 acc."""

from dataclasses import dataclass

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction, Swizzle
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, DType

_PASSED_AS = {F16: "_Float16", BF16: "short", F32: "float", F64: "double"}


@dataclass(frozen=True)
class Builtin(Instruction):
    name: str

    def swizzle(self, *, k_major: bool) -> Swizzle:
        """LDS serves 128 bytes at once: those of 16 lanes that read 8 each, or of 32 that read fewer."""
        if k_major:
            return Swizzle(unit=max(8, self.a.k_vector * self.ab_dtype.itemsize))
        return Swizzle(grain=4 if self.ab_dtype == F32 else 1)

    def body(self) -> str:
        acc_dtype = "bit_cast<NativeVector<Acc, ACC_COUNT>>(acc)"
        a, b = (f"bit_cast<{self._operand_type()}>({operand})" for operand in "ab")
        if self.name.startswith("mfma"):
            arguments = f"{a}, {b}, {acc_dtype}, 0, 0, 0"
        else:  # integers come with their signedness, and do not saturate
            arguments = f"true, {a}, true, {b}, {acc_dtype}, false" if self.ab_dtype == I8 else f"{a}, {b}, {acc_dtype}"
        call = f"__builtin_amdgcn_{self.name}({arguments})"
        return f"acc = bit_cast<Accumulators>({call if self.lanes == 64 else f'kept_in_register({call})'});"

    def _operand_type(self) -> str:
        count = self.a.elements
        if self.ab_dtype == I8:
            return f"i{8 * count}" if self.name.startswith("mfma") else f"NativeVector<i32, {count // 4}>"
        return _PASSED_AS[self.ab_dtype] if count == 1 else f"NativeVector<{_PASSED_AS[self.ab_dtype]}, {count}>"


def _mfma(name: str, ab_dtype: DType, k: int, cycles: int) -> Builtin:
    held = k // 4
    side = FragmentLayout(held, row="lane % 16", k=f"lane // 16 * {held} + i", k_vector=held)
    acc_row = "lane // 16 + i * 4" if ab_dtype == F64 else "lane // 16 * 4 + i"
    return Builtin(ab_dtype, 16, 16, k, 64, side, side, acc_row, "lane % 16", 4 * 256 * k // cycles, f"mfma_{name}")


def _wmma(name: str, ab_dtype: DType, side: FragmentLayout, acc_row: str, cycles: int) -> Builtin:
    return Builtin(ab_dtype, 16, 16, 16, 32, side, side, acc_row, "lane % 16", 4 * 4096 // cycles, f"wmma_{name}")


def _rdna3(name: str, ab_dtype: DType) -> Builtin:
    """Both halves of a wave hold the whole of A and B."""
    side = FragmentLayout(16, row="lane % 16", k="i", k_vector=16 // ab_dtype.itemsize)
    return _wmma(f"{name}_w32", ab_dtype, side, "i * 2 + lane // 16", 32)


def _rdna4(name: str, ab_dtype: DType) -> Builtin:
    run = 8 // ab_dtype.itemsize
    side = FragmentLayout(8, row="lane % 16", k=f"lane // 16 * {run} + i % {run} + i // {run} * 8", k_vector=run)
    return _wmma(f"{name}_w32_gfx12", ab_dtype, side, "lane // 16 * 8 + i", 8 * ab_dtype.itemsize)


def _cdna2(cycles: int) -> tuple[Builtin, ...]:
    return (
        _mfma("f32_16x16x16f16", F16, 16, cycles),
        _mfma("f32_16x16x16bf16_1k", BF16, 16, cycles),
        _mfma("f32_16x16x4f32", F32, 4, 32),
        _mfma("f64_16x16x4f64", F64, 4, 32),
    )


_INT8 = _mfma("i32_16x16x16i8", I8, 16, 32)
_CDNA1 = (
    _mfma("f32_16x16x16f16", F16, 16, 32),
    _mfma("f32_16x16x8bf16", BF16, 8, 32),
    _mfma("f32_16x16x4f32", F32, 4, 32),
    _INT8,
)
_CDNA3 = *_cdna2(cycles=16), _mfma("i32_16x16x32_i8", I8, 32, 16)
_WMMA = {"f32_16x16x16_f16": F16, "f32_16x16x16_bf16": BF16, "i32_16x16x16_iu8": I8}

BY_CHIP: dict[str, tuple[Builtin, ...]] = {
    "gfx908": _CDNA1,
    "gfx90a": (*_cdna2(cycles=32), _INT8),
    **dict.fromkeys(("gfx942", "gfx950"), _CDNA3),
    **dict.fromkeys(("gfx1100", "gfx1101", "gfx1102"), tuple(_rdna3(*entry) for entry in _WMMA.items())),
    **dict.fromkeys(("gfx1200", "gfx1201"), tuple(_rdna4(*entry) for entry in _WMMA.items())),
}
