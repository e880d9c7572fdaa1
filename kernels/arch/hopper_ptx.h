// The instructions of arch/hopper.h, in PTX.
#pragma once

#define CK_CLUSTER(blocks) __cluster_dims__(blocks, 1, 1)

namespace ck {

// The cluster's barrier. It orders no memory: it only says that a block has started, or that it may exit.
CK_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
CK_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Returns the address of the same place in another block's shared memory.
CK_DEVICE u32 map_to_cta(u32 block, const void* own) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(shared_address(own)), "r"(block));
  return mapped;
}

// Makes this thread's writes to shared memory visible to TMA.
CK_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Makes initialised mbarriers visible to the cluster and to TMA.
CK_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_proxy_async();
}

// A barrier in shared memory that counts arrivals and transferred bytes. When all have come, a new phase begins.
class Mbarrier {
 public:
  CK_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  CK_DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  CK_DEVICE void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Arrives at the same barrier in another block of the cluster.
  CK_DEVICE void arrive_remote(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_to_cta(block, this)) : "memory");
  }

  // Stores a value at `to` in another block of the cluster. Its bytes count on the same barrier in that block.
  template <class T>
  CK_DEVICE void send(int block, T* to, const T& value) {
    const auto words = bit_cast<Array<u32, sizeof(T) / 4>>(value);
    const u32 first = map_to_cta(block, to), barrier = map_to_cta(block, this);
    constexpr int WORDS = sizeof(T) % 16 ? 1 : 4;
    CK_UNROLL
    for (int i = 0; i < sizeof(T) / 4; i += WORDS) {
      if constexpr (WORDS == 1) {
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];" ::"r"(first + 4 * i),
            "r"(barrier), "r"(words[i])
            : "memory");
      } else {
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                first + 4 * i),
            "r"(barrier), "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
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

  // Returns whether that phase has ended, without waiting.
  CK_DEVICE bool test_wait(u32 phase) const {
    u32 is_complete;
    asm volatile(
        "{ .reg .pred over; mbarrier.test_wait.parity.shared::cta.b64 over, [%1], %2; selp.u32 %0, 1, 0, over; }"
        : "=r"(is_complete)
        : "r"(address()), "r"(phase & 1)
        : "memory");
    return is_complete;
  }

  CK_DEVICE u32 address() const { return shared_address(this); }

 private:
  u64 state;
};

// Returns true in one lane of a wave. The compiler then keeps that lane's TMA operands in uniform registers.
CK_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

template <int REGISTERS>
CK_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
CK_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Named barrier `id` (1 to 15) orders two warpgroups: one arrives to pass the turn on, and the other waits for it.
CK_DEVICE void order_barrier_arrive(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(2 * WARPGROUP_THREADS) : "memory");
}
CK_DEVICE void order_barrier_wait(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(2 * WARPGROUP_THREADS) : "memory");
}

// Describes a tensor to TMA, which moves one box of it at a time. The part of a box that lies outside the tensor is
// loaded as zeros, and is not stored.
class alignas(64) TensorMap {
 public:
  CK_DEVICE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  // Loads a box into the shared memory of each block of the multicast. Its bytes count on each one's mbarrier.
  template <class Blocks = Multicast<1, 1, 1>>
  CK_DEVICE void load(char* to, BoxCorner at, Mbarrier& full) const {
    if constexpr (Blocks::COUNT == 1) {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
          "l"(this), "r"(at.inner), "r"(at.outer), "r"(at.batch_coord), "r"(full.address())
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
          " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
          "l"(this), "r"(at.inner), "r"(at.outer), "r"(at.batch_coord), "r"(full.address()), "h"(Blocks::mask())
          : "memory");
    }
  }

  // Loads an im2col box of RANK spatial axes: the pixels from `first` on, each moved by a filter tap's offsets.
  template <int RANK>
  CK_DEVICE void load_pixels(char* to, BoxPixel first, TapOffsets tap, Mbarrier& full) const {
    const auto& at = first.at;
    if constexpr (RANK == 3) {
      asm volatile(
          "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(shared_address(to)),
          "l"(this), "r"(first.channel), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(full.address()),
          "h"(tap[0]), "h"(tap[1]), "h"(tap[2])
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(shared_address(to)),
          "l"(this), "r"(first.channel), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(full.address()), "h"(tap[0]),
          "h"(tap[1])
          : "memory");
    }
  }

  CK_DEVICE void store(const char* from, BoxCorner at) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
        "cp.async.bulk.commit_group;" ::"l"(this),
        "r"(at.inner), "r"(at.outer), "r"(at.batch_coord), "r"(shared_address(from))
        : "memory");
  }

 private:
  u64 words[16];
};

// Waits until all but this thread's last PENDING stores have read their shared memory.
template <int PENDING>
CK_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// The reverse of ldmatrix.
CK_DEVICE void stmatrix(char* row, const Bits<16>& m) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(m.words[0]), "r"(m.words[1]), "r"(m.words[2]), "r"(m.words[3])
               : "memory");
}

CK_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CK_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
CK_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler does not know that wgmma reads and writes its registers late. This keeps the uses of accumulators after
// the wait, and the writes of a fragment before the fence.
CK_DEVICE void fence_operand(float& acc) { asm volatile("" : "+f"(acc)::"memory"); }
CK_DEVICE void fence_operand(i32& acc) { asm volatile("" : "+r"(acc)::"memory"); }
CK_DEVICE void fence_operand(double&) {}  // which no wgmma writes
CK_DEVICE void fence_operand(u32& fragment) { asm volatile("" : "+r"(fragment)::"memory"); }

}  // namespace ck
