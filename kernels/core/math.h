// The functions that formulas call, with NumPy's results for NaNs, signs and zero divisors.
#pragma once
#include "arch/arch.h"

namespace ck::math {

#define CK_UNARY(name)                                          \
  CK_DEVICE float name(float x) { return CK_LIBM(name##f)(x); } \
  CK_DEVICE double name(double x) { return CK_LIBM(name)(x); }
#define CK_BINARY(name)                                                     \
  CK_DEVICE float name(float x, float y) { return CK_LIBM(name##f)(x, y); } \
  CK_DEVICE double name(double x, double y) { return CK_LIBM(name)(x, y); }

// clang-format off
CK_UNARY(exp) CK_UNARY(exp2) CK_UNARY(expm1) CK_UNARY(log) CK_UNARY(log2) CK_UNARY(log10) CK_UNARY(log1p)
CK_UNARY(sin) CK_UNARY(cos) CK_UNARY(tan) CK_UNARY(asin) CK_UNARY(acos) CK_UNARY(atan)
CK_UNARY(sinh) CK_UNARY(cosh) CK_UNARY(tanh) CK_UNARY(asinh) CK_UNARY(acosh) CK_UNARY(atanh)
CK_UNARY(sqrt) CK_UNARY(cbrt) CK_UNARY(erf) CK_UNARY(erfc)
CK_UNARY(fabs) CK_UNARY(floor) CK_UNARY(ceil) CK_UNARY(trunc) CK_UNARY(rint)
CK_BINARY(pow) CK_BINARY(atan2) CK_BINARY(hypot) CK_BINARY(fmod) CK_BINARY(copysign) CK_BINARY(fmin) CK_BINARY(fmax)
#undef CK_UNARY
#undef CK_BINARY

CK_DEVICE float infinity() { return bit_cast<float>(0x7F800000u); }
// clang-format on
CK_DEVICE float not_a_number() { return bit_cast<float>(0x7FC00000u); }

template <class T>
CK_DEVICE T maximum(T x, T y) {
  return x > y || x != x ? x : y;
}

template <class T>
CK_DEVICE T minimum(T x, T y) {
  return x < y || x != x ? x : y;
}

CK_DEVICE float maximum(float x, float y) { return larger_or_nan(x, y); }
CK_DEVICE float minimum(float x, float y) { return smaller_or_nan(x, y); }

template <class T>
CK_DEVICE T absolute(T x) {
  if constexpr (IS_FLOAT<T>) {
    return fabs(x);
  } else {
    return x > T(0) ? x : T(0 - u64(x));
  }
}

template <class T>
CK_DEVICE T sign(T x) {
  return x > T(0) ? T(1) : x == T(0) ? T(0) : x != x ? x : T(-1);
}

// Returns x to the power -0.5, which is positive even at -0.
CK_DEVICE double reciprocal_sqrt(double x) { return fabs(1 / sqrt(x)); }
CK_DEVICE float reciprocal_sqrt(float x) {
  const bool is_tiny = x < 0x1p-126f;
  return fabs(fast_rsqrt(is_tiny ? x * 0x1p24f : x)) * (is_tiny ? 0x1p12f : 1);
}

// Divides by a value that many elements share, so that the compiler takes its reciprocal once. A step of Newton's
// method makes the quotient exact wherever it can be, unless it is tiny. The divisor must not be a subnormal float.
CK_DEVICE float divide_by_shared(float x, float divisor) {
  const float reciprocal = 1 / divisor, first = x * reciprocal;
  const float second = CK_LIBM(fmaf)(CK_LIBM(fmaf)(-first, divisor, x), reciprocal, first);
  return fabs(second) > 0 ? second : first;  // which has the right infinities and zeros
}

// The same for any divisor. A subnormal one has no reciprocal, so it is scaled.
CK_DEVICE float divide_by_any_shared(float x, float divisor) {
  const float scale = fabs(divisor) < 0x1p-100f ? 0x1p64f : 1;
  return divide_by_shared(x * scale, divisor * scale);
}

// The remainder with the dividend's sign.
template <class T>
CK_DEVICE T truncated_remainder(T x, T y) {
  if constexpr (IS_FLOAT<T>) {
    return fmod(x, y);
  } else {
    return y == 0 || (y < 1 && y == T(-1)) ? 0 : x % y;  // the least integer over -1 would trap
  }
}

template <class T>
CK_DEVICE bool has_wrong_sign(T remainder, T divisor) {
  return remainder != 0 && (remainder > 0) != (divisor > 0);
}

// The remainder with the divisor's sign.
template <class T>
CK_DEVICE T floored_remainder(T x, T y) {
  const T rest = truncated_remainder(x, y);
  return has_wrong_sign(rest, y) ? rest + y : rest;
}

template <class T>
CK_DEVICE T floor_divide(T x, T y) {
  const T rest = truncated_remainder(x, y);
  if constexpr (IS_FLOAT<T>) {
    return y == 0 ? x / y : rint((x - rest) / y) - T(has_wrong_sign(rest, y));
  } else {
    return y == 0 ? 0 : y < 1 && y == T(-1) ? T(0 - u64(x)) : x / y - has_wrong_sign(rest, y);
  }
}

// An integer's negative power is truncated toward zero.
template <class T>
CK_DEVICE T power(T x, T y) {
  if constexpr (IS_FLOAT<T>) {
    return pow(x, y);
  } else {
    if (y < 1 && y != 0 && absolute(x) != 1) return 0;
    u64 product = 1;
    for (u64 base = x, exponent = y; exponent; exponent /= 2, base *= base) product *= exponent % 2 ? base : 1;
    return product;
  }
}

template <class T>
CK_DEVICE T shift_left(T x, T y) {
  return u64(y) < 64 ? T(u64(x) << y) : 0;
}

template <class T>
CK_DEVICE T shift_right(T x, T y) {
  return u64(y) < 64 ? x >> y : x >> 63 >> 1;
}

template <class T>
CK_DEVICE T logaddexp(T x, T y) {
  return maximum(x, y) + log1p(x == y ? T(1) : exp(-fabs(x - y)));
}

template <class T>
CK_DEVICE T gcd(T x, T y) {
  u64 a = absolute(x), b = absolute(y);
  for (u64 rest = 0; b; a = b, b = rest) rest = a % b;
  return a;
}

template <class T>
CK_DEVICE T count_bits(T x) {
  T count = 0;
  for (u64 bits = absolute(x); bits; bits &= bits - 1) ++count;
  return count;
}

// The modified Bessel function of order 0, from its power series, whose terms are all positive.
template <class T>
CK_DEVICE T i0(T x) {
  T sum = 1;
  for (T k = 1, term = x * x / 4; sum + term != sum && sum == sum; ++k, term *= x * x / (4 * k * k)) sum += term;
  return sum;
}

// This tanh is for 16-bit values. It errs by less than 2^-21, and by less than 2^-14 of its value, and it takes seven
// instructions where `tanh` takes sixteen.
CK_DEVICE float tanh_16_bit(float x) {
  constexpr float LINEAR_BELOW = 0.008f;  // where the other form would lose more digits than x^3 / 3 is worth
  const float away_from_zero = 1 - 2 * fast_reciprocal(1 + fast_exp2(2 * LOG2_E * x));
  return fabs(x) < LINEAR_BELOW ? x : away_from_zero;
}

// The activations. FAST_MATH ones, for 16-bit and 8-bit results, may err by 2^-10 * max(1, |x|).

// x * sigmoid(2 t), in a form that neither overflows, underflows early nor cancels.
template <bool FAST_MATH, class T>
CK_DEVICE T gate(T x, T t) {
  if constexpr (FAST_MATH && SAME<T, float>) {
    return fast_gate(x, t);
  } else {
    const T root = exp(-fabs(t)), whole = 1 + root * root;
    if constexpr (SAME<T, float>) x *= fast_reciprocal(whole);
    if constexpr (!SAME<T, float>) x /= whole;
    return t < 0 ? x * root * root : x;
  }
}

template <bool FAST_MATH, class T>
CK_DEVICE T sigmoid(T x) {
  return gate<FAST_MATH>(T(1), T(0.5) * x);
}

template <bool FAST_MATH, class T>
CK_DEVICE T silu(T x) {
  return gate<FAST_MATH>(x, T(0.5) * x);
}

template <bool FAST_MATH, class T>
CK_DEVICE T fast_gelu(T x) {
  constexpr double ROOT_TWO_OVER_PI = 0.7978845608028654, CUBIC = 0.044715;
  return gate<FAST_MATH>(x, x * (T(ROOT_TWO_OVER_PI) + T(ROOT_TWO_OVER_PI * CUBIC) * (x * x)));
}

template <class T>
CK_DEVICE T gelu(T x) {
  constexpr double ROOT_HALF = 0.7071067811865476;
  return T(0.5) * x * erfc(T(-ROOT_HALF) * x);
}

}  // namespace ck::math
