// Maps the kept items and the reduced items of a tensor to blocks and threads. A block takes a tile of the kept items,
// and one split of the reduced ones. Its threads form a 2-D grid over these, with neighbouring lanes along the side
// that is contiguous in memory. That is the reduced side if ROWWISE. Vectors lie along the same side.
//
// Python supplies THREADS, SHARED_BYTES, Index, KEPT_RANK, REDUCED_RANK, ROWWISE, VEC, ReduceOp, and ITEMS, which is
// the number of kept items for each thread.
#pragma once
#include "core/strided.h"

namespace ck {

struct ThreadMap {
  Axes<KEPT_RANK> kept;
  Axes<REDUCED_RANK> reduced;
  Axes<2> threads;  // along the contiguous side, then the other
  Axes<2> blocks;   // tiles, then splits
  i64 kept_items, reduced_elements, split_items;

  CK_DEVICE u32 kept_threads() const { return threads.lengths[ROWWISE].value; }
  CK_DEVICE u32 reduced_threads() const { return threads.lengths[!ROWWISE].value; }
  CK_DEVICE i64 block_count() const { return blocks.lengths[0].value * blocks.lengths[1].value; }
};

constexpr int KEPT_VEC = ROWWISE ? 1 : VEC, REDUCED_VEC = ROWWISE ? VEC : 1;
template <class Op>
using StatesOf = Array<Array<typename Op::State, KEPT_VEC>, ITEMS>;
using State = ReduceOp::State;
using States = StatesOf<ReduceOp>;

template <class Op = ReduceOp>
CK_DEVICE void merge_into(StatesOf<Op>& states, const StatesOf<Op>& others) {
  CK_UNROLL
  for (int k = 0; k < ITEMS; ++k) {
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) states[k][i] = Op::template combine<false>(states[k][i], others[k][i]);
  }
}

// Reduces across the threads that share kept items: by shuffles within a wave, and then by a tree in shared memory.
// `thread` is this one's index among them, and thread 0 is left with the result.
template <class Op = ReduceOp>
CK_DEVICE void merge_threads(const ThreadMap& thread_map, u32 thread, StatesOf<Op>& states) {
  u32 holders = thread_map.reduced_threads(), spacing = thread_map.kept_threads();
  if constexpr (ROWWISE) {
    CK_NO_UNROLL
    for (u32 mask = min<u32>(holders, LANES) / 2; mask; mask /= 2)
      merge_into<Op>(states, shuffle_xor_words(states, mask));
    holders /= LANES, thread /= LANES, spacing = LANES;
  }
  static_assert(THREADS * sizeof(states) <= SHARED_BYTES);
  auto* const mine = reinterpret_cast<StatesOf<Op>*>(shared_memory<SHARED_BYTES>()) + thread_index();
  CK_NO_UNROLL
  while (holders > 1) {
    const u32 staying = (holders + 1) / 2;
    if (staying <= thread && thread < holders) store_shared(mine, states);
    sync_block();
    if (thread + staying < holders) merge_into<Op>(states, load_shared<StatesOf<Op>>(mine + staying * spacing));
    holders = staying;
  }
}

}  // namespace ck
