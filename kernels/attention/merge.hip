// Merges the partial results of attention whose keys were split, in the order of the keys. A thread computes one
// element of the result, and waits for no other.
//
// Python supplies THREADS and STORES_LSE, and the types Layout and Result.
#include "attention/softmax.h"
#include "tile/coordinates.h"

namespace ck {

struct Statistics {
  float maximum, sum;
};

struct Params {
  Layout::Extent extent;
  Layout::View result, lse;
  Axes<Layout::BATCH_RANK> heads;
  Divisor columns, head_rows;
  i64 rows, splits;
  const float* means;            // for each split, row and column
  const Statistics* statistics;  // for each split and row
};

constexpr int BATCH = 8;  // splits whose loads start together

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  const u32 element = block_index() * THREADS + thread_index(), rows = params.rows, splits = params.splits;
  const auto [column, row] = params.columns.split(element);
  if (row >= rows) return;

  Statistics whole = {LOWEST_FLOAT, 0};
  float weighted = 0;
  for (u32 first = 0; first < splits; first += BATCH) {
    Statistics parts[BATCH];
    float means[BATCH];
    CK_UNROLL
    for (u32 i = 0; i < BATCH; ++i) {
      const u32 split_row = min(first + i, splits - 1) * rows + row;
      parts[i] = load_global<Statistics>(params.statistics + split_row);
      means[i] = load_global<float>(params.means + split_row * u32(params.columns.value) + column);
    }
    CK_UNROLL
    for (u32 i = 0; i < BATCH; ++i) {
      const float maximum = fast_max(whole.maximum, parts[i].maximum), factor = fast_exp(whole.maximum - maximum);
      const float weight = first + i < splits ? parts[i].sum * fast_exp(parts[i].maximum - maximum) : 0;
      whole = {maximum, whole.sum * factor + weight};
      weighted = weighted * factor + weight * means[i];
    }
  }

  const auto [head_row, head] = params.head_rows.split(row);
  const Layout::Position at = {params.heads.locate(head), head_row, column};
  store_global(params.result.at<Result>(params.extent, at), convert<Result>(whole.sum == 0 ? 0 : weighted / whole.sum));
  if (STORES_LSE && column == 0)
    store_global(params.lse.at<float>(params.extent, at), whole.maximum + math::log(whole.sum));
}

}  // namespace ck
