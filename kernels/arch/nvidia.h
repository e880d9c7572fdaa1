// NVIDIA chips, through NVRTC. arch/arch.h describes the interface.
#pragma once
#include "core/types.h"

namespace ck {

template <Memory, class T>
CK_DEVICE T load_from(const void* from) {
  const Bits<sizeof(T)> bits = *static_cast<const Bits<sizeof(T)>*>(from);
  return bit_cast<T>(bits);
}

template <Memory, class T>
CK_DEVICE void store_to(void* to, const T& value) {
  *static_cast<Bits<sizeof(T)>*>(to) = bit_cast<Bits<sizeof(T)>>(value);
}

CK_DEVICE int thread_index() { return threadIdx.x; }
CK_DEVICE int block_index() { return blockIdx.x; }
CK_DEVICE int block_count() { return gridDim.x; }
CK_DEVICE int wave_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
CK_DEVICE void sync_block() { __syncthreads(); }
CK_DEVICE void sync_wave() { __syncwarp(); }
CK_DEVICE void check_global(const void*, int, int) {}

CK_DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

CK_DEVICE void wait_for_loads_to_lds() {}
__device__ Bits<8> ds_read_transposed(const char* from);  // declared so that code for AMD parses

template <int MMAS, int READS>
CK_DEVICE void interleave() {}
template <class T>
CK_DEVICE void keep_in_register(T&) {}
template <class T>
CK_DEVICE void keep_in_accumulators(T&) {}
template <class Params>
CK_DEVICE const Params& reloaded(const Params& params) {
  return params;
}

// From sm_90 on, a kernel is started while the one before it drains. This waits for that one, and lets the next start.
CK_DEVICE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Returns the word of the lane whose number differs from this one's in the bits of `mask`.
CK_DEVICE u32 shuffle_xor(u32 word, int mask) { return __shfl_xor_sync(~0u, word, mask); }
CK_DEVICE bool in_all_lanes(bool condition) { return __all_sync(~0u, condition); }

template <class T>
CK_DEVICE void atomic_add(T* to, T value) {
  if constexpr (SAME<T, double> && CK_GENERATION < 60) {  // Maxwell has no such instruction
    u64 *const word = reinterpret_cast<u64*>(to), seen = *word, expected;
    do {
      expected = seen;
      seen = atomicCAS(word, expected, u64(__double_as_longlong(__longlong_as_double(expected) + value)));
    } while (seen != expected);
  } else {
    atomicAdd(reinterpret_cast<Wrapping<T>*>(to), Wrapping<T>(value));
  }
}

CK_DEVICE u32 atomic_increment_shared(u32* counter) { return atomicAdd(counter, 1u); }

// Returns what the word held.
template <class Word>
CK_DEVICE Word atomic_cas(Word* word, Word expected, Word replacement) {
  return atomicCAS(word, expected, replacement);
}

// GLC caches in L2 alone, which all SMs see. SLC marks the data as streaming. With both, nothing is cached.
template <CachePolicy POLICY>
CK_DEVICE Bits<16> load_with(const char* base, u32 offset) {
  const uint4* const from = reinterpret_cast<const uint4*>(base + offset);
  if constexpr (POLICY == CachePolicy::GLC) return bit_cast<Bits<16>>(__ldcg(from));
  if constexpr (POLICY == CachePolicy::SLC) return bit_cast<Bits<16>>(__ldcs(from));
  return bit_cast<Bits<16>>(POLICY == CachePolicy::GLC_SLC ? __ldcv(from) : __ldca(from));
}

template <CachePolicy POLICY, int BYTES>
CK_DEVICE void store_with(char* base, u32 offset, const Bits<BYTES>& bits) {
  using Words = Conditional<BYTES == 4, u32, Conditional<BYTES == 8, uint2, uint4>>;
  Words* const to = reinterpret_cast<Words*>(base + offset);
  if constexpr (POLICY == CachePolicy::DEFAULT) __stwb(to, bit_cast<Words>(bits));
  if constexpr (POLICY == CachePolicy::GLC) __stcg(to, bit_cast<Words>(bits));
  if constexpr (POLICY == CachePolicy::SLC) __stcs(to, bit_cast<Words>(bits));
  if constexpr (POLICY == CachePolicy::GLC_SLC) __stwt(to, bit_cast<Words>(bits));
}

template <int BYTES>
CK_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char dynamic_shared[];
  return dynamic_shared;
}

CK_DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

constexpr bool HAS_CP_ASYNC = __CUDA_ARCH__ >= 800;

// Starts copying 16 bytes to shared memory.
CK_DEVICE void cp_async(char* to, const void* from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

CK_DEVICE void cp_async_or_zeros(char* to, const void* from, bool copies) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(copies ? 16 : 0)
               : "memory");
}

CK_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
CK_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Reads four 8x8 matrices of 16-bit elements. Lane l points to row l % 8 of matrix l / 8.
template <bool TRANSPOSE>
CK_DEVICE Bits<16> ldmatrix(const char* row) {
  Bits<16> m;
  if constexpr (TRANSPOSE) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.words[0]), "=r"(m.words[1]), "=r"(m.words[2]), "=r"(m.words[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.words[0]), "=r"(m.words[1]), "=r"(m.words[2]), "=r"(m.words[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return m;
}

CK_DEVICE float to_float(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

CK_DEVICE f16 to_f16(float x) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

CK_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CK_DEVICE float fast_rsqrt(float x) {
  float reciprocal;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

CK_DEVICE float sqrt_of_normal(float x) {
  const float reciprocal = fast_rsqrt(x), root = x * reciprocal;
  return fmaf(fmaf(-root, root, x), 0.5f * reciprocal, root);
}

CK_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

#if __CUDA_ARCH__ >= 800
CK_DEVICE float larger_or_nan(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

CK_DEVICE float smaller_or_nan(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

CK_DEVICE Array<f16, 2> to_f16(float x, float y) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(y));
  return bit_cast<Array<f16, 2>>(pair);
}

CK_DEVICE Array<bf16, 2> to_bf16(float x, float y) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(y));
  return bit_cast<Array<bf16, 2>>(pair);
}

CK_DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

CK_DEVICE float fast_gate(float x, float t) {
  const float tanh = fast_tanh(t), half = 0.5f * x;
  return half * tanh + half;
}
#else
CK_DEVICE float larger_or_nan(float x, float y) { return x > y || x != x ? x : y; }
CK_DEVICE float smaller_or_nan(float x, float y) { return x < y || x != x ? x : y; }
CK_DEVICE Array<f16, 2> to_f16(float x, float y) { return {to_f16(x), to_f16(y)}; }
CK_DEVICE Array<bf16, 2> to_bf16(float x, float y) { return {round_to_bf16(x), round_to_bf16(y)}; }
CK_DEVICE float fast_gate(float x, float t) { return __fdividef(x, 1 + __expf(-2 * t)); }
CK_DEVICE float fast_tanh(float x) { return fast_gate(2, x) - 1; }
#endif

CK_DEVICE float fast_max(float x, float y) { return larger_or_nan(x, y); }
CK_DEVICE bf16 to_bf16(float x) { return to_bf16(x, x)[0]; }

}  // namespace ck
