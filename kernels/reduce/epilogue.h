// The epilogue of the memory-bound kernels, which turns a vector of finished states into results.
#pragma once
#include "core/strided.h"

namespace ck {

// Stands in place of the accessor of an output that the caller has not asked for.
struct Unwanted {
  using Narrow = Unwanted;
};

// The reduced values go through the formula to one output, and their positions to another. `count` is what a mean is
// divided by. If the formula has several accumulators, the `further` ones come before its operands.
template <class ReduceOp, class Formula, int RANK, class Values, class Positions, class... Operands>
struct Epilogue {
  using Result = Values;
  using Narrow = Epilogue<ReduceOp, Formula, RANK, typename Values::Narrow, typename Positions::Narrow,
                          typename Operands::Narrow...>;

  struct Params {
    Strided<RANK> values, positions;
    Strided<RANK> operands[sizeof...(Operands) + 1];  // one is spare, as no array may be empty
  };

  template <class AnyParams, class Index, int N, class... Further>
  static CK_DEVICE auto finish(const AnyParams& params, const Array<Index, RANK>& at,
                               const Array<typename ReduceOp::State, N>& states, double count,
                               const Further&... further) {
    Array<typename Values::Value, N> values;
    CK_UNROLL
    for (int i = 0; i < N; ++i) values[i] = convert<typename Values::Value>(ReduceOp::finalize(states[i], count));
    const auto& tensors = params.operands;
    return apply_formula<typename Values::Stored>(
        Formula{}, values, further...,
        Operands::template read<N>(tensors[Operands::INDEX], tensors[Operands::INDEX].offset(at))...);
  }

  template <class AnyParams, class Index, int N>
  static CK_DEVICE void put(const AnyParams& params, const Array<Index, RANK>& at,
                            const Array<typename ReduceOp::State, N>& states, double count) {
    if constexpr (!SAME<Values, Unwanted>) {
      Values::write(params.values, params.values.offset(at), finish(params, at, states, count));
    }
    if constexpr (!SAME<Positions, Unwanted>) {
      Array<i64, N> positions;
      CK_UNROLL
      for (int i = 0; i < N; ++i)
        positions[i] = states[i].position == ReduceOp::identity().position ? -1 : i64(states[i].position);
      Positions::write(params.positions, params.positions.offset(at), positions);
    }
  }
};

}  // namespace ck
