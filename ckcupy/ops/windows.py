"""Computes the sizes of a window that slides over images of one to three spatial axes, by PyTorch's rules."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ckcupy.ops.checks import integer, integers, one_of
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.tensors import Scalar, Shape, Tensor, ceil_div, format_sizes

SPATIAL_LETTERS = {1: "W", 2: "HW", 3: "DHW"}  # by the number of spatial axes
ANY_RANK = {"channels_last": "N{}C", "channels_first": "NC{}"}
LAYOUTS = *ANY_RANK, *(form.format(letters) for letters in SPATIAL_LETTERS.values() for form in ANY_RANK.values())
SLICE_NAMES = "planes", "rows", "columns"


class WindowDim(NamedTuple):
    """These sizes say how a window slides along one spatial axis of an image."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    outputs: int

    @classmethod
    def pointwise(cls, length: int) -> "WindowDim":
        """Returns the window of one tap, which takes each pixel as it is."""
        return cls(length, 1, 1, 1, 0, 0, length)

    @property
    def reach(self) -> int:
        """Returns a bound on the magnitude of any tap's coordinate."""
        return abs(self.before) + self.length + self.outputs * self.stride + self.taps * abs(self.dilation)

    def fields(self, step: int) -> Struct:
        """Returns the `WindowDim` of kernels/core/window.h. `step` is the distance in memory between two pixels."""
        sizes = {"length": self.length, "taps": self.taps, "stride": self.stride, "dilation": self.dilation}
        return {**sizes, "padding": self.before, "step": step}


WindowDims = tuple[WindowDim, ...]  # the outermost axis first


class Window(NamedTuple):
    """Each of a window's options has one value for each spatial axis, or one for all of them."""

    taps: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[Shape, ...] | str

    @classmethod
    def of(cls, taps: Any, stride: Any, dilation: Any, padding: Any) -> "Window":
        sizes = map(read_sizes, ("window", "stride", "dilation"), (taps, stride, dilation))
        return cls(next(sizes), next(sizes), next(sizes), _read_padding(padding))

    def dims(self, lengths: Shape, *, ceil_mode: bool = False) -> WindowDims:
        """Returns how it slides over an image of those lengths."""
        sides = zip(SLICE_NAMES[-len(lengths) :], lengths, self._sides(len(lengths)), strict=True)
        return tuple(side.dim(name, length, ceil_mode) for name, length, side in sides)

    def input_lengths(self, outputs: Shape, output_padding: Shape) -> Shape:
        """Returns the lengths of a transposed convolution's result, from which this window would give `outputs`."""
        extras = _for_each_axis("output_padding", output_padding, len(outputs))
        return tuple(map(_Side.input_length, self._sides(len(outputs)), outputs, extras))

    def _sides(self, rank: int) -> list["_Side"]:
        padding = (self.padding,) if isinstance(self.padding, str) else self.padding
        options = {"window": self.taps, "stride": self.stride, "dilation": self.dilation, "padding": padding}
        return list(map(_Side, *(_for_each_axis(name, values, rank) for name, values in options.items())))


class _Side(NamedTuple):
    """These are a window's options along one axis."""

    taps: int
    stride: int
    dilation: int
    padding: Shape | str

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def dim(self, name: str, length: int, ceil_mode: bool) -> WindowDim:
        taps, stride, dilation, padding = self
        if isinstance(padding, str):
            total = max(0, (ceil_div(length, stride) - 1) * stride + self.span - length) if padding == "same" else 0
            padding = total // 2, total - total // 2
        before, after = padding
        room = before + length + after - self.span
        outputs = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (outputs - 1) * stride >= before + length:  # no window starts past the image
            outputs -= 1
        if outputs < 1 or length < 1:
            raise ValueError(
                f"the window spans {self.span} {name}, but the padded image has "
                f"{before} + {length} + {after}; use a smaller window, or more padding"
            )
        return WindowDim(length, taps, stride, dilation, before, after, outputs)

    def input_length(self, outputs: int, extra: int) -> int:
        if extra >= (1 if self.padding == "same" else self.stride):
            raise ValueError(f"output_padding is {extra}; it must be below the stride, and 0 with padding='same'")
        if self.padding == "same":
            return outputs * self.stride
        cut = 0 if isinstance(self.padding, str) else sum(self.padding)
        if outputs < 1 or (length := (outputs - 1) * self.stride + self.span + extra - cut) < 1:
            raise ValueError(f"an axis of x has length {outputs}, which leaves no pixel after padding {self.padding}")
        return length


