// A patch accessor (copy/patch.h) for the views of a stencil, which differ only by a few rows and columns.
//
// All those views are addressed from one tensor, whose patches are aligned, and each reads its rows as aligned pieces.
// Where two views overlap, they therefore load the same pieces from the same addresses, and the compiler merges them.
#pragma once
#include "copy/patch.h"

namespace ck {

// The view lies DOWN rows and ACROSS columns from the tensor. Of each row, it loads the columns from FIRST up to END,
// which are those of all the views in that row, in pieces of at most WIDTH elements.
template <int INDEX_, class Stored_, class Value_, int ROWS, int COLUMNS, int WIDTH, int DOWN, int ACROSS, int FIRST,
          int END>
struct ShiftedAccessor {
  using Stored = Stored_;
  using Value = Value_;
  using Single = PatchAccessor<Accessor<INDEX_, Stored, Value, 1>, 1, 1, false, false>;
  static constexpr int INDEX = INDEX_;

  template <class Tensor>
  static CK_DEVICE Array<Value, ROWS * COLUMNS> read(const Tensor& tensor, i64 offset) {
    Array<Stored, ROWS * COLUMNS> patch;
    CK_UNROLL
    for (int row = 0; row < ROWS; ++row) {
      Line line;
      load_pieces<FIRST>(tensor.data + offset + (row + DOWN) * tensor.line_step, line);
      CK_UNROLL
      for (int column = 0; column < COLUMNS; ++column) patch[row * COLUMNS + column] = line[column + ACROSS - FIRST];
    }
    return convert_all<Value>(patch);
  }

  template <class Tensor>
  static CK_DEVICE i64 element_offset(const Tensor& tensor, i64 row, i64 column) {
    return (column + ACROSS) * SIZE + (row + DOWN) * tensor.line_step;
  }

 private:
  using Line = Array<Stored, END - FIRST>;
  static constexpr int SIZE = sizeof(Stored);

  template <int COLUMN, int LENGTH = WIDTH>
  static CK_DEVICE void load_pieces(const char* row, Line& line) {
    if constexpr (COLUMN % LENGTH || COLUMN + LENGTH > END) {
      load_pieces<COLUMN, LENGTH / 2>(row, line);
    } else {
      const auto piece = load_global<Array<Stored, LENGTH>>(row + COLUMN * SIZE);
      CK_UNROLL
      for (int i = 0; i < LENGTH; ++i) line[COLUMN - FIRST + i] = piece[i];
      if constexpr (COLUMN + LENGTH < END) load_pieces<COLUMN + LENGTH>(row, line);
    }
  }
};

}  // namespace ck
