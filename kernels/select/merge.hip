// Merges a row's sorted lists of entries in pairs, and keeps the start of each merged list. A thread finds one entry of
// the result, by a binary search along the merge path. No thread waits for another.
//
// Python supplies THREADS, ROW_RANK, Index, ReduceOp (an ArgMinMax) and Sink.
#include "reduce/io.h"

namespace ck {

using Entry = ReduceOp::State;

struct Params {
  Axes<ROW_RANK> rows;
  Axes<3> items;  // a merged list's entries, the merged lists of a row, and the rows
  i64 item_count, lists, length;
  const Entry* entries;  // of each row's lists in turn
  Sink::Params sink;
};

// A list of entries, from the best to the worst. Past its end, the list reads as the identity.
struct SortedList {
  const Entry* entries;
  Index length;

  CK_DEVICE Entry operator[](Index rank) const {
    return rank < length ? load_global<Entry>(entries + rank) : ReduceOp::identity();
  }
};

CK_DEVICE Entry merged_entry(SortedList left, SortedList right, Index rank) {
  Index from_left = rank - min(rank, right.length), most = min(rank, left.length);
  CK_NO_UNROLL
  while (from_left < most) {
    const Index middle = (from_left + most) / 2;
    if (ReduceOp::precedes(right[rank - 1 - middle], left[middle])) {
      most = middle;
    } else {
      from_left = middle + 1;
    }
  }
  return ReduceOp::combine<false>(left[from_left], right[rank - from_left]);
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.item_count + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index(), length = params.length;
    if (item >= Index(params.item_count)) return;
    const auto at = params.items.locate(item);
    const Index rank = at[0], pair = at[1], row = at[2];
    const Entry* const first = params.entries + (i64(row) * params.lists + 2 * pair) * params.length;
    const bool has_right = 2 * pair + 1 < Index(params.lists);
    const Entry entry = merged_entry({first, length}, {first + length, has_right ? length : 0}, rank);
    Sink::put(params.sink, appended(params.rows.locate(row), rank), pair, Array<Entry, 1>{entry});
  });
}

}  // namespace ck
