"""Describes global memory to Hopper's tensor memory accelerator (TMA), in tensor maps."""

from typing import NamedTuple

from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Buffer

MAP_BYTES = 128
MAP_ALIGNMENT = 64


class Im2colBox(NamedTuple):
    """The bounding box of TMA's im2col mode has these three values for each spatial axis.

    TMA visits pixels from the coordinate `lower`, by `steps`, until it is `upper` past the image's last pixel.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    steps: tuple[int, ...]


@record
class TensorMap:
    """A tensor map describes a tensor, innermost axis first, and the box that one TMA instruction moves.

    `box` is the number of elements in a swizzled line, and the number of lines. The lines follow the tensor's second
    axis. In im2col mode they are the pixels that TMA visits instead.
    """

    buffer: Buffer
    offset: int
    itemsize: int
    lengths: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of all but the innermost axis
    box: tuple[int, int]
    im2col: Im2colBox | None = None
