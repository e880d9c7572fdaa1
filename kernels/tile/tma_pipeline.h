// The mbarriers of a warp-specialised pipeline, in which a producer fills a ring of stages with TMA.
//
// Who waits for whom: the producer waits until a stage is empty, and the consumers until it is full. The blocks of a
// cluster multicast to each other, so a stage is empty only when the consumers of all CLUSTER blocks have released it.
#pragma once
#include "arch/hopper.h"

namespace ck {

// Initialises an array of mbarriers, with the lanes of one wave.
template <int COUNT>
CK_DEVICE void init_all(Mbarrier (&barriers)[COUNT], int arrivals) {
  CK_UNROLL
  for (int first = 0; first < COUNT; first += LANES) {
    if (first + lane_index() < COUNT) barriers[first + lane_index()].init(arrivals);
  }
}

// An object of this type lies in shared memory.
template <int STAGES, int CLUSTER>
class TmaPipeline {
 public:
  // A producer's or a consumer's place in the ring.
  struct State {
    u32 stage = 0, phase = 0;

    CK_DEVICE void advance() {
      if (++stage == STAGES) stage = 0, ++phase;
    }

    CK_DEVICE void skip(u32 steps) {
      phase += (stage + steps) / STAGES;
      stage = (stage + steps) % STAGES;
    }
  };

  // `consumer_waves` is the number of waves in one block that read each stage, and `producers` the number of
  // threads that arrive when they have filled it.
  CK_DEVICE void init(int consumer_waves, int producers = 1) {
    init_all(full, producers);
    init_all(empty, CLUSTER * consumer_waves);
  }

  // Waits for an empty stage, and returns the mbarrier on which the producer must then arrive, and its bytes land.
  CK_DEVICE Mbarrier& producer_acquire(State state) {
    Mbarrier& barrier = full[state.stage];
    empty[state.stage].wait(state.phase - 1);
    return barrier;
  }

  CK_DEVICE bool consumer_test_wait(State state) { return full[state.stage].test_wait(state.phase); }
  CK_DEVICE void consumer_wait(State state) { full[state.stage].wait(state.phase); }

  CK_DEVICE void consumer_release(u32 stage) {
    if (lane_index() >= CLUSTER) return;
    if (CLUSTER == 1) return empty[stage].arrive();
    empty[stage].arrive_remote(lane_index());
  }

 private:
  Mbarrier full[STAGES], empty[STAGES];
};

}  // namespace ck
