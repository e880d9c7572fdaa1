// Loads a job's queries and stores its results, with ordinary threads, since its rows may belong to several heads.
//
// Python supplies HEAD_SIZE, HAS_ALIGNED_QUERIES, RESULT_VEC and STORES_LSE, and the types Element, Query and Result.
#pragma once
#include "attention/job.h"
#include "tile/acc_rows.h"

namespace ck {

constexpr int CHUNK = WIDEST_ACCESS / sizeof(Element);

// Loads 16 bytes of a tile, with zeros for what does not exist.
CK_DEVICE void load_query_chunk(const Job& job, char* to, u32 row, u32 column) {
  const Query* const query = job.row_of<const Query>(job.problem.q, row);
  const u32 size = job.has_row(row) ? job.problem.head_size : 0;
  if constexpr (HAS_ALIGNED_QUERIES && HAS_CP_ASYNC) {
    cp_async_or_zeros(to, query + (column < size ? column : 0), column < size);
  } else if constexpr (HAS_ALIGNED_QUERIES) {
    store_shared(to, column < size ? load_global<Bits<WIDEST_ACCESS>>(query + column) : Bits<WIDEST_ACCESS>{});
  } else {
    Array<Query, CHUNK> chunk;
    CK_UNROLL
    for (u32 i = 0; i < CHUNK; ++i)
      chunk[i] = column + i < size ? load_global<Query>(query + (column + i) * job.problem.q.column_stride) : Query{};
    store_shared(to, convert_all<Element>(chunk));
  }
}

// One wave loads ROWS queries into a K-major tile, and has finished when this returns.
template <class Tile, int ROWS>
CK_DEVICE void load_queries(const Job& job, char* tile, u32 first_row) {
  constexpr u32 ROW_CHUNKS = HEAD_SIZE / CHUNK;
  CK_NO_UNROLL
  for (u32 chunk = lane_index(); chunk < ROWS * ROW_CHUNKS; chunk += LANES) {
    const u32 row = chunk / ROW_CHUNKS, column = chunk % ROW_CHUNKS * CHUNK;
    load_query_chunk(job, tile + Tile::offset(row, column), first_row + row, column);
  }
  if constexpr (HAS_CP_ASYNC) cp_async_commit(), cp_async_wait<0>();
}

// Four lanes that hold one word of each of four vectors exchange them, so that each has a whole vector.
CK_DEVICE Bits<16> transposed_in_quad(Bits<16> words) {
  CK_UNROLL
  for (int step = 0; step < 4; ++step) {
    const int bit = 1 << step / 2, low = step % 2 * (3 - bit);
    u32 &first = words.words[low], &second = words.words[low + bit];
    const bool is_upper = lane_index() & bit;
    const u32 received = shuffle_xor(is_upper ? first : second, bit);
    first = is_upper ? received : first, second = is_upper ? second : received;
  }
  return words;
}

// Stores one of this thread's rows, times a factor. All of a wave's lanes must call it.
template <class Sums>
CK_DEVICE void store_row(const Job& job, Sums& sums, int row, u32 place, float factor) {
  using Rows = AccRows<Sums>;
  constexpr bool IN_QUADS = RESULT_VEC == 8 && Sums::Mma::acc_column(3, 1) == 7 && Sums::N % 32 == 0;  // as on NVIDIA
  constexpr int VEC = IN_QUADS ? RESULT_VEC : min(RESULT_VEC, Rows::VEC);
  const Problem& problem = job.problem;
  const i64 stride = RESULT_VEC > 1 ? 1 : problem.result.column_stride;
  const int first = Rows::first_column() * (IN_QUADS ? 4 : 1);
  const int columns = job.has_row(place) ? int(problem.extent.columns) - first : 0;
  Result* const to =
      job.row_of<Result>(problem.result, place) + job.split * problem.result_split_stride + first * stride;
  CK_UNROLL
  for (int element = 0; element < Rows::LENGTH; element += VEC) {
    Array<float, VEC> values;
    CK_UNROLL
    for (int i = 0; i < VEC; ++i) values[i] = Rows::at(sums, row, element + i) * factor;
    auto vector = bit_cast<Bits<VEC * sizeof(Result)>>(convert_all<Result>(values));
    if constexpr (IN_QUADS) vector = transposed_in_quad(vector);
    if (Rows::column_offset(element) < columns) store_global(to + Rows::column_offset(element) * stride, vector);
  }
}

// Stores the weighted means. If the keys are split, attention/merge.hip needs each row's maximum and sum as well.
template <class Sums, class Softmax>
CK_DEVICE void store_results(const Job& job, u32 first_row, Sums& sums, const Softmax& softmax) {
  using Rows = AccRows<Sums>;
  CK_UNROLL
  for (int row = 0; row < Rows::COUNT; ++row) {
    const u32 place = first_row + Rows::tile_row(row);
    const float sum = softmax.sum(row);
    store_row(job, sums, row, place, sum == 0 ? 0 : fast_reciprocal(sum));
    if (!job.has_row(place) || Rows::first_column() > 0) continue;
    float* const to =
        job.row_of<float>(job.problem.statistics, place) + job.split * job.problem.statistics_split_stride;
    if (SPLITS_KEYS) store_global(to, Array<float, 2>{softmax.maximum(row), sum});
    if (STORES_LSE) store_global(to, softmax.maximum(row) + math::log(sum));
  }
}

}  // namespace ck
