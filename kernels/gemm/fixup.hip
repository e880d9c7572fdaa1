// The fix-up kernel of stream-K and split-K, which follows either main loop. A thread adds the partials of 16 bytes of
// accumulators in K order, and runs the epilogue on the total. No thread waits for another.
//
// Python supplies THREADS and PARTIALS_IN_FLIGHT, and the types Acc, Scheduler and Epilogue, as the main loop had them.
#include "tile/epilogue.h"

namespace ck {

struct Params {
  Scheduler::Params schedule;
  Epilogue epilogue;
  Axes<4> vectors;  // a few across a tile, then down it, then further across, then from tile to tile
};

constexpr int VEC = WIDEST_ACCESS / sizeof(Acc);
using Vector = Array<Acc, VEC>;

CK_DEVICE Vector add_partials(const Scheduler::Params& schedule, u32 tile, u32 row, u32 column) {
  const auto partials = Scheduler::partials_of(schedule, tile);
  Vector total = {};
  CK_NO_UNROLL
  for (u32 first = partials[0]; first <= partials[1]; first += PARTIALS_IN_FLIGHT) {
    Array<Vector, PARTIALS_IN_FLIGHT> terms = {};
    CK_UNROLL
    for (int i = 0; i < PARTIALS_IN_FLIGHT; ++i) {
      if (first + i <= partials[1])
        terms[i] = bit_cast<Vector>(Scheduler::load_partial(schedule, first + i, row, column));
    }
    CK_UNROLL
    for (int i = 0; i < PARTIALS_IN_FLIGHT * VEC; ++i) total[i % VEC] += Wrapping<Acc>(terms[i / VEC][i % VEC]);
  }
  return total;
}

CK_DEVICE void run(const Params& params) {
  const auto place = params.vectors.locate(u32(block_index()) * THREADS + thread_index());
  const u32 column = (place[2] * u32(params.vectors.lengths[0].value) + place[0]) * VEC, row = place[1],
            tile = place[3];
  const Scheduler::Work work = params.schedule.order.locate(tile);
  const Epilogue::Position at = {work.batch, i64(work.tile_row) * Scheduler::TILE_M + row,
                                 i64(work.tile_column) * Scheduler::TILE_N + column};
  grid_dependency_wait();
  if (tile < u32(params.schedule.stream_k.tiles) && params.epilogue.extent.contains(at)) {
    params.epilogue.store(at, add_partials(params.schedule, tile, row, column));
  }
}

}  // namespace ck
