// What each operation must know of a row, and what it does with that. A statistic is a fold (reduce/folds.h) with:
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
template <class T, bool LOGARITHM, bool QUICK>
struct Softmax {
  struct State {
    T peak, total;  // of exp(value - peak)
  };

  static CK_DEVICE State none() { return {-math::infinity(), 0}; }

  template <int N>
  static CK_DEVICE State of(Array<T, N>& values, int count) {
    fill_from(count, values, none().peak);
    const T peak = merge_all<Extreme<T, true, true>, true>(values), base = finite(peak);
    return {peak, sum_of(values, [&](T& value) { return LOGARITHM ? exp(value - base) : value = exp(value - base); })};
  }

  template <bool IN_ORDER>
  static CK_DEVICE State merge(State a, State b) {
    const T peak = math::maximum(a.peak, b.peak);
    return {peak, a.total * exp(a.peak - finite(peak)) + b.total * exp(b.peak - finite(peak))};
  }

  static CK_DEVICE State over_lanes(State own, u32 lanes) {
    const T peak = fold_lanes<Extreme<T, true, true>>(own.peak, lanes);
    return {peak, fold_lanes<Total<T>>(own.total * exp(own.peak - finite(peak)), lanes)};
  }

  struct Scale {
    T peak, factor;

    CK_DEVICE Scale(State own, State whole, RowParams)
        : peak(whole.peak), factor(LOGARITHM ? math::log(whole.total) : exp(own.peak - peak) / whole.total) {}
    CK_DEVICE T operator()(T value) const { return LOGARITHM ? value - peak - factor : value * factor; }
  };

 private:
  // Values that are all masked count for nothing, unless the whole row is.
  static CK_DEVICE T finite(T peak) { return peak == -math::infinity() ? 0 : peak; }
  static CK_DEVICE T exp(T x) { return QUICK ? quick_exp(x) : math::exp(x); }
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
  static CK_DEVICE State merge(State a, State b) {
    const T weight = share(b.count, a.count + b.count);
    State both = Variance<T>::blend(a, b, weight);
    const auto between = Keeping::weighted(Variance<T>::gap(a, b), weight * a.count);
    both.squares = Keeping::kept(Keeping::sum(a.squares) + Keeping::sum(b.squares) + between);
    return both;
  }

  // The first lane's pivot serves all: no lane has terms unless that one has.
  static CK_DEVICE State over_lanes(State own, u32 lanes) {
    const T pivot = exchange(own.pivot, lane_index() & (lanes - 1)), own_mean = own.pivot - pivot + own.mean;
    const T count = fold_lanes<Total<T>>(own.count, lanes);
    const T mean = share(fold_lanes<Total<T>>(own.count * own_mean, lanes), count), gap = own_mean - mean;
    const auto squares = Keeping::sum(own.squares) + Keeping::weighted(gap, own.count);
    return {count, pivot, mean, Keeping::over_lanes(squares, lanes)};
  }

  static CK_DEVICE T share(T part, T count) {
    count = math::maximum(count, T(1));
    return SAME<T, float> ? part * quick_reciprocal(count) : part / count;
  }

  struct Scale {
    T mean, factor;  // the mean is relative to this thread's pivot, as its values are

    CK_DEVICE Scale(State own, State whole, RowParams row)
        : mean(whole.pivot - own.pivot + whole.mean), factor(Keeping::reciprocal_root_mean(whole.squares, row)) {}
    CK_DEVICE T operator()(T value) const { return (value - mean) * factor; }
  };
};

template <class T, class Keeping>
struct RmsNorm : Total<T> {
  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, int count) {
    fill_from(count, values, T(0));
    return Keeping::of(values, T(0));
  }

  template <bool IN_ORDER>
  static CK_DEVICE T merge(T a, T b) {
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
