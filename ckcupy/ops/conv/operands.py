"""The two operands of an implicit GEMM, and their loaders in kernels/conv/.

K runs over the filter's rows, then its columns, then the channels.
"""

import math

from ckcupy.ops.gemm.operand import LoadConfig, Operand, SwizzledTile
from ckcupy.ops.gemm.tensor_maps import MAX_LENGTH, MAX_STRIDE, batch_coord_strides
from ckcupy.ops.strided import MAX_SHORT_INDEX, divisor, divisors, index_type
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import record
from ckcupy.runtime.tensor_map import Im2colBox, TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor, ceil_div

MAX_MASKED_TAPS = 32  # that TapLoader has a bit for
MAX_IM2COL_STRIDE = 8
MAX_CORNER = {False: 127, True: 15}  # of TMA's im2col box, without groups and with them; a tap may be twice as far


@record
class Im2colOperand(Operand):
    """The rows of this A are the patches under the filter. Its axes are (group, N, H, W, channel)."""

    window_dims: tuple[WindowDim, ...] = ()

    is_row_major = True
    can_multicast = False

    @classmethod
    def over(cls, images: Tensor, h: WindowDim, w: WindowDim) -> "Im2colOperand":
        x = Operand.of(images)
        return cls(x.name, x.buffer, x.dtype, x.shape, x.strides, x.alignment, x.offset, 3, (h, w))

    @property
    def k(self) -> int:
        return self.window_dims[0].taps * self.window_dims[1].taps * self.columns

    @property
    def outputs(self) -> Shape:
        return self.shape[1], self.window_dims[0].outputs, self.window_dims[1].outputs

    def load_width(self, chunk: int) -> int:
        return math.gcd(self.vector_width(chunk), self.columns)

    def loader(self, config: LoadConfig) -> Part:
        (h, w), (group, image, row, column, channel), rows = self.window_dims, self.strides, math.prod(self.outputs)
        offset = "i32" if self._tile_span(config.rows) <= MAX_SHORT_INDEX else "i64"
        types = offset, "u32" if self.k <= MAX_LENGTH else "u64", index_type(rows)
        fields: Struct = {
            "data": Address.of(self),
            "group_stride": group,
            "image_stride": image,
            "channel_stride": channel,
            "rows": rows,
            "k_length": self.k,
            "outputs": divisors(self.outputs[::-1]),
            "terms": divisors([self.columns, w.taps, h.taps]),
            "h": h.fields(row),
            "w": w.fields(column),
        }
        definition = template("Im2colLoader", self.dtype, config.tile, config.threads, config.vector, *types)
        return Part(definition, fields, "conv/im2col_loader.h")

    def fits_buffer_loads(self, rows: int, k: int) -> bool:
        is_aligned = self.has_aligned_rows(WIDEST_ACCESS) and self.columns % k == 0 and min(self.strides) >= 0
        is_near = 2 * self._tile_span(rows) * self.dtype.itemsize <= MAX_SHORT_INDEX
        return is_aligned and is_near and 0 < self.k <= MAX_MASKED_TAPS * self.columns

    @property
    def gains_from_stagger(self) -> bool:
        return False

    def buffer_loader(self, copy: str, k: int) -> Part:
        (h, w), size, rows = self.window_dims, self.dtype.itemsize, math.prod(self.outputs)
        group, image, row, column = (stride * size for stride in self.strides[:-1])
        fields: Struct = {
            "data": Address.of(self),
            "group_stride": group,
            "image_stride": image,
            "rows": rows,
            "outputs": divisors(self.outputs[::-1]),
            "h": h.fields(row),
            "w": w.fields(column),
            "taps": {
                "tap_steps": divisor(self.columns // k),
                "row_taps": divisor(w.taps),
                "column_jump": w.dilation * column,
                "row_jump": h.dilation * row,
            },
        }
        return Part(template("TapLoader", copy, index_type(rows)), fields, "conv/tap_loader.h")

    def _tile_span(self, rows: int) -> int:
        """Returns a bound on the distance, in elements, between any two that a tile of so many rows reaches for."""
        (h, w), (_, image, row, column, channel) = self.window_dims, self.strides
        images = min(self.shape[1], rows // (h.outputs * w.outputs) + 2)
        reaches = (images, image), (h.reach, row or 1), (w.reach, column or 1), (self.columns, channel)
        return sum(count * abs(stride) for count, stride in reaches)

    def tma_unsupported_reason(self) -> str | None:
        outer = [stride for n, stride in zip(self.shape[:-1], self.strides, strict=False) if n > 1]
        if not self.has_aligned_rows(WIDEST_ACCESS) or not all(0 < stride < MAX_STRIDE for stride in outer):
            return f"{self.name}'s pixels are not contiguous, or do not start at rising multiples of 16 bytes"
        most = MAX_CORNER[self.shape[0] > 1]
        for dim in self.window_dims:
            lower, upper, step = _im2col_bounds(dim)
            if step > MAX_IM2COL_STRIDE or max(abs(lower), abs(upper), (dim.taps - 1) * abs(dim.dilation) / 2) > most:
                return f"TMA takes strides up to {MAX_IM2COL_STRIDE}, and padding and overhangs up to {most}"
        return None if max(self.shape) <= MAX_LENGTH else f"{self.name} has more than {MAX_LENGTH} pixels along a side"

    def tma_loader(self, tile: SwizzledTile) -> Part:
        """Returns TMA's im2col loader. With groups, N is a third spatial axis, and the group is the batch."""
        (h, w), size, is_grouped = self.window_dims, self.dtype.itemsize, self.shape[0] > 1
        bounds = [_im2col_bounds(w), _im2col_bounds(h), *([(0, 0, 1)] if is_grouped else [])]
        lengths, im2col = self.shape[::-1][: len(bounds) + 2], Im2colBox(*zip(*bounds, strict=True))
        strides = tuple(stride * size or WIDEST_ACCESS for stride in self.strides[::-1][1 : len(lengths)])

        def make_map(box: tuple[int, int]) -> TensorMap:
            return TensorMap(self.buffer, self.offset, size, lengths, strides, box, im2col)

        def dim_fields(dim: WindowDim) -> Struct:
            lower = _im2col_bounds(dim)[0]
            return {"lower": lower, "stride": dim.stride, "first_offset": -dim.before - lower, "dilation": dim.dilation}

        fields = {
            "maps": tile.maps(make_map, math.prod(self.outputs)),
            "steps": _steps(self.columns, (h.taps, w.taps), tile),
            "outputs": divisors(self.outputs[::-1]),
            "h": dim_fields(h),
            "w": dim_fields(w),
        }
        return Part(template("TmaIm2colLoader", tile.definition, is_grouped), fields, "conv/tma_loaders.h")


@record
class FilterOperand(Operand):
    """This B has one matrix for each tap. Its axes are (group, tap row, tap column, filter, channel)."""

    def tma_loader(self, tile: SwizzledTile) -> Part:
        coords = zip(("tap_w_coords", "tap_h_coords", "group_coords"), batch_coord_strides(self), strict=True)
        fields: Struct = {"maps": tile.maps(), **dict(coords), "steps": _steps(self.columns, self.shape[1:3], tile)}
        return Part(template("TmaFilterLoader", tile.definition), fields, "conv/tma_loaders.h")


def _im2col_bounds(dim: WindowDim) -> tuple[int, int, int]:
    """Returns the lower corner, the upper corner and the stride of a box that visits each output's lowest tap."""
    lower, step = min(0, (dim.taps - 1) * dim.dilation) - dim.before, dim.stride if dim.outputs > 1 else 1
    return lower, lower + (dim.outputs - 1) * step - (dim.length - 1), step


def _steps(channels: int, taps: tuple[int, ...], tile: SwizzledTile) -> Struct:
    return divisors([ceil_div(channels, tile.k), *taps[::-1]])
