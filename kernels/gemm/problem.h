// The terms in which every GEMM kernel is given its problem: a batch of E = formula(A Bᵀ, operands), where A is rows x
// depth and B is columns x depth. Every field of a kernel's parameters is 8 bytes wide, as Python packs them.
//
// Python supplies BATCH_RANK; ROW_RANK, which is 1 unless rows are the pixels of images; and SHORT_ROWS, if there are
// fewer than 2^31 of those.
#pragma once
#include "core/axes.h"

namespace ck {

using Batch = Array<u32, BATCH_RANK>;
using RowIndex = Conditional<SHORT_ROWS, u32, u64>;

// An element of the result, or the corner of a part of it.
struct Position {
  Batch batch;
  i64 row, column;
};

struct Extent {
  i64 rows, columns;
  Axes<ROW_RANK> row_axes;

  CK_DEVICE bool contains(Position at) const { return at.row < rows && at.column < columns; }
};

// An array of the result's shape, with strides in elements.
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

// What a scheduler hands out: steps k_begin to k_end of the tile in one row and column of a matrix's tiles.
struct Work {
  static constexpr int WHOLE = -1;

  Batch batch;
  int tile_row, tile_column, k_begin, k_end;
  int part = WHOLE;  // or where in the workspace its sums go

  CK_DEVICE int steps() const { return k_end - k_begin; }
  CK_DEVICE bool is_whole() const { return part == WHOLE; }
};

}  // namespace ck
