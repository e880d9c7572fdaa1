// Numbers, small arrays and the few traits that the kernels need.
#pragma once
#include "arch/prelude.h"

namespace ck {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// The 16-bit floats are for storage only: arithmetic is done on float.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
constexpr bool SAME = false;
template <class A>
constexpr bool SAME<A, A> = true;

template <class T>
constexpr bool IS_HALF = SAME<T, f16> || SAME<T, bf16>;
template <class T>
constexpr bool IS_FLOAT = IS_HALF<T> || SAME<T, float> || SAME<T, double>;

template <bool CONDITION, class Then, class Else>
struct Select {
  using Type = Then;
};
template <class Then, class Else>
struct Select<false, Then, Else> {
  using Type = Else;
};
template <bool CONDITION, class Then, class Else>
using Conditional = typename Select<CONDITION, Then, Else>::Type;

// Integers are added and multiplied without their sign, so that they wrap.
template <class T>
using Wrapping = Conditional<IS_FLOAT<T>, T, Conditional<sizeof(T) <= 4, u32, u64>>;

// The type of a coordinate that may lie before an array's start, as one in the padding does.
template <class Index>
using Signed = Conditional<sizeof(Index) == 4, i32, i64>;

// How long the caches keep what an access touches: AMD's two bits, which have counterparts on NVIDIA's chips.
enum class CachePolicy { DEFAULT, GLC, SLC, GLC_SLC };

enum class Memory { SHARED, GLOBAL };

// An offset that has this bit lies past the end of any buffer.
constexpr u32 OUT_OF_BOUNDS = 1u << 31;

// Global memory that all of a wave's lanes address by 32-bit offsets. AMD's loads give zeros for what lies outside it.
struct Buffer {
  const char* base;
  u32 length;
};

template <class... Types>
struct List {};

// Stays in registers as long as every index is known at compile time.
template <class T, int N>
struct Array {
  T items[N];
  CK_DEVICE T& operator[](int i) { return items[i]; }
  CK_DEVICE const T& operator[](int i) const { return items[i]; }
};

// An element of the array that a formula's `ck.index` stands for. That array starts at address 0 and takes no memory:
// loading an element gives its offset.
struct IndexElement {
  i64 offset;
};

template <class T>
constexpr bool IS_INDEX = SAME<T, IndexElement>;
template <int N>
constexpr bool IS_INDEX<Array<IndexElement, N>> = true;

// Untyped data, aligned so that it moves in the widest accesses there are.
constexpr int WIDEST_ACCESS = 16;
template <int BYTES>
struct alignas(BYTES < WIDEST_ACCESS ? BYTES : WIDEST_ACCESS) Bits {
  using Word = Conditional<BYTES == 1, u8, Conditional<BYTES == 2, u16, u32>>;
  Word words[BYTES / sizeof(Word)];
};

template <class To, class From>
CK_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

template <class T>
CK_DEVICE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
CK_DEVICE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <int N, class T>
CK_DEVICE Array<T, N> repeat(T value) {
  Array<T, N> values;
  CK_UNROLL
  for (int i = 0; i < N; ++i) values[i] = value;
  return values;
}

template <class T, int N>
CK_DEVICE Array<T, N + 1> appended(const Array<T, N>& values, T last) {
  Array<T, N + 1> longer;
  CK_UNROLL
  for (int i = 0; i < N; ++i) longer[i] = values[i];
  longer[N] = last;
  return longer;
}

constexpr float LOG2_E = 1.44269504f;

// Rounds to nearest even, on chips with no instruction for it.
CK_DEVICE bf16 round_to_bf16(float x) {
  const u32 bits = bit_cast<u32>(x);
  return {u16(x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

}  // namespace ck
