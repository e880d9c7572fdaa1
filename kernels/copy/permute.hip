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

template <class... Each>
CK_DEVICE void copy_element(const Params& params, const Item& at, int row, int column, List<Each...>) {
  const auto offset = [&](auto accessor, const auto& tensor) {
    return tensor.offset(at) + accessor.element_offset(tensor, row, column);
  };
  const auto& inputs = params.inputs;
  const auto element = apply_formula<Destination::Stored>(
      Formula{}, Each::Single::read(inputs[Each::INDEX], offset(Each{}, inputs[Each::INDEX]))...);
  Destination::Single::write(params.destination, offset(Destination{}, params.destination), element);
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    const Item at = params.axes.locate(item);
    const i64 rows = params.rows - params.row.offset(at), columns = params.columns - params.column.offset(at);
    if (rows >= ROWS && columns >= COLUMNS) return copy_patch(params, at, Inputs{});
    CK_NO_UNROLL
    for (int i = 0; i < ROWS * COLUMNS; ++i) {
      if (i / COLUMNS < rows && i % COLUMNS < columns) copy_element(params, at, i / COLUMNS, i % COLUMNS, Inputs{});
    }
  });
}

}  // namespace ck
