"""Computes the sizes of a window that slides over images, by PyTorch's rules."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ckcupy.ops.checks import for_both, integers, one_of, positive_pair
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.tensors import Scalar, Tensor, ceil_div, format_sizes

LAYOUTS = "NHWC", "NCHW"
IMAGE_RANK = 3

Pair = tuple[int, int]


class WindowDim(NamedTuple):
    """These sizes say how a window slides along one spatial axis of an image."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    outputs: int

    @property
    def reach(self) -> int:
        """Returns a bound on the magnitude of any tap's coordinate."""
        return abs(self.before) + self.length + self.outputs * self.stride + self.taps * abs(self.dilation)

    def fields(self, step: int) -> Struct:
        """Returns the `WindowDim` of kernels/core/window.h. `step` is the distance in memory between two pixels."""
        sizes = {"length": self.length, "taps": self.taps, "stride": self.stride, "dilation": self.dilation}
        return {**sizes, "padding": self.before, "step": step}


class Window(NamedTuple):
    """A window's options are pairs, for H and then W."""

    taps: Pair
    stride: Pair
    dilation: Pair
    padding: tuple[Pair, Pair] | str

    @classmethod
    def of(cls, taps: Any, stride: Any, dilation: Any, padding: Any) -> "Window":
        pairs = map(positive_pair, ("window", "stride", "dilation"), (taps, stride, dilation))
        return cls(next(pairs), next(pairs), next(pairs), _read_padding(padding))

    def dim(self, side: int, length: int, *, ceil_mode: bool = False) -> WindowDim:
        taps, stride, dilation = self.taps[side], self.stride[side], self.dilation[side]
        span = (taps - 1) * dilation + 1
        if isinstance(self.padding, str):
            total = max(0, (ceil_div(length, stride) - 1) * stride + span - length) if self.padding == "same" else 0
            before, after = total // 2, total - total // 2
        else:
            before, after = self.padding[side]
        room = before + length + after - span
        outputs = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (outputs - 1) * stride >= before + length:  # no window starts past the image
            outputs -= 1
        if outputs < 1 or length < 1:
            raise ValueError(
                f"the window spans {span} {('rows', 'columns')[side]}, but the padded image has "
                f"{before} + {length} + {after}; use a smaller window, or more padding"
            )
        return WindowDim(length, taps, stride, dilation, before, after, outputs)


def window_summary(window_dims: Iterable[WindowDim]) -> str:
    _, taps, stride, dilation, before, after, _ = map(format_sizes, zip(*window_dims, strict=True))
    return f"window {taps}, stride {stride}, dilation {dilation}, padding {before} and {after}"


def in_batch(x: Tensor) -> Tensor:
    """Returns an image with no batch axis as a batch of one, and anything else as it is."""
    return x.with_new_axis(0) if x.ndim == IMAGE_RANK else x


def image_axes(x: Tensor, layout: Any) -> tuple[int, ...]:
    """Returns the axes of N, H, W and C in `in_batch(x)`."""
    layout = one_of("layout", layout, LAYOUTS)
    if in_batch(x).ndim != len(layout):
        raise ValueError(f"{x.name} has shape {x.shape}, but it must have the axes {layout}, or those without N")
    return tuple(map(layout.index, "NHWC"))


def require_channel_axis(operands: Iterable[Tensor | Scalar], layout: str) -> None:
    """Refuses a 1-D operand in NCHW, where it would broadcast along W and not along the channels."""
    for x in operands:
        if layout == "NCHW" and isinstance(x, Tensor) and x.ndim == 1:
            raise ValueError(
                f"{x.name} has one axis, which in NCHW would run along W; for channels, pass b[:, None, None]"
            )


def _read_padding(padding: Any) -> tuple[Pair, Pair] | str:
    if isinstance(padding, str):
        return one_of("padding", padding, ("same", "valid"))
    sides = for_both(padding) if isinstance(padding, tuple | list) else (padding, padding)
    pairs = [integers("padding", x if isinstance(x, tuple | list) else (x, x), 2) for x in sides]
    if len(pairs) != 2 or min(map(min, pairs)) < 0:
        raise ValueError(
            f"padding is {padding!r}; give a number, (rows, columns) or ((top, bottom), (left, right)), none negative"
        )
    (top, bottom), (left, right) = pairs
    return (top, bottom), (left, right)
