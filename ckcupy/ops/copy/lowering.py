"""NumPy's rules for `copyto` and `ascontiguousarray`."""

from typing import Any, NamedTuple

from ckcupy.ops.call import COMPLEX, CallSpec, Fallback, Lowered
from ckcupy.ops.checks import as_mask, one_of
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.formulas import chained
from ckcupy.runtime.dtypes import CASTINGS, can_cast
from ckcupy.runtime.tensors import Tensor


class CopyOptions(NamedTuple):
    """These are a copy's options. Its formulas are the epilogue, and then the selection by `where=`."""

    casting: str  # NumPy's rule for a plain conversion; a formula's value is rounded and saturated instead

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        (source,), (formula, _), (out,) = spec.inputs, spec.formulas, spec.outs
        _check_mask(spec)
        if "c" in (source.dtype.kind, out.dtype.kind) and formula is None:
            return Fallback("copyto", COMPLEX, {}, lambda src, *rest: (rest[-1], src, self.casting, *rest[:-2]))
        if not can_cast(source.dtype, out.dtype, one_of("casting", self.casting, CASTINGS)) and formula is None:
            raise TypeError(
                f"{source.name} is {source.dtype} and {out.name} is {out.dtype}, and casting={self.casting!r} forbids "
                "that; pass casting='unsafe', or an epilogue"
            )
        return Lowered(lower_copy(source, spec.output(out.shape, out.dtype), chained(*spec.formulas)), spec.outs)


class FillOptions(NamedTuple):
    """These are the options of a copy from a scalar. The destination serves as a source, which is ignored."""

    def lower(self, spec: CallSpec) -> Lowered:
        (out,) = spec.outs
        _check_mask(spec)
        return Lowered(lower_copy(out, spec.output(out.shape, out.dtype), chained(*spec.formulas)), spec.outs)


class ContiguousOptions(NamedTuple):
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        (x,) = spec.inputs
        result = spec.output(x.shape or (1,), spec.result_type(self.dtype, x.dtype))
        if "c" in (x.dtype.kind, result.dtype.kind):
            return Fallback("ascontiguousarray", COMPLEX, {"dtype": self.dtype})
        packed = Tensor.packed(x.name, x.buffer, result.dtype, x.shape).broadcast_to(x.shape)
        if (x.dtype, x.strides) == (packed.dtype, packed.strides):
            return Fallback("ascontiguousarray", "the array is contiguous already, so nothing is copied", {})
        return Lowered(lower_copy(x, result), (result,))


def _check_mask(spec: CallSpec) -> None:
    if selection := spec.formulas[-1]:
        as_mask(selection.operands[0])
