// Moves a matrix from global to shared memory with the copy engine, a tile at each K step, and describes the tile to
// wgmma. Any loader of the Hopper kernel has this one's members. Edges and the end of K arrive as zeros.
#pragma once
#include "arch/hopper.h"

namespace ck {

// A tile is ROWS x DEPTH elements in lines of 128 bytes. If K_MAJOR, a line is one row. If not, the tile is a series
// of panels, each of DEPTH lines that run across DEPTH rows. The SHARERS blocks of a cluster that need the same tile
// each load a share of the lines, for all of them.
template <class Element, int ROWS, bool K_MAJOR_, int SHARERS>
struct TmaLoader {
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int LINE_BYTES = 128, DEPTH = LINE_BYTES / sizeof(Element), BYTES = ROWS * LINE_BYTES;
  static constexpr int PANEL_BYTES = DEPTH * LINE_BYTES;

  struct Params {
    TensorMap map;
  };

  static CK_DEVICE void prefetch(const Params& params) { params.map.prefetch(); }

  static CK_DEVICE void load(const Params& params, char* tile, Barrier& landed, int batch, int row, int step) {
    const int first_line = u32(block_index()) % SHARERS * ((K_MAJOR ? ROWS : DEPTH) / SHARERS), k = step * DEPTH;
    char* const to = tile + first_line * LINE_BYTES;
    if constexpr (K_MAJOR) {
      params.map.template load<SHARERS>(to, {k, row + first_line, batch}, landed);
    } else {
      CK_UNROLL
      for (int panel = 0; panel < ROWS / DEPTH; ++panel) {
        params.map.template load<SHARERS>(to + panel * PANEL_BYTES, {row + panel * DEPTH, k + first_line, batch},
                                          landed);
      }
    }
  }

  // The part of a tile from `row`, a multiple of 64, downward.
  static CK_DEVICE MatrixDescriptor describe(const char* tile, int row) {
    return {tile + row * LINE_BYTES, PANEL_BYTES};
  }

  static CK_DEVICE constexpr int offset(int row, int k) {
    return row * LINE_BYTES + k * (K_MAJOR ? sizeof(Element) : LINE_BYTES);
  }
};

}  // namespace ck
