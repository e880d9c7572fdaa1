// Multiplies float32 on bfloat16 matrix instructions, by the method known as BF16x6.
//
// A value is the exact sum of three bfloat16 pieces, each at most 2^-8 of the one before. Of the nine products of two
// values' pieces, six are kept; the other three come to at most 2^-23 of the whole product, with either sign. Matrix
// instructions truncate their sums. So the smallest products come first, and the caller adds each short sum to a second
// accumulator, which rounds to nearest.
//
// Values outside a safe range would make some of those products underflow, overflow or turn an infinity into NaN. A
// wave that meets such a value multiplies that part of K with plain multiply-adds instead.
#pragma once
#include "tile/acc_tile.h"

namespace ck {

constexpr int PIECES = 3, PIECE_PRODUCTS = 6;

// Return which piece of A, and which of B, a product takes. Piece 0 is the largest.
CK_DEVICE constexpr int piece_of_a(int product) { return product < 3 ? 2 - product : product == 3; }
CK_DEVICE constexpr int piece_of_b(int product) { return product < 3 ? product : product == 4; }

template <int N>
using Pieces = Array<Bits<N * sizeof(bf16)>, PIECES>;

template <int BYTES>
CK_DEVICE auto split(const Bits<BYTES>& floats) {
  constexpr int N = BYTES / sizeof(float);
  auto rest = bit_cast<Array<float, N>>(floats);
  Pieces<N> pieces;
  CK_UNROLL
  for (int piece = 0; piece < PIECES; ++piece) {
    pieces[piece] = bit_cast<Bits<N * sizeof(bf16)>>(convert_all<bf16>(rest));
    CK_UNROLL
    for (int i = 0; i < N; ++i) {
      const u32 pair = pieces[piece].words[i / 2];
      rest[i] -= bit_cast<float>(i % 2 ? pair & 0xFFFF0000 : pair << 16);
    }
  }
  return pieces;
}

// The range of the values that a thread has seen. It is safe if all are 0, or lie between 2^-50 and 2^60 in size.
class SeenRange {
 public:
  template <int BYTES>
  CK_DEVICE void add(const Bits<BYTES>& floats) {
    CK_UNROLL
    for (const u32 bits : floats.words) {
      least = min(least, rank(bits));
      greatest = fast_max(greatest, math::absolute(bit_cast<float>(bits)));
    }
  }

  template <class Layout, int COUNT>
  CK_DEVICE void add(const Fragments<Layout, COUNT>& fragments) {
    CK_UNROLL
    for (int i = 0; i < COUNT; ++i) add(fragments.items[i]);
  }

  CK_DEVICE bool is_safe() const { return least >= rank(bit_cast<u32>(0x1p-50f)) && greatest <= 0x1p60f; }

 private:
  // Orders floats by their size, except that zeros come last.
  static CK_DEVICE u32 rank(u32 bits) { return 2 * bits - 1; }

  u32 least = ~0u;
  float greatest = 0;
};

// The lane layout of a bfloat16 instruction's operand, for the float32 values that are split into it.
template <class Layout>
struct Unsplit : Layout {
  using Element = float;
  static constexpr bool USES_LDMATRIX = false, HAS_TRANSPOSED_READ = false;
};

// A bfloat16 instruction as one for float32 fragments. It leaves values outside the safe range to its caller.
template <class Mma>
struct SplitMma : Mma {
  using A = Unsplit<typename Mma::A>;
  using B = Unsplit<typename Mma::B>;

  template <int A_BYTES, int B_BYTES>
  static CK_DEVICE void multiply_add(typename Mma::Accumulators& acc, const Bits<A_BYTES>& a, const Bits<B_BYTES>& b) {
    const auto a_pieces = split(a);
    const auto b_pieces = split(b);
    typename Mma::Accumulators sums = {};
    CK_UNROLL
    for (int i = 0; i < PIECE_PRODUCTS; ++i) Mma::multiply_add(sums, a_pieces[piece_of_a(i)], b_pieces[piece_of_b(i)]);
    CK_UNROLL
    for (int i = 0; i < Mma::ACC_COUNT; ++i) acc[i] += sums[i];
  }
};

// Some rows of a float32 tile in shared memory, from `row` on.
template <class Tile>
struct TileRows {
  static constexpr int VEC = WIDEST_ACCESS / sizeof(float);
  const char* tile;
  u32 row;

  // Reads VEC values along K. `further` is a constant, which has no bit in common with the two other rows.
  CK_DEVICE Array<float, VEC> read(u32 lane_row, u32 further, u32 k) const {
    const u32 first = Tile::offset(row + lane_row, k);
    if (Tile::K_MAJOR) return load_shared<Array<float, VEC>>(tile + add_swizzled(first, Tile::offset(further, 0)));
    Array<float, VEC> values;
    CK_UNROLL
    for (int i = 0; i < VEC; ++i) values[i] = load_shared<float>(tile + add_swizzled(first, Tile::offset(further, i)));
    return values;
  }
};

// Returns the product of K elements of some rows of A and B, by plain multiply-adds. The rows of one instruction lie
// ROW_PITCH after those of the one before.
template <class Product, int K, int ROW_PITCH = Product::Mma::M, class A, class B>
CK_DEVICE Product unsplit_product(const A& a, const B& b, u32 first_k) {
  using Mma = typename Product::Mma;
  const u32 thread = fresh_thread_index() % Mma::THREADS;
  Product product = {};
  CK_NO_UNROLL
  for (u32 k = first_k; k < first_k + K; k += A::VEC) {
    CK_UNROLL
    for (int j = 0; j < Product::MMAS_M * Product::MMAS_N * Mma::ACC_COUNT; ++j) {
      const int m = j / Mma::ACC_COUNT / Product::MMAS_N, n = j / Mma::ACC_COUNT % Product::MMAS_N;
      const int i = j % Mma::ACC_COUNT;
      const auto x = a.read(Mma::acc_row(thread, 0), m * ROW_PITCH + Mma::acc_row(0, i), k);
      const auto y = b.read(Mma::acc_column(thread, 0), n * Mma::N + Mma::acc_column(0, i), k);
      CK_UNROLL
      for (int along = 0; along < A::VEC; ++along) product.items[m][n][i] += x[along] * y[along];
    }
  }
  return product;
}

}  // namespace ck
