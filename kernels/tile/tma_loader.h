// Loads a matrix from global to shared memory with TMA, one tile at each K step, and describes that tile to wgmma.
// Every TMA loader has the members of TmaLoader. TMA fills the elements past the end of K with zeros.
#pragma once
#include "arch/hopper.h"
#include "tile/coordinates.h"
#include "tile/shared_tile.h"

namespace ck {

// TMA takes longer over a row of zeros than over a real one. So the tiles from `edge_row` on load only the rows that
// exist, through a tensor map with a shorter box. Their other rows reach only accumulators that are never stored.
struct OperandMaps {
  TensorMap whole, edge;
  i64 edge_row, edge_rows;

  CK_DEVICE void prefetch() const { whole.prefetch(), edge.prefetch(); }
  CK_DEVICE int nearest_tile(int row) const { return min(row, int(edge_row)); }  // a cluster may overhang
};

// A tile of ROWS x K elements, in TMA's swizzled layout. If K_MAJOR, each line is one row. If not, the tile is a series
// of panels, each with K lines that span PANEL_ROWS rows. `Blocks` is a Multicast: each of those blocks loads a part of
// the lines, for all of them. An object stands for the tile that starts at one row, at any K step.
template <class Element, int ROWS_, int K_, bool K_MAJOR_, int PANEL_ROWS, class Blocks>
class SwizzledTile {
 public:
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int ROWS = ROWS_, K = K_, ROW_BYTES = K * sizeof(Element), BYTES = ROWS * ROW_BYTES;
  static constexpr int LINE_BYTES = K_MAJOR ? ROW_BYTES : PANEL_ROWS * sizeof(Element);
  static constexpr int PANEL_BYTES = K * LINE_BYTES;

  template <class Other>
  using WithElement = SwizzledTile<Other, ROWS, K, K_MAJOR, PANEL_ROWS, Blocks>;

  // The same tile for ordinary reads, with the members that `Fragments` needs.
  struct Elements {
    static constexpr bool K_MAJOR = K_MAJOR_;
    static constexpr int ROWS = ROWS_, K = K_, PACK = WIDEST_ACCESS / sizeof(Element);

    static CK_DEVICE u32 offset(u32 row, u32 k) {
      using Panel = SharedTile<Element, PANEL_ROWS, K, K_MAJOR, WIDEST_ACCESS, 1>;
      return row / PANEL_ROWS * Panel::BYTES + Panel::offset(row % PANEL_ROWS, k);
    }
  };

  CK_DEVICE SwizzledTile(const OperandMaps& maps, int row) : maps(maps), row(row) {}

  CK_DEVICE const TensorMap& map() const { return is_edge() ? maps.edge : maps.whole; }
  CK_DEVICE int bytes() const { return rows() * ROW_BYTES; }

  CK_DEVICE void load(char* tile, Mbarrier& full, int batch_coord, int k) const {
    const int first_line = Blocks::own() * (u32(K_MAJOR ? rows() : K) / Blocks::COUNT);
    char* const to = tile + first_line * LINE_BYTES;
    if constexpr (K_MAJOR) {
      map().template load<Blocks>(to, {k, row + first_line, batch_coord}, full);
    } else {
      CK_UNROLL
      for (int top = 0; top < ROWS; top += PANEL_ROWS) {
        if (top > 0 && top >= rows()) break;
        maps.whole.load<Blocks>(to + top * ROW_BYTES, {row + top, k + first_line, batch_coord}, full);
      }
    }
  }

  // Describes the tile from row `top`, a multiple of 64, downward.
  static CK_DEVICE MatrixDescriptor describe(const char* tile, int top) {
    return {tile + top * ROW_BYTES, LINE_BYTES, PANEL_BYTES};
  }

  static CK_DEVICE constexpr int offset(int top, int k) {
    return top * ROW_BYTES + k * (K_MAJOR ? sizeof(Element) : LINE_BYTES);
  }

  // A tile of panels is also the K-major tile of the transposed matrix. This is `offset(0, k)` of that tile.
  static CK_DEVICE constexpr int transposed_offset(int k) {
    return k / PANEL_ROWS * PANEL_BYTES + k % PANEL_ROWS * sizeof(Element);
  }

 private:
  CK_DEVICE bool is_edge() const { return row >= int(maps.edge_row); }
  CK_DEVICE int rows() const { return is_edge() ? int(maps.edge_rows) : ROWS; }

  const OperandMaps& maps;
  int row;
};

// One axis of the tensor map serves for all the batch axes, and `batch_coords` gives a matrix's coordinate along it.
template <class Tile_, int BATCH_RANK>
struct TmaLoader {
  using Tile = Tile_;

  struct Params {
    OperandMaps maps;
    Strides<BATCH_RANK> batch_coords;
  };

  CK_DEVICE TmaLoader(const Params& params, Batch<BATCH_RANK> batch, int row)
      : tile(params.maps, row), batch_coord(int(params.batch_coords.offset(batch))) {}

  CK_DEVICE void load(char* to, Mbarrier& full, int step) const { tile.load(to, full, batch_coord, step * Tile::K); }

  Tile tile;
  int batch_coord;
};

}  // namespace ck
