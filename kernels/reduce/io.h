// The sources from which the reduction kernel reads states, and the sinks to which it writes them.
//
// A source has Params, and read<N>(), which returns the states of one vector. A sink has Params and put().
#pragma once
#include "reduce/ops.h"
#include "reduce/epilogue.h"

namespace ck {

// Reads the input's elements through a formula with its operands. Tensors list the kept axes, then the reduced ones.
template <class ReduceOp, class Formula, int KEPT_RANK, int REDUCED_RANK, class... Accessors>
struct FromElements {
  using Narrow = FromElements<ReduceOp, Formula, KEPT_RANK, REDUCED_RANK, typename Accessors::Narrow...>;

  struct Params {
    Strided<KEPT_RANK + REDUCED_RANK> tensors[sizeof...(Accessors)];
    Strided<REDUCED_RANK> positions;  // no data: its offsets are the row-major positions
  };

  // The vector starts `peel` elements after the item.
  template <int N, class AnyParams, class Index>
  static CK_DEVICE auto read(const AnyParams& params, const Array<Index, KEPT_RANK>& kept,
                             const Array<Index, REDUCED_RANK>& reduced, Index peel) {
    const auto offset = [&](const auto& tensor) -> Offset {
      return tensor.offset(kept) + tensor.template offset<KEPT_RANK>(reduced) + Offset(peel) * Offset(tensor.step);
    };
    const auto& tensors = params.tensors;
    const auto terms = apply_formula<typename ReduceOp::Term>(
        Formula{}, Accessors::template read<N>(tensors[Accessors::INDEX], offset(tensors[Accessors::INDEX]))...);
    Array<typename ReduceOp::State, N> states;
    CK_UNROLL
    for (int i = 0; i < N; ++i) {
      states[i] = ReduceOp::lift(terms[i], params.positions.offset(reduced) + (peel + i) * params.positions.step);
    }
    return states;
  }
};

// Reads the partial results of an earlier launch. The one reduced axis counts that launch's splits.
template <class Partials, int KEPT_RANK>
struct FromPartials {
  struct Params {
    Strided<KEPT_RANK + 1> tensor;
  };

  template <int N, class Index>
  static CK_DEVICE auto read(const Params& params, const Array<Index, KEPT_RANK>& kept, const Array<Index, 1>& split,
                             Index) {
    const auto& tensor = params.tensor;
    return Partials::template read<N>(tensor, tensor.offset(kept) + tensor.template offset<KEPT_RANK>(split));
  }
};

template <class Partials, int KEPT_RANK>
struct ToPartials {
  struct Params {
    Strided<KEPT_RANK + 1> tensor;
  };

  template <class Index, class States>
  static CK_DEVICE void put(const Params& params, const Array<Index, KEPT_RANK>& at, Index split,
                            const States& states) {
    const auto& tensor = params.tensor;
    Partials::write(tensor, tensor.offset(at) + i64(split) * tensor.strides[KEPT_RANK], states);
  }
};

template <class Outputs>
struct ToEpilogue {
  struct Params {
    typename Outputs::Params outputs;
    double count;
  };

  template <class At, class Index, class States>
  static CK_DEVICE void put(const Params& params, const At& at, Index, const States& states) {
    Outputs::put(params.outputs, at, states, params.count);
  }
};

// Each split adds its own result to an output of zeros, so the formula must be linear.
template <class Outputs>
struct ToAtomicSums {
  using Params = typename ToEpilogue<Outputs>::Params;

  template <class At, class Index, class State, int N>
  static CK_DEVICE void put(const Params& params, const At& at, Index, const Array<State, N>& states) {
    const auto& tensor = params.outputs.values;
    auto results = Outputs::finish(params.outputs, at, states, params.count);
    using Pointer = decltype(&results[0]);
    CK_UNROLL
    for (int i = 0; i < N; ++i) atomic_add(Pointer(tensor.data + tensor.offset(at) + i * tensor.step), results[i]);
  }
};

}  // namespace ck
