// What each operation must know of a row, and what it does with that. A statistic is a fold (reduce/ops.h) with:
//
//   of(values, count)          the state of the first `count` of a thread's values, which it may change
//   over_lanes(state, lanes)   the merged state of that many neighbouring lanes, a power of two, in each of them
//   Scale(own, whole, row)     made from that state and the row's, it turns each of those values into its result
#pragma once
#include "norm/squares.h"

namespace ck {

template <class T, int N>
CK_DEVICE void fill_from(int first, Array<T, N>& values, T filler) {
  if (first == N) return;
  CK_UNROLL
  for (int i = 0; i < N; ++i) values[i] = i < first ? values[i] : filler;
}

// Each thread takes exponentials relative to its own peak, once, and rescales them when the row's is known.
template <class T, bool LOGARITHM, bool FAST_MATH>
struct Softmax {
  struct State {
    T largest, total;  // of exp(value - peak)
  };

  static CK_DEVICE State identity() { return {-math::infinity(), 0}; }

  template <int N>
  static CK_DEVICE State of(Array<T, N>& values, int count) {
    fill_from(count, values, identity().largest);
    const T largest = tree_reduce<MinMax<T, true, true>, true>(values), base = finite(largest);
    return {largest,
            sum_of(values, [&](T& value) { return LOGARITHM ? exp(value - base) : value = exp(value - base); })};
  }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    const T largest = math::maximum(a.largest, b.largest);
    return {largest, a.total * exp(a.largest - finite(largest)) + b.total * exp(b.largest - finite(largest))};
  }

  static CK_DEVICE State over_lanes(State own, u32 lanes) {
    const T largest = reduce_lanes<MinMax<T, true, true>>(own.largest, lanes);
    return {largest, reduce_lanes<Sum<T>>(own.total * exp(own.largest - finite(largest)), lanes)};
  }

  struct Scale {
    T largest, factor;

    CK_DEVICE Scale(State own, State whole, RowParams)
        : largest(whole.largest),
          factor(LOGARITHM ? math::log(whole.total) : exp(own.largest - largest) / whole.total) {}
    CK_DEVICE T operator()(T value) const { return LOGARITHM ? value - largest - factor : value * factor; }
  };

 private:
  // Values that are all masked count for nothing, unless the whole row is.
  static CK_DEVICE T finite(T largest) { return largest == -math::infinity() ? 0 : largest; }
  static CK_DEVICE T exp(T x) { return FAST_MATH ? fast_exp(x) : math::exp(x); }
};

// `Keeping` is from norm/squares.h.
template <class T, class Keeping>
struct LayerNorm : Variance<T> {
  using State = typename Variance<T>::State;

  template <int N>
  static CK_DEVICE State of(Array<T, N>& values, int count) {
    const T pivot = values[0];
    CK_UNROLL
    for (T& value : values.items) value -= pivot;
    fill_from(count, values, T(0));
    const T mean = share(sum_of(values, [](T value) { return value; }), T(count));
    fill_from(count, values, mean);
    return {T(count), pivot, mean, Keeping::of(values, mean)};
  }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    const T weight = share(b.count, a.count + b.count);
    State both = Variance<T>::blend(a, b, weight);
    const auto between = Keeping::weighted(Variance<T>::gap(a, b), weight * a.count);
    both.squares = Keeping::kept(Keeping::sum(a.squares) + Keeping::sum(b.squares) + between);
    return both;
  }

  // The first lane's pivot serves all: no lane has terms unless that one has.
  static CK_DEVICE State over_lanes(State own, u32 lanes) {
    const T pivot = shuffle_xor_words(own.pivot, lane_index() & (lanes - 1)), own_mean = own.pivot - pivot + own.mean;
    const T count = reduce_lanes<Sum<T>>(own.count, lanes);
    const T mean = share(reduce_lanes<Sum<T>>(own.count * own_mean, lanes), count), gap = own_mean - mean;
    const auto squares = Keeping::sum(own.squares) + Keeping::weighted(gap, own.count);
    return {count, pivot, mean, Keeping::over_lanes(squares, lanes)};
  }

  static CK_DEVICE T share(T part, T count) {
    count = math::maximum(count, T(1));
    return SAME<T, float> ? part * fast_reciprocal(count) : part / count;
  }

  struct Scale {
    T mean, factor;  // the mean is relative to this thread's pivot, as its values are

    CK_DEVICE Scale(State own, State whole, RowParams row)
        : mean(whole.pivot - own.pivot + whole.mean), factor(Keeping::reciprocal_root_mean(whole.squares, row)) {}
    CK_DEVICE T operator()(T value) const { return (value - mean) * factor; }
  };
};

template <class T, class Keeping>
struct RmsNorm : Sum<T> {
  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, int count) {
    fill_from(count, values, T(0));
    return Keeping::of(values, T(0));
  }

  template <bool IN_ORDER>
  static CK_DEVICE T combine(T a, T b) {
    return Keeping::kept(Keeping::sum(a) + Keeping::sum(b));
  }

  static CK_DEVICE T over_lanes(T own, u32 lanes) { return Keeping::over_lanes(Keeping::sum(own), lanes); }

  struct Scale {
    T factor;

    CK_DEVICE Scale(T, T squares, RowParams row) : factor(Keeping::reciprocal_root_mean(squares, row)) {}
    CK_DEVICE T operator()(T value) const { return value * factor; }
  };
};

}  // namespace ck
