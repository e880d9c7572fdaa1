// The epilogue of a matrix kernel: it applies a formula to the accumulators and to auxiliary inputs, such as a bias,
// and stores the result. tile/tma_epilogue.h runs the same formula with TMA's loads and stores.
#pragma once
#include "core/convert.h"
#include "core/memory.h"
#include "tile/coordinates.h"

namespace ck {

// How an auxiliary input reaches the formula. Only the TMA epilogue and the aligned one use the last four.
enum class AuxLoad {
  SCALAR,         // from the kernel's parameters
  ELEMENTS,       // from global memory, with any strides
  ATOMIC,         // the input is the result, and each element is read and replaced in one atomic step
  PAIRS,          // from global memory, two neighbouring elements at a time
  ROW_BROADCAST,  // one row serves all rows, and is staged in shared memory once for each tile
  COL_BROADCAST,  // one column serves all columns, and the TMA epilogue stages it in the same way
  TMA,            // by TMA, into the buffer in which the result will replace it
};

// Auxiliary input number INDEX. It lies in memory as `Stored`, and enters the formula as `Value`.
template <int INDEX_, class Stored_, class Value_, AuxLoad LOAD_, int SHARED_OFFSET_ = 0>
struct Aux {
  using Stored = Stored_;
  using Value = Value_;
  static constexpr int INDEX = INDEX_, SHARED_OFFSET = SHARED_OFFSET_;
  static constexpr AuxLoad LOAD = LOAD_;
};

// An object of this type is the epilogue's part of a kernel's parameters.
template <class Layout, class Result_, class Formula_, class... Inputs_>
struct TileEpilogue {
  using Result = Result_;
  using Formula = Formula_;
  using Inputs = List<Inputs_...>;
  using Position = typename Layout::Position;
  using View = typename Layout::View;
  static constexpr int BATCH_RANK = Layout::BATCH_RANK;

  typename Layout::Extent extent;
  View views[1 + sizeof...(Inputs_)];  // the result, and then the auxiliary inputs

  // Finishes VEC neighbouring accumulators of one row. The first of them must lie inside the result.
  template <class Acc, int VEC>
  CK_DEVICE void store(Position at, const Array<Acc, VEC>& acc) const {
    if constexpr (((Inputs_::LOAD == AuxLoad::ATOMIC) || ...)) {
      update(at, acc);
    } else {
      store_vector(at, apply_formula<Result>(Formula{}, acc, load_vector<Inputs_, VEC>(at)...));
    }
  }

  // The same for one tile, whose elements are named by their distance from its corner.
  struct Tile {
    const TileEpilogue& epilogue;
    Position corner;

    CK_DEVICE Position at(u32 row, u32 column) const {
      return {corner.batch, corner.row + row, corner.column + column};
    }
    CK_DEVICE bool contains(u32 row, u32 column) const { return epilogue.extent.contains(at(row, column)); }

    template <class Vector>
    CK_DEVICE void store(u32 row, u32 column, const Vector& acc) const {
      epilogue.store(at(row, column), acc);
    }
  };

  CK_DEVICE Tile tile(Position corner) const { return {*this, corner}; }

  template <class Input>
  CK_DEVICE const View& view() const {
    return views[1 + Input::INDEX];
  }

  CK_DEVICE Result* result_at(Position at) const { return views[0].template at<Result>(extent, at); }

  // Returns the result's address so many rows below `at`, whose own address is given.
  CK_DEVICE Result* result_below(Position at, Result* address, u32 rows) const {
    if (Layout::ROW_RANK == 1) return address + rows * views[0].rows.strides[0];
    return result_at({at.batch, at.row + rows, at.column});
  }

  template <class Input>
  CK_DEVICE const typename Input::Stored* input_at(Position at) const {
    return view<Input>().template at<typename Input::Stored>(extent, at);
  }

  template <class Input>
  CK_DEVICE typename Input::Value scalar() const {
    return convert<typename Input::Value>(bit_cast<typename Input::Stored>(view<Input>().scalar));
  }

  // Past the result's edge, where nothing will be stored, this loads the nearest element.
  template <class Input>
  CK_DEVICE typename Input::Value load_element(Position at) const {
    const i64 row = min(at.row, extent.rows - 1), column = min(at.column, extent.columns - 1);
    return convert<typename Input::Value>(
        load_global<typename Input::Stored>(input_at<Input>({at.batch, row, column})));
  }

 private:
  template <int VEC, class T>
  CK_DEVICE bool is_vectorizable(const View& view, Position at, const T* first) const {
    return view.column_stride == 1 && at.column + VEC <= extent.columns && is_aligned_for<Array<T, VEC>>(first);
  }

  template <class Input, int VEC>
  CK_DEVICE Array<typename Input::Value, VEC> load_vector(Position at) const {
    if constexpr (Input::LOAD == AuxLoad::SCALAR) {
      return repeat<VEC>(scalar<Input>());
    } else {
      const auto* first = input_at<Input>(at);
      if (is_vectorizable<VEC>(view<Input>(), at, first)) {
        return convert_all<typename Input::Value>(load_global<Array<typename Input::Stored, VEC>>(first));
      }
      Array<typename Input::Value, VEC> values;
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) values[i] = load_element<Input>({at.batch, at.row, at.column + i});
      return values;
    }
  }

  template <int VEC>
  CK_DEVICE void store_vector(Position at, const Array<Result, VEC>& results) const {
    Result* first = result_at(at);
    if (is_vectorizable<VEC>(views[0], at, first)) return store_global(first, results);
    CK_UNROLL
    for (int i = 0; i < VEC; ++i) {
      if (at.column + i < extent.columns) store_global(first + i * views[0].column_stride, results[i]);
    }
  }

  template <class Acc, int VEC>
  CK_DEVICE void update(Position at, const Array<Acc, VEC>& acc) const {
    CK_UNROLL
    for (int i = 0; i < VEC; ++i, ++at.column) {
      if (!extent.contains(at)) return;
      update_atomically(result_at(at), [&](Result old) {
        return convert<Result>(Formula{}(acc[i], Inputs_::LOAD == AuxLoad::ATOMIC
                                                     ? convert<typename Inputs_::Value>(old)
                                                     : load_vector<Inputs_, 1>(at)[0]...));
      });
    }
  }
};

}  // namespace ck
