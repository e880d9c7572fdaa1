// The row kernel: a chain of reductions along the same axes, with formulas between them and after them. Softmax and the
// norms (norm/norm.hip) have one stage, and a fused function (rows/chain.hip) may have several. reduce/thread_map.h
// maps the axes to blocks and threads.
//
// A thread holds HELD vectors in registers. In each stage it reduces them, and the states are all-reduced over the row.
// It then turns its own values into results. A row that fits the registers of a block or a cluster is thus read once.
//
// A longer row is read again for each stage and for the results, in trips of HELD vectors. With BOTH passes in one
// launch, a later pass may find the row in the caches. A single stage can instead take two launches: the FIRST leaves
// each split's state in a workspace for the SECOND.
//
// Unaligned rows still move in vectors. If they are long they are PEELED, and a row's first threads each hold one of
// its edge elements too. If they are short, and follow each other in the result, a block's results may be STAGED in
// shared memory and stored as one run.
//
// Who waits for whom: if ROWWISE, the threads of a row group meet once in a stage, to exchange their waves' states. A
// cluster's blocks also meet at their start. Otherwise a block's threads meet at each level of the reduction tree, and
// once after it. They also meet between two stages, and with STAGED before they store.
//
// Python supplies the thread map's constants, HELD, PASS, PEELED, STAGED, STAGES and RowGroup. ReduceOp is the last
// stage's operator. HAS_LAST_PASS says whether any element's result depends on the last stage.
#pragma once
#include "reduce/peeled_row.h"
#include "reduce/thread_map.h"

namespace ck {

enum Pass { ONLY, BOTH, FIRST, SECOND };

template <int NUMBER>
struct Stage {};

// The part of one row that a block takes. Its vectors are the reduced items before `end`, `peel` elements further on.
struct Row {
  Array<Index, KEPT_RANK> kept;
  Index end, peel;
  Index block_first;  // the block's first kept item
  u32 kept_thread;
  bool exists;  // if not, the thread repeats the last row, so that it can take part in shuffles and barriers

