// A tile of accumulators in registers, spread over the threads that issue a matrix instruction together.
//
// `Mma` is a struct that Python generates from the instruction's record (ckcupy/ops/gemm/instructions/). It has the
// shape M, N and K, the number of THREADS, the lane layouts A, B, acc_row() and acc_column(), and multiply_add().
#pragma once
#include "core/convert.h"
#include "tile/shared_tile.h"

namespace ck {

template <class Mma_, int M_, int N_>
struct AccTile {
  using Mma = Mma_;
  using Acc = typename Mma::Acc;
  static constexpr int M = M_, N = N_, MMAS_M = M / Mma::M, MMAS_N = N / Mma::N;

  typename Mma::Accumulators items[MMAS_M][MMAS_N];

  // Zeroes the tile at this very point. If AMD's compilers do so before earlier loops, they copy it in later ones.
  CK_DEVICE void clear() {
    CK_UNROLL
    for (int i = 0; i < MMAS_M * MMAS_N; ++i) keep_in_accumulators(items[i / MMAS_N][i % MMAS_N] = {});
  }

  // Adds the product of A (M x Mma::K) and the transpose of B (N x Mma::K). BEGIN and END choose a range of
  // the rows of matrix instructions.
  template <int BEGIN = 0, int END = MMAS_M, class LayoutA, class LayoutB>
  CK_DEVICE void multiply_add(const Fragments<LayoutA, MMAS_M>& a, const Fragments<LayoutB, MMAS_N>& b) {
    CK_UNROLL
    for (int m = BEGIN; m < END; ++m) {
      CK_UNROLL
      for (int n = 0; n < MMAS_N; ++n) Mma::multiply_add(items[m][n], a.items[m], b.items[n]);
    }
  }

  CK_DEVICE void add(const AccTile& other) {
    for_each([](u32, u32, Acc& total, Acc term) { total += term; }, other);
  }

  // Calls visit(row, column, accumulator, ...) for each of this thread's elements, and for the same of `others`.
  template <class Visit, class... Others>
  CK_DEVICE void for_each(Visit visit, const Others&... others) {
    CK_UNROLL
    for (int j = 0; j < MMAS_M * MMAS_N * Mma::ACC_COUNT; ++j) {
      const int m = j / Mma::ACC_COUNT / MMAS_N, n = j / Mma::ACC_COUNT % MMAS_N, i = j % Mma::ACC_COUNT;
      visit(m * Mma::M + Mma::acc_row(thread(), i), n * Mma::N + Mma::acc_column(thread(), i), items[m][n][i],
            others.items[m][n][i]...);
    }
  }

  // Returns a tile in which every element is the reduction of its row, by a commutative operator of reduce/ops.h whose
  // state is one number. A thread's equal elements share a register.
  template <class Op>
  CK_DEVICE AccTile row_reduce() const {
    AccTile totals;
    CK_UNROLL
    for (int j = 0; j < MMAS_M * Mma::ACC_COUNT; ++j) {
      const int m = j / Mma::ACC_COUNT, i = j % Mma::ACC_COUNT, first = first_in_row(i);
      const Acc total = i == first ? reduce_row<Op>(m, i) : totals.items[m][0][first];
      CK_UNROLL
      for (int n = 0; n < MMAS_N; ++n) totals.items[m][n][i] = total;
    }
    return totals;
  }

  // Whether each thread already holds the elements that it needs for the A operand of `Next`. Every layout is linear in
  // the bits of a thread's number, so it is enough to try one bit at a time.
  template <class Next>
  static CK_DEVICE constexpr bool fits_operand_a() {
    bool fits = Next::M == Mma::M;
    for (int k = 0; k < Mma::N; k += Next::K) {
      for (int element = 0; element < Next::A::COUNT; ++element) {
        const u32 i = source_of<Next>(k, element), first_column = (k + Next::A::k(0, element)) / Mma::N * Mma::N;
        for (u32 thread = 0; thread < Mma::THREADS; thread = thread ? 2 * thread : 1) {
          fits = fits && Mma::acc_row(thread, i) == Next::A::row(thread, element) &&
                 first_column + Mma::acc_column(thread, i) == k + Next::A::k(thread, element);
        }
      }
    }
    return fits;
  }

