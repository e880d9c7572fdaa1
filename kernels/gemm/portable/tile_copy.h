// What the portable kernel's loaders share: which part of a tile a thread moves, and the registers that it passes
// through. A thread has the same chunk of CHUNKS lines, and fetches each in READS reads of READ elements.
#pragma once
#include "core/convert.h"
#include "gemm/portable/shared_tile.h"

namespace ck {

template <class Stored, class Tile, int THREADS, int READ>
struct TileCopy {
  using Element = typename Tile::Element;
  using Read = Bits<READ * sizeof(Stored)>;
  static constexpr int LINES_AT_ONCE = THREADS / Tile::LINE_CHUNKS, CHUNKS = Tile::LINES / LINES_AT_ONCE;
  static constexpr int READS = Tile::CHUNK / READ;
  static constexpr bool ASYNC = HAS_CP_ASYNC && READS == 1 && SAME<Stored, Element>;  // then no registers are needed
  static_assert(CHUNKS * THREADS == Tile::LINES * Tile::LINE_CHUNKS, "the threads must share a tile evenly");

  CK_DEVICE int line(int i) const { return thread / Tile::LINE_CHUNKS + i * LINES_AT_ONCE; }
  CK_DEVICE int along(int j) const { return chunk() * Tile::CHUNK + j * READ; }

  CK_DEVICE u32 place(int i) const {
    return add_swizzled(Tile::chunk_offset(line(0), chunk()), Tile::chunk_offset(i * LINES_AT_ONCE, 0));
  }

  CK_DEVICE void write(char* tile) const {
    CK_UNROLL
    for (int i = 0; i < CHUNKS; ++i) {
      if constexpr (SAME<Stored, Element>) {
        Tile::store_chunk(tile, place(i), held[i]);
      } else {
        Tile::store_chunk(tile, place(i), convert_all<Element>(bit_cast<Array<Stored, Tile::CHUNK>>(held[i])));
      }
    }
  }

  Array<Read, READS> held[CHUNKS];

 private:
  CK_DEVICE int chunk() const { return thread % Tile::LINE_CHUNKS; }

  const u32 thread = fresh_thread_index();
};

}  // namespace ck
