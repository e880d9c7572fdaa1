// What each operation must know of a row, and what it does with that. A statistic is a fold (reduce/folds.h) with:
//
//   of(values, count)          the state of the first `count` of a thread's values, which it may change
//   Scale(own, whole, row)     made from that state and the row's, it turns each of those values into its result
#pragma once
#include "reduce/folds.h"

namespace ck {

struct RowParams {
  double length, epsilon;
};

// A fold of the first `count` of term(0), term(1) and so on.
template <class Fold, int N, class Term>
CK_DEVICE typename Fold::State fold_first(int count, Term term) {
  Array<typename Fold::State, N> terms;
  CK_UNROLL
  for (int i = 0; i < N; ++i) terms[i] = term(i);
  if (count < N) {
    CK_UNROLL
    for (int i = 0; i < N; ++i) terms[i] = i < count ? terms[i] : Fold::none();
  }
  return merge_all<Fold, true>(terms);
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
    const T peak = fold_first<Extreme<T, true, true>, N>(count, [&](int i) { return values[i]; }), base = finite(peak);
    return {peak, fold_first<Total<T>, N>(count, [&](int i) {
              const T power = exp(values[i] - base);
              if (!LOGARITHM) values[i] = power;
              return power;
            })};
  }

  template <bool IN_ORDER>
  static CK_DEVICE State merge(State a, State b) {
    const T peak = math::maximum(a.peak, b.peak);
    return {peak, a.total * exp(a.peak - finite(peak)) + b.total * exp(b.peak - finite(peak))};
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

template <class T>
struct LayerNorm : Variance<T> {
  using State = typename Variance<T>::State;

  template <int N>
  static CK_DEVICE State of(Array<T, N>& values, int count) {
    const T pivot = values[0];
    CK_UNROLL
    for (T& value : values.items) value -= pivot;
    const T mean = fold_first<Total<T>, N>(count, [&](int i) { return values[i]; }) / T(count ? count : 1);
    const auto square = [&](int i) { return (values[i] - mean) * (values[i] - mean); };
    return {T(count), pivot, mean, fold_first<Total<T>, N>(count, square)};
  }

  struct Scale {
    T mean, factor;  // the mean is relative to this thread's pivot, as its values are

    CK_DEVICE Scale(State own, State whole, RowParams row)
        : mean(whole.pivot - own.pivot + whole.mean),
          factor(1 / math::sqrt(whole.squares / T(row.length) + T(row.epsilon))) {}
    CK_DEVICE T operator()(T value) const { return (value - mean) * factor; }
  };
};

template <class T>
struct RmsNorm : Total<T> {
  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, int count) {
    return fold_first<Total<T>, N>(count, [&](int i) { return values[i] * values[i]; });
  }

  struct Scale {
    T factor;

    CK_DEVICE Scale(T, T squares, RowParams row) : factor(1 / math::sqrt(squares / T(row.length) + T(row.epsilon))) {}
    CK_DEVICE T operator()(T value) const { return value * factor; }
  };
};

}  // namespace ck
