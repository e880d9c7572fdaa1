// A convolution's two loaders for the Hopper kernel. A K step is one block of channels at one tap of the filter: the
// copy engine gathers that tap's pixel for each output (im2col), with zeros for the padding.
#pragma once
#include "gemm/hopper/tma_loader.h"

namespace ck {

enum StepAxis { BLOCK, TAP_COLUMN, TAP_ROW };

template <class Tile_, bool GROUPED>
struct TmaIm2colLoader {
  using Tile = Tile_;

  struct Side {
    i64 lower, stride, first_offset, dilation;  // the walk's start and steps; then the taps'

    CK_DEVICE int start(u32 output) const { return int(lower) + int(output) * int(stride); }
    CK_DEVICE u16 offset(u32 tap) const { return int(first_offset) + int(tap) * int(dilation); }
  };

  struct Params {
    OperandMaps maps;
    Axes<3> steps, outputs;  // outputs are numbered across, down, and from image to image
    Side h, w;
  };

  CK_DEVICE TmaIm2colLoader(const Params& params, Batch group, int row) : tile(params.maps, row), params(params) {
    const auto output = params.outputs.locate(u32(row));
    first = {0, params.w.start(output[0]), params.h.start(output[1]), int(output[2]), int(group[0])};
  }

  CK_DEVICE void load(char* to, Mbarrier& landed, int step) const {
    const auto at = params.steps.locate(u32(step));
    TensorMap::Pixel pixel = first;
    pixel.channel = at[BLOCK] * Tile::DEPTH;
    tile.map().template load_pixels<GROUPED>(to, pixel, params.w.offset(at[TAP_COLUMN]), params.h.offset(at[TAP_ROW]),
                                             landed);
  }

  Tile tile;
  const Params& params;
  TensorMap::Pixel first;
};

// Each tap of each group's filters is a layer of the map.
template <class Tile_>
struct TmaFilterLoader {
  using Tile = Tile_;

  struct Params {
    OperandMaps maps;
    i64 column_layers, row_layers, group_layers;
    Axes<3> steps;
  };

  CK_DEVICE TmaFilterLoader(const Params& params, Batch group, int row)
      : tile(params.maps, row), params(params), first_layer(group[0] * int(params.group_layers)) {}

  CK_DEVICE void load(char* to, Mbarrier& landed, int step) const {
    const auto at = params.steps.locate(u32(step));
    const int layer = first_layer + at[TAP_ROW] * int(params.row_layers) + at[TAP_COLUMN] * int(params.column_layers);
    tile.load(to, landed, layer, at[BLOCK] * Tile::DEPTH);
  }

  Tile tile;
  const Params& params;
  int first_layer;
};

}  // namespace ck
