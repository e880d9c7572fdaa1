// Attention for every chip, as in FlashAttention-2. A block does one job at a time, and each wave takes WAVE_M of its
// rows. The queries stay in shared memory, and tiles of keys and values pass through a pipeline. For each tile, a wave
// computes its scores, turns them into weights, and adds the weighted values to its sums.
//
// Who waits for whom: all waves meet at the end of each tile. Queries and weights belong to one wave.
//
// Python supplies WAVE_M, VALUE_SIZE, STAGES, CHIPLETS and SHARED_BYTES, the types ScoreMma, ValueMma, LoaderK and
// LoaderV, and all that the headers in this folder take. The loaders' rows run along a head, and their K along the
// keys.
#include "attention/io.h"
#include "attention/scores.h"
#include "attention/softmax.h"
#include "tile/pipeline.h"

namespace ck {

struct Params {
  LoaderK::Params k;
  LoaderV::Params v;
  Problem problem;
};

using Stage = OperandPair<LoaderK, LoaderV>;
using KeysAndValues = Pipeline<Stage, STAGES>;
using Scores = AccTile<ScoreMma, WAVE_M, TILE_N>;
using Sums = AccTile<ValueMma, WAVE_M, VALUE_SIZE>;
using QueryTile = SharedTile<Element, WAVE_M, HEAD_SIZE, true, WIDEST_ACCESS, 1>;
using WeightTile = SharedTile<Element, WAVE_M, TILE_N, true, WIDEST_ACCESS, 1>;

// Weights pass through shared memory only if the scores' lanes are not those of the second product's A operand.
CK_DEVICE constexpr bool keeps_weights() { return Scores::fits_operand_a<ValueMma>(); }

CK_DEVICE Scores multiply_keys(const char* queries, const char* keys) {
  Scores scores = {};
  CK_UNROLL
  for (int k = 0; k < HEAD_SIZE; k += ScoreMma::K) {
    Fragments<ScoreMma::A, Scores::MMAS_M> a;
    Fragments<ScoreMma::B, Scores::MMAS_N> b;
    a.read<QueryTile>(queries, 0, k);
    b.read<TransposedTile<LoaderK::Tile>>(keys, 0, k);
    scores.multiply_add(a, b);
  }
  scores.for_each([](u32, u32, float& score) { keep_in_register(score); });  // or ROCm 5.0's compiler crashes
  return scores;
}

// Reads 128 bytes of each value at a time. The fragments of a whole head could take more registers than there are.
CK_DEVICE void multiply_values(const Fragments<ValueMma::A, Sums::MMAS_M>& a, const char* values, int key, Sums& sums) {
  constexpr int AT_ONCE = min<int>(VALUE_SIZE, 128 / sizeof(Element)) / ValueMma::N;
  CK_UNROLL
  for (int first = 0; first < Sums::MMAS_N; first += AT_ONCE) {
    Fragments<ValueMma::B, AT_ONCE> b;
    b.read<LoaderV::Tile>(values + LoaderV::Tile::offset(first * ValueMma::N, 0), 0, key);
    CK_UNROLL
    for (int i = 0; i < Sums::MMAS_M * AT_ONCE; ++i) {
      const int m = i / AT_ONCE, n = i % AT_ONCE;
      ValueMma::multiply_add(sums.items[m][first + n], a.items[m], b.items[n]);
    }
  }
}

// Adds the values from KEY on. NVRTC 12.1 would not unroll so long a loop, and would keep the weights in local memory.
template <int KEY, class Weights>
CK_DEVICE void add_values_from(Weights& weights, const char* scratch, const char* values, Sums& sums) {
  Fragments<ValueMma::A, Sums::MMAS_M> a;
  if constexpr (keeps_weights()) {
    a = weights.template as_operand_a<ValueMma>(KEY);
  } else {
    a.read<WeightTile>(scratch, 0, KEY);
  }
  multiply_values(a, values, KEY, sums);
  if constexpr (KEY + ValueMma::K < TILE_N) add_values_from<KEY + ValueMma::K>(weights, scratch, values, sums);
}

template <class Weights>
CK_DEVICE void add_weighted_values(Weights& weights, char* scratch, const char* values, Sums& sums) {
  if constexpr (!keeps_weights()) {
    weights.for_each([&](u32 row, u32 key, float weight) {
      store_shared(scratch + WeightTile::offset(row, key), convert<Element>(weight));
    });
    sync_wave();
  }
  add_values_from<0>(weights, scratch, values, sums);
}

// Returns a loader's parameters for a batch item's own length, past which nothing is read.
template <class Loaded>
CK_DEVICE Loaded cut_to(Loaded params, int length) {
  params.k_length = length;
  return params;
}

CK_DEVICE void attend(const Params& params, char* shared, const Job& job) {
  constexpr int WAVE_BYTES = QueryTile::BYTES + (keeps_weights() ? 0 : WeightTile::BYTES);
  static_assert(KeysAndValues::BYTES + TILE_M / WAVE_M * WAVE_BYTES <= SHARED_BYTES);
  const u32 wave = wave_index(), first_row = job.first_row + wave * WAVE_M;
  char* const queries = shared + KeysAndValues::BYTES + wave * WAVE_BYTES;
  load_queries<QueryTile, WAVE_M>(job, queries, first_row);

  const Work<1> tiles = {{}, 0, 0, int(u32(job.keys.begin) / TILE_N), int(u32(job.keys.end + TILE_N - 1) / TILE_N)};
  const auto k = cut_to(params.k, job.length);
  const auto v = cut_to(params.v, job.length);
  const Scoring<Scores> scoring(job, first_row);
  OnlineSoftmax<Scores> softmax(scoring.pending_scale());
  Sums sums;
  sums.clear();
  if (tiles.steps() > 0) {
    int tile = tiles.k_end - 1, next_tile = tiles.k_begin;  // the pipeline starts with the last
    KeysAndValues pipeline({{k, job.head, 0, next_tile}, {v, job.head, 0, next_tile}}, shared);
    pipeline.for_each_step(tiles, [&](const char* stage) {
      Scores scores = multiply_keys(queries, stage);
      scoring.apply(scores, tile * TILE_N);
      softmax.to_weights(scores);
      softmax.rescale(sums);
      add_weighted_values(scores, queries + QueryTile::BYTES, stage + Stage::B_OFFSET, sums);
      tile = next_tile++;
    });
  }
  store_results(job, first_row, sums, softmax);
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  const Job job(params.problem, params.problem.order.locate(xcd_remap<CHIPLETS>(block_index(), block_count())));
  attend(params, shared_memory<SHARED_BYTES>(), job);
}

}  // namespace ck
