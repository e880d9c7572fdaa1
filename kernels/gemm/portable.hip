// The portable GEMM, for every chip and type. A block computes one tile, and each of its waves a part of that tile.
//
// A and B pass through a multi-stage pipeline in shared memory. Each step is multiplied in slices of the instruction's
// K, with double-buffered fragments: a slice's fragments are read while the slice before it is multiplied.
//
// Who waits for whom: all waves meet once in each step, before its last slice, and with a single stage again in the
// middle of that slice. The epilogue reuses the pipeline's memory.
//
// Python supplies TILE_M, TILE_N, TILE_K, WAVE_M, WAVE_N, STAGES, SUM_STEPS, CHIPLETS, EPILOGUE_VEC and SHARED_BYTES,
// and the types Mma, LoaderA, LoaderB, Stage (a pair of those two), Scheduler and Epilogue.
#include "gemm/portable_common.h"

namespace ck {

constexpr int SLICES = TILE_K / Mma::K, SLICE_MMAS = Accumulators::MMAS_M * Accumulators::MMAS_N;
static_assert(SLICES % 2 == 0, "two sets of fragments take turns");

// A wave's fragments of one slice.
struct Slice {
  Fragments<Mma::A, Accumulators::MMAS_M> a;
  Fragments<Mma::B, Accumulators::MMAS_N> b;

  CK_DEVICE void read(const char* stage, int slice) {
    a.read<LoaderA::Tile>(stage, wave_row(), slice * Mma::K);
    b.read<LoaderB::Tile>(stage + Stage::B_OFFSET, wave_column(), slice * Mma::K);
  }
};

constexpr int SLICE_READS = (sizeof(Slice) - 1) / WIDEST_ACCESS + 1;  // compilers join narrower reads in pairs

// Multiplies a step's last slice, which `odd` holds, while the pipeline moves on to the next step. A single stage
// cannot be overwritten before this slice has been read, so the first half of its instructions hides those stores.
template <bool STEADY>
CK_DEVICE void finish_step(Operands& operands, Slice& even, Slice& odd, Accumulators& acc, bool has_loaded) {
  constexpr int FIRST_ROWS = STAGES == 1 ? Accumulators::MMAS_M / 2 : 0, FIRST_MMAS = FIRST_ROWS * Accumulators::MMAS_N;
  if constexpr (STAGES == 1) {
    operands.release();
    if (has_loaded) operands.store_shared();
    acc.multiply_add<0, FIRST_ROWS>(odd.a, odd.b);
    if (STEADY) interleave<FIRST_MMAS, SLICE_READS>();
  }
  operands.advance();
  if (STEADY && !HAS_CP_ASYNC) operands.load_global();  // with two stages, the loads have only one step to arrive in
  even.read(operands.stage(), 0);
  if (STEADY && HAS_CP_ASYNC) operands.load_global();
  operands.commit();
  acc.multiply_add<FIRST_ROWS>(odd.a, odd.b);
  if (STEADY) interleave<SLICE_MMAS - FIRST_MMAS, SLICE_READS>();
}

// `even` holds the step's first slice, and is left with the next step's. STEADY says that it is to load a step,
// and `has_loaded` that the step before this one loaded one.
template <bool STEADY>
CK_DEVICE void multiply_step(Operands& operands, Slice& even, Slice& odd, Accumulators& acc, bool has_loaded) {
  CK_UNROLL
  for (int slice = 0; slice < SLICES; slice += 2) {
    const bool is_last = slice + 2 == SLICES;
    odd.read(operands.stage(), slice + 1);
    acc.multiply_add(even.a, even.b);
    if (STAGES > 1 && is_last && has_loaded) operands.store_shared();
    if (STEADY) interleave<SLICE_MMAS, SLICE_READS>();
    if (is_last) break;

    even.read(operands.stage(), slice + 2);
    acc.multiply_add(odd.a, odd.b);
    if (STEADY) interleave<SLICE_MMAS, SLICE_READS>();
  }
  finish_step<STEADY>(operands, even, odd, acc, has_loaded);
}

CK_DEVICE void mainloop(const Params& params, char* shared, const Scheduler::Work& work, Accumulators& acc) {
  Operands operands(loaders_for(params, work), shared);
  Slice even, odd;
  operands.prologue(work);
  acc.clear();
  even.read(operands.stage(), 0);
  constexpr int LAST_STEPS = Stage::MAY_OVERRUN ? 0 : Operands::DEPTH;
  int left = work.steps();
  CK_NO_UNROLL
  for (; left > LAST_STEPS; --left) multiply_step<true>(operands, even, odd, acc, true);
  CK_NO_UNROLL
  for (; left > 0; --left) multiply_step<false>(operands, even, odd, acc, left == LAST_STEPS);
  wait_for_loads_to_lds();
}

}  // namespace ck
