"""The stand-ins for a fused function's arrays. Their operators are those of a formula's values."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.tracer import NoSuchAttributeError, Value, cupy_name, refusal
from ckcupy.fusion.graph import View
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.source import Line, users_frame
from ckcupy.ops.call import StandIn
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.tensors import Shape

if TYPE_CHECKING:
    from ckcupy.fusion.tracing.recorder import Recorder

DO_IT_OUTSIDE = "do that outside the fused function, and pass the result in"

# The methods that are the NumPy functions of the same names.
_METHODS = {
    *("all", "any", "argmax", "argmin", "astype", "clip", "conj", "conjugate", "copy", "cumprod", "cumsum"),
    *("diagonal", "dot", "max", "mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum"),
    *("swapaxes", "take", "trace", "var"),
}

_CHECKED_BY_CUPY = "all", "any", "real", "imag"


@dataclass(eq=False)
class Storage:
    """The memory that an array shares with its views.

    Attributes:
        node: Its present version.
        frame: A layout of all its elements, if they lie side by side.
        is_private: Whether no other storage has the same node, so that it may be written to in place.
        home: For an argument's, the last version that lies in the caller's memory.
        spare: The last version of the buffer that a stencil has moved it out of, and that the next step reuses.
        changed: The only part in which the spare buffer differs from the present one, if that is known.
    """

    node: int
    frame: Layout | None
    is_private: bool = False
    home: int | None = None
    spare: int | None = None
    changed: Layout | None = None


def _function(name: str, *, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *more: self.tape.apply(name, (*more, self) if is_reflected else (self, *more), {})


class Traced(Value, StandIn):
    """What all stand-ins for arrays share."""

    tape: Any  # a Recorder
    shape: Shape

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Passes for a CuPy array in those of CuPy's functions that only check that before they call a method."""
        caller = sys._getframe(1)
        is_checked = caller.f_code.co_name in _CHECKED_BY_CUPY and caller.f_globals["__name__"].startswith("cupy.")
        return sys.modules["cupy"].ndarray if is_checked else type(self)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: int(np.prod(self.shape)))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T, mT = property(_function("transpose")), property(_function("matrix_transpose"))
    __matmul__, __rmatmul__ = _function("matmul"), _function("matmul", is_reflected=True)
    __getitem__, __setitem__ = _function("getitem"), _function("setitem")

    def __imatmul__(self, other: Any) -> Any:  # type: ignore[misc]
        return self.become(self @ other)

    def __len__(self) -> int:  # type: ignore[override]
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    __bool__ = refusal(
        "the function asks whether an array is true (if, while, and, or, not, max, min), which only the device knows; "
        "use np.where, &, |, ~, np.maximum or np.minimum, or return the array and decide outside"
    )
    __float__ = __int__ = __index__ = __complex__ = item = tolist = get = refusal(
        "the function turns an array into a Python number, which only the device knows; use NumPy's functions on it "
        "(np.exp, not math.exp), or return it and convert it outside"
    )
    __array__ = refusal(
        "the function passes a traced array to something that needs a real one, such as np.asarray, np.float32, or an "
        "index or an assignment of an array that is no argument; leave that call out, use a method such as .astype or "
        ".round, pass that array in, or make it with np.zeros_like(x, shape=...)"
    )

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *more, **options: self.tape.apply(name, (self, *more), options)
        raise NoSuchAttributeError(f"the function uses .{name}, which cannot be traced; {DO_IT_OUTSIDE}")

    def astype(self, *more: Any, **options: Any) -> Any:
        return self.tape.apply("astype", (self, *more), options)

    def copy(self, order: str = "C") -> Any:
        return self.tape.apply("copy", (self, order), {})

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return self.tape.apply("reshape", (self, shape[0] if len(shape) == 1 else shape, order), {})

    def transpose(self, *axes: Any) -> Any:
        return self.tape.apply("transpose", (self, axes[0] if len(axes) == 1 else axes or None), {})

    def fill(self, value: Any) -> None:
        self[...] = value

    def become(self, other: Any) -> Any:
        return self.tape.apply("update", (self, other), {})

    def _apply(self, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        return self.tape.apply(name, arguments, options)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *arguments: Any, **options: Any) -> Any:
        return self._apply(kernel.name if kernel.name == "cupy_copy" else cupy_name(kernel), arguments, options)

    # `cupy.copyto` looks at these three.
    @property
    def flags(self) -> SimpleNamespace:
        layout = self.real.layout._replace(offset=0)
        orders = (Layout.packed(self.shape, tuple(range(self.ndim))[::step]) for step in (1, -1))
        return SimpleNamespace(**dict(zip(("c_contiguous", "f_contiguous"), map(layout.__eq__, orders), strict=True)))

    data = property(lambda self: SimpleNamespace(array=self, copy_from_async=lambda src, _: self.fill(src.array)))
    device = property(lambda self: self.tape.target.xp.empty(0).device)


