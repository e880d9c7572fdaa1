// How the portable kernel's sums leave. A matrix instruction scatters a row over many lanes, so the sums pass through
// shared memory, a strip of rows at a time, and come back in runs of neighbours that can be read and stored wide.
#pragma once
#include "gemm/epilogue_vec.h"

namespace ck {

constexpr int MMAS_DOWN = WAVE_M / Mma::M, MMAS_ACROSS = WAVE_N / Mma::N;
using Accumulators = Mma::Accumulators[MMAS_DOWN][MMAS_ACROSS];

using Vec = Array<Acc, VEC>;
constexpr int STRIP_PITCH = WAVE_N + WIDEST_ACCESS / sizeof(Acc);  // padded, to spread a column over the banks
using Strip = Acc[Mma::M][STRIP_PITCH];

CK_DEVICE void write_strip(Strip& strip, const Mma::Accumulators (&acc)[MMAS_ACROSS], u32 lane) {
  CK_UNROLL
  for (int n = 0; n < MMAS_ACROSS; ++n) {
    CK_UNROLL
    for (int i = 0; i < Mma::ACC_COUNT; ++i) {
      strip[Mma::acc_row(lane, i)][n * Mma::N + Mma::acc_column(lane, i)] = acc[n][i];
    }
  }
}

// Calls take(row, column, run) for each run of a wave's part of a tile. The loops stay rolled so that the formula is
// compiled once; moving each strip's sums up to the top in turn keeps them in registers all the same.
template <class Take>
CK_DEVICE void for_each_run(char* shared, Accumulators& acc, Take take) {
  Strip& strip = reinterpret_cast<Strip*>(shared)[wave_index()];
  const u32 lane = fresh_thread_index() % LANES;
  CK_NO_UNROLL
  for (u32 top = 0; top < WAVE_M; top += Mma::M) {
    sync_block();
    write_strip(strip, acc[0], lane);
    CK_UNROLL
    for (int m = 1; m < MMAS_DOWN; ++m) {
      CK_UNROLL
      for (int n = 0; n < MMAS_ACROSS; ++n) acc[m - 1][n] = acc[m][n];
    }
    sync_block();
    CK_NO_UNROLL
    for (u32 run = lane; run < Mma::M * WAVE_N / VEC; run += LANES) {
      const u32 row = run / (WAVE_N / VEC), column = run % (WAVE_N / VEC) * VEC;
      take(top + row, column, load_shared<Vec>(&strip[row][column]));
    }
  }
}

}  // namespace ck
