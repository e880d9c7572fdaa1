// AMD chips, through hipRTC or plain clang. arch/arch.h describes the interface.
#pragma once
#include "arch/amd_memory.h"

namespace ck {

CK_DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
CK_DEVICE int block_index() { return __builtin_amdgcn_workgroup_id_x(); }
CK_DEVICE int block_count() { return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x(); }
CK_DEVICE int wave_index() { return __builtin_amdgcn_readfirstlane(thread_index() / CK_LANES); }
CK_DEVICE void check_global(const void*, int, int) {}
CK_DEVICE void prefetch(const void*) {}
CK_DEVICE void grid_dependency_wait() {}

// The reads of fragments are spread evenly over the matrix instructions, so that they can reuse the
// registers of fragments that are done with. The tiles' loads and stores start after the first quarter.
// ROCm 5.0's compiler has no such hints, but moves nothing across a change of the mask of active lanes.
template <int MMAS, int READS>
CK_DEVICE void interleave() {
#if __has_builtin(__builtin_amdgcn_sched_group_barrier)
  constexpr int MATRIX = 0x8, GLOBAL_READ = 0x20, SHARED_READ = 0x100, SHARED_WRITE = 0x200;
  constexpr int SPACING = MMAS > READS ? MMAS / READS : 1;
  CK_UNROLL
  for (int i = 0; i < MMAS; ++i) {
    __builtin_amdgcn_sched_group_barrier(MATRIX, 1, 0);
    if (i % SPACING == 0 || i >= SPACING * READS) __builtin_amdgcn_sched_group_barrier(SHARED_READ, 1, 0);
    if (i >= MMAS / 4) __builtin_amdgcn_sched_group_barrier(GLOBAL_READ | SHARED_WRITE, 1, 0);
  }
  __builtin_amdgcn_sched_barrier(0);
#else
  asm volatile("" ::: "exec", "memory");
#endif
}

template <class T>
CK_DEVICE void keep_in_register(T& value) {
  asm volatile("" : "+v"(value)::"memory");
}

// On gfx908, MFMA's four accumulators must lie in a register file of their own.
template <class T, int N>
CK_DEVICE void keep_in_accumulators(Array<T, N>& sums) {
#if defined(__gfx908__)
  if constexpr (N == 4 && sizeof(T) == 4) {
    auto vector = bit_cast<Word4>(sums);
    asm volatile("" : "+a"(vector));
    sums = bit_cast<Array<T, N>>(vector);
    return;
  }
#endif
  CK_UNROLL
  for (T& sum : sums.items) keep_in_register(sum);
}

template <class Params>
CK_DEVICE const Params& reloaded(const Params&) {
  auto segment = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(segment));
  return *(const Params*)segment;
}

// Without this barrier, the compiler sinks WMMA below a loader's branches, and keeps all of a step's fragments live.
template <class T>
CK_DEVICE T kept_in_register(T value) {
  asm volatile("" : "+v"(value));
  return value;
}

// Data-parallel primitives (DPP) permute each row of 16 lanes in one of a few patterns, with no trip through LDS.
template <int PATTERN>
CK_DEVICE u32 dpp(u32 word) {
  constexpr int ALL = 0xF;  // rows and banks
  return __builtin_amdgcn_update_dpp(0, int(word), PATTERN, ALL, ALL, true);
}

CK_DEVICE u32 shuffle_xor(u32 word, int mask) {
  constexpr int XOR_1 = 0xB1, XOR_2 = 0x4E, XOR_3 = 0x1B;  // quad_perm
  constexpr int XOR_7 = 0x141, XOR_8 = 0x128;              // row_half_mirror, and row_ror:8
  if (__builtin_constant_p(mask)) {
    if (mask == 1) return dpp<XOR_1>(word);
    if (mask == 2) return dpp<XOR_2>(word);
    if (mask == 4) return dpp<XOR_3>(dpp<XOR_7>(word));
    if (mask == 8) return dpp<XOR_8>(word);
  }
  return __builtin_amdgcn_ds_bpermute((thread_index() % CK_LANES ^ mask) * sizeof word, word);
}

