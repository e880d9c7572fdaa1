// Loads a strided matrix from global to shared memory with ordinary threads, one tile at each K step.
//
// Every loader that a Pipeline (tile/pipeline.h) drives has these members:
//
//   load_global(tile)      starts the next step's loads: cp.async where the chip has it, and else loads into registers
//   store_shared(tile)     writes those registers to shared memory
//   load_k_residue(...)    loads the last step, which the end of K may cut short; the other two check no bounds
//
// Rows past the matrix's edge repeat its last row, or hold anything with SKIP. Their accumulators are never stored.
#pragma once
#include "tile/tile_copy.h"
#include "tile/coordinates.h"

namespace ck {

// NEAR says that lines are contiguous, and that a tile spans less than 2^31 elements. LOAD_VEC above 1 needs that.
//
// With SKIP, cp.async leaves out the rows past the edge. It bypasses L1, so all blocks would queue in L2 for the one
// row that they repeat (H200, 16 x 9104 x 296 in tiles of 64 rows: 30 us, where 7 are due).
template <class Stored, class Tile_, int THREADS, int LOAD_VEC, bool NEAR, int BATCH_RANK, bool SKIP = false>
class DenseLoader {
 public:
  using Tile = Tile_;

  struct Params {
    const Stored* data;
    Strides<BATCH_RANK> batches;
    i64 row_stride, k_stride, rows, k_length;
  };

  CK_DEVICE DenseLoader(const Params& params, Batch<BATCH_RANK> batch, i64 first_row, int first_step) : params(params) {
    next = params.data + params.batches.offset(batch) + first_row * params.row_stride + first_step * step_stride();
    const int last_row = int(min<i64>(params.rows - first_row, Tile::ROWS)) - 1;
    rows_after = last_row - (Tile::K_MAJOR ? copy.line(0) : copy.along(0));
    const Offset row_stride = params.row_stride, k_stride = params.k_stride;
    CK_UNROLL
    for (int i = 0; i < Copy::CHUNKS; ++i) {
      line_offsets[i] = Tile::K_MAJOR ? min(copy.line(i), last_row) * row_stride : copy.line(i) * k_stride;
    }
    CK_UNROLL
    for (int j = 0; j < Copy::LOADS; ++j) {
      const int along = Tile::K_MAJOR ? copy.along(j) : min(copy.along(j), last_row + 1 - LOAD_VEC);
      load_offsets[j] = along * (NEAR ? 1 : Tile::K_MAJOR ? k_stride : row_stride);
    }
  }

  // Loads step number `step`, which lies `ahead` steps after the next one, with zeros past the end of K.
  CK_DEVICE void load_k_residue(char* tile, int step, int ahead) {
    const int k_length = int(min<i64>(params.k_length - i64(step) * Tile::K, Tile::K));
    const Stored* corner = next + ahead * step_stride();
    CK_UNROLL
    for (int j = 0; j < Copy::LOADS; ++j) {
      const int left = k_length - copy.along(j);
      CK_UNROLL
      for (int i = 0; i < Copy::CHUNKS; ++i) {
        const bool is_whole = Tile::K_MAJOR ? left >= LOAD_VEC : copy.line(i) < k_length;
        copy.registers[i][j] = is_whole ? ck::load_global<Load>(address(corner, i, j)) : Load{};
      }
      if (Tile::K_MAJOR && 0 < left && left < LOAD_VEC) {
        CK_UNROLL
        for (int i = 0; i < Copy::CHUNKS; ++i) copy.registers[i][j] = load_prefix(address(corner, i, j), left);
      }
    }
    copy.write(tile);
  }

  CK_DEVICE void load_global(char* tile) {
    CK_UNROLL
    for (int i = 0; i < Copy::CHUNKS; ++i) {
      if constexpr (Copy::ASYNC) {
        const bool is_inside = rows_after >= (Tile::K_MAJOR ? i * Copy::LINES_AT_ONCE : 0);
        if (!SKIP || is_inside) cp_async(copy.place(i, tile), address(next, i, 0));
      } else {
        CK_UNROLL
        for (int j = 0; j < Copy::LOADS; ++j) copy.registers[i][j] = ck::load_global<Load>(address(next, i, j));
      }
    }
    next += step_stride();
  }

  CK_DEVICE void store_shared(char* tile) {
    if constexpr (!Copy::ASYNC) copy.write(tile);
  }

 private:
  using Copy = TileCopy<Stored, Tile, THREADS, LOAD_VEC>;
  using Load = typename Copy::Load;
  using Offset = Conditional<NEAR, u32, i64>;

  CK_DEVICE i64 step_stride() const { return Tile::K * (NEAR && Tile::K_MAJOR ? 1 : params.k_stride); }

  CK_DEVICE const Stored* address(const Stored* corner, int i, int j) const {
    if (NEAR && Tile::K_MAJOR) return corner + (line_offsets[i] + load_offsets[0]) + j * LOAD_VEC;
    return NEAR ? corner + (line_offsets[i] + load_offsets[j]) : corner + line_offsets[i] + load_offsets[j];
  }

  // Loads the first `count` elements of a vector in which a row ends.
  static CK_DEVICE Load load_prefix(const Stored* from, int count) {
    Array<Stored, LOAD_VEC> elements;
    CK_UNROLL
    for (int i = 0; i < LOAD_VEC; ++i) elements[i] = i < count ? ck::load_global<Stored>(from + i) : Stored{};
    return bit_cast<Load>(elements);
  }

  const Params& params;
  const Stored* next;  // the corner of the next step's tile
  int rows_after;      // the matrix's rows in this tile, after the thread's first row
  Offset line_offsets[Copy::CHUNKS], load_offsets[Copy::LOADS];
  Copy copy;
};

}  // namespace ck
