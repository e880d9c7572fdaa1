// Computes softmax and the norms along any axes, which reduce/thread_map.h maps to blocks and threads. A thread holds
// HELD vectors in registers, and computes their statistic. The statistics are all-reduced over the row, and each thread
// then turns its own values into results. A row that fits the registers of a block or a cluster is thus read once.
//
// A longer row is read twice, in trips of HELD vectors. With BOTH passes in one launch, the second pass may find the
// row in the caches. With two launches, the FIRST leaves each split's state in a workspace for the SECOND.
//
// Unaligned rows still move in vectors. If they are long they are PEELED, and a row's first threads each hold one of
// its edge elements too. If they are short, and follow each other in the result, a block's results are STAGED in shared
// memory and stored as one run.
//
// Who waits for whom: if ROWWISE, the threads of a row group meet once, to exchange their waves' states. A cluster's
// blocks also meet at their start. Otherwise a block's threads meet at each level of the reduction tree, and once after
// it. With STAGED, they also meet before they store.
//
// Python supplies the thread map's constants, HELD, PASS, PEELED, STAGED, RowGroup, Source, and Outputs, whose axes are
// the kept ones, the reduced ones and, if PEELED, one that counts single elements along the row.
#include "norm/held.h"
#include "reduce/peeled_row.h"

namespace ck {

enum Pass { ONLY, BOTH, FIRST, SECOND };

CK_DEVICE void prefetch_items(const Params& params, const Row& row, Index item, Index end) {
  const auto& input = params.source.tensors[0];
  CK_NO_UNROLL
  for (; item < end; item += params.reduced_threads()) {
    prefetch(input.data + input.offset(row.kept) + input.offset<KEPT_RANK>(params.reduced.locate(item)));
  }
}

// Stores the staged results of a block's rows, which start at a multiple of 16 bytes.
CK_DEVICE void store_staged(const Params& params, const Result* staged, Index first_row) {
  using Chunk = Array<Result, WIDEST_ACCESS / sizeof(Result)>;
  constexpr u32 CHUNK = sizeof(Chunk) / sizeof(Result);
  const u32 count = min<Index>(params.kept_threads(), params.kept_items - first_row) * u32(params.reduced_elements);
  Result* const to = reinterpret_cast<Result*>(params.outputs.values.data) + first_row * params.reduced_elements;
  CK_NO_UNROLL
  for (u32 i = thread_index() * CHUNK; i + CHUNK <= count; i += THREADS * CHUNK) {
    store_global(to + i, load_shared<Chunk>(staged + i));
  }
  if (const u32 i = count - count % CHUNK + thread_index(); i < count) store_global(to + i, staged[i]);
}

// All-reduces a row's states: first within each wave, and then, in every wave alike, over the row group's waves.
CK_DEVICE State merge_along_lanes(const Params& params, u32 kept_thread, u32 reduced_thread, State state) {
  const u32 waves = params.reduced_threads() / LANES, count = waves * RowGroup::MEMBERS;
  state = ReduceOp::over_lanes(state, min<u32>(params.reduced_threads(), LANES));
  if (count <= 1) return state;
  State* const scratch = reinterpret_cast<State*>(shared_memory<SHARED_BYTES>()) + kept_thread * count;
  RowGroup::all_gather(scratch + reduced_thread / LANES * RowGroup::MEMBERS, lane_index() == 0, state);
  const u32 lanes = RowGroup::MEMBERS > 1 ? LANES : waves, first = lane_index() & (lanes - 1);
  state = first < count ? load_shared<State>(scratch + first) : ReduceOp::identity();
  CK_NO_UNROLL
  for (u32 next = first + lanes; RowGroup::MEMBERS > 1 && next < count; next += lanes) {
    state = ReduceOp::combine<false>(state, load_shared<State>(scratch + next));
  }
  return ReduceOp::over_lanes(state, lanes);
}

CK_DEVICE States merge_row(const Params& params, u32 kept_thread, u32 reduced_thread, States states) {
  if (ROWWISE) return {repeat<KEPT_VEC>(merge_along_lanes(params, kept_thread, reduced_thread, states[0][0]))};
  merge_threads(params, reduced_thread, states);
  States* const scratch = reinterpret_cast<States*>(shared_memory<SHARED_BYTES>()) + THREADS + kept_thread;
  RowGroup::all_gather(scratch, reduced_thread == 0, states);
  return load_shared<States>(scratch);
}

CK_DEVICE void run(const Params& params) {
  const auto thread = params.threads.locate(u32(thread_index()));
  const u32 kept_thread = thread[ROWWISE], reduced_thread = thread[!ROWWISE];
  const Divisor& splits = params.blocks.lengths[1];
  RowGroup::start();
  grid_dependency_wait();
  for_each_block<Index>(params.block_count(), [&](Index block) {
    const auto place = splits.split(block);
    const Index split = place.remainder, own = place.quotient * params.kept_threads() + kept_thread;
    const Index item = min<Index>(own, params.kept_items - 1), begin = split * Index(params.split_items);
    const auto kept = params.kept.locate(item);
    PeeledRow<Index, VEC> peeled = {0, Index(params.reduced_elements / u64(REDUCED_VEC)), 0};
    if (PEELED) peeled = peeled.of(params.source.tensors[0], kept, params.reduced_elements);
    const Row row = {kept, min<Index>(begin + params.split_items, peeled.vecs), peeled.head};
    const Index first = begin + reduced_thread, trip = HELD * params.reduced_threads();
    Edge edge(params, row, peeled.edge(reduced_thread), split == 0 && reduced_thread < peeled.edge_elements);
    States* const partials = params.partials + u64(item) * splits.value;
    States states = {repeat<KEPT_VEC>(ReduceOp::identity())};

    const auto reduce_trips = [&](Index next) {
      CK_NO_UNROLL
      for (; next < row.end; next += trip) merge_into(states, Held(params, row, next).states);
    };
    const auto finish_trips = [&](Index next) {
      CK_NO_UNROLL
      for (; next < row.end; next += trip) Held(params, row, next).finish(states);
    };

    if constexpr (PASS == FIRST) {
      reduce_trips(first);
      states = edge.merged_with(states);
      merge_threads(params, reduced_thread, states);
      if (own == item && reduced_thread == 0) store_global(partials + split, states);
    } else if constexpr (PASS == SECOND) {
      for (u32 other = reduced_thread; other < u32(splits.value); other += params.reduced_threads()) {
        merge_into(states, load_global<States>(partials + other));
      }
      edge.merged_with(states);  // which the first pass has counted
      states = merge_row(params, kept_thread, reduced_thread, states);
      if (own == item) edge.finish(states), finish_trips(first);
    } else {
      if (PASS == BOTH) {  // the first trip goes last, to stay in the registers
        prefetch_items(params, row, first, min(first + trip, row.end));
        reduce_trips(first + trip);
      }
      Held held(params, row, first);
      if (PASS == BOTH) merge_into(states, held.states);
      states = merge_row(params, kept_thread, reduced_thread, edge.merged_with(PASS == BOTH ? states : held.states));
      if constexpr (STAGED) {
        Result* const staged = reinterpret_cast<Result*>(shared_memory<SHARED_BYTES>());
        held.finish(states, staged + kept_thread * u32(params.reduced_elements));
        sync_block();
        return store_staged(params, staged, own - kept_thread);
      }
      if (own != item) return;
      edge.finish(states);
      held.finish(states);
      if (PASS == BOTH) finish_trips(first + trip);
    }
  });
}

}  // namespace ck
