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

template <class Copy, class RowIndex>
class TapLoader {
 public:
  using Tile = typename Copy::Tile;

  struct Taps {
    Divisor tap_steps, row_taps;
    i64 column_jump, row_jump;  // in bytes, from one tap to the next
  };

  // Strides and the windows' steps are in bytes. None is negative.
  struct Params {
    const char* data;
    i64 group_stride, image_stride, rows;
    Axes<3> outputs;  // along W, H and N
    WindowDim h, w;
    Taps taps;
  };

  CK_DEVICE TapLoader(const Params& params, Batch<1> group, i64 first_row, int first_step)
      : params(params), taps(params.taps), step(first_step) {
    const RowIndex first_image = params.outputs.locate(RowIndex(first_row))[2];
    corner = params.data + group[0] * params.group_stride + first_image * params.image_stride -
             pixel_offset(params.h.padding, params.w.padding);
    CK_UNROLL
    for (int i = 0; i < Copy::LOADS; ++i) {
      const auto output =
          params.outputs.locate(RowIndex(min(first_row + copy.first().row + Copy::distance(i).row, params.rows - 1)));
      offsets[i] = u32(output[2] - first_image) * u32(params.image_stride) + copy.first().k * ELEMENT_BYTES +
                   pixel_offset(output[1] * params.h.stride, output[0] * params.w.stride);
      paddings[i] = taps_in_padding(params.h.start(int(output[1])), params.w.start(int(output[0])));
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

  CK_DEVICE int pixel_offset(int row, int column) const {
    return row * int(params.h.step) + column * int(params.w.step);
  }

  // Returns a mask in which the first tap has the highest bit, so that a shift makes any tap's bit OUT_OF_BOUNDS.
  CK_DEVICE u32 taps_in_padding(int top, int left) const {
    u32 columns = 0, inside = 0;
    CK_NO_UNROLL
    for (int column = 0; column < int(params.w.taps); ++column) {
      columns |= params.w.contains(left + column * int(params.w.dilation)) ? OUT_OF_BOUNDS >> column : 0;
    }
    CK_NO_UNROLL
    for (int row = 0; row < int(params.h.taps); ++row) {
      inside |= params.h.contains(top + row * int(params.h.dilation)) ? columns >> row * int(params.w.taps) : 0;
    }
    return ~inside;
  }

  CK_DEVICE void load(char* tile, u32 of_step, bool is_empty) {
    const auto [in_tap, tap] = taps.tap_steps.split(of_step);
    const auto [column, row] = taps.row_taps.split(tap);
    const int offset = in_tap * Tile::K * ELEMENT_BYTES + column * u32(taps.column_jump) + row * u32(taps.row_jump);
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
