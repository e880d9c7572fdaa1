// Attention for Hopper, as in FlashAttention-3: a persistent, warp-specialised kernel. A block does one job at a time,
// and each of its one to three consumer warpgroups takes 64 of that job's rows.
//
//   warp     job                                        waits for                       then tells
//   0        loads tiles of keys and values with TMA    an empty stage of each ring     the consumers
//   1 to 3   each loads one consumer's queries          an empty stage of that ring     that consumer
//   4 on     the consumers                              their turn, and full stages     the loaders, the next consumer
//
// In its turn, a consumer issues the wgmmas for one tile's scores and for the weighted values of the tile before. It
// takes the softmax while those of the values run, and then those of the other consumers.
//
// Tiles are counted back from a job's last key. So nothing past a key length is read, and a causal edge crosses as few
// tiles as it can. TMA gives zeros for keys before the first.
//
// Python supplies VALUE_SIZE, STAGES, QUERY_STAGES and SHARED_BYTES, the types ScoreMma, ValueMma, QueryTile, LoaderK
// and LoaderV, and all that the headers in this folder take. The tiles' rows run along a head, and their K along the
// keys or the queries.
#include "attention/io.h"
#include "attention/scores.h"
#include "attention/softmax.h"
#include "tile/tma_pipeline.h"
#include "tile/warpgroup_product.h"

namespace ck {

constexpr int CONSUMERS = TILE_M / ScoreMma::M, FIRST_ORDER_BARRIER = 1;
constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : 40, CONSUMER_REGISTERS = CONSUMERS == 3 ? 160 : 232;
static_assert(WARPGROUP_THREADS * (PRODUCER_REGISTERS + CONSUMERS * CONSUMER_REGISTERS) <= 65536);

struct Params {
  LoaderK::Params k;
  LoaderV::Params v;
  Problem problem;
};

using Scores = AccTile<ScoreMma, ScoreMma::M, TILE_N>;
using Sums = AccTile<ValueMma, ValueMma::M, VALUE_SIZE>;
using Weights = Array<Bits<16>, TILE_N / ValueMma::K>;  // as A operands
using Ring = TmaPipeline<STAGES, 1>;
using QueryRing = TmaPipeline<QUERY_STAGES, 1>;

struct SharedStorage {
  char queries[CONSUMERS][QUERY_STAGES][QueryTile::BYTES];
  char keys[STAGES][LoaderK::Tile::BYTES], values[STAGES][LoaderV::Tile::BYTES];
  Ring key_ring, value_ring;
  QueryRing query_rings[CONSUMERS];
};
static_assert(sizeof(SharedStorage) <= SHARED_BYTES);

template <class Visit>
CK_DEVICE void for_each_job(const Problem& problem, Visit visit) {
  BackAndForth<TileOrder<1>> scheduler(problem.order, problem.section, block_index(), block_count());
  for (Work<1> work; scheduler.next(work);) visit(Job(problem, work));
}

template <class Loader>
CK_DEVICE void load_tile(const Loader& loader, Ring& ring, Ring::State state, char* to, int first_key) {
  Mbarrier& full = ring.producer_acquire(state);
  full.arrive_expect_tx(Loader::Tile::BYTES);
  loader.tile.load(to, full, loader.batch_coord, first_key);
}

// The keys are one tile ahead of the values, as the consumers are. A job with no keys has one tile, of zeros.
CK_DEVICE void load_keys_and_values(const Params& params, SharedStorage& shared) {
  Ring::State state;
  for_each_job(params.problem, [&](const Job& job) {
    const LoaderK k(params.k, job.head, 0);
    const LoaderV v(params.v, job.head, 0);
    int key = job.keys.end - TILE_N;
    load_tile(k, shared.key_ring, state, shared.keys[state.stage], key);
    for (bool has_more = true; has_more; key -= TILE_N) {
      const Ring::State previous = state;
      state.advance();
      has_more = key > job.keys.begin;
      if (has_more) load_tile(k, shared.key_ring, state, shared.keys[state.stage], key - TILE_N);
      load_tile(v, shared.value_ring, previous, shared.values[previous.stage], key);
    }
  });
}

CK_DEVICE void load_queries_for(u32 consumer, const Problem& problem, SharedStorage& shared) {
  QueryRing::State state;
  for_each_job(problem, [&](const Job& job) {
    Mbarrier& full = shared.query_rings[consumer].producer_acquire(state);
    char* const tile = shared.queries[consumer][state.stage];
    load_queries<TransposedTile<QueryTile::Elements>, ScoreMma::M>(job, tile, job.first_row + consumer * ScoreMma::M);
    fence_proxy_async();
    arrive_for_wave(full);
    state.advance();
  });
}

// Rounds the weights, which frees their registers for the next tile's scores.
CK_DEVICE Weights rounded(Scores& exact) {
  Weights weights;
  fence_accumulators(exact);
  CK_UNROLL
  for (int i = 0; i < TILE_N / ValueMma::K; ++i) {
    weights[i] = exact.as_operand_a<ValueMma>(i * ValueMma::K).items[0];
    CK_UNROLL
    for (u32& pair : weights[i].words) fence_operand(pair);
  }
  return weights;
}

class Consumer {
 public:
  CK_DEVICE Consumer(SharedStorage& shared, u32 number) : shared(shared), number(number) {
    if (number == CONSUMERS - 1) end_turn();
  }

