"""Composable Kernel's way to give a matrix: a flat buffer, a layout and a leading stride."""

from collections.abc import Sequence

from ckcupy.runtime.current import target_of, wrong_array
from ckcupy.runtime.target import Array

LAYOUTS = "row", "col"


def leading_stride(name: str, shape: Sequence[int], layout: str, stride: int, *, may_repeat: bool = False) -> int:
    """Checks a stride. A negative one means packed; 0 repeats one line, where that may be."""
    length = shape[layout == "row"]
    if stride < 0:
        return length
    if stride < length and not (may_repeat and stride == 0):
        raise ValueError(
            f"{name}'s stride is {stride}, but its {layout}s have {length} elements; give that, or more, or -1"
        )
    return stride


def elements_spanned(shape: Sequence[int], layout: str, stride: int) -> int:
    lines, length = shape if layout == "row" else shape[::-1]
    return (lines - 1) * stride + length if lines and length else 0


def matrix_in(name: str, buffer: Array, shape: tuple[int, int], layout: str, stride: int) -> Array:
    """A view of the buffer, once it is sure to lie inside it."""
    target = target_of(name, buffer)
    if not isinstance(buffer, target.xp.ndarray):
        raise wrong_array(name, type(buffer), emulated=target.chip.emulated)
    if not (buffer.flags.c_contiguous or buffer.flags.f_contiguous):
        raise ValueError(f"{name} has strides {buffer.strides}, but with shape= it must be a contiguous buffer")
    if (needed := elements_spanned(shape, layout, stride)) > buffer.size:
        raise ValueError(
            f"{name} has {buffer.size} elements, but {shape[0]}x{shape[1]} with a {layout} stride of {stride} needs "
            f"{needed}; pass a larger buffer, or a smaller stride"
        )
    strides = stride * buffer.itemsize, buffer.itemsize
    return target.view(buffer, shape, strides if layout == "row" else strides[::-1], buffer.dtype)
