"""AMD's matrix instructions: MFMA on CDNA's 64 lanes, and WMMA on RDNA's 32. All have 16 x 16 accumulators."""

from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction, Swizzle, usual_accumulator
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, DType
from ckcupy.runtime.occupancy import SIMDS
from ckcupy.runtime.records import record, replace

_PASSED_AS = {F16: "_Float16", BF16: "short", F32: "float", F64: "double"}


@record
class Builtin(Instruction):
    name: str

    def swizzle(self, operand: FragmentLayout, *, k_major: bool) -> Swizzle:
        """Returns the swizzle for LDS, which serves 16 lanes at once if each reads 8 bytes, or 32 that read fewer."""
        if k_major:
            return Swizzle(unit=max(8, operand.k_vector * operand.dtype.itemsize))
        return Swizzle(grain=4 if operand.dtype == F32 else 2 if operand.has_transposed_read else 1)

    def body(self) -> str:
        acc = "bit_cast<NativeVector<Acc, ACC_COUNT>>(acc)"
        a, b = f"bit_cast<{self._native_type(self.a)}>(a)", f"bit_cast<{self._native_type(self.b)}>(b)"
        if self.name.startswith("mfma"):
            arguments = f"{a}, {b}, {acc}, 0, 0, 0"
        else:  # integers come with their signedness, and do not saturate
            arguments = f"true, {a}, true, {b}, {acc}, false" if self.a.dtype == I8 else f"{a}, {b}, {acc}"
        call = f"__builtin_amdgcn_{self.name}({arguments})"
        return f"acc = bit_cast<Accumulators>({call if self.lanes == 64 else f'kept_in_register({call})'});"

    def _native_type(self, operand: FragmentLayout) -> str:
        dtype, count = operand.dtype, operand.elements
        if dtype == I8:
            is_scalar = self.name.startswith("mfma") and count <= 8
            return f"i{8 * count}" if is_scalar else f"NativeVector<i32, {count // 4}>"
        if self.name.endswith("x32_bf16"):
            return f"NativeVector<__bf16, {count}>"
        return _PASSED_AS[dtype] if count == 1 else f"NativeVector<{_PASSED_AS[dtype]}, {count}>"


def _square(name: str, lanes: int, k: int, operand: FragmentLayout, acc_row: str, cycles: int) -> Builtin:
    acc_dtype, rate = usual_accumulator(operand.dtype), SIMDS * 16 * 16 * k // cycles
    return Builtin(acc_dtype, 16, 16, k, lanes, operand, operand, acc_row, "lane % 16", rate, name)


def _mfma(name: str, dtype: DType, k: int, cycles: int) -> Builtin:
    count = k // 4
    operand = FragmentLayout(dtype, count, row="lane % 16", k=f"lane // 16 * {count} + i", k_vector=count)
    acc_row = "lane // 16 + i * 4" if dtype == F64 else "lane // 16 * 4 + i"
    return _square(f"mfma_{name}", 64, k, operand, acc_row, cycles)


def _rdna3(name: str, dtype: DType) -> Builtin:
    """Returns RDNA 3's WMMA, in which each half of a wave holds the whole of A and B."""
    operand = FragmentLayout(dtype, 16, row="lane % 16", k="i", k_vector=16 // dtype.itemsize)
    return _square(f"wmma_{name}_w32", 32, 16, operand, "i * 2 + lane // 16", 32)


def _rdna4(name: str, dtype: DType) -> Builtin:
    vector = 8 // dtype.itemsize
    k = f"lane // 16 * {vector} + i % {vector} + i // {vector} * 8"
    operand = FragmentLayout(dtype, 8, row="lane % 16", k=k, k_vector=vector)
    return _square(f"wmma_{name}_w32_gfx12", 32, 16, operand, "lane // 16 * 8 + i", 8 * dtype.itemsize)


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
_CDNA4 = tuple(
    replace(record, a=(operand := record.a._replace(has_transposed_read=record.a.dtype.itemsize == 2)), b=operand)
    for record in (
        *_CDNA3,
        _mfma("f32_16x16x32_f16", F16, 32, 16),
        _mfma("f32_16x16x32_bf16", BF16, 32, 16),
        _mfma("i32_16x16x64_i8", I8, 64, 16),
    )
)
_RDNA3_CHIPS = "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"
_WMMA = {"f32_16x16x16_f16": F16, "f32_16x16x16_bf16": BF16, "i32_16x16x16_iu8": I8}

# Of two instructions for the same types, the wider comes later.
BY_CHIP: dict[str, tuple[Builtin, ...]] = {
    "gfx908": _CDNA1,
    "gfx90a": (*_cdna2(cycles=32), _INT8),
    **dict.fromkeys(("gfx940", "gfx941", "gfx942"), _CDNA3),
    "gfx950": _CDNA4,
    **dict.fromkeys(_RDNA3_CHIPS, tuple(_rdna3(*entry) for entry in _WMMA.items())),
    **dict.fromkeys(("gfx1200", "gfx1201"), tuple(_rdna4(*entry) for entry in _WMMA.items())),
}
