// The reduction operators, which pooling and the norms use too. Each has these members:
//
//   Term, State               the type of an element, and of what is known about a set of elements
//   identity()                returns the state of no elements
//   lift(term, position)      returns the state of one element
//   combine<IN_ORDER>(a, b)   returns the state of both sets; IN_ORDER promises that a's positions come before b's
//   finalize(state, count)    returns the result
#pragma once
#include "core/convert.h"

namespace ck {

template <class T>
struct PlainOp {
  using Term = T;
  using State = T;
  static CK_DEVICE T lift(T term, u64) { return term; }
  static CK_DEVICE T finalize(T state, double) { return state; }
};

template <class T>
struct Sum : PlainOp<T> {
  static CK_DEVICE T identity() { return 0; }

  template <bool IN_ORDER>
  static CK_DEVICE T combine(T a, T b) {
    return Wrapping<T>(a) + Wrapping<T>(b);
  }
};

// With FAST_MATH, which is for 16-bit results, a vector of sums shares one division.
template <class T, bool FAST_MATH>
struct Mean : Sum<T> {
  using Real = Conditional<IS_FLOAT<T>, T, double>;
  static CK_DEVICE Real finalize(T total, double count) {
    return FAST_MATH ? Real(total) * (1 / Real(count)) : Real(total) / Real(count);
  }
};

template <class T>
struct Product : PlainOp<T> {
  static CK_DEVICE T identity() { return 1; }

  template <bool IN_ORDER>
  static CK_DEVICE T combine(T a, T b) {
    return Wrapping<T>(a) * Wrapping<T>(b);
  }
};

// A NaN wins if PROPAGATE_NAN. If not, it loses to every number, and is the result only of NaNs alone.
template <class T, bool LARGEST, bool PROPAGATE_NAN>
struct MinMax : PlainOp<T> {
  static CK_DEVICE T identity() {
    if constexpr (IS_FLOAT<T>) {
      return PROPAGATE_NAN ? (LARGEST ? -math::infinity() : math::infinity()) : math::not_a_number();
    } else {
      return clamp_to<T>(LARGEST ? -math::infinity() : math::infinity());
    }
  }

  static CK_DEVICE bool beats(T challenger, T holder) {
    const T must_be_number = PROPAGATE_NAN ? holder : challenger;
    return may_beat(challenger, holder) & (must_be_number == must_be_number);
  }

  // This takes one comparison, and is true of a NaN on either side.
  static CK_DEVICE bool may_beat(T challenger, T holder) {
    return !(LARGEST ? challenger <= holder : challenger >= holder);
  }

  template <bool IN_ORDER>
  static CK_DEVICE T combine(T a, T b) {
    if constexpr (PROPAGATE_NAN) return LARGEST ? math::maximum(a, b) : math::minimum(a, b);
    if constexpr (SAME<T, float>) return LARGEST ? math::fmax(a, b) : math::fmin(a, b);
    return beats(b, a) ? b : a;
  }
};

// Finds the minimum or maximum, and the first position at which it stands.
template <class Order_, class Position>
struct ArgMinMax {
  using Order = Order_;
  using Term = typename Order::Term;
  struct State {
    Term term;
    Position position;
  };

  static CK_DEVICE State identity() { return {Order::identity(), Position(-1)}; }
  static CK_DEVICE State lift(Term term, Position position) { return {term, position}; }
  static CK_DEVICE Term finalize(State state, double) { return state.term; }

  // Orders states from the best to the worst, which is the identity.
  static CK_DEVICE bool precedes(State a, State b) {
    return Order::beats(a.term, b.term) | ((a.position < b.position) & !Order::beats(b.term, a.term));
  }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    const bool b_wins_tie = !IN_ORDER & (b.position < a.position) & !Order::beats(a.term, b.term);
    const bool b_wins = Order::beats(b.term, a.term) | b_wins_tie;
    return {b_wins ? b.term : a.term, b_wins ? b.position : a.position};
  }

  // Selects each member on its own. ROCm 5.0's compiler would select between two structs through scratch memory.
  static CK_DEVICE State either(bool is_first, State first, State second) {
    return {is_first ? first.term : second.term, is_first ? first.position : second.position};
  }
};

