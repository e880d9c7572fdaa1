// Moves a matrix from global to shared memory with the copy engine, a tile at each K step, and describes the tile to
// wgmma. Any loader of the Hopper kernel has TmaLoader's members. The end of K arrives as zeros.
#pragma once
#include "arch/hopper.h"
#include "gemm/problem.h"

namespace ck {

// A map has one axis for all the batch axes: its layers lie as far apart as the strides' greatest common divisor.
struct MappedBatch {
  TensorMap map;
  Strides<BATCH_RANK> layers;

  CK_DEVICE int layer(Batch batch) const { return int(layers.offset(batch)); }
};

// The engine takes longer over a row of zeros than over a real one, so tiles from `edge_row` on load only the rows that
// exist, through a map with a shorter box. What the others hold reaches only sums that nobody stores.
struct OperandMaps {
  TensorMap whole, edge;
  i64 edge_row, edge_rows;

  CK_DEVICE void prefetch() const { whole.prefetch(), edge.prefetch(); }
  CK_DEVICE int nearest_tile(int row) const { return min(row, int(edge_row)); }  // a cluster may overhang
};

// A tile is ROWS x DEPTH elements. If K_MAJOR, a line is one row. If not, the tile is a series of panels, each of DEPTH
// lines that run across PANEL_ROWS rows. The `Blocks` of a cluster that need the same tile each load a share of the
// lines, for all of them. An object is the tile that starts at one row, at any step.
template <class Element, int ROWS, int DEPTH_, bool K_MAJOR, int PANEL_ROWS, class Blocks>
class SwizzledTile {
 public:
  static constexpr int DEPTH = DEPTH_, ROW_BYTES = DEPTH * sizeof(Element), BYTES = ROWS * ROW_BYTES;
  static constexpr int LINE_BYTES = K_MAJOR ? ROW_BYTES : PANEL_ROWS * sizeof(Element);
  static constexpr int PANEL_BYTES = DEPTH * LINE_BYTES;

  CK_DEVICE SwizzledTile(const OperandMaps& maps, int row) : maps(maps), row(row) {}

  CK_DEVICE const TensorMap& map() const { return is_edge() ? maps.edge : maps.whole; }
  CK_DEVICE int bytes() const { return rows() * ROW_BYTES; }

  CK_DEVICE void load(char* tile, Mbarrier& landed, int layer, int k) const {
    const int first_line = Blocks::own() * (u32(K_MAJOR ? rows() : DEPTH) / Blocks::COUNT);
    char* const to = tile + first_line * LINE_BYTES;
    if constexpr (K_MAJOR) {
      map().template load<Blocks>(to, {k, row + first_line, layer}, landed);
    } else {
      CK_UNROLL
      for (int top = 0; top < ROWS; top += PANEL_ROWS) {
        if (top > 0 && top >= rows()) break;
        maps.whole.load<Blocks>(to + top * ROW_BYTES, {row + top, k + first_line, layer}, landed);
      }
    }
  }

  // The part of a tile from `top`, a multiple of 64, downward.
  static CK_DEVICE MatrixDescriptor describe(const char* tile, int top) {
    return {tile + top * ROW_BYTES, LINE_BYTES, PANEL_BYTES};
  }

  static CK_DEVICE constexpr int offset(int top, int k) {
    return top * ROW_BYTES + k * (K_MAJOR ? sizeof(Element) : LINE_BYTES);
  }

 private:
  CK_DEVICE bool is_edge() const { return row >= int(maps.edge_row); }
  CK_DEVICE int rows() const { return is_edge() ? int(maps.edge_rows) : ROWS; }

  const OperandMaps& maps;
  int row;
};

template <class Tile_>
struct TmaLoader {
  using Tile = Tile_;

  struct Params {
    OperandMaps maps;
    Strides<BATCH_RANK> layers;
  };

  CK_DEVICE TmaLoader(const Params& params, Batch batch, int row)
      : tile(params.maps, row), layer(int(params.layers.offset(batch))) {}

  CK_DEVICE void load(char* to, Mbarrier& landed, int step) const { tile.load(to, landed, layer, step * Tile::DEPTH); }

  Tile tile;
  int layer;
};

}  // namespace ck
