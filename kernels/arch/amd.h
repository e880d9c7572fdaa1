// AMD chips, through hipRTC or plain clang. arch/arch.h describes the interface.
#pragma once
#include "core/types.h"

namespace ck {

template <class T, int N>
using NativeVector = T __attribute__((ext_vector_type(N)));

// An access that the compiler cannot prove to be to global memory becomes a slower, flat one.
template <class T>
using Global = __attribute__((address_space(1))) T;

// AMD's compilers split the access of a struct into its members, but keep that of a vector whole. Packing lowers the
// alignment of a long vector, which would be its size. Words are copied one by one, because old compilers leave a
// struct in scratch memory if it is cast to a vector.
template <int BYTES>
struct __attribute__((packed)) alignas(Bits<BYTES>) VectorAccess {
  static constexpr int WORDS = (BYTES + 3) / 4;
  using Vector = NativeVector<typename Bits<BYTES>::Word, WORDS>;
  Vector vector;
};

template <Memory MEMORY, class T, class Access = VectorAccess<sizeof(T)>>
CK_DEVICE T load_from(const void* from) {
  const auto vector = ((const Conditional<MEMORY == Memory::GLOBAL, Global<Access>, Access>*)from)->vector;
  Bits<sizeof(T)> bits;
  CK_UNROLL
  for (int i = 0; i < Access::WORDS; ++i) bits.words[i] = vector[i];
  return bit_cast<T>(bits);
}

template <Memory MEMORY, class T, class Access = VectorAccess<sizeof(T)>>
CK_DEVICE void store_to(void* to, const T& value) {
  const auto bits = bit_cast<Bits<sizeof(T)>>(value);
  typename Access::Vector vector;
  CK_UNROLL
  for (int i = 0; i < Access::WORDS; ++i) vector[i] = bits.words[i];
  ((Conditional<MEMORY == Memory::GLOBAL, Global<Access>, Access>*)to)->vector = vector;
}

CK_DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
CK_DEVICE int block_index() { return __builtin_amdgcn_workgroup_id_x(); }
CK_DEVICE int block_count() { return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x(); }
CK_DEVICE int wave_index() { return __builtin_amdgcn_readfirstlane(thread_index() / CK_LANES); }
CK_DEVICE void check_global(const void*, int, int) {}
CK_DEVICE void prefetch(const void*) {}
CK_DEVICE void grid_dependency_wait() {}

// Fragment reads are scheduled among the first matrix instructions, and the tiles' loads and stores among the rest.
// ROCm 5.0's compiler has no scheduling hints.
template <int MMAS>
CK_DEVICE void interleave() {
#if __has_builtin(__builtin_amdgcn_sched_group_barrier)
  constexpr int MATRIX = 0x8, GLOBAL_READ = 0x20, SHARED_READ = 0x100, SHARED_WRITE = 0x200;
  CK_UNROLL
  for (int i = 0; i < MMAS; ++i) {
    __builtin_amdgcn_sched_group_barrier(MATRIX, 1, 0);
    if (i < MMAS / 2) __builtin_amdgcn_sched_group_barrier(SHARED_READ, 1, 0);
    if (i >= MMAS / 4) __builtin_amdgcn_sched_group_barrier(GLOBAL_READ | SHARED_WRITE, 1, 0);
  }
  __builtin_amdgcn_sched_barrier(0);
#endif
}

template <class T>
CK_DEVICE void keep_in_register(T& value) {
  asm volatile("" : "+v"(value)::"memory");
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

CK_DEVICE u32 shuffle_xor(u32 word, int mask) {
  return __builtin_amdgcn_ds_bpermute((thread_index() % CK_LANES ^ mask) * sizeof word, word);
}

CK_DEVICE bool in_all_lanes(bool condition) {
  constexpr int EQUAL = 32;  // LLVM's number for the comparison
  return __builtin_amdgcn_uicmp(condition, 0, EQUAL) == 0;
}

constexpr int AGENT_SCOPE = 4;  // of an atomic operation that only this card's threads must see whole

template <class T>
CK_DEVICE void atomic_add(T* to, T value) {
  __hip_atomic_fetch_add((Global<T>*)to, value, __ATOMIC_RELAXED, AGENT_SCOPE);
}

template <class Word>
CK_DEVICE Word atomic_cas(Word* word, Word expected, Word replacement) {
  __hip_atomic_compare_exchange_strong((Global<Word>*)word, &expected, replacement, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       AGENT_SCOPE);
  return expected;
}

CK_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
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
CK_DEVICE bf16 to_bf16(float x) { return round_to_bf16(x); }
CK_DEVICE Array<f16, 2> to_f16(float x, float y) { return {to_f16(x), to_f16(y)}; }
CK_DEVICE Array<bf16, 2> to_bf16(float x, float y) { return {to_bf16(x), to_bf16(y)}; }

CK_DEVICE float larger_or_nan(float x, float y) { return x > y || x != x ? x : y; }
CK_DEVICE float smaller_or_nan(float x, float y) { return x < y || x != x ? x : y; }
CK_DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
CK_DEVICE float fast_exp(float x) { return __builtin_exp2f(x * LOG2_E); }
CK_DEVICE float fast_gate(float x, float t) { return x * fast_reciprocal(1 + fast_exp(-2 * t)); }

// Only buffer instructions take a cache policy.
using Buffer = NativeVector<i32, 4>;
using TwoWords = NativeVector<float, 2>;
using FourWords = NativeVector<float, 4>;
__attribute__((device)) FourWords load_buffer(Buffer, i32, i32, i32) __asm("llvm.amdgcn.raw.buffer.load.v4f32");
__attribute__((device)) void store_buffer(float, Buffer, i32, i32, i32) __asm("llvm.amdgcn.raw.buffer.store.f32");
__attribute__((device)) void store_buffer(TwoWords, Buffer, i32, i32, i32) __asm("llvm.amdgcn.raw.buffer.store.v2f32");
__attribute__((device)) void store_buffer(FourWords, Buffer, i32, i32, i32) __asm("llvm.amdgcn.raw.buffer.store.v4f32");

CK_DEVICE Buffer buffer_at(const char* base) {
  constexpr i32 ANY_LENGTH = -1;
  constexpr i32 RAW_WORDS = CK_LANES == 64 ? 0x00020000 : CK_GENERATION == 10 ? 0x31014000 : 0x31004000;
  return {i32(reinterpret_cast<u64>(base)), i32(reinterpret_cast<u64>(base) >> 32), ANY_LENGTH, RAW_WORDS};
}

template <CachePolicy POLICY>
CK_DEVICE Bits<16> load_with(const char* base, u32 offset) {
  return bit_cast<Bits<16>>(load_buffer(buffer_at(base), offset, 0, int(POLICY)));
}

template <CachePolicy POLICY, int BYTES>
CK_DEVICE void store_with(char* base, u32 offset, const Bits<BYTES>& bits) {
  using Words = Conditional<BYTES == 4, float, Conditional<BYTES == 8, TwoWords, FourWords>>;
  store_buffer(bit_cast<Words>(bits), buffer_at(base), offset, 0, int(POLICY));
}

}  // namespace ck