  // Returns Next::K columns from the constant `k` on, converted, as the A operand of another product. Unless they fit
  // that operand, they are exchanged through `scratch`: this wave's own M x Next::K elements of shared memory.
  template <class Next>
  CK_DEVICE auto as_operand_a(int k, char* scratch = nullptr) {
    using Layout = typename Next::A;
    using Element = typename Layout::Element;
    Fragments<Layout, M / Next::M> a;
    if constexpr (fits_operand_a<Next>()) {
      CK_UNROLL
      for (int m = 0; m < MMAS_M; ++m) {
        Array<Acc, Layout::COUNT> values;
        CK_UNROLL
        for (int i = 0; i < Layout::COUNT; ++i)
          values[i] = items[m][(k + Layout::k(0, i)) / Mma::N][source_of<Next>(k, i)];
        a.items[m] = bit_cast<Bits<Layout::COUNT * sizeof(Element)>>(convert_all<Element>(values));
      }
    } else {
      using Tile = SharedTile<Element, M, Next::K, true, WIDEST_ACCESS, 1>;
      sync_wave();
      for_each([&](u32 row, u32 column, Acc value) {
        if (column - k < Next::K) store_shared(scratch + Tile::offset(row, column - k), convert<Element>(value));
      });
      sync_wave();
      a.template read<Tile>(scratch, 0, 0);
    }
    return a;
  }

 private:
  static CK_DEVICE u32 thread() { return u32(thread_index()) % Mma::THREADS; }

  static CK_DEVICE constexpr int first_in_row(int i) {
    int first = 0;
    while (Mma::acc_row(0, first) != Mma::acc_row(0, i)) ++first;
    return first;
  }

  // In every layout, each bit of a lane's number chooses either a row or a column. Shuffles cover the second kind.
  template <class Op>
  CK_DEVICE Acc reduce_row(int m, int first) const {
    Acc total = Op::identity();
    CK_UNROLL
    for (int j = 0; j < MMAS_N * Mma::ACC_COUNT; ++j) {
      const int n = j / Mma::ACC_COUNT, i = j % Mma::ACC_COUNT;
      if (Mma::acc_row(0, i) == Mma::acc_row(0, first)) total = Op::template combine<false>(total, items[m][n][i]);
    }
    CK_UNROLL
    for (int bit = 1; bit < LANES; bit *= 2) {
      if (Mma::acc_row(bit, 0) == Mma::acc_row(0, 0)) {
        total = Op::template combine<false>(total, shuffle_xor_words(total, bit));
      }
    }
    return total;
  }

  // Returns the accumulator in which thread 0 holds an element of its fragment of Next's A at column `k`, or else 0.
  template <class Next>
  static CK_DEVICE constexpr int source_of(int k, int element) {
    const u32 row = Next::A::row(0, element), column = (k + Next::A::k(0, element)) % Mma::N;
    int source = 0;
    CK_UNROLL
    for (int i = 0; i < Mma::ACC_COUNT; ++i) {
      if (Mma::acc_row(0, i) == row && Mma::acc_column(0, i) == column) source = i;
    }
    return source;
  }
};

// A square instruction with its operands exchanged, which leaves the same product in transposed lanes. The 16-bit MFMAs
// then give accumulators that fit the next product's A operand.
template <class Mma>
struct TransposedAcc : Mma {
  static_assert(Mma::M == Mma::N && SAME<typename Mma::A::Element, typename Mma::B::Element>);

  static CK_DEVICE constexpr u32 acc_row(u32 lane, u32 i) { return Mma::acc_column(lane, i); }
  static CK_DEVICE constexpr u32 acc_column(u32 lane, u32 i) { return Mma::acc_row(lane, i); }

  template <class Fragment>
  static CK_DEVICE void multiply_add(typename Mma::Accumulators& acc, const Fragment& a, const Fragment& b) {
    Mma::multiply_add(acc, b, a);
  }
};

}  // namespace ck