  CK_DEVICE void attend(const Job& job) {
    const u32 first_row = job.first_row + number * ScoreMma::M;
    const Scoring<Scores> scoring(job, first_row);
    OnlineSoftmax<Scores> softmax(scoring.pending_scale());
    Scores scores = {};
    Sums sums = {};
    int key = job.keys.end - TILE_N;
    const auto take_softmax = [&] {
      fence_accumulators(scores);
      shared.key_ring.consumer_release(keys.stage);
      if (key <= job.keys.begin) shared.query_rings[number].consumer_release(queries.stage);
      scoring.apply(scores, key);
      softmax.to_weights(scores);
      fence_accumulators(scores);
      wait_for_next_keys(key > job.keys.begin);
    };

    shared.query_rings[number].consumer_wait(queries);
    shared.key_ring.consumer_wait(keys);
    start_turn(scores);
    end_turn();
    wgmma_wait<0>();
    take_softmax();
    Weights weights = rounded(scores);
    CK_NO_UNROLL
    while (key > job.keys.begin) {
      key -= TILE_N;
      start_turn(scores);
      issue_values(weights, sums);
      end_turn();
      wgmma_wait<1>();
      take_softmax();
      finish_values(sums);
      softmax.rescale(sums);
      weights = rounded(scores);
    }
    issue_values(weights, sums);
    finish_values(sums);
    queries.advance();
    store_results(job, first_row, sums, softmax);
  }

 private:
  CK_DEVICE void start_turn(Scores& scores) {
    if (CONSUMERS > 1) order_barrier_wait(FIRST_ORDER_BARRIER + number);
    const MatrixDescriptor a = QueryTile::describe(shared.queries[number][queries.stage], 0);
    const MatrixDescriptor b = LoaderK::Tile::describe(shared.keys[keys.stage], 0);
    wgmma_fence();
    CK_UNROLL
    for (int k = 0; k < HEAD_SIZE; k += ScoreMma::K) {
      ScoreMma::multiply_add(scores.items[0][0], a.at(QueryTile::transposed_offset(k)),
                             b.at(LoaderK::Tile::transposed_offset(k)), k > 0);
    }
    wgmma_commit();
  }

  CK_DEVICE void end_turn() const {
    if (CONSUMERS > 1) order_barrier_arrive(FIRST_ORDER_BARRIER + (number == CONSUMERS - 1 ? 0 : number + 1));
  }

  // This wait also keeps ptxas from moving the wait for the values' wgmmas up, ahead of the exponentials.
  CK_DEVICE void wait_for_next_keys(bool has_more) {
    keys.advance();
    if (has_more) shared.key_ring.consumer_wait(keys);
  }

  CK_DEVICE void issue_values(const Weights& weights, Sums& sums) {
    shared.value_ring.consumer_wait(values);
    const MatrixDescriptor b = LoaderV::Tile::describe(shared.values[values.stage], 0);
    fence_accumulators(sums);
    wgmma_fence();
    CK_UNROLL
    for (int i = 0; i < TILE_N / ValueMma::K; ++i)
      ValueMma::multiply_add(sums.items[0][0], weights[i], b.at(LoaderV::Tile::offset(0, i * ValueMma::K)), true);
    wgmma_commit();
  }

  CK_DEVICE void finish_values(Sums& sums) {
    wgmma_wait<0>();
    fence_accumulators(sums);
    shared.value_ring.consumer_release(values.stage);
    values.advance();
  }

  SharedStorage& shared;
  const u32 number;
  QueryRing::State queries;
  Ring::State keys, values;
};

CK_DEVICE void run(const Params& params) {
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(shared_memory<SHARED_BYTES>());
  const int wave = wave_index();
  if (thread_index() == WARPGROUP_THREADS) params.k.maps.whole.prefetch(), params.v.maps.whole.prefetch();
  if (wave == 0) {
    shared.key_ring.init(CONSUMERS * WARPGROUP_WAVES), shared.value_ring.init(CONSUMERS * WARPGROUP_WAVES);
    for (QueryRing& ring : shared.query_rings) ring.init(WARPGROUP_WAVES);
    fence_barrier_init();
  }
  sync_block();
  grid_dependency_wait();

  if (wave < WARPGROUP_WAVES) {
    if (CONSUMERS > 1) shrink_registers<PRODUCER_REGISTERS>();
    if (wave == 0 && elect_one()) load_keys_and_values(params, shared);
    if (0 < wave && wave <= CONSUMERS) load_queries_for(wave - 1, params.problem, shared);
  } else {
    if (CONSUMERS > 1) grow_registers<CONSUMER_REGISTERS>();
    Consumer consumer(shared, wave / WARPGROUP_WAVES - 1);
    for_each_job(params.problem, [&](const Job& job) { consumer.attend(job); });
  }
}

}  // namespace ck
