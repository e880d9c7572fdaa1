// The one interface behind which AMD, NVIDIA and the emulator differ. Each of the headers below defines:
//
//   load_from<MEMORY>, store_to<MEMORY>      Move an aligned value in the widest accesses. Kernels use core/memory.h.
//   thread_index, block_index, block_count   Grids and blocks have one dimension.
//   wave_index                               The compiler knows that it is the same in all of a wave's lanes. All of
//                                            them must call it.
//   sync_block, sync_wave, shared_memory     Barriers, and the block's shared memory (LDS).
//   grid_dependency_wait                     Waits for the previous kernel. Every kernel calls it before it touches
//                                            global memory, because programmatic dependent launch starts it early.
//   shuffle_xor, in_all_lanes                A wave's shuffle and vote. All of its lanes must take part.
//   atomic_add, atomic_cas
//   atomic_increment_shared                  Adds 1 to a counter in shared memory, and returns what that held.
//   load_with<POLICY>, store_with<POLICY>    Accesses with a cache policy, from a base that all lanes share.
//   prefetch                                 Starts to bring a line into L2, on chips that can.
//   interleave<MMAS, READS>                  Asks the scheduler to spread the memory instructions since the last call,
//                                            about READS of which read shared memory, among MMAS matrix instructions,
//                                            and to move nothing across this point.
//   keep_in_register                         An optimisation barrier for one value. Without it, AMD's compilers hoist
//                                            or sink so much work that registers spill.
//   keep_in_accumulators                     The same for the accumulators of one matrix instruction.
//   reloaded                                 Returns the kernel's parameters, to be read anew. What an earlier phase
//                                            of the kernel read of them then takes no scalar registers.
//   check_global                             Checks a global access's bounds and alignment, in the emulator alone.
//   HAS_CP_ASYNC                             If true, cp_async(_or_zeros), cp_async_commit and cp_async_wait work.
//   ldmatrix<TRANSPOSE>                      NVIDIA's instruction of that name.
//   buffer_load<BYTES>                       On AMD, a load from a Buffer.
//   buffer_load_to_lds                       On gfx950, the same for 16 bytes, which bypass the registers. The lanes'
//                                            data lands side by side from an address that they share.
//   wait_for_loads_to_lds                    Waits for this thread's, on chips that have such loads.
//   ds_read_transposed                       On gfx950, each 16 lanes read a matrix of 4 x 16 halves, a quarter of a
//                                            row each, and receive a column each.
//   permute_bytes                            On AMD, picks four of the eight bytes of two words, by their numbers.
//   dot_product                              On AMD, adds that of two words: of f16 to a float, or of i8 to an i32.
//   to_float, to_f16, to_bf16                The last two convert one value or a pair.
//   larger_or_nan, smaller_or_nan            The maximum and minimum of two floats, which propagate NaN.
//   fast_max                                 The maximum of two floats. If one is NaN, it may be either.
//   fast_reciprocal                          Errs by at most one unit in the last place, for arguments from 1 up.
//   sqrt_of_normal                           Errs as little, for finite arguments from 2^-100 up, and has no branch.
//   fast_rsqrt                               Errs by at most two such units, and takes a subnormal for zero.
//   fast_exp2                                Errs by a few such units, and flushes subnormals.
//   fast_tanh                                An approximate tanh, for 16-bit results.
//   fast_gate                                An approximate x * sigmoid(2 t), for 16-bit and 8-bit results.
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
CK_DEVICE float fast_exp(float x) { return fast_exp2(x * LOG2_E); }

// Returns the thread's index in a form that the compiler cannot hoist out of a loop. Addresses that are derived from it
// are then recomputed, and occupy no registers in between.
CK_DEVICE u32 fresh_thread_index() {
  u32 thread = thread_index();
  keep_in_register(thread);
  return thread;
}

// Does shuffle_xor on a value of any number of words.
template <class T>
CK_DEVICE T shuffle_xor_words(const T& value, int mask) {
  auto words = bit_cast<Array<u32, sizeof(T) / sizeof(u32)>>(value);
  CK_UNROLL
  for (u32& word : words.items) word = shuffle_xor(word, mask);
  return bit_cast<T>(words);
}

}  // namespace ck
