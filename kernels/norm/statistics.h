// The statistic that each operation needs of a row, and how it then scales the row. A statistic is a reduction operator
// (reduce/ops.h) with these further members:
//
//   of(values, count)          returns the state of the first `count` of a thread's values, which it may change
//   over_lanes(state, lanes)   all-reduces the states of that many neighbouring lanes, a power of two
//   Scale(own, whole, row)     turns each of those values into its result, given the thread's state and the row's
#pragma once
#include "norm/squares.h"

namespace ck {

template <class T, int N>
CK_DEVICE void fill_from(int first, Array<T, N>& values, T filler) {
  if (first == N) return;
  CK_UNROLL
  for (int i = 0; i < N; ++i) values[i] = i < first ? values[i] : filler;
}

// Online softmax: each thread takes exponentials relative to its own maximum, and rescales them once the row's is
// known.
template <class T, bool LOGARITHM, bool FAST_MATH>
struct Softmax {
  struct State {
    T largest, total;  // of exp(value - largest)
  };

  static CK_DEVICE State identity() { return {-math::infinity(), 0}; }

  template <int N>
  static CK_DEVICE State of(Array<T, N>& values, int count) {
    fill_from(count, values, identity().largest);
    const T largest = tree_reduce<Max, true>(values), base = finite(largest);
    return {largest,
            sum_of(values, [&](T& value) { return LOGARITHM ? exp(value - base) : value = exp(value - base); })};
  }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    const T largest = Max::template combine<false>(a.largest, b.largest);
    return {largest, a.total * exp(a.largest - finite(largest)) + b.total * exp(b.largest - finite(largest))};
  }

  static CK_DEVICE State over_lanes(State own, u32 lanes) {
    const T largest = reduce_lanes<Max>(own.largest, lanes);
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
  // The maximum may drop a NaN, which still reaches the total, and so every result.
  struct Max : PlainOp<T> {
    template <bool IN_ORDER>
    static CK_DEVICE T combine(T a, T b) {
      return SAME<T, float> ? fast_max(a, b) : math::maximum(a, b);
    }
  };

  // Values that are all masked count for nothing, unless the whole row is.
  static CK_DEVICE T finite(T largest) { return largest == -math::infinity() ? 0 : largest; }
  static CK_DEVICE T exp(T x) { return FAST_MATH ? fast_exp(x) : math::exp(x); }
};

// `Encoding` is from norm/squares.h.
template <class T, class Encoding>
struct LayerNorm : Variance<T> {
  using State = typename Variance<T>::State;
  using Variance<T>::divide_by_count;

  template <int N>
  static CK_DEVICE State of(Array<T, N>& values, int count) {
    const T pivot = values[0];
    CK_UNROLL
    for (T& value : values.items) value -= pivot;
    fill_from(count, values, T(0));
    const T mean = divide_by_count(sum_of(values, [](T value) { return value; }), T(count));
    fill_from(count, values, mean);
    return {T(count), pivot, mean, Encoding::of(values, mean)};
  }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    const T weight = divide_by_count(b.count, a.count + b.count);
    State both = Variance<T>::blend(a, b, weight);
    const auto between = Encoding::weighted(Variance<T>::gap(a, b), weight * a.count);
    both.squares = Encoding::encode(Encoding::decode(a.squares) + Encoding::decode(b.squares) + between);
    return both;
  }

  // The first lane's pivot serves all: no lane has terms unless that one has.
  static CK_DEVICE State over_lanes(State own, u32 lanes) {
    const T pivot = shuffle_xor_words(own.pivot, lane_index() & (lanes - 1)), own_mean = own.pivot - pivot + own.mean;
    const T count = reduce_lanes<Sum<T>>(own.count, lanes);
    const T mean = divide_by_count(reduce_lanes<Sum<T>>(own.count * own_mean, lanes), count), gap = own_mean - mean;
    const auto squares = Encoding::decode(own.squares) + Encoding::weighted(gap, own.count);
    return {count, pivot, mean, Encoding::over_lanes(squares, lanes)};
  }

  struct Scale {
    T mean, factor;  // the mean is relative to this thread's pivot, as its values are

    CK_DEVICE Scale(State own, State whole, RowParams row)
        : mean(whole.pivot - own.pivot + whole.mean), factor(Encoding::reciprocal_root_mean(whole.squares, row)) {}
    CK_DEVICE T operator()(T value) const { return (value - mean) * factor; }
  };
};

template <class T, class Encoding>
struct RmsNorm : Sum<T> {
  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, int count) {
    fill_from(count, values, T(0));
    return Encoding::of(values, T(0));
  }

  template <bool IN_ORDER>
  static CK_DEVICE T combine(T a, T b) {
    return Encoding::encode(Encoding::decode(a) + Encoding::decode(b));
  }

  static CK_DEVICE T over_lanes(T own, u32 lanes) { return Encoding::over_lanes(Encoding::decode(own), lanes); }

  struct Scale {
    T factor;

    CK_DEVICE Scale(T, T squares, RowParams row) : factor(Encoding::reciprocal_root_mean(squares, row)) {}
    CK_DEVICE T operator()(T value) const { return value * factor; }
  };
};

}  // namespace ck
