// The Hopper GEMM for float32, which splits A and B into bfloat16 pieces (tile/split.h) after TMA has loaded them.
//
//   warp      job                                          waits for                     then tells
//   0 to 3    as in gemm/hopper.hip: TMA's loads and stores
//   4 to 11   two consumer warpgroups, which split A in    a full stage, and its pieces  the producer, the splitter
//             registers, run wgmma and apply the formula   of B
//   12 to 15  the splitter, which writes B's pieces to     a full stage, and an empty    the consumers
//             a second ring in shared memory               stage of pieces
//
// The consumers share a tile, and take turns on the matrix cores in every step. While one's wgmmas run, it splits
// its next part of A, and the other adds its last step's sums to its totals. A tile's epilogue runs during the first
// wgmmas of the next tile.
//
// Python supplies PIECE_STAGES, and all that gemm/hopper.hip takes. There is no cluster.
#include "gemm/hopper_common.h"
#include "tile/split.h"

namespace ck {

constexpr int SLICES = TILE_K / Mma::K, CHUNK = WIDEST_ACCESS / sizeof(bf16), ROW_PITCH = CONSUMERS * Mma::M;
constexpr int PRODUCER_REGISTERS = 24, SPLITTER_REGISTERS = SLICES > 1 ? 56 : 40;
constexpr int CONSUMER_REGISTERS = SLICES > 1 ? 216 : 224;
static_assert(WARPGROUP_THREADS * (PRODUCER_REGISTERS + SPLITTER_REGISTERS + CONSUMERS * CONSUMER_REGISTERS) <= 65536);

using TileA = LoaderA::Tile::Elements;
using TileB = LoaderB::Tile::Elements;
using PieceTile = LoaderB::Tile::WithElement<bf16>;  // which has the same lines, of half as many bytes
using PieceRing = TmaPipeline<PIECE_STAGES, 1>;

// A consumer thread's part of A in one step.
struct SplitA {
  Pieces<Mma::A::COUNT> pieces[SLICES][Accumulators::MMAS_M];
  bool is_safe;
};

struct SharedStorage {
  Stage stages[STAGES];
  char pieces[PIECE_STAGES][PIECES][PieceTile::BYTES];
  Output::Buffers epilogue_buffers;
  Operands operands;
  PieceRing piece_ring;
  Array<bool, WARPGROUP_WAVES> is_safe[PIECE_STAGES];  // as each of the splitter's waves found its part of B
  Output::Barriers epilogue_barriers;
};
static_assert(sizeof(SharedStorage) <= SHARED_BYTES);

// The places in both rings.
struct State {
  Operands::State operands;
  PieceRing::State pieces;

