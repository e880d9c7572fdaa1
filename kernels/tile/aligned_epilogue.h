// The epilogue of tile/epilogue.h, for arrays whose rows are made of whole, aligned vectors. It works out each array's
// 64-bit address once for a tile, in scalar registers. A vector then costs one 32-bit offset, and no test of alignment.
#pragma once
#include "tile/epilogue.h"

namespace ck {

template <class Layout, class Result, class Formula, class... Inputs>
struct AlignedEpilogue : TileEpilogue<Layout, Result, Formula, Inputs...> {
  using Position = typename Layout::Position;

  class Tile {
   public:
    CK_DEVICE Tile(const AlignedEpilogue& epilogue, Position corner)
        : epilogue(epilogue),
          rows(min<i64>(epilogue.extent.rows - corner.row, MAX_SIDE)),
          columns(min<i64>(epilogue.extent.columns - corner.column, MAX_SIDE)),
          corners{(char*)epilogue.result_at(corner), (char*)epilogue.template input_at<Inputs>(corner)...} {}

    CK_DEVICE bool contains(u32 row, u32 column) const { return row < rows && column < columns; }

    template <class Acc, int VEC>
    CK_DEVICE void store(u32 row, u32 column, const Array<Acc, VEC>& acc) const {
      const auto results = apply_formula<Result>(Formula{}, acc, load<Inputs, VEC>(row, column)...);
      store_global(address<Result>(0, row, column), results);
    }

   private:
    static constexpr int MAX_SIDE = 1 << 16;

    template <class T>
    CK_DEVICE char* address(int view, u32 row, u32 column) const {
      return corners[view] + (row * u32(epilogue.views[view].rows.strides[0]) + column) * u32(sizeof(T));
    }

    template <class Input, int VEC>
    CK_DEVICE Array<typename Input::Value, VEC> load(u32 row, u32 column) const {
      using Stored = typename Input::Stored;
      using Value = typename Input::Value;
      if constexpr (Input::LOAD == AuxLoad::SCALAR) {
        return repeat<VEC>(epilogue.template scalar<Input>());
      } else if constexpr (Input::LOAD == AuxLoad::COL_BROADCAST) {
        return repeat<VEC>(convert<Value>(load_global<Stored>(address<Stored>(1 + Input::INDEX, row, 0))));
      } else {
        return convert_all<Value>(load_global<Array<Stored, VEC>>(address<Stored>(1 + Input::INDEX, row, column)));
      }
    }

    const AlignedEpilogue& epilogue;
    const u32 rows, columns;
    char* const corners[1 + sizeof...(Inputs)];
  };

  CK_DEVICE Tile tile(Position corner) const { return {*this, corner}; }
};

}  // namespace ck
