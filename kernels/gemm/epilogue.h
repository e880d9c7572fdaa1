// The part of an epilogue that both main loops share: the descriptions of its operands.
#pragma once
#include "core/convert.h"
#include "core/memory.h"
#include "gemm/problem.h"

namespace ck {

// How an operand reaches the formula. The portable kernel needs only the first three.
enum class Route {
  SCALAR,    // in the kernel's parameters
  ELEMENTS,  // from global memory, with any strides
  UPDATED,   // it is the result, each element of which is read and replaced in one atomic step
  PAIRS,     // from global memory, two neighbours at a time
  ROW,       // the same in every row: through shared memory, once a tile
  COLUMN,    // the same in every column: likewise
  STAGED,    // by the copy engine, into the slot from which the result will leave
};

// It lies in memory as `Stored`, and enters the formula as `Value`.
template <int INDEX_, class Stored_, class Value_, Route ROUTE_, int SHARED_OFFSET_ = 0>
struct Operand {
  using Stored = Stored_;
  using Value = Value_;
  static constexpr int INDEX = INDEX_, SHARED_OFFSET = SHARED_OFFSET_;
  static constexpr Route ROUTE = ROUTE_;

  static CK_DEVICE Value scalar(const View& view) { return convert<Value>(bit_cast<Stored>(view.scalar)); }

  // Past the result's edge, where nothing will be stored, this gives the nearest element.
  static CK_DEVICE Value element(const View& view, const Extent& extent, Position at) {
    const i64 row = min(at.row, extent.rows - 1), column = min(at.column, extent.columns - 1);
    return convert<Value>(load_global<Stored>(view.at<Stored>(extent, {at.batch, row, column})));
  }
};

template <class Operands>
struct EpilogueParams;

template <class... Each>
struct EpilogueParams<List<Each...>> {
  Extent extent;
  View views[1 + sizeof...(Each)];  // the result, then the operands

  CK_DEVICE const View& result() const { return views[0]; }
  CK_DEVICE const View& operand(int index) const { return views[1 + index]; }
};

}  // namespace ck
