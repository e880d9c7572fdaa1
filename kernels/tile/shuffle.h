// Rearranges a wave's accumulators for the epilogue, as Composable Kernel's CShuffle does. A matrix instruction
// scatters each row over many lanes. So the accumulators pass through shared memory, one instruction's rows at a time,
// and come back as vectors of neighbouring columns, for which global loads and stores can be wide.
//
// Who waits for whom: all of a block's threads meet before and after each write to shared memory.
#pragma once
#include "tile/acc_tile.h"

namespace ck {

template <class Tile, int VEC>
class AccShuffle {
  using Mma = typename Tile::Mma;
  using Acc = typename Tile::Acc;
  using Strip = Acc[Mma::M][Tile::N + WIDEST_ACCESS / sizeof(Acc)];  // the padding spreads a column over the banks

 public:
  using Vector = Array<Acc, VEC>;
  static constexpr int WAVE_BYTES = sizeof(Strip);

  // Calls sink(row, column, vector) for each vector of the tile, and leaves the tile in disorder.
  //
  // The loops are not unrolled, so that the sink is compiled once. Each strip's accumulators move to the top of the
  // tile in turn, so that they are still indexed by constants, and stay in registers.
  template <class Sink>
  static CK_DEVICE void for_each_vector(char* shared, Tile& acc, Sink sink) {
    Strip& strip = reinterpret_cast<Strip*>(shared)[wave_index()];
    const u32 lane = fresh_thread_index() % LANES;
    CK_NO_UNROLL
    for (u32 top = 0; top < Tile::M; top += Mma::M) {
      sync_block();
      write_top_strip(strip, acc, lane);
      CK_UNROLL
      for (int m = 1; m < Tile::MMAS_M; ++m) {
        CK_UNROLL
        for (int n = 0; n < Tile::MMAS_N; ++n) acc.items[m - 1][n] = acc.items[m][n];
      }
      sync_block();
      CK_NO_UNROLL
      for (u32 vector = lane; vector < Mma::M * Tile::N / VEC; vector += LANES) {
        const u32 row = vector / (Tile::N / VEC), column = vector % (Tile::N / VEC) * VEC;
        sink(top + row, column, load_shared<Vector>(&strip[row][column]));
      }
    }
  }

 private:
  static CK_DEVICE void write_top_strip(Strip& strip, const Tile& acc, u32 lane) {
    CK_UNROLL
    for (int n = 0; n < Tile::MMAS_N; ++n) {
      CK_UNROLL
      for (int i = 0; i < Mma::ACC_COUNT; ++i) {
        strip[Mma::acc_row(lane, i)][n * Mma::N + Mma::acc_column(lane, i)] = acc.items[0][n][i];
      }
    }
  }
};

}  // namespace ck
