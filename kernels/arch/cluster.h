// Clusters of blocks, which run together and can write to each other's shared memory, from sm_90 on.
#pragma once
#include "arch/arch.h"

#define CK_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)

namespace ck {

// Orders no memory by itself: it says that a block has started, or that it may leave.
CK_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
CK_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
CK_DEVICE void cluster_sync() { cluster_arrive(), cluster_wait(); }

// The address of the same place in another block's shared memory.
CK_DEVICE u32 map_to_cta(u32 block, const void* own) {
  u32 twin;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(shared_address(own)), "r"(block));
  return twin;
}

}  // namespace ck
