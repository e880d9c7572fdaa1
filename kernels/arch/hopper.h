// The asynchronous machinery of sm_90: clusters, mbarriers, TMA and wgmma. Later chips have all of it but wgmma.
// arch/hopper_ptx.h defines and describes the instructions, and arch/hopper_emulator.h defines them for the CPU.
#pragma once
#include "core/convert.h"

namespace ck {

constexpr int WARPGROUP_WAVES = 4, WARPGROUP_THREADS = WARPGROUP_WAVES * LANES;

// The blocks that need the same tile as this one: COUNT of a cluster's BLOCKS, whose ranks lie APART.
template <int COUNT_, int APART, int BLOCKS>
struct Multicast {
  static constexpr int COUNT = COUNT_;

  static CK_DEVICE u32 own() { return u32(block_index()) / APART % COUNT; }

  static CK_DEVICE u16 mask() {
    constexpr u32 FROM_FIRST = ((1 << COUNT * APART) - 1) / ((1 << APART) - 1);
    return COUNT == BLOCKS ? FROM_FIRST : FROM_FIRST << (u32(block_index()) % BLOCKS - own() * APART);
  }
};

// The first element of a box, in a tensor map of matrices.
struct BoxCorner {
  int inner, outer, batch_coord;
};

// The first pixel of an im2col box. `at` has its two or three spatial coordinates, and then its image.
struct BoxPixel {
  int channel;
  Array<int, 4> at;
};

using TapOffsets = Array<u16, 3>;  // by which each pixel of such a box is moved

}  // namespace ck

#if defined(CK_EMULATOR)
#include "arch/hopper_emulator.h"
#else
#include "arch/hopper_ptx.h"
#endif

namespace ck {

CK_DEVICE void cluster_sync() { cluster_arrive(), cluster_wait(); }

// Arrives once for a whole wave, when all its lanes have come.
CK_DEVICE void arrive_for_wave(Mbarrier& barrier) {
  sync_wave();
  if (lane_index() == 0) barrier.arrive();
}

// Tells wgmma where an operand lies in shared memory: in consecutive swizzled lines of 128, 64 or 32 bytes. When the
// lines run along M or N, `panel_bytes` is the distance from one line's worth of M or N to the next.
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

}  // namespace ck
