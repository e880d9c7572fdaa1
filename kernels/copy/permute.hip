// Copies through registers: a thread reads a patch, applies the formula and writes it. With patches of one row this is
// the plain copy. Python orders the axes so that a wave's accesses fill whole sectors on both sides. Nobody waits.
//
// Python supplies THREADS, Index, RANK, ROWS, COLUMNS, Formula, and the patch accessors Destination and Inputs.
#include "copy/patch.h"

namespace ck {

using Params = CopyParams<RANK, Inputs>;
using Item = Array<Index, RANK>;

template <class... Each>
CK_DEVICE void copy_patch(const Params& params, const Item& at, List<Each...>) {
  const auto& inputs = params.inputs;
  const auto patch =
      apply_formula<Destination::Stored>(Formula{}, Each::read(inputs[Each::INDEX], inputs[Each::INDEX].offset(at))...);
  Destination::write(params.destination, params.destination.offset(at), patch);
}

// Copies the first rows and columns of a patch that overhangs an edge, with several elements' loads in flight.
template <class... Each>
CK_DEVICE void copy_edge(const Params& params, const Item& at, int rows, int columns, List<Each...>) {
  constexpr int IN_FLIGHT = min(ROWS * COLUMNS, 8);
  const auto& inputs = params.inputs;
  const auto offset = [&](auto accessor, const auto& tensor, u32 i) {
    const int row = min<int>(i / COLUMNS, rows - 1), column = min<int>(i % COLUMNS, columns - 1);
    return tensor.offset(at) + accessor.element_offset(tensor, row, column);
  };
  CK_NO_UNROLL
  for (u32 first = 0; first < rows * COLUMNS; first += IN_FLIGHT) {
    Array<Destination::Stored, 1> elements[IN_FLIGHT];
    CK_UNROLL
    for (u32 i = first, j = 0; j < IN_FLIGHT; ++i, ++j) {
      elements[j] = apply_formula<Destination::Stored>(
          Formula{}, Each::Single::read(inputs[Each::INDEX], offset(Each{}, inputs[Each::INDEX], i))...);
    }
    CK_UNROLL
    for (u32 i = first, j = 0; j < IN_FLIGHT; ++i, ++j) {
      if (i / COLUMNS >= rows || i % COLUMNS >= columns) continue;
      Destination::Single::write(params.destination, offset(Destination{}, params.destination, i), elements[j]);
    }
  }
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    const Item at = params.axes.locate(item);
    const i64 rows = params.rows - params.row.offset(at), columns = params.columns - params.column.offset(at);
    if (rows >= ROWS && columns >= COLUMNS) return copy_patch(params, at, Inputs{});
    if (rows > 0 && columns > 0) copy_edge(params, at, min<i64>(rows, ROWS), min<i64>(columns, COLUMNS), Inputs{});
  });
}

}  // namespace ck
