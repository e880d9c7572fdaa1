// Finds the best entries of each split of a row, in order. An entry is a term with its position, so no two are equal,
// and the result does not depend on the order in which threads find them.
//
// A block streams through one split. Entries that beat a threshold are appended to a buffer in shared memory. Whenever
// that overflows, the block sorts it and keeps the best, and the last of those becomes the threshold. So ever fewer
// entries pass, and most cost only one comparison.
//
// Who waits for whom: a block's threads meet twice after each batch of loads, and at each step of a sort. No block
// waits for another.
//
// Python supplies THREADS, SHARED_BYTES, CAPACITY, BATCH, VEC, ROW_RANK, Index, ReduceOp (an ArgMinMax), Source and
// Sink.
#include "reduce/io.h"

namespace ck {

using Entry = ReduceOp::State;
using Batch = Array<Entry, BATCH * VEC>;

struct Params {
  Axes<ROW_RANK> rows;
  Axes<2> blocks;  // splits, then rows
  i64 items, split_items;
  i64 wanted;  // of each split's entries; fewer than CAPACITY, unless the whole split fits
  Source::Params source;
  Sink::Params sink;
};

struct Candidates {
  Entry entries[CAPACITY];
  u32 offered;  // which may exceed the capacity
};
static_assert(sizeof(Candidates) <= SHARED_BYTES);

// A bitonic sort, in the form whose comparisons all point the same way. Entries past `count` then need not exist.
CK_DEVICE void sort(Entry* entries, u32 count) {
  CK_NO_UNROLL
  for (u32 half = 1; half < count; half *= 2) {
    CK_NO_UNROLL
    for (u32 gap = half; gap > 0; gap /= 2, sync_block()) {
      CK_NO_UNROLL
      for (u32 pair = thread_index(), low; (low = 2 * pair - (pair & (gap - 1))) < count; pair += THREADS) {
        const u32 high = gap == half ? low ^ (2 * half - 1) : low + gap;
        if (high >= count) continue;
        const Entry first = load_shared<Entry>(entries + low), second = load_shared<Entry>(entries + high);
        if (ReduceOp::precedes(second, first)) store_shared(entries + low, second), store_shared(entries + high, first);
      }
    }
  }
}

// All of a block's threads call each member together.
class Selection {
 public:
  CK_DEVICE explicit Selection(u32 wanted) : wanted(wanted) { resize(0); }

  CK_DEVICE void add(Batch batch) {
    while (!append(batch)) {
      sort(buffer().entries, CAPACITY);
      threshold = load_shared<Entry>(buffer().entries + wanted - 1);
      resize(wanted);
    }
  }

  CK_DEVICE void finish() const { sort(buffer().entries, count); }

  // Returns the entry that has a given rank, after `finish`.
  CK_DEVICE Entry ranked(u32 rank) const {
    return rank < count ? load_shared<Entry>(buffer().entries + rank) : ReduceOp::identity();
  }

 private:
  static CK_DEVICE Candidates& buffer() { return *reinterpret_cast<Candidates*>(shared_memory<SHARED_BYTES>()); }

  CK_DEVICE void resize(u32 entries) {
    count = entries;
    if (thread_index() == 0) store_shared(&buffer().offered, count);
    sync_block();
  }

  // Moves the entries that beat the threshold from the batch to the buffer, and returns whether all had room.
  CK_DEVICE bool append(Batch& batch) {
    CK_UNROLL
    for (Entry& entry : batch.items) {
      if (!ReduceOp::precedes(entry, threshold)) continue;
      const u32 place = atomic_increment_shared(&buffer().offered);
      if (place < CAPACITY) store_shared(buffer().entries + place, entry), entry = ReduceOp::identity();
    }
    sync_block();
    count = load_shared<u32>(&buffer().offered);
    sync_block();
    return count <= CAPACITY;
  }

  const u32 wanted;
  u32 count;
  Entry threshold = ReduceOp::identity();
};

// Items past the end load the last one again, so that no load waits behind a branch.
CK_DEVICE Batch load_batch(const Params& params, const Array<Index, ROW_RANK>& row, Index first, Index end) {
  Batch batch;
  CK_UNROLL
  for (int b = 0; b < BATCH; ++b) {
    const Index item = first + b * THREADS + thread_index();
    const auto entries = Source::read<VEC>(params.source, row, Array<Index, 1>{min(item, end - 1)}, Index(0));
    CK_UNROLL
    for (int i = 0; i < VEC; ++i) batch[b * VEC + i] = ReduceOp::either(item < end, entries[i], ReduceOp::identity());
  }
  return batch;
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>(params.blocks.lengths[0].value * params.blocks.lengths[1].value, [&](Index block) {
    const auto place = params.blocks.locate(block);
    const auto row = params.rows.locate(place[1]);
    const Index begin = place[0] * Index(params.split_items);
    const Index end = min(begin + Index(params.split_items), Index(params.items));
    Selection selection(params.wanted);
    CK_NO_UNROLL
    for (Index first = begin; first < end; first += BATCH * THREADS) selection.add(load_batch(params, row, first, end));
    selection.finish();
    CK_NO_UNROLL
    for (u32 rank = thread_index(); rank < u32(params.wanted); rank += THREADS)
      Sink::put(params.sink, appended(row, Index(rank)), place[0], Array<Entry, 1>{selection.ranked(rank)});
  });
}

}  // namespace ck
