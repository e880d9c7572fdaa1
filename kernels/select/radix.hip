// One pass of a stable radix sort of rows by their labels. A block is one wave, and takes one chunk of the rows. A
// first launch counts each chunk's digits. A scan of those counts, in the order of digits and then of chunks, tells
// each chunk where its rows of each digit go, and a second launch puts them there. No block waits for another.
//
// Python supplies SHARED_BYTES, the accessor Labels, and PLACES, which is true in the second launch.
#include "core/strided.h"

namespace ck {

constexpr int BATCH = 8;  // loads in flight
constexpr u32 NO_DIGIT = ~0u;

struct Params {
  Strided<1> labels;
  const i32* rows;  // in the order that the last pass has left, or null in the first pass
  i64 row_count, chunk_rows, segments, shift, mask, digits;
  i32 *counts, *sorted_labels, *sorted_rows;
  u32* starts;  // of each digit's rows, or null if they are not wanted

  CK_DEVICE i32* count_of(u32 digit) const { return counts + (i64(digit) * block_count() + block_index()); }
};

struct Item {
  u32 label, row, digit;
};

// Labels that are out of range sort after all the others.
CK_DEVICE Item load_item(const Params& params, u32 place, u32 end) {
  const u32 inside = min(place, end - 1);
  const u64 given = Labels::read<1>(params.labels, inside * params.labels.strides[0])[0];
  const u32 label = min<u64>(given, params.segments), digit = label >> params.shift & params.mask;
  return {label, PLACES && params.rows ? load_global<u32>(params.rows + inside) : inside,
          place < end ? digit : NO_DIGIT};
}

// The lanes that have one digit take its next places, in their own order.
CK_DEVICE void put(const Params& params, u32* next_places, Item item) {
  const u32 lane = lane_index();
  u32 earlier = 0, equal = 1;
  CK_UNROLL
  for (u32 mask = 1; mask < LANES; ++mask) {
    const bool is_equal = shuffle_xor(item.digit, mask) == item.digit;
    equal += is_equal, earlier += is_equal && (lane ^ mask) < lane;
  }
  const u32 place = item.digit == NO_DIGIT ? 0 : load_shared<u32>(next_places + item.digit) + earlier;
  sync_block();
  if (item.digit != NO_DIGIT) {
    if (earlier + 1 == equal) store_shared(next_places + item.digit, place + 1);
    store_global(params.sorted_labels + place, item.label), store_global(params.sorted_rows + place, item.row);
  }
  sync_block();
}

CK_DEVICE void run(const Params& params) {
  u32* const counters = reinterpret_cast<u32*>(shared_memory<SHARED_BYTES>());
  const u32 begin = block_index() * u32(params.chunk_rows), digits = params.digits;
  const u32 end = min(begin + u32(params.chunk_rows), u32(params.row_count));
  grid_dependency_wait();
  for (u32 digit = lane_index(); digit < digits; digit += LANES) {
    const i32* const own = params.count_of(digit);
    const u32 start = PLACES && own > params.counts ? load_global<u32>(own - 1) : 0u;
    store_shared(counters + digit, start);
    if (PLACES && params.starts && block_index() == 0) store_global(params.starts + digit, start);
  }
  sync_block();
  CK_NO_UNROLL
  for (u32 first = begin; first < end; first += BATCH * LANES) {
    Item items[BATCH];
    CK_UNROLL
    for (int b = 0; b < BATCH; ++b) items[b] = load_item(params, first + b * LANES + lane_index(), end);
    CK_UNROLL
    for (const Item& item : items) {
      if (PLACES) put(params, counters, item);
      if (!PLACES && item.digit != NO_DIGIT) atomic_increment_shared(counters + item.digit);
    }
  }
  if (PLACES) return;
  sync_block();
  for (u32 digit = lane_index(); digit < digits; digit += LANES)
    store_global(params.count_of(digit), load_shared<u32>(counters + digit));
}

}  // namespace ck
