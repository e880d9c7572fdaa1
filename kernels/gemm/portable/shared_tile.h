// One operand's tile in shared memory (LDS), and how a wave reads its fragments from it.
#pragma once
#include "core/memory.h"

namespace ck {

// ROWS x DEPTH elements, kept in lines that run the way the operand runs in global memory: along K if K_MAJOR.
// A line is cut into units of UNIT bytes, which are permuted so that the same unit of neighbouring lines covers all the
// banks; or, where a wave reads GRAIN neighbouring units of fewer lines, so that those do. Loaders bring 16-byte
// chunks.
template <class Element_, int ROWS_, int DEPTH_, bool K_MAJOR_, int UNIT, int GRAIN>
struct SharedTile {
  using Element = Element_;
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int ROWS = ROWS_, DEPTH = DEPTH_, BYTES = ROWS * DEPTH * sizeof(Element);
  static constexpr int CHUNK = WIDEST_ACCESS / sizeof(Element);
  static constexpr int LINES = K_MAJOR ? ROWS : DEPTH, LINE_CHUNKS = (K_MAJOR ? DEPTH : ROWS) / CHUNK;

  static CK_DEVICE u32 chunk_offset(u32 line, u32 chunk) { return unit_offset(line, chunk * CHUNK_UNITS); }

  static CK_DEVICE u32 offset(u32 row, u32 k) {
    constexpr u32 UNIT_ELEMENTS = UNIT / sizeof(Element);
    const u32 line = K_MAJOR ? row : k, along = K_MAJOR ? k : row;
    return unit_offset(line, along / UNIT_ELEMENTS) + along % UNIT_ELEMENTS * sizeof(Element);
  }

  template <class Chunk>
  static CK_DEVICE void store_chunk(char* tile, u32 offset, const Chunk& chunk) {
    const auto units = bit_cast<Array<Bits<UNIT>, CHUNK_UNITS>>(chunk);
    CK_UNROLL
    for (int i = 0; i < CHUNK_UNITS; ++i) store_shared(tile + add_swizzled(offset, i * UNIT), units[i]);
  }

 private:
  static constexpr int CHUNK_UNITS = WIDEST_ACCESS / UNIT;

  static CK_DEVICE u32 unit_offset(u32 line, u32 unit) {
    constexpr u32 BANK_UNITS = 128 / UNIT, LINE_UNITS = LINE_CHUNKS * CHUNK_UNITS;
    constexpr u32 PERIOD = min(LINE_UNITS, BANK_UNITS);
    return (line * LINE_UNITS + (unit ^ line / (BANK_UNITS / PERIOD) * GRAIN % PERIOD)) * UNIT;
  }
};

// A lane's share of COUNT instructions' A or B operands, which lie one below the other in a tile. `Side` is the
// instruction's layout for that operand.
template <class Side, class Tile, int COUNT>
struct Fragments {
  using Element = typename Tile::Element;
  using Fragment = Bits<Side::COUNT * sizeof(Element)>;
  Array<Fragment, COUNT> items;

  // `row` is the wave's first, and `k` a constant.
  CK_DEVICE void read(const char* tile, u32 row, u32 k) {
    if constexpr (Side::USES_LDMATRIX && (Tile::K_MAJOR || sizeof(Element) == 2)) {
      read_matrices(tile, row, k);
    } else {
      read_elements(tile, row, k);
    }
  }

 private:
  CK_DEVICE void read_elements(const char* tile, u32 row, u32 k) {
    constexpr int VEC = Tile::K_MAJOR ? Side::K_VEC : Side::ROW_VEC;
    using Vec = Bits<VEC * sizeof(Element)>;
    const u32 first = Tile::offset(row + Side::row(lane_index(), 0), Side::k(lane_index(), 0));
    CK_UNROLL
    for (int fragment = 0; fragment < COUNT; ++fragment) {
      Array<Vec, Side::COUNT / VEC> runs;
      CK_UNROLL
      for (int i = 0; i < Side::COUNT; i += VEC) {
        const u32 further = Tile::offset(fragment * Side::ROWS + Side::row(0, i), k + Side::k(0, i));
        runs[i / VEC] = load_shared<Vec>(tile + add_swizzled(first, further));
      }
      items[fragment] = bit_cast<Fragment>(runs);
    }
  }

  // Each register is 8 lines of 16 bytes that start at lane 0's element, and one instruction reads four of them.
  CK_DEVICE void read_matrices(const char* tile, u32 row, u32 k) {
    constexpr int AT_ONCE = 16 / sizeof(Fragment);
    const u32 slot = u32(lane_index()) / 8 * (4 / sizeof(Element)), line = u32(lane_index()) % 8;
    const u32 matrix_row = row + slot / Side::COUNT * Side::ROWS + Side::row(0, slot % Side::COUNT);
    const u32 matrix_k = Side::k(0, slot % Side::COUNT);
    const u32 first =
        Tile::K_MAJOR ? Tile::offset(matrix_row + line, matrix_k) : Tile::offset(matrix_row, matrix_k + line);
    Array<Bits<16>, COUNT / AT_ONCE> matrices;
    CK_UNROLL
    for (int i = 0; i < COUNT; i += AT_ONCE) {
      matrices[i / AT_ONCE] = ldmatrix<!Tile::K_MAJOR>(tile + add_swizzled(first, Tile::offset(i * Side::ROWS, k)));
    }
    items = bit_cast<Array<Fragment, COUNT>>(matrices);
  }
};

}  // namespace ck
