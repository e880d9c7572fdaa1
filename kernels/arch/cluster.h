// Clusters of blocks, which run together and can write to each other's shared memory, from sm_90 on.
#pragma once
#include "arch/arch.h"

#define CK_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)

namespace ck {

// Orders no memory by itself: it says that a block has started, or that it may leave.
CK_DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
CK_DEVICE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
CK_DEVICE void meet_cluster() { arrive_in_cluster(), await_cluster(); }

// As sync_block, for all the cluster's threads.
CK_DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// The same place in another block's shared memory.
template <class T>
CK_DEVICE T* twin_in(u32 block, T* own) {
  T* twin;
  asm("mapa.u64 %0, %1, %2;" : "=l"(twin) : "l"(own), "r"(block));
  return twin;
}

}  // namespace ck
