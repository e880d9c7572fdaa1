// One operand's tile in shared memory (LDS), and how a wave reads its fragments from it.
#pragma once
#include "core/memory.h"

namespace ck {

// ROWS x K elements, in lines that run the way the operand runs in global memory: along K if K_MAJOR.
//
// An XOR swizzle avoids bank conflicts. A line is cut into units of UNIT bytes, which are permuted so that the same
// unit of neighbouring lines covers all the banks. If a wave reads GRAIN neighbouring units of fewer lines, those cover
// them instead. Loaders store chunks of 16 bytes.
template <class Element_, int ROWS_, int K_, bool K_MAJOR_, int UNIT, int GRAIN>
struct SharedTile {
  using Element = Element_;
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int ROWS = ROWS_, K = K_, BYTES = ROWS * K * sizeof(Element);
  static constexpr int CHUNK = WIDEST_ACCESS / sizeof(Element), PACK = CHUNK;
  static constexpr int LINES = K_MAJOR ? ROWS : K, LINE_CHUNKS = (K_MAJOR ? K : ROWS) / CHUNK;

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

// The tile of an operand that was transposed on its way from global memory. PACK neighbours along K lie together, and
// then come the same of the next row. The swizzle lets neighbouring threads store 64 bytes each with no bank conflict.
template <class Element_, int ROWS_, int K_, int PACK_>
struct PackedTile {
  using Element = Element_;
  static constexpr bool K_MAJOR = true;
  static constexpr int ROWS = ROWS_, K = K_, PACK = PACK_, BYTES = ROWS * K * sizeof(Element);

  static CK_DEVICE u32 offset(u32 row, u32 k) {
    const u32 plain = ((k / PACK * ROWS + row) * PACK + k % PACK) * sizeof(Element);
    return plain ^ plain / 128 % 4 * WIDEST_ACCESS;
  }
};

// The same elements in the same places, with the roles of the rows and of K exchanged.
template <class Tile>
struct TransposedTile {
  static constexpr bool K_MAJOR = !Tile::K_MAJOR;
  static constexpr int K = Tile::ROWS, PACK = Tile::PACK;

  static CK_DEVICE u32 offset(u32 row, u32 k) { return Tile::offset(k, row); }
};

// A lane's fragments of the A or B operand of COUNT matrix instructions, which lie one below the other in a tile.
// `Layout` is the instruction's lane layout for that operand, Mma::A or Mma::B.
template <class Layout, int COUNT>
struct Fragments {
  using Element = typename Layout::Element;
  using Fragment = Bits<Layout::COUNT * sizeof(Element)>;
  Array<Fragment, COUNT> items;

  // Reads them from a tile. `row` is the wave's first row, and `k` must be a constant.
  template <class Tile>
  CK_DEVICE void read(const char* tile, u32 row, u32 k) {
    if constexpr (Layout::USES_LDMATRIX && (Tile::K_MAJOR || sizeof(Element) == 2) && sizeof items % 16 == 0) {
      read_matrices<Tile>(tile, row, k);
    } else if constexpr (Layout::HAS_TRANSPOSED_READ && !Tile::K_MAJOR) {
      read_transposed<Tile>(tile, row, k);
    } else {
      read_elements<Tile>(tile, row, k);
    }
  }

 private:
  // The swizzle gives each K of a step its own addresses. Compilers would keep them all in registers, however many.
  static constexpr int FRAGMENT_K = Layout::k(LANES - 1, Layout::COUNT - 1) + 1, MAX_KEPT_ADDRESSES = 4;

  template <class Tile>
  CK_DEVICE void read_elements(const char* tile, u32 row, u32 k) {
    constexpr int VEC = Tile::K_MAJOR ? min(Layout::K_VEC, Tile::PACK) : Layout::ROW_VEC;
    using Vec = Bits<VEC * sizeof(Element)>;
    u32 first = Tile::offset(row + Layout::row(lane_index(), 0), Layout::k(lane_index(), 0));
    if constexpr (Tile::K / FRAGMENT_K > MAX_KEPT_ADDRESSES) keep_in_register(first);
    CK_UNROLL
    for (int fragment = 0; fragment < COUNT; ++fragment) {
      Array<Vec, Layout::COUNT / VEC> vecs;
      CK_UNROLL
      for (int i = 0; i < Layout::COUNT; i += VEC) {
        const u32 further = Tile::offset(fragment * Layout::ROWS + Layout::row(0, i), k + Layout::k(0, i));
        vecs[i / VEC] = load_shared<Vec>(tile + add_swizzled(first, further));
      }
      items[fragment] = bit_cast<Fragment>(vecs);
    }
  }

  // Each 16 lanes hold the same run along K of 16 rows. One read gives each lane four elements of its run.
  template <class Tile>
  CK_DEVICE void read_transposed(const char* tile, u32 row, u32 k) {
    constexpr int VEC = 4, READS = Layout::COUNT / VEC;
    const u32 lane = lane_index(), first = Tile::offset(row + lane % 4 * VEC, Layout::k(lane, 0) + lane % 16 / 4);
    Array<Bits<8>, COUNT * READS> vecs;
    CK_UNROLL
    for (int i = 0; i < COUNT * READS; ++i) {
      const u32 further = Tile::offset(i / READS * Layout::ROWS, k + i % READS * VEC);
      vecs[i] = ds_read_transposed(tile + add_swizzled(first, further));
    }
    items = bit_cast<Array<Fragment, COUNT>>(vecs);
  }

  // Over a wave, a register holds 8 lines of 16 bytes that start at lane 0's element. One ldmatrix fills four
  // registers.
  template <class Tile>
  CK_DEVICE void read_matrices(const char* tile, u32 row, u32 k) {
    constexpr int AT_ONCE = 16 / sizeof(Fragment);
    const u32 element = u32(lane_index()) / 8 * (4 / sizeof(Element)), line = u32(lane_index()) % 8;
    const u32 matrix_row = row + element / Layout::COUNT * Layout::ROWS + Layout::row(0, element % Layout::COUNT);
    const u32 matrix_k = Layout::k(0, element % Layout::COUNT);
    const u32 first =
        Tile::K_MAJOR ? Tile::offset(matrix_row + line, matrix_k) : Tile::offset(matrix_row, matrix_k + line);
    Array<Bits<16>, COUNT / AT_ONCE> matrices;
    CK_UNROLL
    for (int i = 0; i < COUNT; i += AT_ONCE) {
      matrices[i / AT_ONCE] = ldmatrix<!Tile::K_MAJOR>(add_swizzled(first, Tile::offset(i * Layout::ROWS, k), tile));
    }
    items = bit_cast<Array<Fragment, COUNT>>(matrices);
  }
};

}  // namespace ck
