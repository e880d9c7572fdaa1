// Conversions between all the element types. Every one of them rounds at most once.
#pragma once
#include "core/math.h"

namespace ck {

CK_DEVICE float to_float(bf16 x) { return bit_cast<float>(u32(x.bits) << 16); }

// Narrows to the neighbour with an odd last bit, so that rounding it again to 16 bits is as good as rounding once.
CK_DEVICE float round_to_odd(double x) {
  const float nearest = float(x);
  if (double(nearest) == x || x != x) return nearest;
  const bool overshot = x > 0 ? double(nearest) > x : double(nearest) < x;
  return bit_cast<float>((bit_cast<u32>(nearest) - overshot) | 1);
}

// Clamps a whole number of any type to an integer type's range. NaN gives zero.
template <class To, class From>
CK_DEVICE To clamp_to(From x) {
  constexpr bool SIGNED = To(-1) < To(1);
  constexpr u64 HIGHEST = ~0ull >> (64 - 8 * sizeof(To) + SIGNED);
  constexpr i64 LOWEST = SIGNED ? -i64(HIGHEST) - 1 : 0;
  if constexpr (IS_FLOAT<From>) {
    return x != x ? To(0) : x >= From(HIGHEST) ? To(HIGHEST) : x <= From(LOWEST) ? To(LOWEST) : To(x);
  } else {
    return x > From(0) ? To(min(u64(x), HIGHEST)) : To(math::maximum(i64(x), LOWEST));
  }
}

// Converts as NumPy's astype does: integers wrap, and floats become integers by truncation.
template <class To, class From>
CK_DEVICE To convert(From x) {
  if constexpr (SAME<To, From>) {
    return x;
  } else if constexpr (IS_INDEX<From>) {
    return convert<To>(x.offset);
  } else if constexpr (IS_HALF<From>) {
    return convert<To>(to_float(x));
  } else if constexpr (IS_HALF<To> && !SAME<From, float>) {
    return convert<To>(sizeof(From) <= 2 ? float(x) : round_to_odd(double(x)));
  } else if constexpr (SAME<To, f16>) {
    return to_f16(x);
  } else if constexpr (SAME<To, bf16>) {
    return to_bf16(x);
  } else if constexpr (IS_FLOAT<From> && !IS_FLOAT<To> && !SAME<To, bool>) {
    return To(clamp_to<Conditional<SAME<To, u64>, u64, i64>>(x));
  } else {
    return To(x);
  }
}

template <class To, class From, int N>
CK_DEVICE Array<To, N> convert_all(const Array<From, N>& from) {
  Array<To, N> to;
  if constexpr (IS_HALF<To> && SAME<From, float> && N % 2 == 0) {
    Array<Array<To, 2>, N / 2> pairs;
    CK_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      if constexpr (SAME<To, f16>) {
        pairs[i] = to_f16(from[2 * i], from[2 * i + 1]);
      } else {
        pairs[i] = to_bf16(from[2 * i], from[2 * i + 1]);
      }
    }
    to = bit_cast<Array<To, N>>(pairs);
  } else {
    CK_UNROLL
    for (int i = 0; i < N; ++i) to[i] = convert<To>(from[i]);
  }
  return to;
}

// Applies a formula to each element of some arrays, and converts its values.
template <class Result, class Formula, int N, class... Values>
CK_DEVICE Array<Result, N> apply_formula(Formula formula, const Array<Values, N>&... inputs) {
  Array<decltype(formula(inputs[0]...)), N> values;
  CK_UNROLL
  for (int i = 0; i < N; ++i) values[i] = formula(inputs[i]...);
  return convert_all<Result>(values);
}

// Converts a formula's value. An integer result is rounded to nearest even, and saturates.
template <class To, class From>
CK_DEVICE To saturate(From x) {
  if constexpr (IS_FLOAT<From>) {
    return clamp_to<To>(math::rint(x));
  } else {
    return clamp_to<To>(x);
  }
}

}  // namespace ck
