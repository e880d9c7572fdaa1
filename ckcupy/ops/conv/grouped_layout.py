"""The tiles, the shared memory and the cost model of kernels/conv/grouped.hip."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.costs import Costs, soft_maximum
from ckcupy.ops.gemm.instructions import matrix_instructions_for
from ckcupy.ops.gemm.instructions.fma import MultiplyAdd, multiply_add
from ckcupy.ops.strided import MAX_SHORT_INDEX, Axis, axes_of, joined
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.chips import LINE_BYTES, WORD, Chip
from ckcupy.runtime.records import cached_property
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, next_power_of_two, round_up

THREADS = 256
MAX_CHANNELS = 32  # of a group, in the images and in the result
WAVE_FILTERS, MAX_WAVE_GROUPS = 16, 4  # a wave's results for one pixel should fill a sector
HALO_PIXELS = 256, 128, 64
LEAST_WINDOWS = 8  # that a halo should have the area of
CHANNELS_FIRST_COLUMNS = 64  # of a halo whose rows are contiguous
MOST_BLOCKS = 3  # on a compute unit, for which the compiler leaves registers


@dataclass(frozen=True)
class GroupedCosts(Costs):
    """The fields are in cycles of one compute unit."""

    launch: float = 6000.0
    fragment_byte: float = 0.0135  # for each byte of the fragments that are gathered
    halo_byte: float = 0.03
    result: float = 0.06
    channels_first: float = 2.0  # the factor on the last two, if channels are not contiguous
    least_vector: float = 0.45  # for each vector of the halo, however short it is
    least_tile: float = 1000.0  # for each tile, however few its pixels are
    memory_byte: float = 0.06


class Side(NamedTuple):
    """How tiles cover the rows or the columns of an image."""

    dim: WindowDim
    tile: int

    @classmethod
    def within(cls, dim: WindowDim, halo: int) -> "Side":
        """Returns the fewest equal tiles whose halo is at most that long. A tile has at least one pixel."""
        most = max(1, (halo - cls(dim, 1).halo) // dim.stride + 1)
        return cls(dim, ceil_div(dim.outputs, ceil_div(dim.outputs, most)))

    @property
    def halo(self) -> int:
        return (self.tile - 1) * self.dim.stride + (self.dim.taps - 1) * self.dim.dilation + 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.dim.outputs, self.tile)


class GroupedLayout:
    """How the kernel lays one problem over a chip's threads and shared memory."""

    def __init__(self, gemm: ImplicitGemm, chip: Chip) -> None:
        self.gemm, self.chip = gemm.with_rising_taps(), chip
        self.groups, self.channels, self.filters = gemm.a.shape[0], gemm.a.columns, gemm.n
        instructions = [x for x in matrix_instructions_for(chip, gemm.ab_dtypes) if x.acc_dtype == gemm.acc_dtype]
        self.mma = instructions[-1] if instructions else multiply_add(gemm.acc_dtype, chip, (16, 8), (True, True))
        self.size = self.mma.a.dtype.itemsize
        group_bytes, most = self.channels * self.size, next_power_of_two(self.groups)
        self.wave_groups = min(next_power_of_two(ceil_div(WAVE_FILTERS, self.filters)), MAX_WAVE_GROUPS, most)
        slices_in_line = max(1, LINE_BYTES // next_power_of_two(self.wave_groups * group_bytes))
        self.slices = min(slices_in_line, most // self.wave_groups)
        self.block_groups, self.steps = self.slices * self.wave_groups, ceil_div(gemm.k, self.mma.k)
        self.k_vector = math.gcd(self.mma.a.k_vector, self.channels)
        # The padding puts the same channels of neighbouring pixels, and of neighbouring filters, in other banks.
        padding = max(WORD, math.gcd(group_bytes, WIDEST_ACCESS))
        self.pixel_bytes = round_up(self.block_groups * group_bytes, WIDEST_ACCESS) + padding
        self.filter_bytes = round_up(self.steps * self.mma.k * self.size, 2 * WIDEST_ACCESS) + WIDEST_ACCESS
        self.halo_pixels = self._halo_pixels()
        self.shared_bytes = self._shared_bytes(self.halo_pixels)
        self.is_channels_first = [_is_channels_first(x) for x in (gemm.a, gemm.e)]
        self.h, self.w = self._sides()

    def _sides(self) -> tuple[Side, Side]:
        """Returns square tiles, whose halo is the smallest, or wide ones if rows are contiguous or few."""
        h, w = self.gemm.a.window_dims
        columns = CHANNELS_FIRST_COLUMNS if any(self.is_channels_first) else math.isqrt(self.halo_pixels)
        columns = max(columns, self.halo_pixels // Side(h, h.outputs).halo)
        across = Side.within(w, min(columns, self.halo_pixels // Side(h, 1).halo))
        return Side.within(h, self.halo_pixels // across.halo), across

    def _halo_pixels(self) -> int:
        """Returns the largest halo that leaves room for a second block, or else that fits at all, or else 0."""
        window = math.prod(Side(dim, 1).halo for dim in self.gemm.a.window_dims)
        choices = [(x, 2) for x in HALO_PIXELS if x >= LEAST_WINDOWS * window] + [(x, 1) for x in HALO_PIXELS]
        return next((x for x, blocks in choices if blocks * self._shared_bytes(x) <= self.chip.shared_bytes), 0)

    def _shared_bytes(self, halo_pixels: int) -> int:
        strip = self.mma.m * (self.wave_groups * self.filters * self.mma.acc_dtype.itemsize + WIDEST_ACCESS)
        parts = (
            halo_pixels * self.pixel_bytes,
            self.block_groups * self.filters * self.filter_bytes,
            THREADS // self.chip.lanes * strip,
            self.steps * self.mma.k // self.k_vector * WORD,
        )
        return sum(round_up(part, WIDEST_ACCESS) for part in parts)

    @property
    def tiles(self) -> int:
        return self.gemm.a.shape[1] * self.h.tiles * self.w.tiles

    @property
    def group_blocks(self) -> int:
        return ceil_div(self.groups, self.block_groups)

    @property
    def image_vector(self) -> int:
        """Returns the channels that a thread copies to the halo at once. They may span groups."""
        return math.gcd(math.gcd(self.groups, self.block_groups) * self.channels, WIDEST_ACCESS // self.size)

    @property
    def occupancy(self) -> int:
        return max(1, min(MOST_BLOCKS, self.chip.shared_bytes // self.shared_bytes))

    @cached_property
    def result_axes(self) -> list[Axis]:
        """Returns the result's axes, innermost first. The groups are part of the channels, if all arrays allow that."""
        tensors = self.gemm.epilogue.tensors
        groups, images, rows, columns, filters = axes_of(self.gemm.e.shape, tensors)
        return [*joined([filters, groups], len(tensors)), columns, rows, images]

    def unsupported_reason(self) -> str | None:
        (h, w), images = self.gemm.a.window_dims, self.gemm.a
        if self.h.halo * self.w.halo > self.halo_pixels:
            return f"the filters and the pixels under them do not fit the shared memory of {self.chip.name}"
        if len(self.result_axes) > 4 or images.strides[0] not in (0, self.channels * images.strides[4]):
            return "the channels of neighbouring groups are not evenly spaced"
        if max(h.reach, w.reach, self.tiles, self.groups * MAX_CHANNELS) > MAX_SHORT_INDEX // 2:
            return "it counts pixels, tiles and channels in 31 bits"
        return None

    def estimate(self) -> float:
        costs, mma, gemm = GroupedCosts.of(self.chip), self.mma, self.gemm
        pixels, columns = round_up(self.h.tile * self.w.tile, 2 * mma.m), ceil_div(self.filters, mma.n)
        narrowness = max(1, WORD // (self.k_vector * self.size))
        step = costs.fragment_byte * mma.lanes * (2 * mma.a.bytes + columns * mma.b.bytes) * narrowness
        step = max(step, 2 * columns * mma.m * mma.n * mma.k / mma.rate) * (2 if isinstance(mma, MultiplyAdd) else 1)
        loading, storing = (costs.channels_first if x else 1 for x in self.is_channels_first)
        group = pixels // (2 * mma.m) * self.steps * step + costs.result * storing * pixels * self.filters
        element = max(costs.halo_byte * loading * self.size, costs.least_vector / self.image_vector)
        group += element * self.h.halo * self.w.halo * self.channels
        tile = max(costs.least_tile, self.block_groups * group)
        rounds = ceil_div(self.tiles * self.group_blocks, self.chip.compute_units)
        memory = gemm.distinct_bytes / self.chip.compute_units * costs.memory_byte
        return costs.launch + soft_maximum(rounds * tile, memory, power=3)


def _is_channels_first(images: Tensor) -> bool:
    """Tells whether a row's pixels lie closer together in memory than a pixel's channels."""
    group, _, _, column, channel = map(abs, images.strides)
    return 0 < column < (channel or group)
