// Distributes the copy of one tile over a block's threads, and holds the registers that the data passes through. A
// thread moves the same 16-byte chunk of CHUNKS lines, and reads each chunk in LOADS loads of LOAD_VEC elements.
#pragma once
#include "core/convert.h"
#include "tile/shared_tile.h"

namespace ck {

template <class Stored, class Tile, int THREADS, int LOAD_VEC>
struct TileCopy {
  using Element = typename Tile::Element;
  using Load = Bits<LOAD_VEC * sizeof(Stored)>;
  static constexpr int LINES_AT_ONCE = THREADS / Tile::LINE_CHUNKS, CHUNKS = Tile::LINES / LINES_AT_ONCE;
  static constexpr int LOADS = Tile::CHUNK / LOAD_VEC;
  static constexpr bool ASYNC = HAS_CP_ASYNC && LOADS == 1 && SAME<Stored, Element>;  // then no registers are needed
  static_assert(CHUNKS * THREADS == Tile::LINES * Tile::LINE_CHUNKS, "the threads must share a tile evenly");

  CK_DEVICE int line(int i) const { return thread / Tile::LINE_CHUNKS + i * LINES_AT_ONCE; }
  CK_DEVICE int along(int j) const { return chunk() * Tile::CHUNK + j * LOAD_VEC; }

  // Returns the offset of the thread's chunk number `i`, or its address if the tile is given.
  template <class Base = u32>
  CK_DEVICE Base place(int i, Base tile = 0) const {
    return add_swizzled(Tile::chunk_offset(line(0), chunk()), Tile::chunk_offset(i * LINES_AT_ONCE, 0), tile);
  }

  CK_DEVICE void write(char* tile) const {
    CK_UNROLL
    for (int i = 0; i < CHUNKS; ++i) {
      if constexpr (SAME<Stored, Element>) {
        Tile::store_chunk(tile, place(i), registers[i]);
      } else {
        Tile::store_chunk(tile, place(i), convert_all<Element>(bit_cast<Array<Stored, Tile::CHUNK>>(registers[i])));
      }
    }
  }

  Array<Load, LOADS> registers[CHUNKS];

 private:
  CK_DEVICE int chunk() const { return thread % Tile::LINE_CHUNKS; }

  const u32 thread = fresh_thread_index();
};

}  // namespace ck
