"""Tensor maps: the descriptions of global memory that Hopper's copy engine (TMA) works from."""

from dataclasses import dataclass

MAP_BYTES = 128
MAP_ALIGNMENT = 64


@dataclass(frozen=True)
class TensorMap:
    """A batch of matrices, innermost axis first, and the box that is moved at a time. Its lines are swizzled."""

    slot: int
    itemsize: int
    lengths: tuple[int, int, int]
    byte_strides: tuple[int, int]  # of all but the innermost axis
    box: tuple[int, int]
