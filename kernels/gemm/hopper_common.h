// What the Hopper GEMMs share: their parameters, their schedule, their sinks, and the warpgroup that loads and stores
// with TMA. gemm/hopper.hip says who waits for whom. `Shared` is a kernel's shared memory.
#pragma once
#include "tile/acc_tile.h"
#include "tile/row_reducer.h"
#include "tile/tma_epilogue.h"
#include "tile/warpgroup_product.h"

namespace ck {

constexpr int CONSUMERS = 2, CONCURRENT_TILES = PINGPONG ? CONSUMERS : 1;
constexpr int WARPGROUPS_PER_TILE = CONSUMERS / CONCURRENT_TILES, CLUSTER = CLUSTER_M * CLUSTER_N;
constexpr int FIRST_ORDER_BARRIER = 1;  // named barrier 0 is sync_block's

struct EpilogueConfig;  // which only the sink that stores needs

using Operands = TmaPipeline<STAGES, CLUSTER>;
// A tile's warpgroups take Mma::M rows in turn.
using Accumulators = AccTile<Mma, TILE_M / WARPGROUPS_PER_TILE, TILE_N>;
using Corner = Epilogue::Position;

// A sink takes each whole tile's accumulators. The usual sink stores them.
template <class AnyEpilogue>
struct Sink : TmaEpilogue<AnyEpilogue, Mma, EpilogueConfig> {
  using TmaEpilogue<AnyEpilogue, Mma, EpilogueConfig>::TmaEpilogue;
};

// The sink of a reduced product folds the accumulators' rows, with no shared memory and no help from other waves.
template <class Terms, class ReduceOp, int K>
struct Sink<RowReduction<Terms, ReduceOp, K>> {
  using Reduction = RowReduction<Terms, ReduceOp, K>;
  struct Unused {
    i64 word;
    CK_DEVICE void init() {}
  };
  using Params = Unused;
  using Buffers = Unused;
  using Barriers = Unused;

  CK_DEVICE Sink(const Reduction& reduction, const Params&, Buffers&, Barriers&) : reduction(reduction) {}

  template <class ForEachTile>
  CK_DEVICE void serve(int, ForEachTile) const {}

  CK_DEVICE void compute(Accumulators& acc, Corner corner, u32, u32 warpgroup) {
    reducer.add(reduction, acc, {corner.batch, corner.row + warpgroup * Mma::M, corner.column});
  }

  const Reduction& reduction;
  RowReducer<Reduction, Accumulators, WARPGROUPS_PER_TILE * Mma::M> reducer;
};

using Output = Sink<Epilogue>;

struct Params {
  LoaderA::Params a;
  LoaderB::Params b;
  Output::Params epilogue_maps;
  Scheduler::Params schedule;
  Epilogue epilogue;
};

constexpr int ACC_COUNT = Accumulators::MMAS_M * Mma::ACC_COUNT;

struct Stage {
  char a[LoaderA::Tile::BYTES], b[LoaderB::Tile::BYTES];
};

// The scheduler deals to clusters. A cluster's blocks take a rectangle of tiles, numbered down and then across, so that
// those in one column share B and those in one row share A.
CK_DEVICE int row_in_cluster() { return u32(block_index()) % CLUSTER_M * TILE_M; }
CK_DEVICE int column_in_cluster() { return u32(block_index()) / CLUSTER_M % CLUSTER_N * TILE_N; }

// Calls visit(work, corner, turn) for all of this block's work. `turn` counts the whole tiles before it.
template <class Visit>
CK_DEVICE void for_all_work(const Params& params, Visit visit) {
  Scheduler scheduler(params.schedule, u32(block_index()) / CLUSTER, u32(block_count()) / CLUSTER);
  u32 turn = 0;
  for (Scheduler::Work work; scheduler.next(work); turn += work.is_whole()) {
    const int row = work.tile_row * CLUSTER_M * TILE_M + row_in_cluster();
    const int column = work.tile_column * CLUSTER_N * TILE_N + column_in_cluster();
    visit(work, Corner{work.batch, row, column}, turn);
  }
}

// Calls visit(corner, turn) for the tiles whose epilogue this block runs.
template <class Visit>
CK_DEVICE void for_each_whole_tile(const Params& params, Visit visit) {
  for_all_work(params, [&](const Scheduler::Work& work, Corner corner, u32 turn) {
    if (work.is_whole()) visit(corner, turn);
  });
}

template <class Shared>
CK_DEVICE void produce(const Params& params, Shared& shared) {
  Operands::State state;
  for_all_work(params, [&](const Scheduler::Work& work, Corner corner, u32) {
    const LoaderA a(params.a, work.batch, params.a.maps.nearest_tile(corner.row));
    const LoaderB b(params.b, work.batch, params.b.maps.nearest_tile(corner.column));
    CK_NO_UNROLL
    for (int step = work.k_begin; step < work.k_end; ++step, state.advance()) {
      Mbarrier& full = shared.operands.producer_acquire(state);
      full.arrive_expect_tx(a.tile.bytes() + b.tile.bytes());
      a.load(shared.stages[state.stage].a, full, step);
      b.load(shared.stages[state.stage].b, full, step);
    }
  });
}

// Initialises the mbarriers, and waits for the block's cluster and for the previous kernel.
template <class Shared>
CK_DEVICE void start_block(const Params& params, Shared& shared, int wave) {
  if (thread_index() == WARPGROUP_THREADS) params.a.maps.prefetch(), params.b.maps.prefetch();
  if (wave == 0) {
    shared.operands.init(WARPGROUPS_PER_TILE * WARPGROUP_WAVES);
    shared.epilogue_barriers.init();
    fence_barrier_init();
  }
  CLUSTER > 1 ? cluster_sync() : sync_block();
  grid_dependency_wait();
}

// Runs one of the four waves of the first warpgroup.
template <class Shared>
CK_DEVICE void load_and_store(const Params& params, Shared& shared, const Output& output, int wave) {
  if (wave == 0 && elect_one()) produce(params, shared);
  output.serve(wave, [&](auto visit) { for_each_whole_tile(params, visit); });
}

// A partial tile goes from the registers straight to the scheduler's workspace, two neighbouring columns at a time.
template <class Schedule = Scheduler>
CK_DEVICE void store_partial(const Params& params, const Accumulators& acc, Corner tile, u32 partial, u32 warpgroup) {
  if constexpr (Schedule::SPLITS) {
    const int rows = int(params.epilogue.extent.rows - tile.row);
    const u32 thread = u32(thread_index()) % Mma::THREADS;
    CK_UNROLL
    for (int j = 0; j < ACC_COUNT; j += 2) {
      const int m = j / Mma::ACC_COUNT, i = j % Mma::ACC_COUNT;
      const int row = (m * WARPGROUPS_PER_TILE + warpgroup) * Mma::M + Mma::acc_row(thread, i);
      const Array<Mma::Acc, 2> pair = {acc.items[m][0][i], acc.items[m][0][i + 1]};
      const u32 column = column_in_cluster() + Mma::acc_column(thread, i);
      if (row < rows) Schedule::store_partial(params.schedule, partial, row_in_cluster() + row, column, pair);
    }
  }
}

}  // namespace ck
