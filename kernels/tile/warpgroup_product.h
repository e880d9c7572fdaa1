// Two ways for a warpgroup to add the product of a stage's tiles, as TMA has left them, to its accumulators.
//
// The warpgroup's first Mma::M rows of A start at `top`, and each further such part ROW_PITCH rows later. The product
// is complete after wgmma_wait().
#pragma once
#include "arch/hopper.h"
#include "tile/acc_tile.h"

namespace ck {

template <class Tile>
CK_DEVICE void fence_accumulators(Tile& acc) {
  CK_UNROLL
  for (int i = 0; i < Tile::MMAS_M * Tile::Mma::ACC_COUNT; ++i)
    fence_operand(acc.items[i % Tile::MMAS_M][0][i / Tile::MMAS_M]);
}

template <class Accumulators, class TileA, class TileB, int ROW_PITCH>
struct WgmmaProduct {
  using Mma = typename Accumulators::Mma;

  static CK_DEVICE void issue(const char* a_tile, const char* b_tile, u32 top, Accumulators& acc, bool is_first) {
    const MatrixDescriptor a = TileA::describe(a_tile, top), b = TileB::describe(b_tile, 0);
    wgmma_fence();
    CK_UNROLL
    for (int k = 0; k < TileA::K; k += Mma::K) {
      CK_UNROLL
      for (int m = 0; m < Accumulators::MMAS_M; ++m) {
        Mma::multiply_add(acc.items[m][0], a.at(TileA::offset(m * ROW_PITCH, k)), b.at(TileB::offset(0, k)),
                          k > 0 || !is_first);
      }
    }
    wgmma_commit();
  }
};

// The accumulators of four waves that each issue a row of mma.sync. They lie in the lanes as those of a wgmma do.
template <class Wave_, int N_>
struct WarpgroupMma {
  using Wave = Wave_;
  using Acc = typename Wave::Acc;
  static constexpr int M = WARPGROUP_WAVES * Wave::M, N = N_, K = Wave::K, THREADS = WARPGROUP_THREADS;
  static constexpr int ACC_COUNT = M * N / THREADS;

  struct Accumulators {
    typename Wave::Accumulators parts[N / Wave::N];

    CK_DEVICE Acc& operator[](int i) { return parts[i / Wave::ACC_COUNT][i % Wave::ACC_COUNT]; }
    CK_DEVICE const Acc& operator[](int i) const { return parts[i / Wave::ACC_COUNT][i % Wave::ACC_COUNT]; }
  };

  static CK_DEVICE constexpr u32 acc_row(u32 thread, u32 i) {
    return thread / LANES * Wave::M + Wave::acc_row(thread % LANES, i % Wave::ACC_COUNT);
  }
  static CK_DEVICE constexpr u32 acc_column(u32 thread, u32 i) {
    return i / Wave::ACC_COUNT * Wave::N + Wave::acc_column(thread % LANES, i % Wave::ACC_COUNT);
  }
};

// The product of float64 tiles, for which there is no wgmma. The accumulators must start as zeros.
template <class Accumulators, class TileA, class TileB, int ROW_PITCH>
struct MmaSyncProduct {
  using Mma = typename Accumulators::Mma;
  using Wave = typename Mma::Wave;

  static CK_DEVICE void issue(const char* a_tile, const char* b_tile, u32 top, Accumulators& acc, bool) {
    const u32 row = top + u32(thread_index()) % WARPGROUP_THREADS / LANES * Wave::M;
    CK_UNROLL
    for (int k = 0; k < TileA::K; k += Wave::K) {
      Fragments<typename Wave::A, 1> a[Accumulators::MMAS_M];
      Fragments<typename Wave::B, Mma::N / Wave::N> b;
      CK_UNROLL
      for (int m = 0; m < Accumulators::MMAS_M; ++m)
        a[m].template read<typename TileA::Elements>(a_tile + TileA::offset(m * ROW_PITCH, 0), row, k);
      b.template read<typename TileB::Elements>(b_tile, 0, k);
      CK_UNROLL
      for (int i = 0; i < Accumulators::MMAS_M * Mma::N / Wave::N; ++i) {
        const int m = i % Accumulators::MMAS_M, n = i / Accumulators::MMAS_M;
        Wave::multiply_add(acc.items[m][0].parts[n], a[m].items[0], b.items[n]);
      }
    }
  }
};

}  // namespace ck