class ImageLayout(NamedTuple):
    """The letters of a call's axes, such as "NCDHW". A kernel sees the channels last, and at least two spatial axes."""

    letters: str

    @classmethod
    def of(cls, layout: Any, rank: int) -> "ImageLayout | None":
        """Reads `layout=`. One that names no axes gets that many spatial axes, or gives None if there is none such."""
        if (name := one_of("layout", layout, LAYOUTS)) not in ANY_RANK:
            return cls(name)
        return cls(ANY_RANK[name].format(SPATIAL_LETTERS[rank])) if rank in SPATIAL_LETTERS else None

    @property
    def rank(self) -> int:
        return len(self.letters) - 2

    @property
    def order(self) -> Shape:
        """Returns the axes of N, of the spatial letters and of C."""
        return _order_of(self.letters)

    def lengths(self, name: str, shape: Shape) -> Shape:
        """Returns the lengths of an array in that order. One with no batch axis is a batch of one."""
        if len(self.letters) - len(shape) not in (0, 1):
            raise ValueError(f"{name} has shape {shape}, but it must have the axes {self.letters}, or those without N")
        return tuple(map((1, *shape)[-len(self.letters) :].__getitem__, self.order))

    def shape(self, lengths: Shape, ndim: int) -> Shape:
        """Undoes `lengths`, for an array of so many axes."""
        return tuple(lengths[self.order.index(axis)] for axis in range(len(lengths)))[-ndim:]

    def for_kernel(self, x: Tensor) -> Tensor:
        """Returns images or filters with their channels last. A signal becomes an image of one row."""
        x = (x if x.ndim == len(self.letters) else x.with_new_axis(0)).permuted(self.order)
        return x.with_new_axis(1) if self.rank == 1 else x

    def require_channel_axis(self, operands: Iterable[Tensor | Scalar]) -> None:
        """Refuses a 1-D operand if the channels come first, as it would broadcast along W and not along them."""
        for x in operands:
            if self.letters[1] == "C" and isinstance(x, Tensor) and x.ndim == 1:
                raise ValueError(
                    f"{x.name} has one axis, which in {self.letters} would run along W; "
                    f"for channels, pass b[:{', None' * self.rank}]"
                )


def kernel_dims(dims: WindowDims) -> WindowDims:
    """Returns a window over the spatial axes that `ImageLayout.for_kernel` gives."""
    return dims if len(dims) > 1 else (WindowDim.pointwise(1), *dims)


def outputs_of(dims: Iterable[WindowDim]) -> Shape:
    return tuple([dim.outputs for dim in dims])


def tap_count(dims: Iterable[WindowDim]) -> int:
    return math.prod([dim.taps for dim in dims])


def dim_fields(dims: WindowDims, steps: Iterable[int]) -> list[Struct]:
    """Returns an array of kernels/core/window.h's `WindowDim`, with the innermost axis first."""
    return list(map(WindowDim.fields, dims, steps))[::-1]


def window_summary(window_dims: Iterable[WindowDim]) -> str:
    _, taps, stride, dilation, before, after, _ = map(format_sizes, zip(*window_dims, strict=True))
    return f"window {taps}, stride {stride}, dilation {dilation}, padding {before} and {after}"


def read_sizes(name: str, value: Any, least: int = 1) -> Shape:
    """Reads an integer, or one for each spatial axis."""
    sizes = integers(name, value, len(value) or 1) if isinstance(value, Collection) else (integer(name, value),)
    if min(sizes) < least:
        raise ValueError(f"{name} is {value!r}; it must be {'positive' if least else '0 or more'}")
    return sizes


def _for_each_axis(name: str, values: Sequence[Any], rank: int) -> Sequence[Any]:
    if len(values) not in (1, rank):
        raise ValueError(f"{name} is given for {len(values)} axes, but the images have {rank}; give one value for each")
    return values if len(values) == rank else [values[0]] * rank


def _read_padding(padding: Any) -> tuple[Shape, ...] | str:
    if isinstance(padding, str):
        return one_of("padding", padding, ("same", "valid"))
    sides = padding if isinstance(padding, tuple | list) else (padding,)
    pairs = tuple(integers("padding", x if isinstance(x, tuple | list) else (x, x), 2) for x in sides)
    if not pairs or min(map(min, pairs)) < 0:
        raise ValueError(
            f"padding is {padding!r}; give a number, or for each axis a number or (before, after), none negative"
        )
    return pairs


@functools.cache
def _order_of(letters: str) -> Shape:
    return tuple(map(letters.index, f"N{SPATIAL_LETTERS[len(letters) - 2]}C"))
