// Reads and writes of whole values, in as few accesses as their size allows. Addresses must be aligned to match.
#pragma once
#include "arch/arch.h"

namespace ck {

template <class T>
CK_DEVICE bool is_aligned_for(const void* address) {
  return reinterpret_cast<u64>(address) % alignof(Bits<sizeof(T)>) == 0;
}

// Layouts in shared memory are swizzled: made of shifts and exclusive ors, and permuting within 128 bytes. So the
// offset of two positions added, if their indices have no bit in common, follows from the offsets of each. When the
// second is a constant, most of it folds into the instruction, which saves a register for each access.
//
// Given the tile as `base`, this returns an address. NVIDIA's compiler folds the constant only if it is added to that.
template <class Base = u32>
CK_DEVICE Base add_swizzled(u32 offset, u32 constant, Base base = 0) {
  constexpr u32 PERMUTED = 127;
  return base + (offset ^ (constant & PERMUTED)) + (constant & ~PERMUTED);
}

template <class T>
CK_DEVICE T load_shared(const void* from) {
  return load_from<Memory::SHARED, T>(from);
}

template <class T>
CK_DEVICE void store_shared(void* to, const T& value) {
  store_to<Memory::SHARED>(to, value);
}

template <class T>
CK_DEVICE T load_global(const void* from) {
  if constexpr (IS_INDEX<T>) {
    Array<i64, sizeof(T) / sizeof(i64)> offsets;
    CK_UNROLL
    for (int i = 0; i < sizeof(T) / sizeof(i64); ++i) offsets[i] = reinterpret_cast<u64>(from) / sizeof(i64) + i;
    return bit_cast<T>(offsets);
  } else {
    check_global(from, sizeof(T), alignof(Bits<sizeof(T)>));
    return load_from<Memory::GLOBAL, T>(from);
  }
}

template <class T>
CK_DEVICE void store_global(void* to, const T& value) {
  check_global(to, sizeof(T), alignof(Bits<sizeof(T)>));
  store_to<Memory::GLOBAL>(to, value);
}

// Replaces an element by change(element) in one indivisible step, through the word that holds it.
template <class T, class Change>
CK_DEVICE void update_atomically(T* element, Change change) {
  using Word = Conditional<sizeof(T) == 8, u64, u32>;
  using Unsigned = Conditional<sizeof(T) == 8, u64, typename Bits<sizeof(T)>::Word>;
  check_global(element, sizeof(T), sizeof(T));
  const u32 past = reinterpret_cast<u64>(element) % sizeof(Word), shift = 8 * past;
  Word* const word = reinterpret_cast<Word*>(reinterpret_cast<char*>(element) - past);
  for (Word seen = load_from<Memory::GLOBAL, Word>(word), expected = ~seen; seen != expected;) {
    expected = seen;
    const Unsigned old = seen >> shift, changed = bit_cast<Unsigned>(change(bit_cast<T>(old)));
    seen = atomic_cas(word, seen, seen ^ Word(old ^ changed) << shift);
  }
}

}  // namespace ck
