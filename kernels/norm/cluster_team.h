// The blocks of a cluster as a team; see norm/teams.h. Each writes to all, once it knows that they have started.
#pragma once
#include "arch/cluster.h"
#include "core/memory.h"

namespace ck {

template <int BLOCKS>
struct Cluster {
  static constexpr int MEMBERS = BLOCKS;

  static CK_DEVICE void start() { arrive_in_cluster(); }

  template <class States>
  static CK_DEVICE void hand_out(States* board, bool holds, const States& states) {
    await_cluster();
    CK_UNROLL
    for (int block = 0; block < BLOCKS; ++block) {
      if (holds) store_shared(twin_in(block, board + u32(block_index()) % BLOCKS), states);
    }
    sync_cluster();
  }
};

}  // namespace ck
