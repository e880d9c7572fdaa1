// Moves a strided matrix from global to shared memory, a tile at each K step.
//
// Any loader of the portable kernel has this one's members. A step takes two calls, with other work between them:
// fetch() starts the reads, and deposit() finishes them. The last step alone may be cut short by the end of K, and
// has a call of its own, so the other two check no bounds. Rows past the edge repeat the last row: nobody stores
// their sums.
#pragma once
#include "core/convert.h"
#include "gemm/portable/shared_tile.h"
#include "gemm/problem.h"

namespace ck {

// WIDE: each chunk is contiguous and aligned in global memory, and a tile spans less than 2^31 elements.
template <class Stored, class Tile_, int THREADS, bool WIDE>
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
    const int last_row = int(lesser<i64>(params.rows - first_row, Tile::ROWS)) - 1;
    const Offset row_stride = params.row_stride, k_stride = params.k_stride;
    CK_UNROLL
    for (int i = 0; i < CHUNKS; ++i) {
      line_offsets[i] = Tile::K_MAJOR ? lesser(line(i), last_row) * row_stride : line(i) * k_stride;
    }
    CK_UNROLL
    for (int j = 0; j < READS; ++j) {
      const int along = chunk() * Tile::CHUNK + j, clamped = lesser(along, last_row + 1 - READ);
      read_offsets[j] = (Tile::K_MAJOR ? along : clamped) * (WIDE ? 1 : Tile::K_MAJOR ? k_stride : row_stride);
    }
  }

  // Loads the step that lies `ahead` steps on, which is number `step`, with zeros past the end of K.
  CK_DEVICE void load_last(char* tile, int step, int ahead) {
    const int depth = int(lesser<i64>(params.depth - i64(step) * Tile::DEPTH, Tile::DEPTH));
    const Stored* from = next + ahead * step_stride();
    CK_UNROLL
    for (int i = 0; i < CHUNKS; ++i) {
      CK_UNROLL
      for (int j = 0; j < READS; ++j) {
        const int k = Tile::K_MAJOR ? chunk() * Tile::CHUNK + j : line(i);
        held[i][j] = k + (Tile::K_MAJOR ? READ : 1) <= depth ? load_global<Read>(address(from, i, j)) : Read{};
        if (READ > 1 && Tile::K_MAJOR && k < depth && depth < k + READ) held[i][j] = read_start(from, i, depth - k);
      }
    }
    write_held(tile);
  }

  CK_DEVICE void fetch(char* tile) {
    CK_UNROLL
    for (int i = 0; i < CHUNKS; ++i) {
      if constexpr (ASYNC) {
        copy_async(tile + place(i), address(next, i, 0));
      } else {
        CK_UNROLL
        for (int j = 0; j < READS; ++j) held[i][j] = load_global<Read>(address(next, i, j));
      }
    }
    next += step_stride();
  }

  CK_DEVICE void deposit(char* tile) {
    if constexpr (!ASYNC) write_held(tile);
  }

 private:
  using Element = typename Tile::Element;
  using Offset = Either<WIDE, u32, i64>;
  static constexpr bool ASYNC = HAS_ASYNC_COPY && WIDE && SAME<Stored, Element>;

  // A thread moves the same chunk of CHUNKS lines, each in READS reads of READ elements.
  static constexpr int LINES_AT_ONCE = THREADS / Tile::LINE_CHUNKS, CHUNKS = Tile::LINES / LINES_AT_ONCE;
  static constexpr int READ = WIDE ? Tile::CHUNK : 1, READS = Tile::CHUNK / READ;
  static_assert(CHUNKS * THREADS == Tile::LINES * Tile::LINE_CHUNKS, "the threads must share a tile evenly");
  using Read = Bits<READ * sizeof(Stored)>;

  static CK_DEVICE int chunk() { return u32(thread_index()) % Tile::LINE_CHUNKS; }
  static CK_DEVICE int line(int i) { return u32(thread_index()) / Tile::LINE_CHUNKS + i * LINES_AT_ONCE; }

  static CK_DEVICE u32 place(int i) {
    return add_swizzled(Tile::chunk_offset(line(0), chunk()), Tile::chunk_offset(i * LINES_AT_ONCE, 0));
  }

  CK_DEVICE i64 step_stride() const { return Tile::DEPTH * (WIDE && Tile::K_MAJOR ? 1 : params.k_stride); }

  CK_DEVICE const Stored* address(const Stored* corner, int i, int j) const {
    return WIDE ? corner + (line_offsets[i] + read_offsets[j]) : corner + line_offsets[i] + read_offsets[j];
  }

  // The first elements of a chunk in which a row ends.
  CK_DEVICE Read read_start(const Stored* corner, int i, int count) const {
    Array<Stored, READ> elements = {};
    CK_UNROLL
    for (int j = 0; j < READ; ++j) {
      if (j < count) elements[j] = load_global<Stored>(address(corner, i, 0) + j);
    }
    return bit_cast<Read>(elements);
  }

  CK_DEVICE void write_held(char* tile) const {
    CK_UNROLL
    for (int i = 0; i < CHUNKS; ++i) {
      char* to = tile + place(i);
      if constexpr (SAME<Stored, Element>) {
        store_shared(to, held[i]);
      } else {
        store_shared(to, convert_all<Element>(bit_cast<Array<Stored, Tile::CHUNK>>(held[i])));
      }
    }
  }

  const Params& params;
  const Stored* next;  // the corner of the next step's tile
  Offset line_offsets[CHUNKS], read_offsets[READS];
  Array<Read, READS> held[CHUNKS];
};

}  // namespace ck
