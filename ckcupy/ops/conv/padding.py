"""Configures kernels/conv/pad.hip."""

from typing import NamedTuple

from ckcupy.ops.gemm.repack import copier
from ckcupy.ops.strided import Grid, divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.launch import Address, Fields, Launch
from ckcupy.runtime.program import Definition, Program
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, round_up

THREADS = 256
UNIT_BYTES_PER_CYCLE = 8


class Padding(NamedTuple):
    """A copy of (image, row, column, channel) to rows of whole chunks, with `before` pixels of zeros in front."""

    source: Tensor
    destination: Tensor
    channels: int
    before: int

    @classmethod
    def of(
        cls, source: Tensor, arg_index: int, dtype: DType, columns: int, channels: int, before: int = 0
    ) -> "Padding":
        pitch = round_up(columns * channels, WIDEST_ACCESS // dtype.itemsize)
        return cls(source, Tensor.packed(source.name, arg_index, dtype, (*source.shape[:2], pitch)), channels, before)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.source,)


class _Padder:
    @staticmethod
    def estimate(padding: Padding, chip: Chip) -> float:
        return padding.destination.span[1] / chip.compute_units / UNIT_BYTES_PER_CYCLE

    @staticmethod
    def launches(padding: Padding, chip: Chip) -> list[Launch]:
        source, destination = padding.source, padding.destination
        images, rows, pitch = destination.shape
        chunks = destination.span[1] // WIDEST_ACCESS
        grid = Grid.of(ceil_div(chunks, THREADS), THREADS, chunks, pitch, source.shape[2] + padding.before)
        definitions: dict[str, Definition] = {
            "THREADS": THREADS,
            "CHANNELS": padding.channels,
            "Index": grid.index_type,
        }
        definitions |= {"Stored": source.dtype, "Element": destination.dtype}
        program = Program("conv_pad", "conv/pad.hip", THREADS, definitions)
        parameters: Fields = (
            divisors([chunks // (images * rows), rows, images]),
            (chunks, *source.shape[2:], padding.before),
            (Address.of(source), *(stride * source.dtype.itemsize for stride in source.strides[::-1])),
            Address.of(destination),
        )
        return [Launch(program, grid.blocks, 0, parameters)]


copier.register(Padding, lambda padding, chip: _Padder)
