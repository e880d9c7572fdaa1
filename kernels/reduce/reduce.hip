// Reduces any axes of a tensor, which reduce/thread_map.h maps to blocks and threads.
//
// Each thread first reduces its own items, with ITEMS x BATCH vector loads in flight. Then the threads that share kept
// items combine their states: by shuffles within a wave if ROWWISE, and beyond that through shared memory.
//
// Who waits for whom: a block's threads meet once for each level of the tree in shared memory. No block waits for
// another.
//
// Python supplies the thread map's constants, BATCH, Source and Sink. IN_ORDER says that the reduced items come in the
// order of their positions, and PEELED that rows are not aligned.
#include "reduce/io.h"
#include "reduce/peeled_row.h"
#include "reduce/thread_map.h"

namespace ck {

struct Params : ThreadMap {
  Source::Params source;
  Sink::Params sink;
};

using KeptItems = Array<Array<Index, KEPT_RANK>, ITEMS>;

// Combines BATCH reduced items, from `first` on, into each state. Unless WHOLE, some lie at or past `end`. Those load
// the last item again and count as the identity, so that no load waits behind a branch. A vector along the reduced side
// is combined before that choice, while the compiler still knows how many terms each state has.
template <bool WHOLE>
CK_DEVICE void reduce_batch(const Params& params, const KeptItems& kept, Index first, Index end, Index peel,
                            States& states) {
  Array<State, BATCH> batches[ITEMS][KEPT_VEC];
  CK_UNROLL
  for (int b = 0; b < BATCH; ++b) {
    const Index item = first + b * params.reduced_threads();
    const bool counts = WHOLE || b == 0 || item < end;
    const auto at = params.reduced.locate(counts ? item : end - 1);
    CK_UNROLL
    for (int k = 0; k < ITEMS; ++k) {
      const auto vec = Source::read<VEC>(params.source, kept[k], at, peel);
      CK_UNROLL
      for (int i = 0; i < KEPT_VEC; ++i) {
        const State state = ROWWISE ? tree_reduce<ReduceOp, IN_ORDER>(vec) : vec[i];
        batches[k][i][b] = counts ? state : ReduceOp::identity();
      }
    }
  }
  CK_UNROLL
  for (int i = 0; i < ITEMS * KEPT_VEC; ++i) {
    State& state = states[i / KEPT_VEC][i % KEPT_VEC];
    state = ReduceOp::combine<false>(state, tree_reduce<ReduceOp, IN_ORDER>(batches[i / KEPT_VEC][i % KEPT_VEC]));
  }
}

template <class Elements = Source>
CK_DEVICE void reduce_split(const Params& params, const KeptItems& kept, Index split, u32 thread, States& states) {
  const Index spacing = params.reduced_threads(), begin = split * Index(params.split_items);
  Index items = params.reduced_elements / u64(REDUCED_VEC), peel = 0;
  if constexpr (PEELED) {
    const typename Elements::Params& source = params.source;
    const auto row = PeeledRow<Index, VEC>::of(source.tensors[0], kept[0], params.reduced_elements);
    CK_NO_UNROLL
    for (Index i = thread; split == 0 && i < row.edge_elements; i += spacing) {
      const auto edge = Elements::Narrow::template read<1>(source, kept[0], Array<Index, REDUCED_RANK>{}, row.edge(i));
      states[0][0] = ReduceOp::combine<false>(states[0][0], edge[0]);
    }
    items = row.vecs, peel = row.head;
  }
  const Index end = min(begin + Index(params.split_items), items);
  Index item = begin + thread;
  CK_NO_UNROLL
  for (; item + (BATCH - 1) * spacing < end; item += BATCH * spacing) {
    reduce_batch<true>(params, kept, item, end, peel, states);
  }
  if (BATCH > 1 && item < end) reduce_batch<false>(params, kept, item, end, peel, states);
}

CK_DEVICE void run(const Params& params) {
  const auto thread = params.threads.locate(u32(thread_index()));
  const u32 kept_thread = thread[ROWWISE], reduced_thread = thread[!ROWWISE];
  const Index kept_items = params.kept_items;
  grid_dependency_wait();
  for_each_block<Index>(params.block_count(), [&](Index block) {
    const auto place = params.blocks.locate(block);
    const Index split = place[1], first = place[0] * ITEMS * params.kept_threads() + kept_thread;
    KeptItems kept;
    CK_UNROLL
    for (int k = 0; k < ITEMS; ++k) {
      kept[k] = params.kept.locate(min(first + k * params.kept_threads(), kept_items - 1));
    }

    States states = repeat<ITEMS>(repeat<KEPT_VEC>(ReduceOp::identity()));
    if (first < kept_items && reduced_thread < params.reduced_threads()) {
      reduce_split(params, kept, split, reduced_thread, states);
    }
    merge_threads(params, reduced_thread, states);

    if (reduced_thread > 0) return;
    CK_UNROLL
    for (int k = 0; k < ITEMS; ++k) {
      if (first + k * params.kept_threads() < kept_items) Sink::put(params.sink, kept[k], split, states[k]);
    }
  });
}

}  // namespace ck