CK_DEVICE bool in_all_lanes(bool condition) {
  constexpr int EQUAL = 32;  // LLVM's number for the comparison
  return __builtin_amdgcn_uicmp(condition, 0, EQUAL) == 0;
}

// The fence implies a wait for LDS, but ROCm 6's compiler can lose that wait in a loop. It keeps an explicit one.
CK_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
#if CK_LANES == 64
  constexpr int LGKMCNT_ZERO = 0xc07f;  // with the other counters at their maxima, in these chips' encoding
  __builtin_amdgcn_s_waitcnt(LGKMCNT_ZERO);
#endif
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

CK_DEVICE void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <int BYTES>
CK_DEVICE char* shared_memory() {
  __attribute__((shared, aligned(WIDEST_ACCESS))) static char lds[BYTES];
  return lds;
}

// Declared so that code for other chips parses; it is never called here.
constexpr bool HAS_CP_ASYNC = false;
__attribute__((device)) void cp_async(char* to, const void* from);
__attribute__((device)) void cp_async_or_zeros(char* to, const void* from, bool copies);
__attribute__((device)) void cp_async_commit();
template <int PENDING>
__attribute__((device)) void cp_async_wait();
template <bool TRANSPOSE>
__attribute__((device)) Bits<16> ldmatrix(const char* row);

CK_DEVICE float to_float(f16 x) { return bit_cast<_Float16>(x); }
CK_DEVICE f16 to_f16(float x) { return bit_cast<f16>(_Float16(x)); }
CK_DEVICE Array<f16, 2> to_f16(float x, float y) { return {to_f16(x), to_f16(y)}; }

#if defined(__gfx950__)
CK_DEVICE Array<bf16, 2> to_bf16(float x, float y) {
  return bit_cast<Array<bf16, 2>>(__builtin_convertvector((Word2{x, y}), NativeVector<__bf16, 2>));
}
#else
CK_DEVICE Array<bf16, 2> to_bf16(float x, float y) { return {round_to_bf16(x), round_to_bf16(y)}; }
#endif
CK_DEVICE bf16 to_bf16(float x) { return to_bf16(x, x)[0]; }

CK_DEVICE u32 permute_bytes(u32 high, u32 low, u32 selectors) { return __builtin_amdgcn_perm(high, low, selectors); }

// With the builtins, ROCm 5.0's compiler copies every accumulator twice in each step.
template <class Acc>
CK_DEVICE Acc dot_product(u32 x, u32 y, Acc sum) {
  if constexpr (SAME<Acc, float>) asm volatile("v_dot2_f32_f16 %0, %1, %2, %0" : "+v"(sum) : "v"(x), "v"(y));
  if constexpr (SAME<Acc, i32>) asm volatile("v_dot4_i32_i8 %0, %1, %2, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
}

CK_DEVICE float larger_or_nan(float x, float y) { return x > y || x != x ? x : y; }
CK_DEVICE float smaller_or_nan(float x, float y) { return x < y || x != x ? x : y; }
CK_DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
CK_DEVICE float sqrt_of_normal(float x) { return __builtin_amdgcn_sqrtf(x); }
CK_DEVICE float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }
CK_DEVICE float fast_max(float x, float y) { return __builtin_fmaxf(x, y); }

// Compilers that have the first builtin wrap the second in scaling for subnormal results.
CK_DEVICE float fast_exp2(float x) {
#if __has_builtin(__builtin_amdgcn_exp2f)
  return __builtin_amdgcn_exp2f(x);
#else
  return __builtin_exp2f(x);
#endif
}

CK_DEVICE float fast_gate(float x, float t) { return x * fast_reciprocal(1 + fast_exp2(-2 * t * LOG2_E)); }
CK_DEVICE float fast_tanh(float x) { return fast_gate(2, x) - 1; }

}  // namespace ck
