// Moves a matrix from global to shared memory with the copy engine, a tile at each K step, and describes the tile to
// wgmma. Any loader of the Hopper kernel has TmaLoader's members. Edges and the end of K arrive as zeros.
#pragma once
#include "arch/hopper.h"
#include "gemm/problem.h"

namespace ck {

// A map has one axis for all the batch axes: its layers lie as far apart as the strides' greatest common divisor.
struct MappedBatch {
  TensorMap map;
  Strides<BATCH_RANK> layers;
  i64 tile_bytes;  // that arrive for a step: fewer than a tile has, if the matrix has fewer rows

  CK_DEVICE int layer(Batch batch) const { return int(layers.offset(batch)); }
};

// A tile is ROWS x DEPTH elements. If K_MAJOR, a line is one row, of 128 bytes. If not, the tile is a series of panels,
// each of DEPTH lines that run across PANEL_ROWS rows. The SHARERS blocks of a cluster that need the same tile each
// load a share of the lines, for all of them.
template <class Element, int ROWS, bool K_MAJOR, int PANEL_ROWS, int SHARERS>
struct SwizzledTile {
  static constexpr int ROW_BYTES = 128, DEPTH = ROW_BYTES / sizeof(Element), BYTES = ROWS * ROW_BYTES;
  static constexpr int LINE_BYTES = K_MAJOR ? ROW_BYTES : PANEL_ROWS * sizeof(Element);
  static constexpr int PANEL_BYTES = DEPTH * LINE_BYTES;

  static CK_DEVICE void load(const TensorMap& map, char* tile, Barrier& landed, int layer, int row, int k) {
    const int first_line = u32(block_index()) % SHARERS * ((K_MAJOR ? ROWS : DEPTH) / SHARERS);
    char* const to = tile + first_line * LINE_BYTES;
    if constexpr (K_MAJOR) {
      map.load<SHARERS>(to, {k, row + first_line, layer}, landed);
    } else {
      CK_UNROLL
      for (int panel = 0; panel < ROWS / PANEL_ROWS; ++panel) {
        map.load<SHARERS>(to + panel * PANEL_BYTES, {row + panel * PANEL_ROWS, k + first_line, layer}, landed);
      }
    }
  }

  // The part of a tile from `row`, a multiple of 64, downward.
  static CK_DEVICE MatrixDescriptor describe(const char* tile, int row) {
    return {tile + row * ROW_BYTES, LINE_BYTES, PANEL_BYTES};
  }

  static CK_DEVICE constexpr int offset(int row, int k) {
    return row * ROW_BYTES + k * (K_MAJOR ? sizeof(Element) : LINE_BYTES);
  }
};

template <class Tile_>
class TmaLoader {
 public:
  using Tile = Tile_;
  using Params = MappedBatch;

  CK_DEVICE TmaLoader(const Params& params, Batch batch, int row)
      : params(params), layer(params.layer(batch)), row(row) {}

  CK_DEVICE void load(char* tile, Barrier& landed, int step) const {
    Tile::load(params.map, tile, landed, layer, row, step * Tile::DEPTH);
  }

 private:
  const Params& params;
  int layer, row;
};

}  // namespace ck
