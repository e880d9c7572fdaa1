// How the portable kernel's sums leave. A matrix instruction scatters a row over many lanes, so the sums pass through
// shared memory, a strip of rows at a time, and come back in runs of neighbours that can be read and stored wide.
#pragma once
#include "gemm/runs.h"

namespace ck {

constexpr int MMAS_DOWN = WAVE_M / Mma::M, MMAS_ACROSS = WAVE_N / Mma::N;
using Sums = Mma::Sums[MMAS_DOWN][MMAS_ACROSS];

using Run = Array<Sum, RUN>;
constexpr int STRIP_PITCH = WAVE_N + WIDEST_ACCESS / sizeof(Sum);  // padded, to spread a column over the banks
using Strip = Sum[Mma::M][STRIP_PITCH];

CK_DEVICE void write_strip(Strip& strip, const Mma::Sums (&sums)[MMAS_ACROSS], u32 lane) {
  CK_UNROLL
  for (int n = 0; n < MMAS_ACROSS; ++n) {
    CK_UNROLL
    for (int i = 0; i < Mma::SUM_COUNT; ++i) {
      strip[Mma::sum_row(lane, i)][n * Mma::N + Mma::sum_column(lane, i)] = sums[n][i];
    }
  }
}

// Calls take(row, column, run) for each run of a wave's part of a tile. The loops stay rolled so that the formula is
// compiled once; moving each strip's sums up to the top in turn keeps them in registers all the same.
template <class Take>
CK_DEVICE void for_each_run(char* shared, Sums& sums, Take take) {
  Strip& strip = reinterpret_cast<Strip*>(shared)[wave_index()];
  const u32 lane = fresh_thread_index() % LANES;
  CK_ROLLED
  for (u32 top = 0; top < WAVE_M; top += Mma::M) {
    sync_block();
    write_strip(strip, sums[0], lane);
    CK_UNROLL
    for (int m = 1; m < MMAS_DOWN; ++m) {
      CK_UNROLL
      for (int n = 0; n < MMAS_ACROSS; ++n) sums[m - 1][n] = sums[m][n];
    }
    sync_block();
    CK_ROLLED
    for (u32 run = lane; run < Mma::M * WAVE_N / RUN; run += LANES) {
      const u32 row = run / (WAVE_N / RUN), column = run % (WAVE_N / RUN) * RUN;
      take(top + row, column, load_shared<Run>(&strip[row][column]));
    }
  }
}

}  // namespace ck