  // Returns the coordinates along the kept axes, the reduced ones and, if PEELED, one that counts single elements.
  CK_DEVICE auto place(const Array<Index, REDUCED_RANK>& reduced, Index element) const {
    Array<Index, KEPT_RANK + REDUCED_RANK + PEELED> at;
    CK_UNROLL
    for (int i = 0; i < KEPT_RANK + REDUCED_RANK + PEELED; ++i) {
      at[i] = i < KEPT_RANK ? kept[i] : i < KEPT_RANK + REDUCED_RANK ? reduced[i - KEPT_RANK] : element;
    }
    return at;
  }
};

// Calls visit(Stage<0>{}), and so on, for all stages but the last.
template <int NUMBER = 0, class Visit>
CK_DEVICE void for_earlier_stages(Visit visit) {
  if constexpr (NUMBER < STAGES - 1) visit(Stage<NUMBER>{}), for_earlier_stages<NUMBER + 1>(visit);
}

template <class Params>
CK_DEVICE void prefetch_items(const Params& params, const Row& row, Index item, Index end) {
  const auto& input = params.primary_input();
  CK_NO_UNROLL
  for (; item < end; item += params.reduced_threads()) {
    prefetch(input.data + input.offset(row.kept) + input.template offset<KEPT_RANK>(params.reduced.locate(item)));
  }
}

// All-reduces a row's states: first within each wave, and then, in every wave alike, over the row group's waves.
template <class Op, class OpState>
CK_DEVICE OpState merge_along_lanes(const ThreadMap& map, u32 kept_thread, u32 reduced_thread, OpState state) {
  const u32 waves = map.reduced_threads() / LANES, count = waves * RowGroup::MEMBERS;
  state = Op::over_lanes(state, min<u32>(map.reduced_threads(), LANES));
  if (count <= 1) return state;
  OpState* const scratch = reinterpret_cast<OpState*>(shared_memory<SHARED_BYTES>()) + kept_thread * count;
  RowGroup::all_gather(scratch + reduced_thread / LANES * RowGroup::MEMBERS, lane_index() == 0, state);
  const u32 lanes = RowGroup::MEMBERS > 1 ? LANES : waves, first = lane_index() & (lanes - 1);
  state = first < count ? load_shared<OpState>(scratch + first) : Op::identity();
  CK_NO_UNROLL
  for (u32 next = first + lanes; RowGroup::MEMBERS > 1 && next < count; next += lanes) {
    state = Op::template combine<false>(state, load_shared<OpState>(scratch + next));
  }
  return Op::over_lanes(state, lanes);
}

template <class Op>
CK_DEVICE StatesOf<Op> merge_row(const ThreadMap& map, u32 kept_thread, u32 reduced_thread, StatesOf<Op> states) {
  if (ROWWISE) return {repeat<KEPT_VEC>(merge_along_lanes<Op>(map, kept_thread, reduced_thread, states[0][0]))};
  merge_threads<Op>(map, reduced_thread, states);
  auto* const scratch = reinterpret_cast<StatesOf<Op>*>(shared_memory<SHARED_BYTES>()) + THREADS + kept_thread;
  RowGroup::all_gather(scratch, reduced_thread == 0, states);
  return load_shared<StatesOf<Op>>(scratch);
}

// Runs the kernel. What is computed is up to these three classes:
//
//   Statistics(params, row)                 What is known of the thread's rows. `op_of(stage)` is a stage's operator,
//                                           `learn(stage, states)` takes its totals, and `store()` writes the results
//                                           of which each row has one.
//   Held(params, row, first, stage, known)  The vectors of one trip, ready for that stage. `reduce(stage)` returns
//                                           their states, `advance(stage, known)` readies them for the next stage, and
//                                           `finish(known)` stores their results.
//   Edge(params, row, element, exists)      The thread's edge element. `merged_with(stage, known, states)` adds it to a
//                                           stage's states, and `finish(known)` stores its result.
template <class Statistics, class Held, class Edge, class Params>
CK_DEVICE void run_rows(const Params& params) {
  constexpr Stage<STAGES - 1> LAST = {};
  const auto thread = params.threads.locate(u32(thread_index()));
  const u32 kept_thread = thread[ROWWISE], reduced_thread = thread[!ROWWISE];
  const Divisor& splits = params.blocks.lengths[1];
  RowGroup::start();
  grid_dependency_wait();
  for_each_block<Index>(params.block_count(), [&](Index block) {
    const auto place = splits.split(block);
    const Index split = place.remainder, own = place.quotient * params.kept_threads() + kept_thread;
    if (PASS == SECOND && !HAS_LAST_PASS && split > 0) return;
    const Index item = min<Index>(own, params.kept_items - 1), begin = split * Index(params.split_items);
    const auto kept = params.kept.locate(item);
    PeeledRow<Index, VEC> peeled = {0, Index(params.reduced_elements / u64(REDUCED_VEC)), 0};
    if (PEELED) peeled = peeled.of(params.primary_input(), kept, params.reduced_elements);
    const Index end = min<Index>(begin + params.split_items, peeled.vecs);
    const Row row = {kept, end, peeled.head, own - kept_thread, kept_thread, own == item};
    const Index first = begin + reduced_thread, trip = HELD * params.reduced_threads();
    Statistics known(params, row);
    Edge edge(params, row, peeled.edge(reduced_thread), split == 0 && reduced_thread < peeled.edge_elements);
    States* const partials = params.partials + u64(item) * splits.value;
    States states = {repeat<KEPT_VEC>(ReduceOp::identity())};

    const auto reduce_trips = [&](auto stage, Index next) {
      using Op = decltype(known.op_of(stage));
      StatesOf<Op> sums = {repeat<KEPT_VEC>(Op::identity())};
      CK_NO_UNROLL
      for (; next < row.end; next += trip) merge_into<Op>(sums, Held(params, row, next, stage, known).reduce(stage));
      return sums;
    };
    const auto finish_trips = [&](Index next) {
      CK_NO_UNROLL
      for (; HAS_LAST_PASS && next < row.end; next += trip)
        Held(params, row, next, Stage<STAGES - 1>{}, known).finish(known);
    };
    const auto end_stage = [&](auto stage, const auto& sums) {
      using Op = decltype(known.op_of(stage));
      known.learn(stage, merge_row<Op>(params, kept_thread, reduced_thread, sums));
    };
    const auto end_earlier_stage = [&](auto stage, const auto& sums) {
      end_stage(stage, edge.merged_with(stage, known, sums));
      if (!ROWWISE || params.reduced_threads() > LANES) sync_block();  // the next stage uses the same shared memory
    };

    if constexpr (PASS == FIRST) {
      states = edge.merged_with(LAST, known, reduce_trips(LAST, first));
      merge_threads(params, reduced_thread, states);
      if (row.exists && reduced_thread == 0) store_global(partials + split, states);
      return;
    } else if constexpr (PASS == SECOND) {
      for (u32 other = reduced_thread; other < u32(splits.value); other += params.reduced_threads()) {
        merge_into(states, load_global<States>(partials + other));
      }
      if (HAS_LAST_PASS) edge.merged_with(LAST, known, states);  // which the first launch has counted
      end_stage(LAST, states);
      if (row.exists) edge.finish(known), finish_trips(first);
    } else {
      if constexpr (PASS == BOTH) {  // in the last stage, the first trip goes last, to stay in the registers
        prefetch_items(params, row, first, min(first + trip, row.end));
        for_earlier_stages([&](auto stage) { end_earlier_stage(stage, reduce_trips(stage, first)); });
        states = reduce_trips(LAST, first + trip);
      }
      Held held(params, row, first, Stage<PASS == BOTH ? STAGES - 1 : 0>{}, known);
      if constexpr (PASS == ONLY && STAGES > 1) {
        for_earlier_stages(
            [&](auto stage) { end_earlier_stage(stage, held.reduce(stage)), held.advance(stage, known); });
      }
      if (PASS == BOTH) merge_into(states, held.reduce(LAST));
      if (PASS == ONLY) states = held.reduce(LAST);
      end_stage(LAST, edge.merged_with(LAST, known, states));
      if (!STAGED && !row.exists) return;
      edge.finish(known), held.finish(known);
      if (PASS == BOTH) finish_trips(first + trip);
    }
    if (row.exists && split == 0 && reduced_thread == 0) known.store();
  });
}

}  // namespace ck
