// Moves a strided matrix from global to shared memory, a tile at each K step.
//
// Any loader of the portable kernel has this one's members. A step takes two calls, with other work between them:
// fetch() starts the reads, and deposit() finishes them. The last step alone may be cut short by the end of K, and
// has a call of its own, so the other two check no bounds. Rows past the edge repeat the last row: nobody stores
// their sums.
#pragma once
#include "gemm/portable/tile_copy.h"
#include "gemm/problem.h"

namespace ck {

// NEAR: lines are contiguous, and a tile spans less than 2^31 elements. Only then may READ be more than 1.
template <class Stored, class Tile_, int THREADS, int READ, bool NEAR>
class DenseLoader {
 public:
  using Tile = Tile_;

  struct Params {
    const Stored* data;
    Strides<BATCH_RANK> batches;
    i64 row_stride, k_stride, rows, depth;
  };

  CK_DEVICE DenseLoader(const Params& params, Batch batch, i64 first_row, int first_step) : params(params) {
    next = params.data + params.batches.offset(batch) + first_row * params.row_stride + first_step * step_stride();
    const int last_row = int(min<i64>(params.rows - first_row, Tile::ROWS)) - 1;
    const Offset row_stride = params.row_stride, k_stride = params.k_stride;
    CK_UNROLL
    for (int i = 0; i < Own::CHUNKS; ++i) {
      line_offsets[i] = Tile::K_MAJOR ? min(own.line(i), last_row) * row_stride : own.line(i) * k_stride;
    }
    CK_UNROLL
    for (int j = 0; j < Own::READS; ++j) {
      const int along = Tile::K_MAJOR ? own.along(j) : min(own.along(j), last_row + 1 - READ);
      read_offsets[j] = along * (NEAR ? 1 : Tile::K_MAJOR ? k_stride : row_stride);
    }
  }

  // Loads the step that lies `ahead` steps on, which is number `step`, with zeros past the end of K.
  CK_DEVICE void load_k_residue(char* tile, int step, int ahead) {
    const int depth = int(min<i64>(params.depth - i64(step) * Tile::DEPTH, Tile::DEPTH));
    const Stored* corner = next + ahead * step_stride();
    CK_UNROLL
    for (int j = 0; j < Own::READS; ++j) {
      const int left = depth - own.along(j);
      CK_UNROLL
      for (int i = 0; i < Own::CHUNKS; ++i) {
        const bool is_whole = Tile::K_MAJOR ? left >= READ : own.line(i) < depth;
        own.held[i][j] = is_whole ? load_global<Read>(address(corner, i, j)) : Read{};
      }
      if (Tile::K_MAJOR && 0 < left && left < READ) {
        CK_UNROLL
        for (int i = 0; i < Own::CHUNKS; ++i) own.held[i][j] = read_first(address(corner, i, j), left);
      }
    }
    own.write(tile);
  }

  CK_DEVICE void fetch(char* tile) {
    CK_UNROLL
    for (int i = 0; i < Own::CHUNKS; ++i) {
      if constexpr (Own::ASYNC) {
        cp_async(tile + own.place(i), address(next, i, 0));
      } else {
        CK_UNROLL
        for (int j = 0; j < Own::READS; ++j) own.held[i][j] = load_global<Read>(address(next, i, j));
      }
    }
    next += step_stride();
  }

  CK_DEVICE void deposit(char* tile) {
    if constexpr (!Own::ASYNC) own.write(tile);
  }

 private:
  using Own = TileCopy<Stored, Tile, THREADS, READ>;
  using Read = typename Own::Read;
  using Offset = Conditional<NEAR, u32, i64>;

  CK_DEVICE i64 step_stride() const { return Tile::DEPTH * (NEAR && Tile::K_MAJOR ? 1 : params.k_stride); }

  CK_DEVICE const Stored* address(const Stored* corner, int i, int j) const {
    if (NEAR && Tile::K_MAJOR) return corner + (line_offsets[i] + read_offsets[0]) + j * READ;
    return NEAR ? corner + (line_offsets[i] + read_offsets[j]) : corner + line_offsets[i] + read_offsets[j];
  }

  // For a read in which a row ends.
  static CK_DEVICE Read read_first(const Stored* from, int count) {
    Array<Stored, READ> elements;
    CK_UNROLL
    for (int i = 0; i < READ; ++i) elements[i] = i < count ? load_global<Stored>(from + i) : Stored{};
    return bit_cast<Read>(elements);
  }

  const Params& params;
  const Stored* next;  // the corner of the next step's tile
  Offset line_offsets[Own::CHUNKS], read_offsets[Own::READS];
  Own own;
};

}  // namespace ck
