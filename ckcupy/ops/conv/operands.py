"""The operands of an implicit GEMM, and their loaders in kernels/conv/.

A patch's elements run over the filter's planes, its rows, its columns, and then the channels.
"""

import math
from collections.abc import Sequence

from ckcupy.ops.gemm.operand import MAX_TILE_SIDE, LoadConfig, Operand, SwizzledTile
from ckcupy.ops.gemm.tensor_maps import MAX_LENGTH, MAX_STRIDE, batch_coord_strides
from ckcupy.ops.strided import MAX_SHORT_INDEX, Axis, divisor, divisors, index_type, joined
from ckcupy.ops.windows import WindowDim, WindowDims, dim_fields, outputs_of, tap_count
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensor_map import Im2colBox, TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor, ceil_div

MAX_MASKED_TAPS = 32  # that TapLoader has a bit for
MAX_IM2COL_STRIDE = 8
MAX_CORNER = {2: 127, 3: 15}  # of TMA's im2col box, by its spatial axes; a tap may be twice as far
LEAST_PANEL_ROWS = 16  # fill the shortest swizzled line with 16-bit values, or with the pieces of float32


@record
class Im2colOperand(Operand):
    """The rows of this A are the patches under the filter. Its axes are (group, image, spatial axes, channel)."""

    window_dims: WindowDims = ()

    is_row_major = True
    can_multicast = False

    @classmethod
    def over(cls, images: Tensor, *dims: WindowDim) -> "Im2colOperand":
        x = Operand.of(images)
        return cls(x.name, x.buffer, x.dtype, x.shape, x.strides, x.alignment, x.offset, 1 + len(dims), dims)

    @property
    def k(self) -> int:
        return tap_count(self.window_dims) * self.columns

    @property
    def outputs(self) -> Shape:
        return self.shape[1], *outputs_of(self.window_dims)

    @property
    def taps(self) -> Shape:
        return tuple([dim.taps for dim in self.window_dims])

    @property
    def pixel_strides(self) -> Shape:
        return self.strides[2:-1]

    @cached_property
    def transposed(self) -> "TransposedIm2colOperand":  # type: ignore[override]
        return TransposedIm2colOperand.of_patches(self)

    def load_width(self, chunk: int) -> int:
        return math.gcd(self.vector_width(chunk), self.columns)

    def loader(self, config: LoadConfig) -> Part:
        offset = "i32" if self.tile_span(config.rows) <= MAX_SHORT_INDEX else "i64"
        types = offset, "u32" if self.k <= MAX_LENGTH else "u64", index_type(math.prod(self.outputs))
        sizes = config.threads, config.vector, len(self.window_dims)
        definition = template("Im2colLoader", self.dtype, config.tile, *sizes, *types)
        return Part(definition, self.patch_fields(), "conv/im2col_loader.h")

    def patch_fields(self) -> Struct:
        """Returns the `Patches` of kernels/conv/im2col_loader.h."""
        return {
            "data": Address.of(self),
            "group_stride": self.strides[0],
            "image_stride": self.strides[1],
            "channel_stride": self.strides[-1],
            "count": math.prod(self.outputs),
            "length": self.k,
            "outputs": divisors(self.outputs[::-1]),
            "terms": divisors([self.columns, *self.taps[::-1]]),
            "dims": dim_fields(self.window_dims, self.pixel_strides),
        }

    def fits_buffer_loads(self, rows: int, k: int) -> bool:
        is_aligned = self.has_aligned_rows(WIDEST_ACCESS) and self.columns % k == 0 and min(self.strides) >= 0
        is_near = 2 * self.tile_span(rows) * self.dtype.itemsize <= MAX_SHORT_INDEX
        return is_aligned and is_near and 0 < self.k <= MAX_MASKED_TAPS * self.columns

    @property
    def gains_from_stagger(self) -> bool:
        return False

    def buffer_loader(self, copy: str, k: int) -> Part:
        dims, rows = self.window_dims, math.prod(self.outputs)
        group, image, *steps = (stride * self.dtype.itemsize for stride in self.strides[:-1])
        fields: Struct = {
            "data": Address.of(self),
            "group_stride": group,
            "image_stride": image,
            "rows": rows,
            "outputs": divisors(self.outputs[::-1]),
            "dims": dim_fields(dims, steps),
            "taps": {
                "tap_steps": divisor(self.columns // k),
                "axes": divisors(self.taps[::-1]),
                "jumps": [dim.dilation * step for dim, step in zip(dims, steps, strict=True)][::-1],
            },
        }
        return Part(template("TapLoader", copy, len(dims), index_type(rows)), fields, "conv/tap_loader.h")

    def tile_span(self, patches: int) -> int:
        """Returns a bound on the distance, in elements, between any two that so many patches in a row reach for."""
        images = min(self.shape[1], patches // math.prod(self.outputs[1:]) + 2)
        pixels = ((dim.reach, step or 1) for dim, step in zip(self.window_dims, self.pixel_strides, strict=True))
        reaches = (images, self.strides[1]), *pixels, (self.columns, self.strides[-1])
        return sum(count * abs(stride) for count, stride in reaches)

    def tma_unsupported_reason(self) -> str | None:
        outer = [stride for n, stride in zip(self.shape[:-1], self.strides, strict=False) if n > 1]
        if not self.has_aligned_rows(WIDEST_ACCESS) or not all(0 < stride < MAX_STRIDE for stride in outer):
            return f"{self.name}'s pixels are not contiguous, or do not start at rising multiples of 16 bytes"
        if not (most := MAX_CORNER.get(len(self._box_dims))):
            return "TMA has no axis left for the groups of a volume"
        for dim in self.window_dims:
            lower, upper, step = _im2col_bounds(dim)
            if step > MAX_IM2COL_STRIDE or max(abs(lower), abs(upper), (dim.taps - 1) * abs(dim.dilation) / 2) > most:
                return f"TMA takes strides up to {MAX_IM2COL_STRIDE}, and padding and overhangs up to {most}"
        return None if max(self.shape) <= MAX_LENGTH else f"{self.name} has more than {MAX_LENGTH} pixels along a side"

    def tma_loader(self, tile: SwizzledTile) -> Part:
        fields = {
            "maps": tile.maps(self.im2col_map, math.prod(self.outputs)),
            "steps": _steps(self.columns, self.taps[::-1], tile),
            "window": self.tma_window(),
        }
        definition = template("TmaIm2colLoader", tile.definition, len(self.window_dims), len(self._box_dims))
        return Part(definition, fields, "conv/tma_loaders.h")

    def im2col_map(self, box: tuple[int, int]) -> TensorMap:
        size, bounds = self.dtype.itemsize, map(_im2col_bounds, self._box_dims[::-1])
        lengths, im2col = self.shape[::-1][: len(self._box_dims) + 2], Im2colBox(*zip(*bounds, strict=True))
        strides = tuple(stride * size or WIDEST_ACCESS for stride in self.strides[::-1][1 : len(lengths)])
        return TensorMap(self.buffer, self.offset, size, lengths, strides, box, im2col)

    def tma_window(self) -> Struct:
        """Returns the `TmaWindow` of kernels/conv/tma_loaders.h."""

        def fields(dim: WindowDim) -> Struct:
            lower = _im2col_bounds(dim)[0]
            return {"lower": lower, "stride": dim.stride, "first_offset": -dim.before - lower, "dilation": dim.dilation}

        return {"outputs": divisors(self.outputs[::-1]), "dims": list(map(fields, self.window_dims[::-1]))}

    @property
    def _box_dims(self) -> WindowDims:
        """Returns the spatial axes of TMA's im2col box. With groups, N is one of them, and the group is the batch."""
        return (WindowDim.pointwise(self.shape[1]), *self.window_dims) if self.shape[0] > 1 else self.window_dims


@record
class TransposedIm2colOperand(Operand):
    """In this B each patch is a column, so K runs over the outputs. Its axes are those of the images all the same.

    Attributes:
        spare_channels: The rows of zeros after each tap's channels, so that TMA can gather whole panels.
    """

    window_dims: WindowDims = ()
    spare_channels: int = 0

    is_row_major = False
    can_multicast = False

    @classmethod
    def of_patches(cls, x: Im2colOperand) -> "TransposedIm2colOperand":
        return cls(x.name, x.buffer, x.dtype, x.shape, x.strides, x.alignment, x.offset, x.row_rank, x.window_dims)

    @cached_property
    def transposed(self) -> Im2colOperand:  # type: ignore[override]
        return Im2colOperand.over(self, *self.window_dims)

    @cached_property
    def rows(self) -> int:
        return tap_count(self.window_dims) * self.panel_period

    @property
    def columns(self) -> int:
        return math.prod(self.transposed.outputs)

    @property
    def panel_period(self) -> int:
        return self.shape[-1] + self.spare_channels  # TMA gathers one tap's channels at a time

    def needs_tma_reason(self) -> str | None:
        return f"only TMA can pad the channels of {self.name} as it loads them" if self.spare_channels else None

    def load_width(self, chunk: int) -> int:
        return self.transposed.load_width(chunk)

    def loader(self, config: LoadConfig) -> Part:
        patches = self.transposed
        offset = "i32" if max(patches.tile_span(self.columns), self.rows) <= MAX_SHORT_INDEX else "i64"
        sizes = config.threads, config.vector, len(self.window_dims)
        index = index_type(max(self.rows, self.columns + MAX_TILE_SIDE))
        definition = template("TransposedIm2colLoader", self.dtype, config.tile, *sizes, offset, index)
        return Part(definition, patches.patch_fields(), "conv/im2col_loader.h")

    def fits_buffer_loads(self, rows: int, k: int) -> bool:
        return False

    def tma_unsupported_reason(self) -> str | None:
        groups, channels = self.shape[0], self.panel_period
        if channels % LEAST_PANEL_ROWS:
            return f"TMA gathers multiples of {LEAST_PANEL_ROWS} channels, and a group has {channels}"
        if groups > 1 and self.strides[0] != channels:
            return "the channels of neighbouring groups do not follow each other"
        return self._all_groups.tma_unsupported_reason()

    def tma_loader(self, tile: SwizzledTile) -> Part:
        patches = self._all_groups
        fields: Struct = {
            "maps": tile.maps(patches.im2col_map),
            "terms": divisors([self.panel_period, *patches.taps[::-1]]),
            "last_panel": self.rows - tile.panel_rows,
            "window": patches.tma_window(),
        }
        definition = template("TmaTransposedIm2colLoader", tile.definition, len(self.window_dims))
        return Part(definition, fields, "conv/tma_loaders.h")

    @property
    def _all_groups(self) -> Im2colOperand:
        """Returns the images as one group, so that a K step past the last image finds zeros, and not the next group."""
        groups, *pixels, channels = self.shape
        return Im2colOperand.over(replace(self, shape=(1, *pixels, groups * channels)), *self.window_dims)


@record
class FilterOperand(Operand):
    """This B has one matrix for each tap. Its axes are (group, the taps along each spatial axis, filter, channel)."""

    def tma_loader(self, tile: SwizzledTile) -> Part:
        """Joins the axes of the taps where it can, since each axis costs the producer instructions in every step."""
        *tap_coords, group_coords = batch_coord_strides(self)
        taps = joined([Axis(n, (step,)) for n, step in zip(self.shape[-3:0:-1], tap_coords, strict=True)], 1)
        fields: Struct = {
            "maps": tile.maps(),
            "tap_coords": [axis.strides[0] for axis in taps],
            "group_coords": group_coords,
            "steps": _steps(self.columns, [axis.length for axis in taps], tile),
        }
        return Part(template("TmaFilterLoader", tile.definition, len(taps)), fields, "conv/tma_loaders.h")


def by_filters(taps: Tensor) -> Tensor:
    """Returns filters of those axes with the axes (group, filter, the taps along each spatial axis, channel)."""
    return taps.permuted((0, taps.ndim - 2, *range(1, taps.ndim - 2), taps.ndim - 1))


def _im2col_bounds(dim: WindowDim) -> tuple[int, int, int]:
    """Returns the lower corner, the upper corner and the stride of a box that visits each output's lowest tap."""
    lower, step = min(0, (dim.taps - 1) * dim.dilation) - dim.before, dim.stride if dim.outputs > 1 else 1
    return lower, lower + (dim.outputs - 1) * step - (dim.length - 1), step


def _steps(channels: int, taps: Sequence[int], tile: SwizzledTile) -> Struct:
    """Returns the axes of the K steps. `taps` lists the lengths of the filter's axes, innermost first."""
    return divisors([ceil_div(channels, tile.k), *taps])
