"""Tensor maps: the descriptions of global memory that Hopper's copy engine (TMA) works from."""

from dataclasses import dataclass
from typing import NamedTuple

from ckcupy.runtime.tensors import Buffer

MAP_BYTES = 128
MAP_ALIGNMENT = 64


class Im2colBox(NamedTuple):
    """For each axis of an image: a walk starts at `lower`, takes steps, and ends `upper` past the last pixel."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class TensorMap:
    """A tensor, innermost axis first, and the box that is moved at a time: so many swizzled lines of so many elements.

    The lines of a box follow the second axis; or if there is a walk, they are the pixels that it visits (im2col).
    """

    buffer: Buffer
    offset: int
    itemsize: int
    lengths: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of all but the innermost axis
    box: tuple[int, int]
    im2col: Im2colBox | None = None
