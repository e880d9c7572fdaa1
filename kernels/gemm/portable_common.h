// What the portable GEMMs share: their parameters, their loop over tiles, and their sinks.
#pragma once
#include "tile/pipeline.h"
#include "tile/row_reducer.h"
#include "tile/shuffle.h"

namespace ck {

struct Params {
  LoaderA::Params a;
  LoaderB::Params b;
  Scheduler::Params schedule;
  Epilogue epilogue;
};

using Operands = Pipeline<Stage, STAGES>;
using Accumulators = AccTile<Mma, WAVE_M, WAVE_N>;
using Shuffle = AccShuffle<Accumulators, EPILOGUE_VEC>;

constexpr int WAVES_M = TILE_M / WAVE_M, WAVES_N = TILE_N / WAVE_N;
static_assert(Operands::BYTES <= SHARED_BYTES && WAVES_M * WAVES_N * Shuffle::WAVE_BYTES <= SHARED_BYTES);

CK_DEVICE int wave_row(u32 thread = thread_index()) { return thread / LANES / WAVES_N * WAVE_M; }
CK_DEVICE int wave_column(u32 thread = thread_index()) { return thread / LANES % WAVES_N * WAVE_N; }

CK_DEVICE Stage loaders_for(const Params& params, const Scheduler::Work& work) {
  Stage loaders = {{params.a, work.batch, i64(work.tile_row) * TILE_M, work.k_begin},
                   {params.b, work.batch, i64(work.tile_column) * TILE_N, work.k_begin}};
  loaders.start(work);
  return loaders;
}

// Multiplies the work's steps into accumulators that hold zeros. Each kernel defines its own main loop.
CK_DEVICE void mainloop(const Params& params, char* shared, const Scheduler::Work& work, Accumulators& acc);

// Sums a long K in two levels: SUM_STEPS at a time, and then those sums. One running sum would lose too many digits.
CK_DEVICE void sum_in_two_levels(const Params& params, char* shared, Scheduler::Work work, Accumulators& totals) {
  CK_NO_UNROLL
  for (const int end = work.k_end; work.k_begin < end; work.k_begin = work.k_end) {
    Accumulators sums = {};
    work.k_end = work.k_begin + min(end - work.k_begin, SUM_STEPS);
    mainloop(reloaded(params), shared, work, sums);
    totals.add(sums);
    sync_block();
  }
}

// A sink takes each tile's accumulators. Here a whole tile goes through the epilogue, and a partial one to the
// scheduler's workspace.
template <class AnyEpilogue, class Schedule = Scheduler>
struct Sink {
  CK_DEVICE void put(const Params& params, char* shared, const Scheduler::Work& work, Accumulators& acc) const {
    const AnyEpilogue& epilogue = params.epilogue;
    const auto tile = epilogue.tile({work.batch, i64(work.tile_row) * TILE_M, i64(work.tile_column) * TILE_N});
    const u32 thread = fresh_thread_index();
    Shuffle::for_each_vector(shared, acc, [&](u32 row, u32 column, const Shuffle::Vector& vector) {
      row += wave_row(thread), column += wave_column(thread);
      if (!tile.contains(row, column)) return;
      if constexpr (Schedule::SPLITS) {
        if (!work.is_whole()) return Schedule::store_partial(params.schedule, work.partial, row, column, vector);
      }
      tile.store(row, column, vector);
    });
  }
};

// The sink of a reduced product folds the accumulators' rows. Each wave must span the tile's columns.
template <class Terms, class ReduceOp, int K>
struct Sink<RowReduction<Terms, ReduceOp, K>> : RowReducer<RowReduction<Terms, ReduceOp, K>, Accumulators, Mma::M> {
  CK_DEVICE void put(const Params& params, char*, const Scheduler::Work& work, Accumulators& acc) {
    const i64 row = i64(work.tile_row) * TILE_M + wave_row();
    this->add(params.epilogue, acc, {work.batch, row, i64(work.tile_column) * TILE_N});
  }
};

CK_DEVICE void run(const Params& params) {
  char* const shared = shared_memory<SHARED_BYTES>();
  grid_dependency_wait();
  Scheduler scheduler(params.schedule, xcd_remap<CHIPLETS>(block_index(), block_count()), block_count());
  Sink<Epilogue> sink;
  for (Scheduler::Work work; scheduler.next(work); sync_block()) {
    Accumulators acc = {};
    if constexpr (SUM_STEPS > 0) {
      sum_in_two_levels(params, shared, work, acc);
    } else if (work.steps() > 0) {
      mainloop(reloaded(params), shared, work, acc);
    }
    sink.put(reloaded(params), shared, work, acc);
  }
}

}  // namespace ck
