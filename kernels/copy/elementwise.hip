// The elementwise kernel: a thread reads a patch of each input, applies the formula, and writes a patch of each result.
// With patches of one row and no formula, this is the plain copy. Python orders the axes so that a wave's accesses fill
// whole sectors on all sides. Nobody waits.
//
// A thread reads all its inputs before it writes, so a result may take the place of an input with the same layout.
//
// Python supplies THREADS, Index, RANK, ROWS, COLUMNS, the patch accessors Outputs and Inputs, and Formula, which
// returns a Tuple if there are several results. The first patch of each row starts LEAD elements before the row does,
// which aligns the patches of a view such as x[:, 1:]. If ALTERNATES, the blocks run backwards when the result lies
// after the input. Each step of a stencil between two buffers then starts with what the last one left in L2.
#include "copy/patch.h"

namespace ck {

using Params = CopyParams<RANK, Outputs, Inputs>;
using Item = Array<Index, RANK>;

// What is stored for one element: a Tuple, or the single output's own type.
template <class Out, class... Others, class... In>
CK_DEVICE auto results_of(List<Out, Others...>, List<In...>) {
  return Conditional<sizeof...(Others) != 0, decltype(Formula{}(typename In::Value{}...)), typename Out::Stored>{};
}
using Results = decltype(results_of(Outputs{}, Inputs{}));

template <class Out, int N>
CK_DEVICE Array<typename Out::Stored, N> results_for(const Array<Results, N>& results) {
  if constexpr (SAME<Outputs, List<Out>>) {
    return convert_all<typename Out::Stored>(results);
  } else {
    return convert_all<typename Out::Stored>(get_all<Out::INDEX, typename Out::Value>(results));
  }
}

template <class... Out, class... In>
CK_DEVICE void copy_patch(const Params& params, const Item& at, List<Out...>, List<In...>) {
  const auto& inputs = params.inputs;
  const auto& outputs = params.outputs;
  const auto values = apply_formula<Results>(Formula{}, In::read(inputs[In::INDEX], inputs[In::INDEX].offset(at))...);
  (Out::write(outputs[Out::INDEX], outputs[Out::INDEX].offset(at), results_for<Out>(values)), ...);
}

// Copies the part of a patch that lies inside the array, with several elements' loads in flight.
template <class... Out, class... In>
CK_DEVICE void copy_edge(const Params& params, const Item& at, int rows, int lead, int columns, List<Out...>,
                         List<In...>) {
  constexpr int IN_FLIGHT = min(ROWS * COLUMNS, sizeof...(In) <= 4 ? 8 : sizeof...(In) <= 8 ? 4 : 2);
  const auto& inputs = params.inputs;
  const auto& outputs = params.outputs;
  const auto offset = [&](auto accessor, const auto& tensor, u32 i) {
    const int row = min<int>(i / COLUMNS, rows - 1), column = min<int>(max<u32>(i % COLUMNS, lead), columns - 1);
    return tensor.offset(at) + accessor.element_offset(tensor, row, column);
  };
  CK_NO_UNROLL
  for (u32 first = 0; first < rows * COLUMNS; first += IN_FLIGHT) {
    Array<Results, 1> values[IN_FLIGHT];
    CK_UNROLL
    for (u32 i = first, j = 0; j < IN_FLIGHT; ++i, ++j) {
      values[j] =
          apply_formula<Results>(Formula{}, In::Single::read(inputs[In::INDEX], offset(In{}, inputs[In::INDEX], i))...);
    }
    CK_UNROLL
    for (u32 i = first, j = 0; j < IN_FLIGHT; ++i, ++j) {
      if (i / COLUMNS >= rows || i % COLUMNS < lead || i % COLUMNS >= columns) continue;
      (Out::Single::write(outputs[Out::INDEX], offset(Out{}, outputs[Out::INDEX], i), results_for<Out>(values[j])),
       ...);
    }
  }
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  const i64 blocks = (params.items + THREADS - 1) / THREADS;
  for_each_block<Index>(blocks, [&](Index block) {
    if constexpr (ALTERNATES)
      block = params.outputs[0].data > params.inputs[0].data ? Index(blocks) - 1 - block : block;
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    const Item at = params.axes.locate(item);
    const i64 rows = params.rows - params.row.offset(at), columns = params.columns - params.column.offset(at);
    const int lead = columns == params.columns ? LEAD : 0;
    if (rows >= ROWS && columns >= COLUMNS && !lead) return copy_patch(params, at, Outputs{}, Inputs{});
    if (rows > 0 && columns > 0) {
      copy_edge(params, at, min<i64>(rows, ROWS), lead, min<i64>(columns, COLUMNS), Outputs{}, Inputs{});
    }
  });
}

}  // namespace ck
