// Numbers that stand for coordinates along several axes, which are listed innermost first.
#pragma once
#include "core/types.h"

namespace ck {

// Divides by multiplying, if the dividend is a u32, which must be under 2^31.
struct Divisor {
  i64 value, multiplier, shift;

  CK_DEVICE u32 quotient(u32 n) const { return (u32(u64(n) * u32(multiplier) >> 32) + n) >> u32(shift); }
  CK_DEVICE u64 quotient(u64 n) const { return n / u64(value); }

  template <class Index>
  struct Split {
    Index remainder, quotient;
  };

  template <class Index>
  CK_DEVICE Split<Index> split(Index n) const {
    const Index whole = quotient(n);
    return {n - whole * Index(value), whole};
  }
};

template <int RANK>
struct Axes {
  Divisor lengths[RANK];

  // Returns the coordinates of an item. They are not checked against the outermost length.
  template <class Index>
  CK_DEVICE Array<Index, RANK> locate(Index item) const {
    Array<Index, RANK> at;
    CK_UNROLL
    for (int axis = 0; axis < RANK - 1; ++axis) {
      const auto split = lengths[axis].split(item);
      at[axis] = split.remainder, item = split.quotient;
    }
    at[RANK - 1] = item;
    return at;
  }
};

using Offset = Conditional<SHORT_OFFSETS, i32, i64>;

template <int RANK>
struct Strides {
  i64 strides[RANK];

  // Returns the offset of the item whose coordinates, from axis FIRST on, are `at`.
  template <int FIRST = 0, class Index, int COUNT>
  CK_DEVICE Offset offset(const Array<Index, COUNT>& at) const {
    Wrapping<Offset> sum = 0;
    CK_UNROLL
    for (int axis = 0; axis < COUNT; ++axis) sum += at[axis] * Wrapping<Offset>(strides[FIRST + axis]);
    return sum;
  }
};

// An array's address. A formula's scalar operand travels in its place.
struct Origin {
  union {
    char* data;
    Bits<8> scalar;
  };
};

}  // namespace ck
