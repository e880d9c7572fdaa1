// Copies through shared memory, for tensors whose lines are not aligned: a block reads a tile with its lanes down the
// columns, and writes it with its lanes along the rows, so that even single elements are coalesced on both sides.
//
// Who waits for whom: a block's threads meet once, between reading and writing.
//
// Python supplies SHARED_BYTES, and the names that copy/elementwise.hip takes. Here ROWS x COLUMNS is a block's tile.
#include "copy/patch.h"

namespace ck {

using Params = CopyParams<RANK, Outputs, Inputs>;
using Item = Array<Index, RANK>;
constexpr int PASSES = ROWS * COLUMNS / THREADS;

// The elements that a thread takes from lines of LENGTH, when the block's threads take consecutive ones.
template <int LENGTH>
struct Share {
  static CK_DEVICE u32 along(int pass) { return u32(thread_index()) % LENGTH + pass * THREADS % LENGTH; }
  static CK_DEVICE u32 line(int pass) { return u32(thread_index()) / LENGTH + pass * THREADS / LENGTH; }
};

template <class Destination, class Source, class... Operands>
CK_DEVICE void copy_tile(const Params& params, const Item& at, List<Destination>, List<Source, Operands...>) {
  using Stored = typename Source::Stored;
  using Tile = Stored[ROWS][COLUMNS + (sizeof(Stored) < 4 ? 4 / sizeof(Stored) : 1)];  // a column covers the banks
  static_assert(sizeof(Tile) <= SHARED_BYTES);
  Tile& tile = *reinterpret_cast<Tile*>(shared_memory<SHARED_BYTES>());
  const u32 rows = min<i64>(params.rows - params.row.offset(at), ROWS);
  const u32 columns = min<i64>(params.columns - params.column.offset(at), COLUMNS);
  const auto offset = [&](auto accessor, const auto& tensor, u32 row, u32 column) {
    return tensor.offset(at) + accessor.element_offset(tensor, row, column);
  };
  const auto& inputs = params.inputs;

  Array<Stored, PASSES> held;  // past the edge, the nearest element
  CK_UNROLL
  for (int pass = 0; pass < PASSES; ++pass) {
    const u32 row = min(Share<ROWS>::along(pass), rows - 1), column = min(Share<ROWS>::line(pass), columns - 1);
    held[pass] = load_global<Stored>(inputs[0].data + offset(Source{}, inputs[0], row, column));
  }
  CK_UNROLL
  for (int pass = 0; pass < PASSES; ++pass) tile[Share<ROWS>::along(pass)][Share<ROWS>::line(pass)] = held[pass];
  sync_block();

  CK_UNROLL
  for (int pass = 0; pass < PASSES; ++pass) {
    const u32 row = Share<COLUMNS>::line(pass), column = Share<COLUMNS>::along(pass);
    if (row >= rows || column >= columns) continue;
    const auto element = apply_formula<typename Destination::Stored>(
        Formula{}, repeat<1>(convert<typename Source::Value>(tile[row][column])),
        Operands::Single::read(inputs[Operands::INDEX], offset(Operands{}, inputs[Operands::INDEX], row, column))...);
    Destination::Single::write(params.outputs[0], offset(Destination{}, params.outputs[0], row, column), element);
  }
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>(params.items,
                        [&](Index tile) { copy_tile(params, params.axes.locate(tile), Outputs{}, Inputs{}); });
}

}  // namespace ck
