// Completes a matrix of distances, in which a GEMM has left NaN for each pair that has lost its digits. A thread looks
// at a few vectors of the matrix, and computes each such distance from differences. No thread waits for another.
//
// Python supplies THREADS, ITEMS, RESULT_VEC, Index, the accessor Result, Outputs, and all that difference.h takes.
#include "distance/difference.h"
#include "reduce/epilogue.h"

namespace ck {

struct Params {
  Differences differences;
  Axes<2> items;  // the vectors of a row, then the rows
  i64 item_count;
  Strided<2> result;
  Outputs::Params outputs;  // with a vector of one element
};

static_assert(ITEMS * RESULT_VEC <= 32, "a word has a bit for each of a thread's elements");

// Returns a bit for each NaN among this thread's elements.
CK_DEVICE u32 find_marks(const Params& params, Index first) {
  u32 marks = 0;
  CK_UNROLL
  for (int k = 0; k < ITEMS; ++k) {
    const Index item = first + k * THREADS, count = params.item_count;
    const auto values =
        Result::read<RESULT_VEC>(params.result, params.result.offset(params.items.locate(min(item, count - 1))));
    CK_UNROLL
    for (int i = 0; i < RESULT_VEC; ++i) marks |= u32(item < count && values[i] != values[i]) << (k * RESULT_VEC + i);
  }
  return marks;
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.item_count - 1) / (ITEMS * THREADS) + 1, [&](Index block) {
    const Index first = block * (ITEMS * THREADS) + thread_index();
    CK_NO_UNROLL
    for (u32 marks = find_marks(params, first), bit = 0; marks; marks /= 2, ++bit) {
      while (marks % 2 == 0) marks /= 2, ++bit;
      auto at = params.items.locate(first + bit / RESULT_VEC * THREADS);
      at[0] = at[0] * RESULT_VEC + bit % RESULT_VEC;
      Outputs::put(params.outputs, at, Array<Real, 1>{params.differences.distance(at[1], at[0], 1)}, 1);
    }
  });
}

}  // namespace ck
