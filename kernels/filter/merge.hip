// Finishes the reductions of an image filter's whole result. One block merges the states that the tiles have left.
//
// Python supplies what filter/reductions.h lists, and Result. That header says who waits for whom.
#include "filter/reductions.h"

namespace ck {

constexpr int BATCH = 8;  // of a thread's loads for one reduction, which are in flight together
constexpr int COUNT = BlockReductions<>::COUNT;

struct Params {
  const Acc* partials;  // for each reduction, one for each tile
  i64 tile_count;
  double divisors[COUNT];
  Result* results[COUNT];
};

CK_DEVICE void run(const Params& params) {
  BlockReductions<> reductions;
  grid_dependency_wait();
  CK_NO_UNROLL
  for (i64 first = thread_index(); first < params.tile_count; first += BATCH * THREADS) {
    reductions.for_each([&](auto op, int number) {
      Array<Acc, BATCH> states;
      CK_UNROLL
      for (int i = 0; i < BATCH; ++i) {
        const i64 tile = first + i * THREADS;
        states[i] = tile < params.tile_count ? load_global<Acc>(params.partials + number * params.tile_count + tile)
                                             : op.identity();
      }
      reductions.add(op, number, tree_reduce<decltype(op), false>(states));
    });
  }
  reductions.merge([&](auto op, int number, Acc state) {
    store_global(params.results[number], convert<Result>(op.finalize(state, params.divisors[number])));
  });
}

}  // namespace ck
