// Reduces any axes of a tensor. The kept items and the reduced items form a table, and a block takes a rectangle of it:
// a tile of kept items, and one split's share of the reduced ones. Its threads form a grid over that rectangle, with
// neighbouring lanes along whichever side is contiguous in memory: the reduced side if ROWWISE. Runs lie that way too.
//
// A thread folds its share alone, with ITEMS x BATCH runs in flight. Then the threads that hold parts of the same kept
// items merge them: by exchange within a wave if ROWWISE, and beyond that through shared memory.
//
// Who waits for whom: a block's threads meet once for each level of that last merge. No block waits for another.
//
// Python supplies: THREADS, SHARED_BYTES, Index, KEPT_RANK, REDUCED_RANK, ROWWISE, RUN, ITEMS, BATCH; IN_ORDER, if the
// reduced items come in the order of their positions; SKEWED, if rows are not aligned; Fold, Source and Sink.
#include "reduce/ends.h"

namespace ck {

struct Params {
  Axes<KEPT_RANK> kept;
  Axes<REDUCED_RANK> reduced;
  Axes<2> threads;  // along the contiguous side, then the other
  Axes<2> blocks;   // tiles, then splits
  i64 kept_items, reduced_elements, share;
  Source::Params source;
  Sink::Params sink;
};

constexpr int KEPT_RUN = ROWWISE ? 1 : RUN, REDUCED_RUN = ROWWISE ? RUN : 1;
using State = Fold::State;
using States = Array<Array<State, KEPT_RUN>, ITEMS>;
using KeptItems = Array<Array<Index, KEPT_RANK>, ITEMS>;

CK_DEVICE u32 kept_threads(const Params& params) { return params.threads.lengths[ROWWISE].value; }
CK_DEVICE u32 reduced_threads(const Params& params) { return params.threads.lengths[!ROWWISE].value; }

// Folds BATCH reduced items, from `first` on, into each state. Unless WHOLE, some lie at or past `end`: those read the
// last item again, and count as nothing, so that all the reads can still start together.
template <bool WHOLE>
CK_DEVICE void fold_batch(const Params& params, const KeptItems& kept, Index first, Index end, Index skew,
                          States& states) {
  Array<State, BATCH * REDUCED_RUN> batches[ITEMS][KEPT_RUN];
  CK_UNROLL
  for (int b = 0; b < BATCH; ++b) {
    const Index item = first + b * reduced_threads(params);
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
  const Index spacing = reduced_threads(params), begin = split * Index(params.share);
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

CK_DEVICE void merge_into(States& states, const States& others) {
  CK_UNROLL
  for (int k = 0; k < ITEMS; ++k) {
    CK_UNROLL
    for (int i = 0; i < KEPT_RUN; ++i) states[k][i] = Fold::merge<false>(states[k][i], others[k][i]);
  }
}

// Leaves the whole result with the first of the threads that hold parts of it. `thread` is this one's place among them.
CK_DEVICE void merge_threads(const Params& params, u32 thread, States& states) {
  u32 holders = reduced_threads(params), spacing = kept_threads(params);
  if constexpr (ROWWISE) {
    CK_ROLLED
    for (u32 mask = lesser<u32>(holders, LANES) / 2; mask; mask /= 2) {
      auto words = bit_cast<Array<u32, sizeof(States) / 4>>(states);
      CK_UNROLL
      for (u32& word : words.items) word = exchange_lanes(word, mask);
      merge_into(states, bit_cast<States>(words));
    }
    holders /= LANES, thread /= LANES, spacing = LANES;
  }
  static_assert(THREADS * sizeof(States) <= SHARED_BYTES);
  States* const mine = reinterpret_cast<States*>(shared_memory<SHARED_BYTES>()) + thread_index();
  CK_ROLLED
  while (holders > 1) {
    const u32 staying = (holders + 1) / 2;
    if (staying <= thread && thread < holders) store_shared(mine, states);
    sync_block();
    if (thread + staying < holders) merge_into(states, load_shared<States>(mine + staying * spacing));
    holders = staying;
  }
}

CK_DEVICE void run(const Params& params) {
  const auto thread = params.threads.locate(u32(thread_index()));
  const u32 kept_thread = thread[ROWWISE], reduced_thread = thread[!ROWWISE];
  const Index kept_items = params.kept_items;
  await_earlier_work();
  for_each_block<Index>(params.blocks.lengths[0].value * params.blocks.lengths[1].value, [&](Index block) {
    const auto place = params.blocks.locate(block);
    const Index split = place[1], first = place[0] * ITEMS * kept_threads(params) + kept_thread;
    KeptItems kept;
    CK_UNROLL
    for (int k = 0; k < ITEMS; ++k)
      kept[k] = params.kept.locate(lesser(first + k * kept_threads(params), kept_items - 1));

    States states = repeat<ITEMS>(repeat<KEPT_RUN>(Fold::none()));
    if (first < kept_items && reduced_thread < reduced_threads(params)) {
      fold_share(params, kept, split, reduced_thread, states);
    }
    merge_threads(params, reduced_thread, states);

    if (reduced_thread > 0) return;
    CK_UNROLL
    for (int k = 0; k < ITEMS; ++k) {
      if (first + k * kept_threads(params) < kept_items) Sink::put(params.sink, kept[k], split, states[k]);
    }
  });
}

}  // namespace ck
