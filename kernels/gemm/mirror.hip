// Copies the lower triangle of each square matrix to its upper triangle. A block takes one tile of the lower triangle
// through shared memory, so that it both reads and writes along rows. Its threads wait for each other in between.
//
// Python supplies TILE, THREADS and RANK, and the types Element and Index.
#include "core/strided.h"

namespace ck {

struct Params {
  Axes<RANK> axes;  // tile columns, tile rows, and then the batch
  i64 tiles, side, row_stride;
  Strided<RANK - 2> matrices;  // the step is a column's
};

CK_DEVICE void mirror_tile(const Params& params, char* matrix, i64 top, i64 left) {
  constexpr int ROWS_AT_ONCE = THREADS / TILE, PITCH = TILE + 1;
  Element* const tile = reinterpret_cast<Element*>(shared_memory<TILE * PITCH * sizeof(Element)>());
  const auto at = [&](i64 row, i64 column) { return matrix + row * params.row_stride + column * params.matrices.step; };
  const auto is_below = [&](i64 row, i64 column) { return column < row && row < params.side; };
  const int across = u32(thread_index()) % TILE, first = u32(thread_index()) / TILE;
  CK_UNROLL
  for (int i = 0, down = first; i < TILE / ROWS_AT_ONCE; ++i, down += ROWS_AT_ONCE) {
    if (is_below(top + down, left + across))
      store_shared(tile + down * PITCH + across, load_global<Element>(at(top + down, left + across)));
  }
  sync_block();
  CK_UNROLL
  for (int i = 0, down = first; i < TILE / ROWS_AT_ONCE; ++i, down += ROWS_AT_ONCE) {
    if (is_below(top + across, left + down))
      store_global(at(left + down, top + across), load_shared<Element>(tile + across * PITCH + down));
  }
  sync_block();
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>(params.tiles, [&](Index block) {
    const auto at = params.axes.locate(block);
    Array<Index, RANK - 2> batch;
    CK_UNROLL
    for (int axis = 2; axis < RANK; ++axis) batch[axis - 2] = at[axis];
    char* const matrix = params.matrices.data + params.matrices.offset(batch);
    if (at[0] <= at[1]) mirror_tile(params, matrix, i64(at[1]) * TILE, i64(at[0]) * TILE);
  });
}

}  // namespace ck
