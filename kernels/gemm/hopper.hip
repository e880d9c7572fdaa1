// The Hopper GEMM: a persistent, warp-specialised kernel. One block stays on each SM, and works through its tiles.
//
//   warp      job                                          waits for                  then tells
//   0         the producer: loads A and B with TMA         an empty stage             the consumers
//   1         loads an auxiliary input with TMA            a free epilogue buffer     the consumers
//   2         stores the result with TMA                   the consumers              warp 1
//   3         loads the row and column broadcasts          the consumers              the consumers
//   4 to 11   two consumer warpgroups, which run wgmma     their turn, a full stage   the producer, the other consumer
//             and then apply the formula                   warps 1 and 3              warps 2 and 3
//
// With PINGPONG, one consumer multiplies a tile while the other runs the epilogue of the tile before, which hides that
// epilogue. Otherwise they cooperate on a larger tile. The blocks of a cluster multicast their loads to each other, and
// no cluster waits for another. The partial tiles of stream-K come first, and involve only warp 0 and the consumers.
//
// Python supplies TILE_M, TILE_N, TILE_K, STAGES, PINGPONG, CLUSTER_M, CLUSTER_N and SHARED_BYTES, and the types Mma,
// LoaderA, LoaderB, Scheduler, Epilogue and EpilogueConfig.
#include "tile/acc_tile.h"
#include "tile/tma_epilogue.h"

