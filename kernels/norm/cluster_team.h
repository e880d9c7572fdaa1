// The blocks of a cluster as a team; see norm/teams.h. Each wave sends its state to all, once it knows that they have
// started, and waits until its own block's board is full. The cluster's own barrier would do, but it orders all of
// memory, which costs 5% (H200, layer norm of 2048 x 131072).
#pragma once
#include "arch/barrier.h"

namespace ck {

template <int BLOCKS>
struct Cluster {
  static constexpr int MEMBERS = BLOCKS;

  static CK_DEVICE void start() {
    if (thread_index() == 0) board_full().init(1), Barrier::publish();
    arrive_in_cluster();
  }

  // A cluster is for long, contiguous rows, so every wave holds a state, in all its lanes.
  template <class State>
  static CK_DEVICE void hand_out(State* board, bool, const State& state) {
    await_cluster();
    if (thread_index() == 0) board_full().arrive_and_expect(BLOCKS * THREADS / LANES * sizeof(State));
    if (lane_index() < BLOCKS) board_full().send(lane_index(), board + u32(block_index()) % BLOCKS, state);
    board_full().wait(0);
  }

 private:
  static CK_DEVICE Barrier& board_full() {
    return reinterpret_cast<Barrier*>(shared_memory<SHARED_BYTES>() + SHARED_BYTES)[-1];
  }
};

}  // namespace ck
