// Barriers in shared memory, on which a cluster's blocks and the copy engine can arrive too, from sm_90 on.
#pragma once
#include "arch/cluster.h"

namespace ck {

// Makes this thread's writes to shared memory visible to the copy engine.
CK_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Makes initialised mbarriers visible to the cluster and to TMA.
CK_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_proxy_async();
}

// A barrier that counts arrivals and copied bytes. Each time all have come, it starts a new phase.
class Mbarrier {
 public:
  CK_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  CK_DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  CK_DEVICE void arrive_for_wave() {
    sync_wave();
    if (lane_index() == 0) arrive();
  }

  CK_DEVICE void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Arrives at this barrier's twin in a block of the cluster.
  CK_DEVICE void arrive_remote(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_to_cta(block, this)) : "memory");
  }

  // Stores a value at the twin of `to` in a block of the cluster. Its bytes count on this barrier's twin there.
  template <class T>
  CK_DEVICE void send(int block, T* to, const T& value) {
    const auto words = bit_cast<Array<u32, sizeof(T) / 4>>(value);
    const u32 first = map_to_cta(block, to), landed = map_to_cta(block, this);
    constexpr int WORDS = sizeof(T) % 16 ? 1 : 4;
    CK_UNROLL
    for (int i = 0; i < sizeof(T) / 4; i += WORDS) {
      if constexpr (WORDS == 1) {
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];" ::"r"(first + 4 * i),
            "r"(landed), "r"(words[i])
            : "memory");
      } else {
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                first + 4 * i),
            "r"(landed), "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
            : "memory");
      }
    }
  }

  // Waits for the end of phase number `phase`; phase -1 is over from the start. Only the number's parity counts, so
  // the caller must know that the phase before it has ended.
  CK_DEVICE void wait(u32 phase) {
    asm volatile(
        "{ .reg .pred over;"
        "  again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
        "  @!over bra again; }" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

  // As wait(), but it only looks.
  CK_DEVICE bool test_wait(u32 phase) const {
    u32 over;
    asm volatile(
        "{ .reg .pred over; mbarrier.test_wait.parity.shared::cta.b64 over, [%1], %2; selp.u32 %0, 1, 0, over; }"
        : "=r"(over)
        : "r"(address()), "r"(phase & 1)
        : "memory");
    return over;
  }

  CK_DEVICE u32 address() const { return shared_address(this); }

 private:
  u64 state;
};

}  // namespace ck