namespace ck {

constexpr int CONSUMERS = 2, CONCURRENT_TILES = PINGPONG ? CONSUMERS : 1;
constexpr int WARPGROUPS_PER_TILE = CONSUMERS / CONCURRENT_TILES, CLUSTER = CLUSTER_M * CLUSTER_N;
constexpr int FIRST_ORDER_BARRIER = 1;  // named barrier 0 is sync_block's

using Operands = TmaPipeline<STAGES, CLUSTER>;
using Output = TmaEpilogue<Epilogue, Mma, EpilogueConfig>;
using Accumulators =
    AccTile<Mma, TILE_M / WARPGROUPS_PER_TILE, TILE_N>;  // a tile's warpgroups take Mma::M rows in turn
using Corner = Epilogue::Position;

struct Params {
  LoaderA::Params a;
  LoaderB::Params b;
  Output::Params epilogue_maps;
  Scheduler::Params schedule;
  Epilogue epilogue;
};

struct SharedStorage {
  struct {
    char a[LoaderA::Tile::BYTES], b[LoaderB::Tile::BYTES];
  } stages[STAGES];
  Output::Buffers epilogue_buffers;
  Operands operands;
  Output::Barriers epilogue_barriers;
};
static_assert(sizeof(SharedStorage) <= SHARED_BYTES);

// With few accumulators no registers are reallocated, and those left free let the next kernel's blocks start early.
constexpr int ACC_REGISTERS = Accumulators::MMAS_M * Mma::ACC_COUNT;
constexpr bool REALLOCATES = ACC_REGISTERS > 64;
constexpr int PRODUCER_REGISTERS = ACC_REGISTERS > 128 ? 24 : 40, CONSUMER_REGISTERS = ACC_REGISTERS > 128 ? 240 : 232;
static_assert(WARPGROUP_THREADS * (PRODUCER_REGISTERS + CONSUMERS * CONSUMER_REGISTERS) <= 65536);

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

CK_DEVICE void produce(const Params& params, SharedStorage& shared) {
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

CK_DEVICE void issue_wgmmas(SharedStorage& shared, u32 stage, u32 warpgroup, Accumulators& acc, bool is_first) {
  const MatrixDescriptor a = LoaderA::Tile::describe(shared.stages[stage].a, warpgroup * Mma::M);
  const MatrixDescriptor b = LoaderB::Tile::describe(shared.stages[stage].b, 0);
  wgmma_fence();
  CK_UNROLL
  for (int k = 0; k < TILE_K; k += Mma::K) {
    CK_UNROLL
    for (int m = 0; m < Accumulators::MMAS_M; ++m) {
      const int top = m * WARPGROUPS_PER_TILE * Mma::M;
      Mma::multiply_add(acc.items[m][0], a.at(LoaderA::Tile::offset(top, k)), b.at(LoaderB::Tile::offset(0, k)),
                        k > 0 || !is_first);
    }
  }
  wgmma_commit();
}

// One step's wgmmas are always in flight, so each stage is released one step late. The other consumer's turn begins as
// soon as the last wgmmas are issued. A small tile's wgmmas are too brief to hide even the wait for a full stage, so
// each stage's mbarrier is tested one step early (H200, 384 x 1024 x 4096: 9%).
CK_DEVICE void mainloop(SharedStorage& shared, Operands::State& state, int steps, u32 order, u32 warpgroup,
                        Accumulators& acc) {
  if (PINGPONG) order_barrier_wait(FIRST_ORDER_BARRIER + order);
  u32 previous = 0;
  bool is_full = false;
  CK_ASSUME(steps > 0);
  CK_NO_UNROLL
  for (int step = 0; step < steps; ++step) {
    const u32 stage = state.stage;
    if (!is_full) shared.operands.consumer_wait(state);
    state.advance();
    is_full = shared.operands.consumer_test_wait(state);
    issue_wgmmas(shared, stage, warpgroup, acc, step == 0);
    wgmma_wait<1>();
    if (step > 0) shared.operands.consumer_release(previous);
    previous = stage;
  }
  if (PINGPONG) order_barrier_arrive(FIRST_ORDER_BARRIER + (order ^ 1));
  wgmma_wait<0>();
  shared.operands.consumer_release(previous);
  CK_UNROLL
  for (int i = 0; i < ACC_REGISTERS; ++i)
    fence_operand(acc.items[i % Accumulators::MMAS_M][0][i / Accumulators::MMAS_M]);
}

// A partial tile goes from the registers straight to the scheduler's workspace, two neighbouring columns at a time.
template <class Schedule = Scheduler>
CK_DEVICE void store_partial(const Params& params, const Accumulators& acc, Corner tile, u32 partial, u32 warpgroup) {
  if constexpr (Schedule::SPLITS) {
    const int rows = int(params.epilogue.extent.rows - tile.row);
    const u32 thread = u32(thread_index()) % Mma::THREADS;
    CK_UNROLL
    for (int j = 0; j < ACC_REGISTERS; j += 2) {
      const int m = j / Mma::ACC_COUNT, i = j % Mma::ACC_COUNT;
      const int row = (m * WARPGROUPS_PER_TILE + warpgroup) * Mma::M + Mma::acc_row(thread, i);
      const Array<Mma::Acc, 2> pair = {acc.items[m][0][i], acc.items[m][0][i + 1]};
      const u32 column = column_in_cluster() + Mma::acc_column(thread, i);
      if (row < rows) Schedule::store_partial(params.schedule, partial, row_in_cluster() + row, column, pair);
    }
  }
}

CK_DEVICE void consume(const Params& params, SharedStorage& shared, const Output& output, u32 consumer) {
  const u32 order = consumer % CONCURRENT_TILES, warpgroup = consumer % WARPGROUPS_PER_TILE;
  if (order == 1) order_barrier_arrive(FIRST_ORDER_BARRIER);
  Operands::State state;
  u32 partials = 0;
  for_all_work(params, [&](const Scheduler::Work& work, Corner corner, u32 turn) {
    const u32 due = (partials + turn) % CONCURRENT_TILES;
    partials += !work.is_whole();
    if (due != order) return state.skip(work.steps());
    Accumulators acc = {};  // left unset, ptxas before 12.9 waits for each wgmma before it issues the next
    mainloop(shared, state, work.steps(), order, warpgroup, acc);
    if (!work.is_whole()) return store_partial(params, acc, corner, work.partial, warpgroup);
    output.compute(acc, corner, turn, warpgroup);
  });
}

CK_DEVICE void run(const Params& params) {
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(shared_memory<SHARED_BYTES>());
  const Output output(params.epilogue, params.epilogue_maps, shared.epilogue_buffers, shared.epilogue_barriers);
  const int wave = wave_index();
  if (thread_index() == WARPGROUP_THREADS) params.a.maps.prefetch(), params.b.maps.prefetch();
  if (wave == 0) {
    shared.operands.init(WARPGROUPS_PER_TILE * WARPGROUP_WAVES);
    shared.epilogue_barriers.init();
    fence_barrier_init();
  }
  CLUSTER > 1 ? cluster_sync() : sync_block();
  grid_dependency_wait();

  if (wave < WARPGROUP_WAVES) {
    if (REALLOCATES) shrink_registers<PRODUCER_REGISTERS>();
    if (wave == 0 && elect_one()) produce(params, shared);
    if (wave == 1 && elect_one()) {
      for_each_whole_tile(params, [&](Corner tile, u32 turn) { output.load_aux(tile, turn); });
    }
    if (wave == 2 && elect_one()) {
      output.prefetch_store_map();
      for_each_whole_tile(params, [&](Corner tile, u32 turn) { output.store(tile, turn); });
    }
    if (wave == 3 && EpilogueConfig::HAS_VECTORS) {
      for_each_whole_tile(params, [&](Corner tile, u32 turn) { output.load_vectors(tile, turn); });
    }
  } else {
    if (REALLOCATES) grow_registers<CONSUMER_REGISTERS>();
    consume(params, shared, output, wave / WARPGROUP_WAVES - 1);
  }

  sync_wave();
  if (CLUSTER > 1) cluster_sync();  // a block must outlive the other blocks' arrivals at its mbarriers
}

}  // namespace ck
