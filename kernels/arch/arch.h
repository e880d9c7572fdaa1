// The one interface behind which the three targets differ. Each of the headers below defines:
//
//   thread_index, block_index, block_count    grids and blocks have one dimension
//   wave_index                                known to the compiler to be the same in all lanes
//   sync_block, shared_memory<BYTES>
//   grid_dependency_wait                        every kernel calls it before it touches global memory
//   shuffle_xor, in_all_lanes              a wave's shuffle and vote, in which all its lanes must take part
//   atomic_add, atomic_cas
//   load_with<POLICY>, store_with<POLICY>     at an offset from an address that all lanes share
//   prefetch                                  starts bringing a line into L2, where that can be asked for
//   interleave<MMAS>                          asks that the accesses since the last call be spread among its MMAS
//                                             matrix instructions, and that nothing be moved across this point
//   settle                                    has a value computed by here, and no sooner known. It keeps AMD's
//                                             compilers from moving work so far that they run out of registers
//   check_global                              sees every global access; only the emulator looks
//   HAS_CP_ASYNC                            and, if so, cp_async(_or_zeros), cp_async_commit, cp_async_wait
//   ldmatrix<TRANSPOSE>                  NVIDIA's ldmatrix
//   to_float, to_f16, to_bf16                 the last two for one value or a pair
//   larger_or_nan, smaller_or_nan             of two floats
//   fast_reciprocal                          within one unit in the last place, for arguments from 1 up
//   fast_exp                                 within a few, but with no subnormals
//   fast_gate                                an approximate x * sigmoid(2 t), for 16-bit and 8-bit results
//
// Python defines CK_LANES, the width of a wave; CK_GENERATION, as 9 for gfx90a or 80 for sm_80; and CK_EMULATOR.
#pragma once
#include "core/types.h"

#if defined(CK_EMULATOR)
#include "arch/emulator.h"
#elif defined(__HIP__)
#include "arch/amd.h"
#else
#include "arch/nvidia.h"
#endif

namespace ck {

constexpr int LANES = CK_LANES;
CK_DEVICE int lane_index() { return u32(thread_index()) % LANES; }

// What follows from this is computed where it is asked for. It is not hoisted out of loops, to sit in registers.
CK_DEVICE u32 fresh_thread_index() {
  u32 thread = thread_index();
  keep_in_register(thread);
  return thread;
}

// As shuffle_xor, for a value of any number of words.
template <class T>
CK_DEVICE T shuffle_xor_words(const T& value, int mask) {
  auto words = bit_cast<Array<u32, sizeof(T) / sizeof(u32)>>(value);
  CK_UNROLL
  for (u32& word : words.items) word = shuffle_xor(word, mask);
  return bit_cast<T>(words);
}

}  // namespace ck
