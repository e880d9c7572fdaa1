// The portable GEMM, for every chip and type: a block computes a tile, and each of its waves a part of that tile.
//
// The operands pass through a ring of STAGES buffers in shared memory. As soon as one is vacated, the step that
// will fill it is fetched: straight into it where the chip can, and else into registers, for a whole step. A step is
// multiplied in slices of the instruction's depth, and each slice's fragments are read while the slice before it is
// multiplied.
//
// Who waits for whom: all waves meet once a step, before its last slice. By then each has read all it needs of this
// step, whose buffer is thus free, and has landed its share of the next. The epilogue reuses the ring's memory.
//
// Python supplies: TILE_M, TILE_N, TILE_K, WAVE_M, WAVE_N, STAGES, CHIPLETS, VEC, SHARED_BYTES; Mma, the instruction;
// LoaderA, LoaderB and Scheduler; and the epilogue's Sum, Result, Operands and Formula.
#include "gemm/portable/store.h"

namespace ck {

struct Params {
  LoaderA::Params a;
  LoaderB::Params b;
  Scheduler::Params schedule;
  EpilogueParams<Operands> epilogue;
};

constexpr int WAVES_ACROSS = TILE_N / WAVE_N, SLICES = TILE_K / Mma::K;
constexpr int A_BYTES = LoaderA::Tile::BYTES, STAGE_BYTES = A_BYTES + LoaderB::Tile::BYTES;
static_assert(SLICES % 2 == 0, "two sets of fragments take turns");
static_assert(STAGES * STAGE_BYTES <= SHARED_BYTES && TILE_M / WAVE_M * WAVES_ACROSS * sizeof(Strip) <= SHARED_BYTES);

CK_DEVICE int wave_row() { return u32(thread_index()) / LANES / WAVES_ACROSS * WAVE_M; }
CK_DEVICE int wave_column() { return u32(thread_index()) / LANES % WAVES_ACROSS * WAVE_N; }

struct Slice {
  Fragments<Mma::A, LoaderA::Tile, MMAS_DOWN> a;
  Fragments<Mma::B, LoaderB::Tile, MMAS_ACROSS> b;

  CK_DEVICE void read(const char* stage, int slice) {
    a.read(stage, wave_row(), slice * Mma::K);
    b.read(stage + A_BYTES, wave_column(), slice * Mma::K);
  }

  CK_DEVICE void multiply(Accumulators& acc) const {
    CK_UNROLL
    for (int m = 0; m < MMAS_DOWN; ++m) {
      CK_UNROLL
      for (int n = 0; n < MMAS_ACROSS; ++n) Mma::multiply_add(acc[m][n], a.items[m], b.items[n]);
    }
  }
};

class Pipeline {
 public:
  CK_DEVICE Pipeline(const Params& params, char* ring, const Work& work)
      : a(params.a, work.batch, i64(work.tile_row) * TILE_M, work.k_begin),
        b(params.b, work.batch, i64(work.tile_column) * TILE_N, work.k_begin),
        ring(ring) {}

  // The last step goes first: it is the only one that needs bounds checks, and here they are out of the loop.
  CK_DEVICE void fill(const Work& work) {
    CK_NO_UNROLL
    for (int step = 1; step < STAGES - 1; ++step) {
      if (step < work.steps()) {
        fetch(step * STAGE_BYTES);
        deposit(step * STAGE_BYTES);
      }
      commit();
    }
    const int ahead = work.steps() - min(work.steps(), STAGES - 1);
    a.load_k_residue(ring, work.k_end - 1, ahead);
    b.load_k_residue(ring + A_BYTES, work.k_end - 1, ahead);
    if (work.steps() >= STAGES) fetch(vacant);
    commit();
    sync_block();
    even.read(ring, 0);
  }

  // Unless STEADY, nothing is left to fetch.
  template <bool STEADY>
  CK_DEVICE void multiply_step(Accumulators& acc, bool has_fetched) {
    CK_UNROLL
    for (int slice = 0; slice < SLICES; slice += 2) {
      const bool is_last = slice + 2 == SLICES;
      odd.read(ring + current, slice + 1);
      even.multiply(acc);
      if (is_last && has_fetched) deposit(vacant);
      if (STEADY) interleave<MMAS_DOWN * MMAS_ACROSS>();
      if (is_last) advance();

      even.read(ring + current, (slice + 2) % SLICES);
      if (is_last && STEADY) fetch(vacant);
      if (is_last) commit();
      odd.multiply(acc);
      if (STEADY) interleave<MMAS_DOWN * MMAS_ACROSS>();
    }
  }

 private:
  CK_DEVICE void fetch(u32 stage) {
    a.fetch(ring + stage);
    b.fetch(ring + stage + A_BYTES);
  }

  CK_DEVICE void deposit(u32 stage) {
    a.deposit(ring + stage);
    b.deposit(ring + stage + A_BYTES);
  }

  static CK_DEVICE void commit() {
    if constexpr (HAS_CP_ASYNC) cp_async_commit();
  }

  CK_DEVICE void advance() {
    if constexpr (HAS_CP_ASYNC) cp_async_wait<STAGES - 2>();
    sync_block();
    vacant = current;
    current = current == LAST_STAGE ? 0 : current + STAGE_BYTES;
  }

  static constexpr u32 LAST_STAGE = (STAGES - 1) * STAGE_BYTES;
  LoaderA a;
  LoaderB b;
  char* const ring;
  u32 current = 0, vacant = LAST_STAGE;  // offsets in the ring
  Slice even, odd;
};

CK_DEVICE void multiply(const Params& params, char* shared, const Work& work, Accumulators& acc) {
  Pipeline pipeline(params, shared, work);
  pipeline.fill(work);
  int left = work.steps();
  CK_NO_UNROLL
  for (; left > STAGES; --left) pipeline.multiply_step<true>(acc, true);
  CK_NO_UNROLL
  for (; left > 0; --left) pipeline.multiply_step<false>(acc, left == STAGES);
}

template <class Schedule = Scheduler>
CK_DEVICE void store_sums(const Params& params, char* shared, const Work& work, Accumulators& acc) {
  for_each_run(shared, acc, [&](u32 row, u32 column, const Vec& run) {
    row += wave_row(), column += wave_column();
    const Position at = {work.batch, i64(work.tile_row) * TILE_M + row, i64(work.tile_column) * TILE_N + column};
    if (!params.epilogue.extent.contains(at)) return;
    if constexpr (Schedule::SPLITS) {
      if (!work.is_whole()) return Schedule::put(params.schedule, work.part, row, column, run);
    }
    finish_run(params.epilogue, at, run);
  });
}

CK_DEVICE void run(const Params& params) {
  char* const shared = shared_memory<SHARED_BYTES>();
  grid_dependency_wait();
  Scheduler scheduler(params.schedule, xcd_remap<CHIPLETS>(block_index(), block_count()), block_count());
  for (Work work; scheduler.next(work); sync_block()) {
    Accumulators acc = {};
    if (work.steps() > 0) multiply(params, shared, work, acc);
    store_sums(params, shared, work, acc);
  }
}

}  // namespace ck
