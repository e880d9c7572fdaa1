// The TMA loaders of an implicit GEMM. In im2col mode, TMA gathers a block of channels at one tap of the filter for
// each of a run of outputs, with zeros for the padding. RANK is the number of spatial axes.
#pragma once
#include "tile/tma_loader.h"

namespace ck {

template <int RANK>
struct TmaWindow {
  struct Dim {
    i64 lower, stride, first_offset, dilation;  // of the im2col box's pixels, and then of the taps' offsets
  };

  Axes<RANK + 1> outputs;  // along the spatial axes, and then the images
  Dim dims[RANK];

  // Returns where the box of a run of outputs starts.
  CK_DEVICE BoxPixel first_pixel(u32 first_output, int group) const {
    const auto output = outputs.locate(first_output);
    BoxPixel pixel = {};
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) {
      pixel.at[axis] = int(dims[axis].lower) + int(output[axis]) * int(dims[axis].stride);
    }
    pixel.at[RANK] = int(output[RANK]);
    if constexpr (RANK == 2) pixel.at[RANK + 1] = group;
    return pixel;
  }

  // Takes the coordinates of a term: first its channel, and then its tap.
  CK_DEVICE TapOffsets offsets(const Array<u32, RANK + 1>& term) const {
    TapOffsets tap = {};
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) {
      tap[axis] = int(dims[axis].first_offset) + int(term[1 + axis]) * int(dims[axis].dilation);
    }
    return tap;
  }
};

// Gives a K step's block of channels, and its tap. Steps mostly follow each other, so it counts on from the last one.
// The producer is one thread, and dividing would take it longer than a short step takes the matrix cores.
template <int RANK>
class StepCounter {
 public:
  CK_DEVICE Array<u32, RANK + 1> locate(const Axes<RANK + 1>& steps, int step) {
    if (step != next_step) next = steps.locate(u32(step));
    const auto term = next;
    next_step = step + 1;
    bool carries = true;
    CK_UNROLL
    for (int axis = 0; axis <= RANK; ++axis) {
      next[axis] += carries;
      carries = axis < RANK && next[axis] == u32(steps.lengths[axis].value);
      if (carries) next[axis] = 0;
    }
    return term;
  }

 private:
  Array<u32, RANK + 1> next = {};
  int next_step = 0;
};

// Each row of this operand is a patch, and a K step is one block of channels at one tap. With groups, the box has the
// images as a further spatial axis, so BOX_RANK is one more than RANK.
template <class Tile_, int RANK, int BOX_RANK>
struct TmaIm2colLoader {
  using Tile = Tile_;

  struct Params {
    OperandMaps maps;
    Axes<RANK + 1> steps;
    TmaWindow<RANK> window;
  };

  CK_DEVICE TmaIm2colLoader(const Params& params, Batch<1> group, int row)
      : tile(params.maps, row), params(params), first(params.window.first_pixel(row, group[0])) {}

  CK_DEVICE void load(char* to, Mbarrier& full, int step) const {
    const auto term = counter.locate(params.steps, step);
    BoxPixel pixel = first;
    pixel.channel = term[0] * Tile::K;
    tile.map().template load_pixels<BOX_RANK>(to, pixel, params.window.offsets(term), full);
  }

  Tile tile;
  const Params& params;
  BoxPixel first;
  mutable StepCounter<RANK> counter;
};

// Each column of this operand is a patch. A K step is a run of outputs, and each panel is a block of channels at one
// tap.
template <class Tile_, int RANK>
struct TmaTransposedIm2colLoader {
  using Tile = Tile_;
  static constexpr int PANEL_ROWS = Tile::PANEL_BYTES / Tile::ROW_BYTES;

  struct Params {
    OperandMaps maps;  // of the channels of all the groups
    Axes<RANK + 1> terms;
    i64 last_panel;  // its first row; a tile that must be filled repeats that panel
    TmaWindow<RANK> window;
  };

  CK_DEVICE TmaTransposedIm2colLoader(const Params& params, Batch<1> group, int row)
      : tile(params.maps, row), params(params), row(row), first_channel(group[0] * params.terms.lengths[0].value) {}

  CK_DEVICE void load(char* to, Mbarrier& full, int step) const {
    BoxPixel pixel = params.window.first_pixel(step * Tile::K, 0);
    const int panels = tile.bytes() / Tile::PANEL_BYTES;
    CK_NO_UNROLL
    for (int panel = 0; panel < panels; ++panel) {
      const auto term = params.terms.locate(u32(min(row + panel * PANEL_ROWS, int(params.last_panel))));
      pixel.channel = first_channel + term[0];
      params.maps.whole.template load_pixels<RANK>(to + panel * Tile::PANEL_BYTES, pixel, params.window.offsets(term),
                                                   full);
    }
  }

  Tile tile;
  const Params& params;
  int row, first_channel;
};

// Each tap of each group's filters is one matrix along the tensor map's batch axis. Here RANK is the number of axes of
// the taps, which Python has joined where it could.
template <class Tile_, int RANK>
struct TmaFilterLoader {
  using Tile = Tile_;

  struct Params {
    OperandMaps maps;
    i64 tap_coords[RANK], group_coords;
    Axes<RANK + 1> steps;
  };

  CK_DEVICE TmaFilterLoader(const Params& params, Batch<1> group, int row)
      : tile(params.maps, row), params(params), first_coord(group[0] * int(params.group_coords)) {}

  CK_DEVICE void load(char* to, Mbarrier& full, int step) const {
    const auto term = counter.locate(params.steps, step);
    int batch_coord = first_coord;
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) batch_coord += term[1 + axis] * int(params.tap_coords[axis]);
    tile.load(to, full, batch_coord, term[0] * Tile::K);
  }

  Tile tile;
  const Params& params;
  int first_coord;
  mutable StepCounter<RANK> counter;
};

}  // namespace ck
