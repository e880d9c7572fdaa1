// Finds the best entries of each split of a row, in order. An entry is a term with its position, so no two are equal,
// and the result does not depend on the order in which threads find them.
//
// A block streams through one split. Entries that beat a threshold are appended to a buffer in shared memory. Whenever
// that overflows, the block ranks it against a sample of itself, takes the best of the sample that keeps enough entries
// as the threshold, and discards the rest. So ever fewer entries pass, and most cost only one comparison. What is left
// at the end is sorted.
//
// Who waits for whom: a block's threads meet twice after each batch of loads, and between the steps of discarding and
// of sorting. No block waits for another.
//
// Python supplies THREADS, SHARED_BYTES, CAPACITY, BATCH, VEC, ROW_RANK, Index, ReduceOp (an ArgMinMax), Source and
// Sink.
#include "reduce/io.h"
#include "select/sort.h"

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

constexpr int SAMPLE = 32, BATCH_OF_SAMPLE = 4;

struct Candidates : SharedEntries<Entry, CAPACITY> {
  Entry drawn[SAMPLE], sample[SAMPLE];  // before and after it is sorted
  u32 histogram[SAMPLE];  // of the entries that lie after the sample's previous entry, and not after this one
  u32 offered;            // which may exceed the capacity
};
static_assert(sizeof(Candidates) <= SHARED_BYTES);

CK_DEVICE Candidates& buffer() { return *reinterpret_cast<Candidates*>(shared_memory<SHARED_BYTES>()); }

// Sorts evenly spaced entries into the sample, each by counting those that go before it.
CK_DEVICE void draw_sample(u32 count) {
  const u32 thread = thread_index();
  if (thread < SAMPLE) store_shared(buffer().drawn + thread, buffer().get(thread * count / SAMPLE));
  sync_block();
  if (thread < SAMPLE) {
    const Entry own = load_shared<Entry>(buffer().drawn + thread);
    u32 rank = 0;
    CK_NO_UNROLL
    for (const Entry* some = buffer().drawn; some < buffer().drawn + SAMPLE; some += BATCH_OF_SAMPLE) {
      CK_UNROLL
      for (int i = 0; i < BATCH_OF_SAMPLE; ++i) rank += ReduceOp::precedes(load_shared<Entry>(some + i), own);
    }
    store_shared(buffer().sample + rank, own), store_shared(buffer().histogram + thread, 0u);
  }
  sync_block();
}

CK_DEVICE void fill_histogram(u32 count) {
  CK_NO_UNROLL
  for (u32 place = thread_index(); place < count; place += THREADS) {
    const Entry entry = buffer().get(place);
    u32 bin = 0;
    CK_UNROLL
    for (u32 step = SAMPLE / 2; step > 0; step /= 2)
      bin += ReduceOp::precedes(load_shared<Entry>(buffer().sample + bin + step - 1), entry) ? step : 0;
    if (bin < SAMPLE - 1) atomic_increment_shared(buffer().histogram + bin);
  }
  sync_block();
}

// All of a block's threads call each member together.
class Selection {
 public:
  CK_DEVICE explicit Selection(u32 wanted) : wanted(wanted) { resize(0); }

  CK_DEVICE void add(Batch batch) {
    while (!append(batch)) {
      count = CAPACITY;
      if (!discard_by_sample()) sort<2>(), threshold = buffer().get(wanted - 1), resize(wanted);
    }
  }

  CK_DEVICE void finish() {
    if (count > max<u32>(4 * SAMPLE, wanted + wanted / 4)) discard_by_sample();
    sort<max(2, min(CAPACITY / THREADS, 8))>();
  }

  // Returns the entry that has a given rank, after `finish`.
  CK_DEVICE Entry ranked(u32 rank) const { return rank < count ? buffer().get(rank) : ReduceOp::identity(); }

 private:
  // While a batch is in the registers, a thread has room for few other entries.
  template <int ENTRIES>
  CK_DEVICE void sort() const {
    BitonicSort<ReduceOp, THREADS, ENTRIES>::run(buffer(), count);
  }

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
      if (place < CAPACITY) buffer().set(place, entry), entry = ReduceOp::identity();
    }
    sync_block();
    count = load_shared<u32>(&buffer().offered);
    sync_block();
    return count <= CAPACITY;
  }

  // Returns false, and changes nothing, if the sample would not discard half of the entries that are not wanted.
  CK_DEVICE bool discard_by_sample() {
    draw_sample(count), fill_histogram(count);
    u32 bin = 0, kept = load_shared<u32>(buffer().histogram);
    CK_NO_UNROLL
    while (kept < wanted && bin < SAMPLE - 1) kept += load_shared<u32>(buffer().histogram + ++bin);
    if (kept < wanted || 2 * kept > count + wanted) return false;
    threshold = load_shared<Entry>(buffer().sample + bin);
    compact();
    count = kept;
    return true;
  }

  // Drops the entries after the threshold. Those that stay move to places that have been read already.
  CK_DEVICE void compact() {
    if (thread_index() == 0) store_shared(&buffer().offered, 0u);
    CK_NO_UNROLL
    for (u32 first = 0; first < count; first += THREADS) {
      const u32 place = first + thread_index();
      const Entry entry = buffer().get(min(place, count - 1));
      sync_block();
      if (place < count && !ReduceOp::precedes(threshold, entry))
        buffer().set(atomic_increment_shared(&buffer().offered), entry);
    }
    sync_block();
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