// Computes the variance by Chan's parallel form of Welford's algorithm. The mean is kept as an offset from one of the
// terms, the pivot, so that no digits are lost when the mean is far larger than the spread.
template <class T>
struct Variance {
  using Term = T;
  struct State {
    T count, pivot, mean, squares;
  };

  static CK_DEVICE State identity() { return {}; }
  static CK_DEVICE State lift(T term, u64) { return {1, term, -T(0), -T(0)}; }  // adding -0 compiles to nothing

  static CK_DEVICE T finalize(State state, double count) {
    return (state.squares + (state.pivot - state.pivot)) / T(count);  // NaN for one infinite term, as for several
  }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    return blend(a, b, divide_by_count(b.count, a.count + b.count));
  }

  static CK_DEVICE T divide_by_count(T part, T count) {
    count = math::maximum(count, T(1));
    return SAME<T, float> ? part * fast_reciprocal(count) : part / count;
  }

  // `weight` is b's fraction of the terms.
  static CK_DEVICE State blend(State a, State b, T weight) {
    const T pivot = a.count == 0 ? b.pivot : a.pivot, shift = gap(a, b) * weight;
    return {a.count + b.count, pivot, a.mean + shift, a.squares + b.squares + gap(a, b) * (shift * a.count)};
  }

  // Returns how far b's mean lies above a's.
  static CK_DEVICE T gap(State a, State b) {
    if (a.count == 0) a.pivot = b.pivot;
    if (b.count == 0) b.pivot = a.pivot;
    return (b.pivot - a.pivot) + (b.mean + -a.mean);
  }
};

// Takes the mean from the variance's state.
template <class T>
struct WelfordMean : Variance<T> {
  static CK_DEVICE T finalize(typename Variance<T>::State state, double) { return state.pivot + state.mean; }
};

// Keeps the sum of exponentials relative to the largest term, so that none overflows. FAST_MATH is for 16-bit results.
template <class T, bool FAST_MATH>
struct LogSumExp {
  using Term = T;
  struct State {
    T largest, total;  // of exp(term - largest)
  };

  static CK_DEVICE State identity() { return {-math::infinity(), 0}; }
  static CK_DEVICE State lift(T term, u64) { return {term, 1}; }
  static CK_DEVICE T finalize(State state, double) { return state.largest + math::log(state.total); }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    const T gap = a.largest == b.largest ? 0 : -math::fabs(a.largest - b.largest);  // equal infinities have none
    const T weight = FAST_MATH ? fast_exp(gap) : math::exp(gap);
    const bool a_leads = a.largest > b.largest;
    return {math::maximum(a.largest, b.largest),
            (a_leads ? a.total : b.total) + (a_leads ? b.total : a.total) * weight};
  }
};

// Gives the sum of exp(term - largest) itself, in the same pass that finds the largest. An infinite one gives NaN.
template <class T, bool FAST_MATH>
struct SumExp : LogSumExp<T, FAST_MATH> {
  static CK_DEVICE T finalize(typename LogSumExp<T, FAST_MATH>::State state, double) {
    return state.total + (state.largest - state.largest);
  }
};

// All-reduces the values of that many neighbouring lanes, a power of two, by a butterfly of shuffles.
template <class ReduceOp, class T>
CK_DEVICE T reduce_lanes(T value, u32 lanes) {
  CK_UNROLL
  for (u32 mask = 1; mask < LANES; mask *= 2) {
    if (mask < lanes) value = ReduceOp::template combine<false>(value, shuffle_xor_words(value, mask));
  }
  return value;
}

// Reduces pairwise, which has a shorter dependency chain than a loop and is more accurate.
template <class ReduceOp, bool IN_ORDER, int N>
CK_DEVICE typename ReduceOp::State tree_reduce(const Array<typename ReduceOp::State, N>& states) {
  if constexpr (N == 1) {
    return states[0];
  } else {
    Array<typename ReduceOp::State, (N + 1) / 2> pairs;
    pairs[(N - 1) / 2] = states[N - 1];
    CK_UNROLL
    for (int i = 0; i < N / 2; ++i) pairs[i] = ReduceOp::template combine<IN_ORDER>(states[2 * i], states[2 * i + 1]);
    return tree_reduce<ReduceOp, IN_ORDER>(pairs);
  }
}

}  // namespace ck
