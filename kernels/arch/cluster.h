// Clusters of blocks, which run together and can write to each other's shared memory, from sm_90 on.
#pragma once
#include "arch/arch.h"

#define CK_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)

namespace ck {

// Orders no memory by itself: it says that a block has started, or that it may leave.
CK_DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
CK_DEVICE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
CK_DEVICE void meet_cluster() { arrive_in_cluster(), await_cluster(); }

// The address of the same place in another block's shared memory.
CK_DEVICE u32 twin_in(u32 block, const void* own) {
  u32 twin;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(shared_address(own)), "r"(block));
  return twin;
}

}  // namespace ck
