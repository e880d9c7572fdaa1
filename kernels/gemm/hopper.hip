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
// For float64, the consumers read their fragments from the stages and run mma.sync, in place of wgmma.
//
// Python supplies TILE_M, TILE_N, TILE_K, STAGES, PINGPONG, CLUSTER_M, CLUSTER_N and SHARED_BYTES, and the types Mma,
// LoaderA, LoaderB, Scheduler, Epilogue and EpilogueConfig.
#include "gemm/hopper_common.h"
#include "tile/warpgroup_product.h"

namespace ck {

template <template <class, class, class, int> class Kind>
using OfStage = Kind<Accumulators, LoaderA::Tile, LoaderB::Tile, WARPGROUPS_PER_TILE * Mma::M>;
using StageProduct = Conditional<SAME<Mma::Acc, double>, OfStage<MmaSyncProduct>, OfStage<WgmmaProduct>>;

struct SharedStorage {
  Stage stages[STAGES];
  Output::Buffers epilogue_buffers;
  Operands operands;
  Output::Barriers epilogue_barriers;
};
static_assert(sizeof(SharedStorage) <= SHARED_BYTES);

// With few accumulators no registers are reallocated, and those left free let the next kernel's blocks start early.
constexpr int ACC_REGISTERS = sizeof(Accumulators) / sizeof(u32);
constexpr bool REALLOCATES = ACC_REGISTERS > 64;
constexpr int PRODUCER_REGISTERS = ACC_REGISTERS > 128 ? 24 : 40, CONSUMER_REGISTERS = ACC_REGISTERS > 128 ? 240 : 232;
static_assert(WARPGROUP_THREADS * (PRODUCER_REGISTERS + CONSUMERS * CONSUMER_REGISTERS) <= 65536);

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
    StageProduct::issue(shared.stages[stage].a, shared.stages[stage].b, warpgroup * Mma::M, acc, step == 0);
    wgmma_wait<1>();
    if (step > 0) shared.operands.consumer_release(previous);
    previous = stage;
  }
  if (PINGPONG) order_barrier_arrive(FIRST_ORDER_BARRIER + (order ^ 1));
  wgmma_wait<0>();
  shared.operands.consumer_release(previous);
  fence_accumulators(acc);
}

CK_DEVICE void consume(const Params& params, SharedStorage& shared, Output& output, u32 consumer) {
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
  Output output(params.epilogue, params.epilogue_maps, shared.epilogue_buffers, shared.epilogue_barriers);
  const int wave = wave_index();
  start_block(params, shared, wave);

  if (wave < WARPGROUP_WAVES) {
    if (REALLOCATES) shrink_registers<PRODUCER_REGISTERS>();
    load_and_store(params, shared, output, wave);
  } else {
    if (REALLOCATES) grow_registers<CONSUMER_REGISTERS>();
    consume(params, shared, output, wave / WARPGROUP_WAVES - 1);
  }

  sync_wave();
  if (CLUSTER > 1) cluster_sync();  // a block must outlive the other blocks' arrivals at its mbarriers
}

}  // namespace ck
