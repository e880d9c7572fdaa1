// Reduces any axes of a tensor, which reduce/table.h lays over blocks and threads.
//
// A thread folds its share alone, with ITEMS x BATCH runs in flight. Then the threads that hold parts of the same kept
// items merge them: by exchange within a wave if ROWWISE, and beyond that through shared memory.
//
// Who waits for whom: a block's threads meet once for each level of that last merge. No block waits for another.
//
// Python supplies what the table needs; BATCH; IN_ORDER, if the reduced items come in the order of their positions;
// SKEWED, if rows are not aligned; Source and Sink.
#include "reduce/ends.h"
#include "reduce/table.h"

namespace ck {

struct Params : Table {
  Source::Params source;
  Sink::Params sink;
};

using KeptItems = Array<Array<Index, KEPT_RANK>, ITEMS>;

// Folds BATCH reduced items, from `first` on, into each state. Unless WHOLE, some lie at or past `end`: those read the
// last item again, and count as nothing, so that all the reads can still start together.
template <bool WHOLE>
CK_DEVICE void fold_batch(const Params& params, const KeptItems& kept, Index first, Index end, Index skew,
                          States& states) {
  Array<State, BATCH * REDUCED_RUN> batches[ITEMS][KEPT_RUN];
  CK_UNROLL
  for (int b = 0; b < BATCH; ++b) {
    const Index item = first + b * params.reduced_threads();
    const bool counts = WHOLE || b == 0 || item < end;
    const auto at = params.reduced.locate(counts ? item : end - 1);
    CK_UNROLL
    for (int k = 0; k < ITEMS; ++k) {
      const auto run = Source::read<RUN>(params.source, kept[k], at, skew);
      CK_UNROLL
      for (int i = 0; i < RUN; ++i) {
        batches[k][i % KEPT_RUN][b * REDUCED_RUN + i % REDUCED_RUN] = counts ? run[i] : Fold::none();
      }
    }
  }
  CK_UNROLL
  for (int i = 0; i < ITEMS * KEPT_RUN; ++i) {
    State& state = states[i / KEPT_RUN][i % KEPT_RUN];
    state = Fold::merge<false>(state, merge_all<Fold, IN_ORDER>(batches[i / KEPT_RUN][i % KEPT_RUN]));
  }
}

// For rows that start anywhere: the elements before the first aligned run and after the last are read one by one.
template <class Elements>
struct RaggedRow {
  Index head, runs, edge_elements;

  CK_DEVICE RaggedRow(const typename Elements::Params& source, const KeptItems& kept, Index length) {
    const auto& input = source.tensors[0];
    const u32 run_bytes = input.strides[KEPT_RANK], past = reinterpret_cast<u64>(input.data + input.offset(kept[0]));
    head = lesser<Index>((0 - past) % run_bytes * RUN / run_bytes, length);
    runs = (length - head) / RUN;
    edge_elements = length - runs * RUN;
  }

  CK_DEVICE State edge(const typename Elements::Params& source, const KeptItems& kept, Index i) const {
    const Index element = i < head ? i : i + runs * RUN;
    return Elements::Narrow::template read<1>(source, kept[0], Array<Index, REDUCED_RANK>{}, element)[0];
  }
};

template <class Elements = Source>
CK_DEVICE void fold_share(const Params& params, const KeptItems& kept, Index split, u32 thread, States& states) {
  const Index spacing = params.reduced_threads(), begin = split * Index(params.share);
  Index items = params.reduced_elements / u64(REDUCED_RUN), skew = 0;
  if constexpr (SKEWED) {
    const RaggedRow<Elements> row(params.source, kept, params.reduced_elements);
    CK_ROLLED
    for (Index i = thread; split == 0 && i < row.edge_elements; i += spacing) {
      states[0][0] = Fold::merge<false>(states[0][0], row.edge(params.source, kept, i));
    }
    items = row.runs, skew = row.head;
  }
  const Index end = lesser(begin + Index(params.share), items);
  Index item = begin + thread;
  CK_ROLLED
  for (; item + (BATCH - 1) * spacing < end; item += BATCH * spacing) {
    fold_batch<true>(params, kept, item, end, skew, states);
  }
  if (BATCH > 1 && item < end) fold_batch<false>(params, kept, item, end, skew, states);
}

CK_DEVICE void run(const Params& params) {
  const auto thread = params.threads.locate(u32(thread_index()));
  const u32 kept_thread = thread[ROWWISE], reduced_thread = thread[!ROWWISE];
  const Index kept_items = params.kept_items;
  await_earlier_work();
  for_each_block<Index>(params.block_count(), [&](Index block) {
    const auto place = params.blocks.locate(block);
    const Index split = place[1], first = place[0] * ITEMS * params.kept_threads() + kept_thread;
    KeptItems kept;
    CK_UNROLL
    for (int k = 0; k < ITEMS; ++k) {
      kept[k] = params.kept.locate(lesser(first + k * params.kept_threads(), kept_items - 1));
    }

    States states = repeat<ITEMS>(repeat<KEPT_RUN>(Fold::none()));
    if (first < kept_items && reduced_thread < params.reduced_threads()) {
      fold_share(params, kept, split, reduced_thread, states);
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
