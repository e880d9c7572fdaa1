// Computes softmax and the norms along any axes, which reduce/thread_map.h maps to blocks and threads. A thread holds
// HELD vectors in registers, and computes their statistic. The statistics are all-reduced over the row, and each thread
// then turns its own values into results. A row that fits the registers of a block or a cluster is thus read once.
//
// A longer row is read twice, in trips of HELD vectors. With BOTH passes in one launch, the second pass may find the
// row in the caches. With two launches, the FIRST leaves each split's state in a workspace for the SECOND.
//
// Who waits for whom: if ROWWISE, the threads of a row group meet once, to exchange their waves' states. A cluster's
// blocks also meet at their start. Otherwise a block's threads meet at each level of the reduction tree, and once after
// it.
//
// Python supplies the thread map's constants, HELD, PASS, RowGroup, Source, and Outputs, which covers all the axes.
#include "reduce/io.h"
#include "reduce/thread_map.h"

namespace ck {

enum Pass { ONLY, BOTH, FIRST, SECOND };

struct Params : ThreadMap {
  Source::Params source;
  Outputs::Params outputs;
  RowParams row;
  States* partials;  // for each kept item, those of its splits
};

// The vectors that one thread holds in one trip: reduced item `first`, and further ones at the threads' spacing. Those
// from `end` on are left out of the statistic.
class Held {
 public:
  CK_DEVICE Held(const Params& params, const Array<Index, KEPT_RANK>& kept, Index first, Index end)
      : params(params), kept(kept), first(first), end(end) {
    int vecs = 0;
    CK_UNROLL
    for (int held = 0; held < HELD; ++held) {
      const auto vec =
          Source::read<VEC>(params.source, kept, params.reduced.locate(min(item(held), end - 1)), Index(0));
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) value(held, i) = vec[i];
      vecs += item(held) < end;
    }
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) states[0][i] = ReduceOp::of(values[i], vecs * REDUCED_VEC);
  }

  CK_DEVICE void finish(const States& whole) {
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) {
      const ReduceOp::Scale scale(states[0][i], whole[0][i], params.row);
      CK_UNROLL
      for (Value& each : values[i].items) each = scale(each);
    }
    CK_UNROLL
    for (int held = 0; held < HELD; ++held) {
      Array<Value, VEC> vec;
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) vec[i] = value(held, i);
      if (item(held) < end) Outputs::put(params.outputs, place(held), vec, 1);
    }
  }

  States states;

 private:
  using Place = Array<Index, KEPT_RANK + REDUCED_RANK>;

  CK_DEVICE Index item(int held) const { return first + held * params.reduced_threads(); }
  CK_DEVICE Value& value(int held, int i) { return values[i % KEPT_VEC][held * REDUCED_VEC + i % REDUCED_VEC]; }

  CK_DEVICE Place place(int held) const {
    struct Both {
      Array<Index, KEPT_RANK> kept;
      Array<Index, REDUCED_RANK> reduced;
    };
    return bit_cast<Place>(Both{kept, params.reduced.locate(item(held))});
  }

  const Params& params;
  Array<Index, KEPT_RANK> kept;
  Index first, end;
  Array<Value, HELD * REDUCED_VEC> values[KEPT_VEC];
};

CK_DEVICE void prefetch_items(const Params& params, const Array<Index, KEPT_RANK>& kept, Index item, Index end) {
  const auto& input = params.source.tensors[0];
  CK_NO_UNROLL
  for (; item < end; item += params.reduced_threads()) {
    prefetch(input.data + input.offset(kept) + input.offset<KEPT_RANK>(params.reduced.locate(item)));
  }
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
    const Index end = min<Index>(begin + params.split_items, params.reduced_elements / u64(REDUCED_VEC));
    const auto kept = params.kept.locate(item);
    const Index first = begin + reduced_thread, trip = HELD * params.reduced_threads();
    States* const partials = params.partials + u64(item) * splits.value;
    States states = {repeat<KEPT_VEC>(ReduceOp::identity())};

    const auto reduce_trips = [&](Index next) {
      CK_NO_UNROLL
      for (; next < end; next += trip) merge_into(states, Held(params, kept, next, end).states);
    };
    const auto finish_trips = [&](Index next) {
      CK_NO_UNROLL
      for (; next < end; next += trip) Held(params, kept, next, end).finish(states);
    };

    if constexpr (PASS == FIRST) {
      reduce_trips(first);
      merge_threads(params, reduced_thread, states);
      if (own == item && reduced_thread == 0) store_global(partials + split, states);
    } else if constexpr (PASS == SECOND) {
      for (u32 other = reduced_thread; other < u32(splits.value); other += params.reduced_threads()) {
        merge_into(states, load_global<States>(partials + other));
      }
      states = merge_row(params, kept_thread, reduced_thread, states);
      if (own == item) finish_trips(first);
    } else {
      if (PASS == BOTH) {  // the first trip goes last, to stay in the registers
        prefetch_items(params, kept, first, min(first + trip, end));
        reduce_trips(first + trip);
      }
      Held held(params, kept, first, end);
      if (PASS == BOTH) merge_into(states, held.states);
      states = merge_row(params, kept_thread, reduced_thread, PASS == BOTH ? states : held.states);
      if (own != item) return;
      held.finish(states);
      if (PASS == BOTH) finish_trips(first + trip);
    }
  });
}

}  // namespace ck
