// The memory instructions of AMD chips. arch/arch.h describes the interface.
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
  if constexpr (sizeof(T) == 1 && MEMORY == Memory::GLOBAL) {  // ROCm 5's compilers may crash on a vector of one byte
    return bit_cast<T>(u8(*(const Global<u8>*)from));
  }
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

// Only buffer instructions take a cache policy, and check bounds. They add a lane's offset to a descriptor's address.
using Descriptor = NativeVector<i32, 4>;
using Word2 = NativeVector<float, 2>;
using Word4 = NativeVector<float, 4>;
#define CK_INTRINSIC(declaration, name) __attribute__((device)) declaration __asm("llvm.amdgcn.raw.buffer." name)
CK_INTRINSIC(float load_dword(Descriptor, i32, i32, i32), "load.f32");
CK_INTRINSIC(Word2 load_dwordx2(Descriptor, i32, i32, i32), "load.v2f32");
CK_INTRINSIC(Word4 load_dwordx4(Descriptor, i32, i32, i32), "load.v4f32");
CK_INTRINSIC(void store_dwords(float, Descriptor, i32, i32, i32), "store.f32");
CK_INTRINSIC(void store_dwords(Word2, Descriptor, i32, i32, i32), "store.v2f32");
CK_INTRINSIC(void store_dwords(Word4, Descriptor, i32, i32, i32), "store.v4f32");

// Compilers move some of a wave's shared arithmetic to vector registers. With a descriptor there, they would loop over
// the lanes at each access.
CK_DEVICE i32 scalar(u32 word) { return __builtin_amdgcn_readfirstlane(word); }

CK_DEVICE Descriptor descriptor(Buffer buffer) {
  const u64 base = reinterpret_cast<u64>(buffer.base);
  constexpr i32 RAW_WORDS = CK_LANES == 64 ? 0x00020000 : CK_GENERATION == 10 ? 0x31014000 : 0x31004000;
  return {scalar(base), scalar(base >> 32), scalar(buffer.length), RAW_WORDS};
}

constexpr u32 ANY_LENGTH = ~0u;

template <CachePolicy POLICY>
CK_DEVICE Bits<16> load_with(const char* base, u32 offset) {
  return bit_cast<Bits<16>>(load_dwordx4(descriptor({base, ANY_LENGTH}), offset, 0, int(POLICY)));
}

template <CachePolicy POLICY, int BYTES>
CK_DEVICE void store_with(char* base, u32 offset, const Bits<BYTES>& bits) {
  using Words = Conditional<BYTES == 4, float, Conditional<BYTES == 8, Word2, Word4>>;
  store_dwords(bit_cast<Words>(bits), descriptor({base, ANY_LENGTH}), offset, 0, int(POLICY));
}

template <int BYTES>
CK_DEVICE Bits<BYTES> buffer_load(Buffer from, u32 offset) {
  const Descriptor buffer = descriptor(from);
  if constexpr (BYTES == 4) return bit_cast<Bits<4>>(load_dword(buffer, offset, 0, 0));
  if constexpr (BYTES == 8) return bit_cast<Bits<8>>(load_dwordx2(buffer, offset, 0, 0));
  if constexpr (BYTES == 16) return bit_cast<Bits<16>>(load_dwordx4(buffer, offset, 0, 0));
}

template <class T>
using Lds = __attribute__((address_space(3))) T;

CK_DEVICE u32 atomic_increment_shared(u32* counter) {
  constexpr int WORKGROUP_SCOPE = 3;
  return __hip_atomic_fetch_add((Lds<u32>*)counter, 1u, __ATOMIC_RELAXED, WORKGROUP_SCOPE);
}

#if defined(__gfx950__)
// With the builtin, the compiler would wait for this load before any read of LDS. In assembly it does not see the
// hazards of m0 and of the descriptor either, so the no-op covers both.
CK_DEVICE void buffer_load_to_lds(char* to, Buffer from, u32 offset) {
  asm volatile("s_mov_b32 m0, %0\n s_nop 4\n buffer_load_dwordx4 %1, %2, 0 offen lds" ::"s"((Lds<char>*)to),
               "v"(offset), "s"(descriptor(from))
               : "memory");
}

CK_DEVICE void wait_for_loads_to_lds() { asm volatile("s_waitcnt vmcnt(0)" ::: "memory"); }

CK_DEVICE Bits<8> ds_read_transposed(const char* from) {
  return bit_cast<Bits<8>>(__builtin_amdgcn_ds_read_tr16_b64_v4i16((Lds<NativeVector<i16, 4>>*)from));
}
#else
CK_DEVICE void wait_for_loads_to_lds() {}

// Declared so that code for gfx950 parses; it is never called here.
__attribute__((device)) void buffer_load_to_lds(char* to, Buffer from, u32 offset);
__attribute__((device)) Bits<8> ds_read_transposed(const char* from);
#endif

}  // namespace ck