class TracedArray(Traced):
    """Stands in for an array of real numbers.

    Attributes:
        is_scalar: Whether NumPy would have a scalar here, which an in-place operator replaces and does not change.
    """

    def __init__(
        self, tape: "Recorder", storage: Storage, dtype: DType, layout: Layout, *, is_writable: bool = True
    ) -> None:
        self.tape, self.storage, self.type, self.layout = tape, storage, ValueType(dtype), layout
        self.shape, self.is_writable, self.is_scalar = layout.shape, is_writable, False

    @property
    def elements(self) -> View:
        """Returns what it holds now."""
        return View(self.storage.node, self.dtype, self.layout)

    def at(self, layout: Layout, *, is_writable: bool = True) -> "TracedArray":
        """Returns another view of its memory. A scalar shares its memory with nothing."""
        storage = Storage(self.storage.node, self.storage.frame) if self.is_scalar else self.storage
        view = TracedArray(self.tape, storage, self.dtype, layout, is_writable=self.is_writable and is_writable)
        view.is_scalar = self.is_scalar and not layout.shape
        return view

    def conj(self) -> "TracedArray":
        """Returns itself, as NumPy's method does for real numbers."""
        return self

    @property
    def real(self) -> "TracedArray":
        return self

    @property
    def imag(self) -> Any:
        return np.zeros_like(self)


class TracedComplex(Traced):
    """Stands in for a complex array, as a pair of real ones."""

    def __init__(self, real: TracedArray, imag: TracedArray) -> None:
        self.parts = real, imag
        self.tape, self.shape, self.type = real.tape, real.shape, ValueType(np.result_type(real.dtype, np.complex64))

    real = property(lambda self: self.parts[0], lambda self, value: self.parts[0].fill(value))
    imag = property(lambda self: self.parts[1], lambda self, value: self.parts[1].fill(value))


class TracedSelection(Traced):
    """Stands in for `x[mask]`, whose first axis has a length that only the device knows.

    Attributes:
        values: All the elements that the mask chooses among. The mask's axes come first.
    """

    def __init__(self, values: Any, mask: TracedArray) -> None:
        self.tape, self.type, self.values, self.mask = values.tape, values.type, values, mask
        self.line = Line.of(users_frame(self.tape.frame))

    def of(self, values: Any) -> "TracedSelection":
        """Returns the selection that its mask makes of other values."""
        return TracedSelection(values, self.mask)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            f"the function indexes by a mask, and only the device knows the size of the result in line "
            f"{self.line.number}; reduce that result, assign it through the same mask, or use np.where"
        )

    def __repr__(self) -> str:
        return f"<traced {self.dtype} selection of an array of shape {self.values.shape}>"

    shape, __array__ = property(refuse), refuse
    ndim = property(lambda self: self.values.ndim - self.mask.ndim + 1)
    broadcast_mask = property(lambda self: self.mask[(..., *[None] * (self.ndim - 1))])
    real, imag = property(_function("real")), property(_function("imag"))


def refuse_call(name: str) -> NoReturn:
    raise TraceError(f"the function calls {name}, which cannot be traced; {DO_IT_OUTSIDE}")
