// The A loader of an implicit GEMM on AMD chips, if each step lies within one of the filter's taps. All of a block's
// threads then move through the taps together, so only the buffer's base moves, and that is scalar work. Each of a
// thread's pixels has a mask of the taps that fall in the padding, where an offset that is out of bounds gives zeros.
//
// tile/dense_loader.h describes the members, and conv/im2col_loader.h is the loader for all other convolutions.
#pragma once
#include "core/window.h"
#include "tile/buffer_copy.h"
#include "tile/coordinates.h"

namespace ck {

// RANK is the number of spatial axes.
template <class Copy, int RANK, class RowIndex>
class TapLoader {
 public:
  using Tile = typename Copy::Tile;

  struct Taps {
    Divisor tap_steps;
    Axes<RANK> axes;
    i64 jumps[RANK];  // in bytes, from one tap to the next
  };

  // Strides and the windows' steps are in bytes. None is negative.
  struct Params {
    const char* data;
    i64 group_stride, image_stride, rows;
    Axes<RANK + 1> outputs;  // along the spatial axes, and then the images
    WindowDim dims[RANK];
    Taps taps;
  };

  CK_DEVICE TapLoader(const Params& params, Batch<1> group, i64 first_row, int first_step)
      : params(params), taps(params.taps), step(first_step) {
    const RowIndex first_image = params.outputs.locate(RowIndex(first_row))[RANK];
    const int padding = pixel_offset([&](int axis) { return params.dims[axis].padding; });
    corner = params.data + group[0] * params.group_stride + first_image * params.image_stride - padding;
    CK_UNROLL
    for (int i = 0; i < Copy::LOADS; ++i) {
      const auto output =
          params.outputs.locate(RowIndex(min(first_row + copy.first().row + Copy::distance(i).row, params.rows - 1)));
      offsets[i] = u32(output[RANK] - first_image) * u32(params.image_stride) + copy.first().k * ELEMENT_BYTES +
                   pixel_offset([&](int axis) { return output[axis] * params.dims[axis].stride; });
      paddings[i] = taps_in_padding(output);
    }
  }

  CK_DEVICE void seek(int next_step, bool exists) { step = next_step, is_past_end = !exists; }

  CK_DEVICE void load_k_residue(char* tile, int last_step, int) {
    load(tile, last_step, false);
    copy.store(tile);
  }

  CK_DEVICE void load_global(char* tile) { load(tile, step++, is_past_end); }
  CK_DEVICE void store_shared(char* tile) { copy.store(tile); }

 private:
  static constexpr int ELEMENT_BYTES = sizeof(typename Tile::Element);

  template <class Coordinate>
  CK_DEVICE int pixel_offset(Coordinate along) const {
    int offset = 0;
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) offset += int(along(axis)) * int(params.dims[axis].step);
    return offset;
  }

  // Returns a mask in which the first tap has the highest bit, so that a shift makes any tap's bit OUT_OF_BOUNDS.
  CK_DEVICE u32 taps_in_padding(const Array<RowIndex, RANK + 1>& output) const {
    u32 inside = OUT_OF_BOUNDS;  // of the taps along the inner axes
    int inner_taps = 1;
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) {
      const WindowDim& dim = params.dims[axis];
      const u32 inner = inside;
      inside = 0;
      CK_NO_UNROLL
      for (int tap = 0; tap < int(dim.taps); ++tap) {
        inside |= dim.contains(dim.start(int(output[axis])) + tap * int(dim.dilation)) ? inner >> tap * inner_taps : 0;
      }
      inner_taps *= int(dim.taps);
    }
    return ~inside;
  }

  CK_DEVICE void load(char* tile, u32 of_step, bool is_empty) {
    const auto [in_tap, tap] = taps.tap_steps.split(of_step);
    const auto at = taps.axes.locate(tap);
    int offset = in_tap * Tile::K * ELEMENT_BYTES;
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) offset += at[axis] * u32(taps.jumps[axis]);
    CK_UNROLL
    for (int i = 0; i < Copy::LOADS; ++i) {
      copy.load(tile, i, {corner + offset, is_empty ? 0 : OUT_OF_BOUNDS - 1},
                offsets[i] | (paddings[i] << tap % 32 & OUT_OF_BOUNDS));
    }
  }

  const Params& params;
  const Taps taps;     // a copy, or the main loop would read the kernel's parameters
  const char* corner;  // of the tile's first image, with its padding
  int step;
  bool is_past_end = false;
  u32 offsets[Copy::LOADS], paddings[Copy::LOADS];
  Copy copy;
};

}  // namespace ck
