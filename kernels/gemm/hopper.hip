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
// carried out: PIECE_COLUMNS, SLOTS, VECTOR_BYTES, HAS_VECTORS, HAS_STAGED, TMA_STORE, STORE_RUN, STORE_DOWN and
// UNROLL_PIECES.
#include "gemm/hopper/couriers.h"
#include "gemm/hopper/store.h"

namespace ck {

// With few sums no registers change hands, and those that the block leaves let the next kernel's blocks move in early.
constexpr bool FEW_SUMS = sizeof(Sums) / sizeof(Sum) <= 64, MANY_SUMS = sizeof(Sums) / sizeof(Sum) > 128;
constexpr int COURIER_REGISTERS = MANY_SUMS ? 24 : 40, CONSUMER_REGISTERS = MANY_SUMS ? 240 : 232;
static_assert(GROUP_THREADS * (COURIER_REGISTERS + CONSUMERS * CONSUMER_REGISTERS) <= 65536);

constexpr int FIRST_TURN_BARRIER = 1;  // barrier 0 is sync_block's

template <int COUNT>
CK_DEVICE void init_all(Barrier (&barriers)[COUNT], int arrivals) {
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
  Barrier::publish();
}

CK_DEVICE void release_stage(Shared& shared, u32 stage) {
  if (lane_index() >= CLUSTER) return;
  if (CLUSTER == 1) return shared.stage_empty[stage].arrive();
  shared.stage_empty[stage].arrive_in(lane_index());
}

CK_DEVICE void start_products(Shared& shared, u32 stage, u32 member, Sums& sums, bool is_first) {
  const MatrixDescriptor a = LoaderA::Tile::describe(shared.stages[stage].a, member * SLAB_ROWS);
  const MatrixDescriptor b = LoaderB::Tile::describe(shared.stages[stage].b, 0);
  begin_products();
  CK_UNROLL
  for (int k = 0; k < TILE_K; k += WGMMA_K) {
    CK_UNROLL
    for (int slab = 0; slab < OWN_SLABS; ++slab) {
      wgmma(sums[slab], a.at(LoaderA::Tile::offset(slab * MEMBERS * SLAB_ROWS, k)), b.at(LoaderB::Tile::offset(0, k)),
            k > 0 || !is_first);
    }
  }
  commit_products();
}

// One step's products are always in flight, so a stage is released a step late. The turn passes on as soon as the
// last products have been started. A small tile's products are too brief to hide the wait for a stage that is full
// already, so each stage is looked at a step early (H200, 384 x 1024 x 4096: 9%).
CK_DEVICE void multiply(Shared& shared, StageCursor& cursor, int steps, u32 team, u32 member, Sums& sums) {
  if (TEAMS > 1) take_turn(FIRST_TURN_BARRIER + team);
  u32 previous = 0;
  bool is_full = false;
  __builtin_assume(steps > 0);
  CK_ROLLED
  for (int step = 0; step < steps; ++step) {
    const u32 stage = cursor.stage;
    if (!is_full) shared.stage_full[stage].wait(cursor.lap);
    cursor.advance();
    is_full = shared.stage_full[cursor.stage].is_over(cursor.lap);
    start_products(shared, stage, member, sums, step == 0);
    wait_products<1>();
    if (step > 0) release_stage(shared, previous);
    previous = stage;
  }
  if (TEAMS > 1) give_turn(FIRST_TURN_BARRIER + (team ^ 1));
  wait_products<0>();
  release_stage(shared, previous);
  CK_UNROLL
  for (int i = 0; i < OWN_SLABS * TILE_N / 2; ++i) pin(sums[i % OWN_SLABS][i / OWN_SLABS]);
}

CK_DEVICE void consume(const Params& params, Shared& shared, u32 consumer) {
  const u32 team = consumer % TEAMS, member = consumer % MEMBERS;
  if (team == 1) give_turn(FIRST_TURN_BARRIER);
  StageCursor cursor;
  u32 parts = 0;
  for_all_work(params, [&](const Work& work, Position corner, u32 turn) {
    const u32 due = (parts + turn) % TEAMS;
    parts += !work.is_whole();
    if (due != team) return cursor.skip(work.steps());
    Sums sums = {};  // left unset, ptxas before 12.9 waits for each wgmma before it issues the next
    multiply(shared, cursor, work.steps(), team, member, sums);
    if (!work.is_whole()) return store_part(params, sums, corner, work.part, member);
    store_sums(params, shared, sums, corner, turn, member);
  });
}

CK_DEVICE void run(const Params& params) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory<SHARED_BYTES>());
  const int wave = wave_index();
  if (thread_index() == GROUP_THREADS) params.a.maps.prefetch(), params.b.maps.prefetch();
  if (wave == 0) init_barriers(shared);
  CLUSTER > 1 ? meet_cluster() : sync_block();
  await_earlier_work();

  if (wave < GROUP_WAVES) {
    if (!FEW_SUMS) shrink_registers<COURIER_REGISTERS>();
    if (wave == 0 && is_elected()) load_stages(params, shared);
    if (wave == 1 && is_elected()) fill_slots(params, shared);
    if (wave == 2 && is_elected()) drain_slots(params, shared);
    if (wave == 3 && HAS_VECTORS) load_vectors(params, shared, Operands{});
  } else {
    if (!FEW_SUMS) grow_registers<CONSUMER_REGISTERS>();
    consume(params, shared, wave / GROUP_WAVES - 1);
  }

  sync_wave();
  if (CLUSTER > 1) meet_cluster();  // a block must outlive its partners' arrivals
}

}  // namespace ck
