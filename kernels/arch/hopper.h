// Hopper's asynchronous machinery (sm_90a): the tensor copy engine (TMA) and warpgroup matrix instructions (wgmma).
// The emulator has none of this.
#pragma once
#include "arch/mbarrier.h"

namespace ck {

constexpr int WARPGROUP_WAVES = 4, WARPGROUP_THREADS = WARPGROUP_WAVES * LANES;  // a warpgroup

// True in one lane of a wave. Knowing that, the compiler keeps what the lane gives the copy engine in uniform
// registers.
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

// A turn that one warpgroup gives and another takes, on hardware barrier `id` (1 to 15).
CK_DEVICE void order_barrier_arrive(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(2 * WARPGROUP_THREADS) : "memory");
}
CK_DEVICE void order_barrier_wait(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(2 * WARPGROUP_THREADS) : "memory");
}

// This block and those that need the same data: COUNT of a cluster's BLOCKS, whose numbers lie APART.
template <int COUNT_, int APART, int BLOCKS>
struct Multicast {
  static constexpr int COUNT = COUNT_;

  static CK_DEVICE u32 own() { return u32(block_index()) / APART % COUNT; }

  static CK_DEVICE u16 mask() {
    constexpr u32 FROM_FIRST = ((1 << COUNT * APART) - 1) / ((1 << APART) - 1);
    return COUNT == BLOCKS ? FROM_FIRST : FROM_FIRST << (u32(block_index()) % BLOCKS - own() * APART);
  }
};

// Describes a stack of matrices to the copy engine, which moves one box of it at a time. What a box holds outside the
// matrices is loaded as zeros, and not stored.
class alignas(64) TensorMap {
 public:
  struct Corner {
    int inner, outer, batch_coord;
  };

  CK_DEVICE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  // The box lands in the shared memory of each of the sharers, and counts on each one's barrier.
  template <class Blocks = Multicast<1, 1, 1>>
  CK_DEVICE void load(char* to, Corner at, Mbarrier& full) const {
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

  // Pixels of images, from `at` on along the map's walk, each moved by a filter tap's offset. `stack` counts stacks of
  // images, which only a map of five axes has.
  struct Pixel {
    int channel, across, down, image, stack;
  };

  template <bool STACKED>
  CK_DEVICE void load_pixels(char* to, Pixel at, u16 across, u16 down, Mbarrier& full) const {
    if constexpr (STACKED) {
      asm volatile(
          "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(shared_address(to)),
          "l"(this), "r"(at.channel), "r"(at.across), "r"(at.down), "r"(at.image), "r"(at.stack), "r"(full.address()),
          "h"(across), "h"(down), "h"(u16(0))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(shared_address(to)),
          "l"(this), "r"(at.channel), "r"(at.across), "r"(at.down), "r"(at.image), "r"(full.address()), "h"(across),
          "h"(down)
          : "memory");
    }
  }

  CK_DEVICE void store(const char* from, Corner at) const {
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

// Tells wgmma where an operand lies: in swizzled lines of 128, 64 or 32 bytes, one after another. When lines run along
// M or N, `panel_bytes` leads from one line's worth of M or N to the next.
class MatrixDescriptor {
 public:
  CK_DEVICE MatrixDescriptor(const char* start, u32 line_bytes, u32 panel_bytes)
      : low((shared_address(start) & 0x3FFFF) / UNIT | panel_bytes / UNIT << 16),
        high(swizzle_code(line_bytes) << 30 | 8 * line_bytes / UNIT) {}

  CK_DEVICE u64 at(int byte_offset) const { return u64(high) << 32 | low + byte_offset / UNIT; }

 private:
  static CK_DEVICE u32 swizzle_code(u32 line_bytes) { return 3 - line_bytes / 64; }

  static constexpr u32 UNIT = 16;
  u32 low, high;
};

CK_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CK_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
CK_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler does not know that wgmma writes its sums late. This keeps their uses below the wait.
CK_DEVICE void fence_operand(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
CK_DEVICE void fence_operand(i32& sum) { asm volatile("" : "+r"(sum)::"memory"); }

}  // namespace ck
