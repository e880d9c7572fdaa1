// A row group (rows/block_group.h) of the blocks of a cluster. Once all blocks have started, each wave sends its state
// to all of them through distributed shared memory, and waits on an mbarrier until its own block's scratch is full. The
// cluster's barrier would do too, but it orders all of memory, which costs 5% (H200, layer norm of 2048 x 131072).
#pragma once
#include "arch/hopper.h"

namespace ck {

template <int BLOCKS>
struct ClusterGroup {
  static constexpr int MEMBERS = BLOCKS;

  static CK_DEVICE void start() {
    if (thread_index() == 0) scratch_full().init(1), fence_barrier_init();
    cluster_arrive();
  }

  // A cluster is for long, contiguous rows, so every wave holds a state, in all its lanes.
  template <class State>
  static CK_DEVICE void all_gather(State* scratch, bool, const State& state) {
    cluster_wait();
    if (thread_index() == 0) scratch_full().arrive_expect_tx(BLOCKS * THREADS / LANES * sizeof(State));
    if (lane_index() < BLOCKS) scratch_full().send(lane_index(), scratch + u32(block_index()) % BLOCKS, state);
    scratch_full().wait(0);
  }

 private:
  static CK_DEVICE Mbarrier& scratch_full() {
    return reinterpret_cast<Mbarrier*>(shared_memory<SHARED_BYTES>() + SHARED_BYTES)[-1];
  }
};

}  // namespace ck
