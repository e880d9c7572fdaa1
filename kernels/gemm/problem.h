// The terms in which every GEMM kernel is given its problem: E = formula(A Bᵀ, operands), where A is rows x depth and
// B is columns x depth. Every field of a kernel's parameters is 8 bytes wide, as ckcupy/runtime/launch.py packs them.
#pragma once
#include "core/types.h"

namespace ck {

struct Extent {
  i64 rows, columns;
};

// A batch of matrices in global memory, with strides in elements.
struct View {
  union {
    void* data;
    Bits<8> scalar;  // an epilogue's scalar operand travels in place of the address
  };
  i64 batch_stride, row_stride, column_stride;

  template <class T>
  CK_DEVICE T* at(i64 batch, i64 row, i64 column) const {
    return static_cast<T*>(data) + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

// An element of the result, or the corner of a part of it.
struct Position {
  i64 batch, row, column;
};

// What a scheduler hands out: steps k_begin to k_end of the tile in one row and column of a matrix's tiles.
struct Work {
  int batch, tile_row, tile_column, k_begin, k_end;

  CK_DEVICE int steps() const { return k_end - k_begin; }
};

}  // namespace ck
