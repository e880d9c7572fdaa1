// The portable kernel's epilogue. A matrix instruction scatters a row over many lanes, so the sums pass through shared
// memory, a strip of rows at a time, and come back in runs of neighbours that can be read and stored wide.
#pragma once
#include "gemm/epilogue.h"

namespace ck {

constexpr int MMAS_DOWN = WAVE_M / Mma::M, MMAS_ACROSS = WAVE_N / Mma::N;
using Sums = Mma::Sums[MMAS_DOWN][MMAS_ACROSS];

constexpr int RUN = sizeof(Result) <= 2 ? 8 : 4;
constexpr int STRIP_PITCH = WAVE_N + WIDEST_ACCESS / sizeof(Sum);  // padded, to spread a column over the banks
using Strip = Sum[Mma::M][STRIP_PITCH];

template <class T>
CK_DEVICE bool is_whole_run(const View& view, Extent extent, Position at, const T* first) {
  return view.column_stride == 1 && at.column + RUN <= extent.columns && is_aligned_for<Array<T, RUN>>(first);
}

template <class Op>
CK_DEVICE Array<typename Op::Value, RUN> load_run(const View& view, Extent extent, Position at) {
  using Stored = typename Op::Stored;
  if constexpr (Op::ROUTE == Route::SCALAR) {
    return repeat<RUN>(Op::scalar(view));
  } else {
    const Stored* first = view.at<Stored>(at.batch, at.row, at.column);
    if (is_whole_run(view, extent, at, first)) {
      return convert_all<typename Op::Value>(load_global<Array<Stored, RUN>>(first));
    }
    Array<typename Op::Value, RUN> run;
    CK_UNROLL
    for (int i = 0; i < RUN; ++i) run[i] = Op::element(view, extent, {at.batch, at.row, at.column + i});
    return run;
  }
}

CK_DEVICE void store_run(const View& view, Extent extent, Position at, const Array<Result, RUN>& run) {
  Result* first = view.at<Result>(at.batch, at.row, at.column);
  if (is_whole_run(view, extent, at, first)) return store_global(first, run);
  CK_UNROLL
  for (int i = 0; i < RUN; ++i) {
    if (at.column + i < extent.columns) store_global(first + i * view.column_stride, run[i]);
  }
}

template <class... Ops>
CK_DEVICE void finish_run(const EpilogueParams<List<Ops...>>& params, Position at, const Array<Sum, RUN>& sums) {
  const auto results =
      apply_formula<Result>(Formula{}, sums, load_run<Ops>(params.operand(Ops::INDEX), params.extent, at)...);
  store_run(params.result(), params.extent, at, results);
}

CK_DEVICE void write_strip(Strip& strip, const Mma::Sums (&sums)[MMAS_ACROSS]) {
  const int lane = lane_index();
  CK_UNROLL
  for (int n = 0; n < MMAS_ACROSS; ++n) {
    CK_UNROLL
    for (int i = 0; i < Mma::SUM_COUNT; ++i) {
      strip[Mma::sum_row(lane, i)][n * Mma::N + Mma::sum_column(lane, i)] = sums[n][i];
    }
  }
}

CK_DEVICE void finish_strip(const EpilogueParams<Operands>& params, const Strip& strip, Position corner) {
  CK_ROLLED
  for (u32 run = lane_index(); run < Mma::M * WAVE_N / RUN; run += LANES) {
    const u32 row = run / (WAVE_N / RUN), column = run % (WAVE_N / RUN) * RUN;
    const Position at = {corner.batch, corner.row + row, corner.column + column};
    if (at.row < params.extent.rows && at.column < params.extent.columns) {
      finish_run(params, at, load_shared<Array<Sum, RUN>>(&strip[row][column]));
    }
  }
}

// Finishes a wave's part of a tile, which starts at `corner`. The loop stays rolled so that the formula is compiled
// once; moving each strip's sums up to the top in turn keeps them in registers all the same.
CK_DEVICE void store_sums(const EpilogueParams<Operands>& params, char* shared, Position corner, Sums& sums) {
  Strip& strip = reinterpret_cast<Strip*>(shared)[wave_index()];
  CK_ROLLED
  for (int pass = 0; pass < MMAS_DOWN; ++pass, corner.row += Mma::M) {
    sync_block();
    write_strip(strip, sums[0]);
    CK_UNROLL
    for (int m = 1; m < MMAS_DOWN; ++m) {
      CK_UNROLL
      for (int n = 0; n < MMAS_ACROSS; ++n) sums[m - 1][n] = sums[m][n];
    }
    sync_block();
    finish_strip(params, strip, corner);
  }
}

}  // namespace ck
