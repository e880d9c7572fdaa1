// The coordinates of a batch of matrices, which schedulers, loaders and epilogues share.
#pragma once
#include "core/axes.h"

namespace ck {

template <int RANK>
using Batch = Array<u32, RANK>;

// An element of the result, or the corner of a tile of it.
template <int BATCH_RANK>
struct Position {
  Batch<BATCH_RANK> batch;
  i64 row, column;
};

// What a scheduler hands to a worker: the K steps from k_begin to k_end of one tile.
template <int BATCH_RANK>
struct Work {
  static constexpr int WHOLE = -1;

  Batch<BATCH_RANK> batch;
  int tile_row, tile_column, k_begin, k_end;
  int partial = WHOLE;  // if the steps are only some of the tile's, the accumulators' place in the workspace

  CK_DEVICE int steps() const { return k_end - k_begin; }
  CK_DEVICE bool is_whole() const { return partial == WHOLE; }
};

// How the result, and every array of its shape, is addressed. Rows have one axis, unless they are the pixels of
// images. `RowIndex` is u32 if there are fewer than 2^31 rows, and u64 if not.
template <int BATCH_RANK_, int ROW_RANK_, class RowIndex>
struct ResultLayout {
  static constexpr int BATCH_RANK = BATCH_RANK_, ROW_RANK = ROW_RANK_;
  using Position = ck::Position<BATCH_RANK>;

  struct Extent {
    i64 rows, columns;
    Axes<ROW_RANK> row_axes;

    CK_DEVICE bool contains(Position at) const { return at.row < rows && at.column < columns; }
  };

  // An array's address and its strides, in elements.
  struct View : Origin {
    Strides<BATCH_RANK> batches;
    Strides<ROW_RANK> rows;
    i64 column_stride;

    template <class T>
    CK_DEVICE T* at(const Extent& extent, Position at) const {
      const i64 line = batches.offset(at.batch) + rows.offset(extent.row_axes.locate(RowIndex(at.row)));
      return reinterpret_cast<T*>(data) + line + at.column * column_stride;
    }
  };
};

}  // namespace ck
