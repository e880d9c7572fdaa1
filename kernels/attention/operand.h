// One row of an operand of the score's formula.
#pragma once
#include "core/convert.h"
#include "core/memory.h"
#include "tile/coordinates.h"

namespace ck {

enum class OperandKind {
  SCALAR,
  ROW_CONSTANT,  // which is loaded once for each job
  KEY_INDEX,     // the key's own number
  ELEMENTS,
};

// Operand number INDEX lies in memory as `Stored`, and enters the formula as `Value`.
template <int INDEX, class Stored, class Value, OperandKind KIND>
class ScoreOperand {
 public:
  template <class Job>
  CK_DEVICE void start(const Job& job, u32 row) {
    const auto& view = job.problem.operands[INDEX];
    if constexpr (KIND == OperandKind::ELEMENTS) {
      elements = job.template row_of<const Stored>(view, row);
    } else if constexpr (KIND == OperandKind::ROW_CONSTANT) {
      value = convert<Value>(load_global<Stored>(job.template row_of<const Stored>(view, row)));
    } else if constexpr (KIND == OperandKind::SCALAR) {
      value = convert<Value>(bit_cast<Stored>(view.scalar));
    }
  }

  // A key outside the array is hidden afterwards, and may have any value.
  template <class Problem>
  CK_DEVICE Value at(const Problem& problem, int key) const {
    if constexpr (KIND == OperandKind::ELEMENTS) {
      const u32 inside = min(u32(key), u32(problem.keys) - 1);
      return convert<Value>(load_global<Stored>(elements + inside * problem.operands[INDEX].column_stride));
    } else {
      return KIND == OperandKind::KEY_INDEX ? Value(key) : value;
    }
  }

 private:
  const Stored* elements = nullptr;
  Value value = {};
};

}  // namespace ck
