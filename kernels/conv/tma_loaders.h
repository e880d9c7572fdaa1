// The two TMA loaders of an implicit GEMM. A K step is one block of channels at one tap of the filter. In im2col mode,
// TMA gathers that tap's pixel for each output, with zeros for the padding.
#pragma once
#include "tile/tma_loader.h"

namespace ck {

enum StepAxis { BLOCK, TAP_COLUMN, TAP_ROW };

template <class Tile_, bool GROUPED>
struct TmaIm2colLoader {
  using Tile = Tile_;

  struct Dim {
    i64 lower, stride, first_offset, dilation;  // of the im2col box's pixels, and then of the taps' offsets

    CK_DEVICE int start(u32 output) const { return int(lower) + int(output) * int(stride); }
    CK_DEVICE u16 offset(u32 tap) const { return int(first_offset) + int(tap) * int(dilation); }
  };

  struct Params {
    OperandMaps maps;
    Axes<3> steps, outputs;  // outputs are numbered along W, H and N
    Dim h, w;
  };

  CK_DEVICE TmaIm2colLoader(const Params& params, Batch<1> group, int row) : tile(params.maps, row), params(params) {
    const auto output = params.outputs.locate(u32(row));
    first = {0, params.w.start(output[0]), params.h.start(output[1]), int(output[2]), int(group[0])};
  }

  CK_DEVICE void load(char* to, Mbarrier& full, int step) const {
    const auto at = params.steps.locate(u32(step));
    BoxPixel pixel = first;
    pixel.channel = at[BLOCK] * Tile::K;
    tile.map().template load_pixels<GROUPED>(to, pixel, params.w.offset(at[TAP_COLUMN]), params.h.offset(at[TAP_ROW]),
                                             full);
  }

  Tile tile;
  const Params& params;
  BoxPixel first;
};

// Each tap of each group's filters is one matrix along the tensor map's batch axis.
template <class Tile_>
struct TmaFilterLoader {
  using Tile = Tile_;

  struct Params {
    OperandMaps maps;
    i64 tap_w_coords, tap_h_coords, group_coords;
    Axes<3> steps;
  };

  CK_DEVICE TmaFilterLoader(const Params& params, Batch<1> group, int row)
      : tile(params.maps, row), params(params), first_coord(group[0] * int(params.group_coords)) {}

  CK_DEVICE void load(char* to, Mbarrier& full, int step) const {
    const auto at = params.steps.locate(u32(step));
    const int batch_coord =
        first_coord + at[TAP_ROW] * int(params.tap_h_coords) + at[TAP_COLUMN] * int(params.tap_w_coords);
    tile.load(to, full, batch_coord, at[BLOCK] * Tile::K);
  }

  Tile tile;
  const Params& params;
  int first_coord;
};

}  // namespace ck
