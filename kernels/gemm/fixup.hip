// The second kernel of stream-K and split-K, after either main loop: a thread adds up the parts of 16 bytes of sums,
// in K order, and runs the epilogue on them. Nobody waits for anybody.
//
// Python supplies: THREADS, PARTS_IN_FLIGHT; Scheduler, as the main loop had it; and the epilogue's Sum, Result,
// Operands and Formula.
#include "gemm/epilogue_vec.h"

namespace ck {

struct Params {
  Scheduler::Params schedule;
  EpilogueParams<Operands> epilogue;
  Axes<4> runs;  // a little way across a tile, down it, further across, and from tile to tile
};

constexpr int VEC = WIDEST_ACCESS / sizeof(Acc);
using Vec = Array<Acc, VEC>;

CK_DEVICE Vec add_parts(const Scheduler::Params& schedule, u32 tile, u32 row, u32 column) {
  const auto parts = Scheduler::parts_of(schedule, tile);
  Vec total = {};
  CK_NO_UNROLL
  for (u32 first = parts[0]; first <= parts[1]; first += PARTS_IN_FLIGHT) {
    Array<Vec, PARTS_IN_FLIGHT> runs = {};
    CK_UNROLL
    for (int i = 0; i < PARTS_IN_FLIGHT; ++i) {
      if (first + i <= parts[1]) runs[i] = bit_cast<Vec>(Scheduler::get(schedule, first + i, row, column));
    }
    CK_UNROLL
    for (int i = 0; i < PARTS_IN_FLIGHT * VEC; ++i) total[i % VEC] += Wrapping<Acc>(runs[i / VEC][i % VEC]);
  }
  return total;
}

CK_DEVICE void run(const Params& params) {
  const auto place = params.runs.locate(u32(block_index()) * THREADS + thread_index());
  const u32 column = (place[2] * u32(params.runs.lengths[0].value) + place[0]) * VEC, row = place[1], tile = place[3];
  const Work work = params.schedule.order.locate(tile);
  const Position at = {work.batch, i64(work.tile_row) * Scheduler::PART_ROWS + row,
                       i64(work.tile_column) * Scheduler::PART_COLUMNS + column};
  grid_dependency_wait();
  if (tile < u32(params.schedule.streams.tiles) && params.epilogue.extent.contains(at)) {
    finish_run(params.epilogue, at, add_parts(params.schedule, tile, row, column));
  }
}

}  // namespace ck
