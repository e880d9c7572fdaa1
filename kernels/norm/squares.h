// Two ways for a row's statistic to keep a sum of squares in one number. Each has:
//
//   Sum                          the form in which sums are added
//   kept(sum), sum(kept)         the conversions between the two
//   weighted(x, weight)          the Sum of weight * x^2
//   exchanged(sum, mask)         another lane's Sum
//   of(values, centre)           the kept sum of (value - centre)^2
//   reciprocal_root_mean(kept)   the factor that normalises the row
#pragma once
#include "reduce/norms.h"

namespace ck {

struct RowParams {
  double reciprocal_length, epsilon, root_reciprocal_length, root_epsilon;
};

// The sum of term(value), in a few chains, which need fewer registers than a tree.
template <class T, int N, class Term>
CK_DEVICE T sum_of(Array<T, N>& values, Term term) {
  constexpr int CHAINS = lesser(N, 4);
  Array<T, CHAINS> sums = repeat<CHAINS>(-T(0));
  CK_UNROLL
  for (int i = 0; i < N; ++i) sums[i % CHAINS] += term(values[i]);
  return merge_all<Total<T>, true>(sums);
}

// The sum itself, for elements whose squares cannot leave T's range.
template <class T>
struct AsSum {
  using Sum = T;

  static CK_DEVICE T kept(T sum) { return sum; }
  static CK_DEVICE T sum(T kept) { return kept; }
  static CK_DEVICE T weighted(T x, T weight) { return weight * x * x; }
  static CK_DEVICE T exchanged(T sum, u32 mask) { return exchange(sum, mask); }

  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, T centre) {
    return sum_of(values, [&](T value) { return (value - centre) * (value - centre); });
  }

  static CK_DEVICE T reciprocal_root_mean(T kept, RowParams row) {
    return 1 / math::sqrt(kept * T(row.reciprocal_length) + T(row.epsilon));
  }
};

// The sum itself if it is in T's range, as it nearly always is. If not, minus its root, which is in range whenever the
// row's 2-norm is.
template <class T>
struct AsSumOrRoot {
  using Sum = Squares<T>;

  static CK_DEVICE T kept(Sum sum) { return Sum::is_accurate(sum.plain) ? sum.plain : -sum.root(); }
  static CK_DEVICE Sum sum(T kept) { return kept > 0 ? Sum{kept, kept * Sum::SHRINK * Sum::SHRINK} : Sum::of(kept); }
  static CK_DEVICE Sum weighted(T x, T weight) { return Sum::of(weight == 0 ? 0 : x) * weight; }

  static CK_DEVICE Sum exchanged(Sum sum, u32 mask) {
    return {exchange(sum.plain, mask), exchange(sum.shrunk, mask), exchange(sum.grown, mask)};
  }

  // The rare second pass scales before it subtracts. If it used the first pass's differences, they would spill.
  template <int N>
  static CK_DEVICE T of(Array<T, N>& values, T centre) {
    const T plain = AsSum<T>::of(values, centre);
    if (Sum::is_accurate(plain)) return plain;
    const T scale = plain < 1 ? Sum::GROW : Sum::SHRINK, back = plain < 1 ? 1 / Sum::GROW : 1 / Sum::SHRINK;
    const auto scaled = [&](T value) { return value * scale - centre * scale; };
    return -math::sqrt(sum_of(values, [&](T value) { return scaled(value) * scaled(value); })) * back;
  }

  static CK_DEVICE T reciprocal_root_mean(T kept, RowParams row) {
    if (kept > 0) return AsSum<T>::reciprocal_root_mean(kept, row);
    return 1 / math::hypot(kept * T(row.root_reciprocal_length), T(row.root_epsilon));
  }
};

// The kept total of that many neighbouring lanes' sums, in each of them.
template <class Keeping>
CK_DEVICE auto squares_over_lanes(typename Keeping::Sum sum, u32 lanes) {
  CK_UNROLL
  for (u32 mask = 1; mask < LANES; mask *= 2) {
    if (mask < lanes) sum = sum + Keeping::exchanged(sum, mask);
  }
  return Keeping::kept(sum);
}

}  // namespace ck
