// The Hopper GEMM: one block stays on each multiprocessor and works through its tiles, with a warp for each job.
//
//   warp      job                                       waits for               then tells
//   0         loads A and B into a ring of stages       stage_empty             stage_full
//   1         loads the staged operand into a slot      drained                 filled
//   2         stores a slot's piece of the result       finished                drained
//   3         loads a tile's row and column operands    vectors_empty           vectors_full
//   4 to 11   two consumers, which multiply             its turn, stage_full    stage_empty, the other's turn
//             and then apply the formula                vectors_full, filled    finished, vectors_empty
//
// With two TEAMS (ping-pong), one consumer multiplies a tile while the other finishes the tile before, so the epilogue
// is hidden. With one (cooperative), they share a larger tile. The blocks of a cluster load for each other, so a
// stage is empty only when the consumers of all have left it. No cluster waits for another.
// The parts of stream-K come first, and concern only warp 0 and the consumers.
//
// Python supplies: TILE_M, TILE_N, TILE_K, STAGES, TEAMS, CLUSTER_DOWN, CLUSTER_ACROSS, SHARED_BYTES; wgmma(), the
// matrix instruction; LoaderA, LoaderB and Scheduler; the epilogue's Sum, Result, Operands and Formula; and how that is
// carried out: PIECE_COLUMNS, SLOTS, VECTOR_BYTES, HAS_VECTORS, HAS_STAGED, TMA_STORE, STORE_VEC, STORE_DOWN and
// UNROLL_PIECES.
#include "gemm/hopper/producer.h"
#include "gemm/hopper/store.h"

namespace ck {

// With few sums no registers change hands, and those that the block leaves let the next kernel's blocks move in early.
constexpr bool FEW_SUMS = sizeof(Accumulators) / sizeof(Acc) <= 64,
               MANY_SUMS = sizeof(Accumulators) / sizeof(Acc) > 128;
constexpr int PRODUCER_REGISTERS = MANY_SUMS ? 24 : 40, CONSUMER_REGISTERS = MANY_SUMS ? 240 : 232;
static_assert(GROUP_THREADS * (PRODUCER_REGISTERS + CONSUMERS * CONSUMER_REGISTERS) <= 65536);

constexpr int FIRST_TURN_BARRIER = 1;  // barrier 0 is sync_block's

template <int COUNT>
CK_DEVICE void init_all(Mbarrier (&barriers)[COUNT], int arrivals) {
  CK_UNROLL
  for (int first = 0; first < COUNT; first += LANES) {
    if (first + lane_index() < COUNT) barriers[first + lane_index()].init(arrivals);
  }
}

CK_DEVICE void init_barriers(Shared& shared) {
  init_all(shared.stage_full, 1);
  init_all(shared.stage_empty, CLUSTER * MEMBERS * GROUP_WAVES);
  init_all(shared.vectors_full, 1);
  init_all(shared.vectors_empty, MEMBERS * GROUP_WAVES);
  init_all(shared.filled.barriers, 1);
  init_all(shared.finished.barriers, GROUP_WAVES);
  init_all(shared.drained.barriers, 1);
  Mbarrier::publish();
}

CK_DEVICE void release_stage(Shared& shared, u32 stage) {
  if (lane_index() >= CLUSTER) return;
  if (CLUSTER == 1) return shared.stage_empty[stage].arrive();
  shared.stage_empty[stage].arrive_remote(lane_index());
}

CK_DEVICE void issue_wgmmas(Shared& shared, u32 stage, u32 member, Accumulators& acc, bool is_first) {
  const MatrixDescriptor a = LoaderA::Tile::describe(shared.stages[stage].a, member * SLAB_ROWS);
  const MatrixDescriptor b = LoaderB::Tile::describe(shared.stages[stage].b, 0);
  wgmma_fence();
  CK_UNROLL
  for (int k = 0; k < TILE_K; k += WGMMA_K) {
    CK_UNROLL
    for (int slab = 0; slab < OWN_SLABS; ++slab) {
      wgmma(acc[slab], a.at(LoaderA::Tile::offset(slab * MEMBERS * SLAB_ROWS, k)), b.at(LoaderB::Tile::offset(0, k)),
            k > 0 || !is_first);
    }
  }
  wgmma_commit();
}

// One step's products are always in flight, so a stage is released a step late. The turn passes on as soon as the
// last products have been started. A small tile's products are too brief to hide the wait for a stage that is full
// already, so each stage is looked at a step early (H200, 384 x 1024 x 4096: 9%).
CK_DEVICE void multiply(Shared& shared, PipelineState& cursor, int steps, u32 team, u32 member, Accumulators& acc) {
  if (TEAMS > 1) order_barrier_wait(FIRST_TURN_BARRIER + team);
  u32 previous = 0;
  bool is_full = false;
  __builtin_assume(steps > 0);
  CK_NO_UNROLL
  for (int step = 0; step < steps; ++step) {
    const u32 stage = cursor.stage;
    if (!is_full) shared.stage_full[stage].wait(cursor.phase);
    cursor.advance();
    is_full = shared.stage_full[cursor.stage].test_wait(cursor.phase);
    issue_wgmmas(shared, stage, member, acc, step == 0);
    wgmma_wait<1>();
    if (step > 0) release_stage(shared, previous);
    previous = stage;
  }
  if (TEAMS > 1) order_barrier_arrive(FIRST_TURN_BARRIER + (team ^ 1));
  wgmma_wait<0>();
  release_stage(shared, previous);
  CK_UNROLL
  for (int i = 0; i < OWN_SLABS * TILE_N / 2; ++i) fence_operand(acc[i % OWN_SLABS][i / OWN_SLABS]);
}

CK_DEVICE void consume(const Params& params, Shared& shared, u32 consumer) {
  const u32 team = consumer % TEAMS, member = consumer % MEMBERS;
  if (team == 1) order_barrier_arrive(FIRST_TURN_BARRIER);
  PipelineState cursor;
  u32 parts = 0;
  for_all_work(params, [&](const Work& work, Position corner, u32 turn) {
    const u32 due = (parts + turn) % TEAMS;
    parts += !work.is_whole();
    if (due != team) return cursor.skip(work.steps());
    Accumulators acc = {};  // left unset, ptxas before 12.9 waits for each wgmma before it issues the next
    multiply(shared, cursor, work.steps(), team, member, acc);
    if (!work.is_whole()) return store_part(params, acc, corner, work.part, member);
    store_sums(params, shared, acc, corner, turn, member);
  });
}

CK_DEVICE void run(const Params& params) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory<SHARED_BYTES>());
  const int wave = wave_index();
  if (thread_index() == GROUP_THREADS) params.a.maps.prefetch(), params.b.maps.prefetch();
  if (wave == 0) init_barriers(shared);
  CLUSTER > 1 ? cluster_sync() : sync_block();
  grid_dependency_wait();

  if (wave < GROUP_WAVES) {
    if (!FEW_SUMS) shrink_registers<PRODUCER_REGISTERS>();
    if (wave == 0 && elect_one()) load_stages(params, shared);
    if (wave == 1 && elect_one()) fill_slots(params, shared);
    if (wave == 2 && elect_one()) drain_slots(params, shared);
    if (wave == 3 && HAS_VECTORS) load_vectors(params, shared, Operands{});
  } else {
    if (!FEW_SUMS) grow_registers<CONSUMER_REGISTERS>();
    consume(params, shared, wave / GROUP_WAVES - 1);
  }

  sync_wave();
  if (CLUSTER > 1) cluster_sync();  // a block must outlive its partners' arrivals
}

}  // namespace ck
