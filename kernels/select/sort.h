// Sorts entries in shared memory, from the best to the worst, with all of a block's threads.
//
// It is a bitonic sort, in the form whose comparisons all point the same way, so the empty entries that pad the list to
// a power of two never move, and a thread that has only those does nothing.
//
// A thread takes HELD entries into registers for several steps at a time, and the block meets after each such pass.
#pragma once
#include "core/memory.h"

namespace ck {

// The entries are swizzled, so that threads that each take several neighbours meet no bank conflicts.
template <class Entry, int CAPACITY>
struct SharedEntries {
  Entry entries[CAPACITY];

  CK_DEVICE Entry get(u32 place) const { return load_shared<Entry>(entries + swizzled(place)); }
  CK_DEVICE void set(u32 place, const Entry& entry) { store_shared(entries + swizzled(place), entry); }
  static CK_DEVICE u32 swizzled(u32 place) { return place ^ (place >> 4 & 7) ^ (place >> 3 & 8); }
};

// `ReduceOp` is an ArgMinMax.
template <class ReduceOp, int THREADS, int HELD>
class BitonicSort {
  using Entry = typename ReduceOp::State;
  using Held = Array<Entry, HELD>;

 public:
  template <class Entries>
  static CK_DEVICE void run(Entries& entries, u32 count) {
    u32 padded = HELD;
    while (padded < count) padded *= 2;
    CK_NO_UNROLL
    for (u32 place = count + thread_index(); place < padded; place += THREADS) entries.set(place, ReduceOp::identity());
    sync_block();
    pass(entries, count, 1, 0, [](Held& held) { sort_held(held); });
    CK_NO_UNROLL
    for (u32 half = HELD; half < count; half *= 2) {
      pass(entries, count, 2 * half / HELD, 2 * half - 1, [](Held& held) { merge(held, HELD / 2); });
      CK_NO_UNROLL
      for (u32 gap = half / HELD; gap > 0; gap /= HELD)
        pass(entries, count, max<u32>(1, 2 * gap / HELD), 0, [&](Held& held) { clean(held, gap); });
    }
  }

 private:
  // Orders each two entries whose places differ in the bits of `mask`.
  static CK_DEVICE void order_pairs(Held& held, int mask) {
    CK_UNROLL
    for (int i = 0; i < HELD; ++i) {
      if (i > (i ^ mask)) continue;
      const Entry first = held[i], second = held[i ^ mask];
      const bool swaps = ReduceOp::precedes(second, first);
      held[i] = ReduceOp::either(swaps, second, first), held[i ^ mask] = ReduceOp::either(swaps, first, second);
    }
  }

  // Sorts bitonic runs of twice `widest_gap` entries.
  static CK_DEVICE void clean(Held& held, u32 widest_gap) {
    CK_UNROLL
    for (int gap = HELD / 2; gap > 0; gap /= 2) {
      if (u32(gap) <= widest_gap) order_pairs(held, gap);
    }
  }

  // Merges sorted runs of `half` entries in pairs.
  static CK_DEVICE void merge(Held& held, int half) { order_pairs(held, 2 * half - 1), clean(held, half / 2); }

  static CK_DEVICE void sort_held(Held& held) {
    CK_UNROLL
    for (int half = 1; half < HELD; half *= 2) merge(held, half);
  }

  // A thread's entries lie `spacing` apart. Given a `mirror`, its later half mirrors its earlier one in those bits.
  template <class Entries, class Change>
  static CK_DEVICE void pass(Entries& entries, u32 count, u32 spacing, u32 mirror, Change change) {
    CK_NO_UNROLL
    for (u32 item = thread_index(), first; (first = item * HELD - (item & (spacing - 1)) * (HELD - 1)) < count;
         item += THREADS) {
      const auto address = [&](int i) {  // the swizzle is linear, and only `first` differs between threads
        const u32 further = mirror && i >= HELD / 2 ? (HELD - 1 - i) * spacing ^ mirror : i * spacing;
        return entries.entries + (Entries::swizzled(first) ^ Entries::swizzled(further));
      };
      Held held;
      CK_UNROLL
      for (int i = 0; i < HELD; ++i) held[i] = load_shared<Entry>(address(i));
      change(held);
      CK_UNROLL
      for (int i = 0; i < HELD; ++i) store_shared(address(i), held[i]);
    }
    sync_block();
  }
};

}  // namespace ck
