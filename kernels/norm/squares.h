// Two encodings in which a row's statistic keeps a sum of squares in one number. Each has these members:
//
//   Partial                         the type in which sums are added
//   encode(sum), decode(encoded)    convert between that type and the one number
//   weighted(x, weight)             returns the Partial of weight * x^2
//   over_lanes(sum, lanes)          all-reduces the sums of that many neighbouring lanes, and encodes the total
//   of(values, centre)              returns the encoded sum of (value - centre)^2
//   reciprocal_root_mean(encoded)   returns the factor that normalises the row
#pragma once
#include "reduce/norms.h"

namespace ck {

struct RowParams {
  double reciprocal_length, epsilon, root_reciprocal_length, root_epsilon;
};

// Sums term(value) in a few independent chains, which need fewer registers than a tree.
template <class T, int N, class Term>
CK_DEVICE T sum_of(Array<T, N>& values, Term term) {
  constexpr int CHAINS = min(N, 4);
  Array<T, CHAINS> sums = repeat<CHAINS>(-T(0));
  CK_UNROLL
  for (int i = 0; i < N; ++i) sums[i % CHAINS] += term(values[i]);
  return tree_reduce<Sum<T>, true>(sums);
}

// Keeps the sum itself. This serves elements whose squares cannot leave T's range.
template <class T>
struct AsSum {
  using Partial = T;

  static CK_DEVICE T encode(T sum) { return sum; }
  static CK_DEVICE T decode(T encoded) { return encoded; }
  static CK_DEVICE T weighted(T x, T weight) { return weight * x * x; }
  static CK_DEVICE T over_lanes(T sum, u32 lanes) { return reduce_lanes<Sum<T>>(sum, lanes); }

  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, T centre) {
    return sum_of(values, [&](T value) { return (value - centre) * (value - centre); });
  }

  static CK_DEVICE T reciprocal_root_mean(T encoded, RowParams row) {
    return 1 / math::sqrt(encoded * T(row.reciprocal_length) + T(row.epsilon));
  }
};

// Keeps the sum itself if it is in T's range, as it nearly always is. Otherwise it keeps minus the sum's root, which is
// in range whenever the row's 2-norm is.
template <class T>
struct AsSumOrRoot {
  using Partial = Squares<T>;

  static CK_DEVICE T encode(Partial sum) { return Partial::is_accurate(sum.plain) ? sum.plain : -sum.root(); }
  static CK_DEVICE Partial decode(T encoded) {
    return encoded > 0 ? Partial{encoded, encoded * Partial::SHRINK * Partial::SHRINK} : Partial::of(encoded);
  }
  static CK_DEVICE Partial weighted(T x, T weight) { return Partial::of(weight == 0 ? 0 : x) * weight; }

  // Every lane of a wave must take part in a shuffle, so all its rows add the scaled sums if one of them needs to.
  static CK_DEVICE T over_lanes(Partial sum, u32 lanes) {
    const auto total = [&](T part) { return AsSum<T>::over_lanes(part, lanes); };
    const T plain = total(sum.plain);
    if (in_all_lanes(Partial::is_accurate(plain))) return plain;
    return encode({plain, total(sum.shrunk), total(sum.grown)});
  }

  // The rare second pass scales before it subtracts. If it used the first pass's differences, they would spill.
  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, T centre) {
    const T plain = AsSum<T>::of(values, centre);
    if (Partial::is_accurate(plain)) return plain;
    const T scale = plain < 1 ? Partial::GROW : Partial::SHRINK,
            back = plain < 1 ? 1 / Partial::GROW : 1 / Partial::SHRINK;
    const auto scaled = [&](T value) { return value * scale - centre * scale; };
    return -math::sqrt(sum_of(values, [&](T value) { return scaled(value) * scaled(value); })) * back;
  }

  static CK_DEVICE T reciprocal_root_mean(T encoded, RowParams row) {
    if (encoded > 0) return AsSum<T>::reciprocal_root_mean(encoded, row);
    const T root_mean = math::fabs(encoded) * T(row.root_reciprocal_length), root_epsilon = row.root_epsilon;
    const T larger = math::maximum(root_mean, root_epsilon), ratio = math::minimum(root_mean, root_epsilon) / larger;
    return 1 / (larger * math::sqrt(1 + ratio * ratio));
  }
};

}  // namespace ck
