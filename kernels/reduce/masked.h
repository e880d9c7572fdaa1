// Reduces only the elements for which a mask is true. This has a source (reduce/io.h), and the operators that must then
// count their own terms. In place of the count, those operators are given what to add to it, which is minus `ddof`.
#pragma once
#include "reduce/io.h"

namespace ck {

template <class ReduceOp, class Elements, class Mask, int KEPT_RANK, int REDUCED_RANK>
struct Masked {
  struct Params {
    typename Elements::Params elements;
    Strided<KEPT_RANK + REDUCED_RANK> mask;
  };

  template <int N, class Index>
  static CK_DEVICE auto read(const Params& params, const Array<Index, KEPT_RANK>& kept,
                             const Array<Index, REDUCED_RANK>& reduced, Index peel) {
    const auto& mask = params.mask;
    const auto counts = Mask::template read<N>(mask, mask.offset(kept) + mask.template offset<KEPT_RANK>(reduced));
    auto states = Elements::template read<N>(params.elements, kept, reduced, peel);
    CK_UNROLL
    for (int i = 0; i < N; ++i) states[i] = counts[i] ? states[i] : ReduceOp::identity();
    return states;
  }
};

template <class T>
struct MaskedMean {
  using Term = T;
  struct State {
    T total, count;
  };

  static CK_DEVICE State identity() { return {}; }
  static CK_DEVICE State lift(T term, u64) { return {term, 1}; }
  static CK_DEVICE auto finalize(State state, double) { return Mean<T, false>::finalize(state.total, state.count); }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(State a, State b) {
    return {Sum<T>::template combine<IN_ORDER>(a.total, b.total), a.count + b.count};
  }
};

template <class T>
struct MaskedVariance : Variance<T> {
  static CK_DEVICE T finalize(typename Variance<T>::State state, double correction) {
    return Variance<T>::finalize(state, math::maximum(state.count + correction, 0.0));
  }
};

}  // namespace ck
