// Three ways in which a block's threads bring one tile to shared memory with AMD's buffer loads. A loader works out
// the addresses, and uses these members:
//
//   LOADS                        the number of loads that a thread makes in a step
//   first()                      the element of the tile at which a thread's first load starts
//   distance(i)                  how far from that its load number i starts, which is the same for all threads
//   load(tile, i, from, offset)  starts that load
//   store(tile)                  writes what has been loaded to shared memory, if it is not there yet
#pragma once
#include "tile/tile_copy.h"

namespace ck {

struct TileIndex {
  u32 row, k;

  // Returns the index of an element of a tile's line.
  template <class Tile>
  static CK_DEVICE constexpr TileIndex in(u32 line, u32 along) {
    return Tile::K_MAJOR ? TileIndex{line, along} : TileIndex{along, line};
  }
};

// Each chunk of 16 bytes waits in registers, and is stored as it is.
template <class Tile_, int THREADS>
class RegisterCopy {
  using Chunks = TileCopy<typename Tile_::Element, Tile_, THREADS, Tile_::CHUNK>;
  Chunks chunks;

 public:
  using Tile = Tile_;
  static constexpr int LOADS = Chunks::CHUNKS;

  CK_DEVICE TileIndex first() const { return TileIndex::in<Tile>(chunks.line(0), chunks.along(0)); }
  static CK_DEVICE TileIndex distance(int i) { return TileIndex::in<Tile>(i * Chunks::LINES_AT_ONCE, 0); }

  CK_DEVICE void load(char*, int i, Buffer from, u32 offset) {
    chunks.registers[i][0] = buffer_load<WIDEST_ACCESS>(from, offset);
  }

  CK_DEVICE void store(char* tile) const { chunks.write(tile); }
};

// Chunks go straight to shared memory, where a wave's must lie side by side. So the swizzle, which is its own inverse,
// is applied to the choice of the chunk that a thread loads. The block must cover whole periods of it at once.
template <class Tile_, int THREADS>
class DirectCopy {
 public:
  using Tile = Tile_;
  static constexpr int LOADS = Tile::BYTES / WIDEST_ACCESS / THREADS;

  CK_DEVICE TileIndex first() const {
    const u32 line = thread / Tile::LINE_CHUNKS, place = Tile::chunk_offset(line, thread % Tile::LINE_CHUNKS);
    return TileIndex::in<Tile>(line, place / WIDEST_ACCESS % Tile::LINE_CHUNKS * Tile::CHUNK);
  }

  static CK_DEVICE TileIndex distance(int i) { return TileIndex::in<Tile>(i * THREADS / Tile::LINE_CHUNKS, 0); }

  CK_DEVICE void load(char* tile, int i, Buffer from, u32 offset) {
    buffer_load_to_lds(tile + (i * THREADS + wave * LANES) * WIDEST_ACCESS, from, offset);
  }

  CK_DEVICE void store(char*) const {}

 private:
  const u32 thread = fresh_thread_index(), wave = wave_index();
};

// For an operand that does not run along K, and a PackedTile. A thread loads patches of Tile::PACK lines of VEC
// elements, and transposes them in registers.
template <class Tile_, int THREADS, int VEC>
class TransposingCopy {
 public:
  using Tile = Tile_;
  static constexpr int LOADS = Tile::ROWS * Tile::K / VEC / THREADS;

  CK_DEVICE TileIndex first() const { return {thread % ACROSS * VEC, thread / ACROSS * PACK}; }
  static CK_DEVICE TileIndex distance(u32 i) { return {0, i / PACK * (THREADS / ACROSS) * PACK + i % PACK}; }

  CK_DEVICE void load(char*, int i, Buffer from, u32 offset) { lines[i] = buffer_load<sizeof lines[i]>(from, offset); }

  CK_DEVICE void store(char* tile) const {
    CK_UNROLL
    for (int line = 0; line < LOADS; line += PACK) {
      const u32 corner = add_swizzled(Tile::offset(first().row, first().k), Tile::offset(0, distance(line).k));
      CK_UNROLL
      for (int byte = 0; byte < PACK * sizeof lines[0]; byte += WIDEST_ACCESS) {
        Bits<WIDEST_ACCESS> chunk;
        CK_UNROLL
        for (int i = 0; i < WIDEST_ACCESS / sizeof(u32); ++i) {
          const int element = byte / sizeof(Element) + i * IN_WORD;
          chunk.words[i] = transposed_word(line + element % PACK, element / PACK);
        }
        store_shared(tile + add_swizzled(corner, byte), chunk);
      }
    }
  }

 private:
  using Element = typename Tile::Element;
  static constexpr int PACK = Tile::PACK, IN_WORD = sizeof(u32) / sizeof(Element);
  static constexpr int ACROSS = Tile::ROWS / VEC;  // the number of patches side by side

  // Returns the word that holds element number `at` of each of the lines from `line` on.
  CK_DEVICE u32 transposed_word(int line, int at) const {
    constexpr u32 HALVES[] = {0x05040100, 0x07060302}, BYTES[] = {0x05010400, 0x07030602};  // interleaved, low or high
    const auto word = [&](int i) { return lines[line + i].words[at / IN_WORD]; };
    if constexpr (IN_WORD == 2) return permute_bytes(word(1), word(0), HALVES[at % 2]);
    const u32 bytes = BYTES[at / 2 % 2];
    return permute_bytes(permute_bytes(word(3), word(2), bytes), permute_bytes(word(1), word(0), bytes),
                         HALVES[at % 2]);
  }

  Bits<VEC * sizeof(Element)> lines[LOADS];
  const u32 thread = fresh_thread_index();
};

}  // namespace ck
