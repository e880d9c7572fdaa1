// Operators (reduce/ops.h) for norms whose powers may leave the range of a float, although the norm itself does not.
#pragma once
#include "reduce/ops.h"

namespace ck {

// A sum of squares at three scales, as in Blue's algorithm. One of them has neither overflowed nor underflowed.
template <class T>
struct Squares {
  static constexpr bool IS_SINGLE = SAME<T, float>;
  static constexpr T SHRINK = IS_SINGLE ? 0x1p-80 : 0x1p-600, GROW = IS_SINGLE ? 0x1p90 : 0x1p600;
  static constexpr T LEAST_ACCURATE = IS_SINGLE ? 0x1p-60 : 0x1p-900;  // a smaller sum may have lost terms

  T plain, shrunk, grown, padding;

  static CK_DEVICE Squares of(T x) { return {x * x, (x * SHRINK) * (x * SHRINK), (x * GROW) * (x * GROW)}; }
  static CK_DEVICE bool is_accurate(T sum) { return sum >= LEAST_ACCURATE && sum < math::infinity(); }

  CK_DEVICE Squares operator+(Squares b) const { return {plain + b.plain, shrunk + b.shrunk, grown + b.grown}; }
  CK_DEVICE Squares operator*(T weight) const { return {plain * weight, shrunk * weight, grown * weight}; }

  CK_DEVICE T root() const {
    const bool is_small = plain < LEAST_ACCURATE, is_large = plain == math::infinity();
    return math::sqrt(is_small ? grown : is_large ? shrunk : plain) * (is_small ? 1 / GROW : is_large ? 1 / SHRINK : 1);
  }
};

template <class T>
struct TwoNorm {
  using Term = T;
  using State = Squares<T>;

  static CK_DEVICE State identity() { return {}; }
  static CK_DEVICE State lift(T term, u64) { return State::of(term); }
  static CK_DEVICE T finalize(State state, double) { return state.root(); }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    return a + b;
  }
};

// A norm of any other order, which is given as the bits of a double. The powers are summed relative to the largest.
template <class T, u64 ORDER_BITS>
struct PowerNorm {
  using Term = T;
  struct State {
    T largest, total;  // the size with the largest power, and the sum of (size / largest)^order
  };

  static CK_DEVICE State identity() { return {order() > 0 ? 0 : math::infinity(), 0}; }
  static CK_DEVICE State lift(T term, u64) { return {math::fabs(term), 1}; }
  static CK_DEVICE T finalize(State state, double) { return state.largest * math::pow(state.total, T(1 / order())); }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    const bool a_leads = (a.largest > b.largest) == (order() > 0);
    const State leader = a_leads ? a : b, other = a_leads ? b : a;
    return {leader.largest,
            leader.total + other.total * (a.largest == b.largest ? 1 : raised(other.largest / leader.largest))};
  }

 private:
  static CK_DEVICE double order() { return bit_cast<double>(ORDER_BITS); }

  static CK_DEVICE T raised(T x) {
    return order() == 3 ? x * x * x : order() == 4 ? (x * x) * (x * x) : math::pow(x, T(order()));
  }
};

}  // namespace ck