  CK_DEVICE void advance() { operands.advance(), pieces.advance(); }
};

// A thread turns 32 bytes of each of its lines into 16 bytes of that line in each piece.
CK_DEVICE void split_b(SharedStorage& shared, State state) {
  constexpr int LINE = LoaderB::Tile::LINE_BYTES / sizeof(float), LINES = TILE_N * TILE_K / LINE;
  using Lines = SharedTile<float, LINES, LINE, true, WIDEST_ACCESS, 1>;
  using PieceLines = SharedTile<bf16, LINES, LINE, true, WIDEST_ACCESS, 1>;
  constexpr int LINE_CHUNKS = LINE / CHUNK, LINES_AT_ONCE = WARPGROUP_THREADS / LINE_CHUNKS;
  constexpr int OWN_LINES = LINES / LINES_AT_ONCE;
  const u32 thread = u32(thread_index()) % WARPGROUP_THREADS, line = thread / LINE_CHUNKS, chunk = thread % LINE_CHUNKS;

  Array<Bits<WIDEST_ACCESS>, 2> floats[OWN_LINES];
  shared.operands.consumer_wait(state.operands);
  CK_UNROLL
  for (int i = 0; i < 2 * OWN_LINES; ++i) {
    const u32 at =
        add_swizzled(Lines::chunk_offset(line, 2 * chunk), Lines::chunk_offset(i / 2 * LINES_AT_ONCE, i % 2));
    floats[i / 2][i % 2] = load_shared<Bits<WIDEST_ACCESS>>(shared.stages[state.operands.stage].b + at);
  }
  Mbarrier& full = shared.piece_ring.producer_acquire(state.pieces);
  SeenRange range;
  CK_UNROLL
  for (int i = 0; i < OWN_LINES; ++i) {
    const auto values = bit_cast<Bits<CHUNK * sizeof(float)>>(floats[i]);
    const Pieces<CHUNK> pieces = split(values);
    const u32 at = PieceLines::chunk_offset(line, chunk) + PieceLines::chunk_offset(i * LINES_AT_ONCE, 0);
    CK_UNROLL
    for (int piece = 0; piece < PIECES; ++piece)
      store_shared(shared.pieces[state.pieces.stage][piece] + at, pieces[piece]);
    range.add(values);
  }
  shared.is_safe[state.pieces.stage][thread / LANES] = in_all_lanes(range.is_safe());
  fence_proxy_async();
  arrive_for_wave(full);
}

CK_DEVICE void run_splitter(const Params& params, SharedStorage& shared) {
  State state;
  for_all_work(params, [&](const Scheduler::Work& work, Corner, u32) {
    CK_NO_UNROLL
    for (int left = work.steps(); left > 0; --left, state.advance()) split_b(shared, state);
  });
}

CK_DEVICE SplitA split_a(SharedStorage& shared, Operands::State state, u32 warpgroup) {
  const u32 row = warpgroup * Mma::M + u32(thread_index()) % WARPGROUP_THREADS / LANES * (Mma::M / WARPGROUP_WAVES);
  SplitA a;
  SeenRange range;
  shared.operands.consumer_wait(state);
  CK_UNROLL
  for (int i = 0; i < SLICES * Accumulators::MMAS_M; ++i) {
    const int slice = i % SLICES, m = i / SLICES;
    Fragments<Unsplit<Mma::A>, 1> values;
    values.read<TileA>(shared.stages[state.stage].a + TileA::offset(m * ROW_PITCH, 0), row, slice * Mma::K);
    a.pieces[slice][m] = split(values.items[0]);
    range.add(values);
  }
  a.is_safe = range.is_safe();
  return a;
}

CK_DEVICE void issue_wgmmas(const SplitA& a, const char* b_pieces, Accumulators& sums) {
  const MatrixDescriptor b = PieceTile::describe(b_pieces, 0);
  wgmma_fence();
  CK_UNROLL
  for (int i = 0; i < PIECE_PRODUCTS * SLICES; ++i) {
    const int product = i / SLICES, slice = i % SLICES;
    const u64 b_piece = b.at(piece_of_b(product) * PieceTile::BYTES + PieceTile::offset(0, slice * Mma::K));
    CK_UNROLL
    for (int m = 0; m < Accumulators::MMAS_M; ++m)
      Mma::multiply_add(sums.items[m][0], a.pieces[slice][m][piece_of_a(product)], b_piece, i > 0);
  }
  wgmma_commit();
}

// Starts a step's wgmmas, and returns whether this wave may use their sums. All four must run them, even if not.
CK_DEVICE bool start_step(SharedStorage& shared, State state, u32 warpgroup, const SplitA& a, Accumulators& sums) {
  constexpr u32 ALL_TRUE = 0x01010101;
  shared.piece_ring.consumer_wait(state.pieces);
  const bool is_safe = in_all_lanes(a.is_safe & (load_shared<u32>(&shared.is_safe[state.pieces.stage]) == ALL_TRUE));
  if (is_safe) shared.operands.consumer_release(state.operands.stage);
  order_barrier_wait(FIRST_ORDER_BARRIER + warpgroup);
  issue_wgmmas(a, shared.pieces[state.pieces.stage][0], sums);
  order_barrier_arrive(FIRST_ORDER_BARRIER + (warpgroup ^ 1));
  return is_safe;
}

// Leaves the step's product in `sums`.
CK_DEVICE void finish_step(SharedStorage& shared, State state, u32 warpgroup, bool is_safe, Accumulators& sums) {
  wgmma_wait<0>();
  fence_accumulators(sums);
  shared.piece_ring.consumer_release(state.pieces.stage);
  if (is_safe) return;
  const Stage& stage = shared.stages[state.operands.stage];
  const TileRows<TileA> a = {stage.a, warpgroup * Mma::M};
  sums = unsplit_product<Accumulators, TILE_K, ROW_PITCH>(a, TileRows<TileB>{stage.b, 0}, 0);
  sync_wave();
  shared.operands.consumer_release(state.operands.stage);
}

// Calls finish_previous() while the first wgmmas run, and then replaces the `totals` with the product of `left` steps.
//
// Two sets of A's pieces take turns. Neither may be a copy of the other: ptxas would give both the same registers, and
// overwrite them while the wgmmas read them.
template <class Finish>
CK_DEVICE void mainloop(SharedStorage& shared, State& state, int left, u32 warpgroup, Accumulators& totals,
                        Finish finish_previous) {
  Accumulators sums = {};
  SplitA even = split_a(shared, state.operands, warpgroup), odd;
  const auto multiply = [&](const SplitA& a, SplitA& next, bool is_first) {
    const State step = state;
    const bool is_safe = start_step(shared, step, warpgroup, a, sums);
    if (is_first) finish_previous(), totals = {};
    state.advance();
    next = --left > 0 ? split_a(shared, state.operands, warpgroup) : SplitA{};
    finish_step(shared, step, warpgroup, is_safe, sums);
    totals.add(sums);
    return left > 0;
  };
  if (!multiply(even, odd, true)) return;
  CK_NO_UNROLL
  while (multiply(odd, even, false) && multiply(even, odd, false)) continue;
}

CK_DEVICE void consume(const Params& params, SharedStorage& shared, Output& output, u32 warpgroup) {
  if (warpgroup == 1) order_barrier_arrive(FIRST_ORDER_BARRIER);
  State state;
  Accumulators totals = {};
  struct {
    bool exists;
    Scheduler::Work work;
    Corner corner;
    u32 turn;
  } previous = {};  // the tile whose product is in the totals
  const auto finish_previous = [&] {
    if (!previous.exists) return;
    if (previous.work.is_whole()) return output.compute(totals, previous.corner, previous.turn, warpgroup);
    store_partial(params, totals, previous.corner, previous.work.partial, warpgroup);
  };
  for_all_work(params, [&](const Scheduler::Work& work, Corner corner, u32 turn) {
    mainloop(shared, state, work.steps(), warpgroup, totals, finish_previous);
    previous = {true, work, corner, turn};
  });
  finish_previous();
}

CK_DEVICE void run(const Params& params) {
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(shared_memory<SHARED_BYTES>());
  Output output(params.epilogue, params.epilogue_maps, shared.epilogue_buffers, shared.epilogue_barriers);
  const int wave = wave_index(), warpgroup = wave / WARPGROUP_WAVES;
  if (wave == 0) shared.piece_ring.init(CONSUMERS * WARPGROUP_WAVES, WARPGROUP_WAVES);
  start_block(params, shared, wave);

  if (warpgroup == 0) {
    shrink_registers<PRODUCER_REGISTERS>();
    load_and_store(params, shared, output, wave);
  } else if (warpgroup > CONSUMERS) {
    shrink_registers<SPLITTER_REGISTERS>();
    run_splitter(params, shared);
  } else {
    grow_registers<CONSUMER_REGISTERS>();
    consume(params, shared, output, warpgroup - 1);
  }
}

}  // namespace ck
