// The sink of a GEMM that reduces each row of its product, in place of storing it. A RowSweep (tile/scheduler.h) brings
// the tiles of one split of the columns in order. Each thread folds its accumulators into what it remembers of its
// rows, and at the split's end the rows' states go to a workspace. No wave waits for another.
#pragma once
#include "tile/epilogue.h"
#include "tile/row_folds.h"

namespace ck {

// This takes the place of the epilogue in a kernel's parameters. `Terms` is a TileEpilogue, whose formula gives the
// terms, and whose result is the array of states. If K is not 0, the K best terms of each row are kept.
template <class Terms, class ReduceOp_, int K>
struct RowReduction : Terms {
  using ReduceOp = ReduceOp_;
  template <class Rows>
  using Fold = Conditional<K == 0, RowTotal<Rows, ReduceOp>, RowBest<Rows, ReduceOp, K>>;

  Divisor split_columns;
};

// `Tile` is an AccTile that spans the block's columns. Its instructions' rows start ROW_PITCH rows apart.
template <class Reduction, class Tile, int ROW_PITCH>
class RowReducer {
  using Rows = AccRows<Tile>;
  using ReduceOp = typename Reduction::ReduceOp;
  using Term = typename ReduceOp::Term;
  using Fold = typename Reduction::template Fold<Rows>;
  using Position = typename Reduction::Position;
  template <class T>
  using Elements = Array<T, Rows::LENGTH>;  // a thread's part of one row

 public:
  // `corner` is the position of the tile's first element.
  CK_DEVICE void add(const Reduction& reduction, Tile& acc, Position corner) {
    constexpr typename Reduction::Inputs INPUTS = {};
    if (CK_LIKELY(is_regular(reduction, corner, INPUTS))) {
      add_rows<true>(reduction, acc, corner, INPUTS);
    } else {
      add_rows<false>(reduction, acc, corner, INPUTS);
    }
    const auto [place, split] = reduction.split_columns.split(u32(corner.column));
    if (place + Tile::N < u32(reduction.split_columns.value) && corner.column + Tile::N < reduction.extent.columns)
      return;
    CK_UNROLL
    for (int row = 0; row < Rows::COUNT; ++row) {
      const Position at = {corner.batch, row_of(corner, row), i64(split) * Fold::STATES};
      auto* const states = reinterpret_cast<typename ReduceOp::State*>(reduction.result_at(at));
      folds[row].store(states, at.row < reduction.extent.rows);
      folds[row] = Fold();
    }
  }

 private:
  static CK_DEVICE i64 row_of(Position corner, int row) {
    constexpr u32 MMA_M = Tile::Mma::M;
    return corner.row + (Rows::tile_row(row) / MMA_M * ROW_PITCH + Rows::tile_row(row) % MMA_M);
  }

  template <class Input>
  using Vector = Array<typename Input::Stored, Rows::VEC>;

  // A regular tile has all its columns, and its row broadcasts are aligned. So its loads need no branch, and overlap.
  template <class... Inputs>
  static CK_DEVICE bool is_regular(const Reduction& reduction, Position corner, List<Inputs...>) {
    const Position start = {corner.batch, 0, 0};
    return ((corner.column + Tile::N <= reduction.extent.columns) & ... &
            (Inputs::LOAD != AuxLoad::ROW_BROADCAST ||
             is_aligned_for<Vector<Inputs>>(reduction.template input_at<Inputs>(start))));
  }

  template <bool REGULAR, class... Inputs>
  CK_DEVICE void add_rows(const Reduction& reduction, Tile& acc, Position corner, List<Inputs...>) {
    const u32 first = u32(corner.column) + Rows::first_column();
    const int columns = int(reduction.extent.columns) - int(first);  // that remain from this thread's first
    const bool is_edge = !REGULAR && corner.column + Tile::N > reduction.extent.columns;
    const auto fold_each_row = [&](const Elements<typename Inputs::Value>&... shared_by_rows) {
      CK_UNROLL
      for (int row = 0; row < Rows::COUNT; ++row) {
        const Position at = {corner.batch, min(row_of(corner, row), reduction.extent.rows - 1), first};
        Elements<typename Tile::Acc> products;
        CK_UNROLL
        for (int i = 0; i < Rows::LENGTH; ++i) products[i] = Rows::at(acc, row, i);
        auto terms = apply_formula<Term>(
            typename Reduction::Formula{}, products,
            (Inputs::LOAD == AuxLoad::ROW_BROADCAST ? shared_by_rows
                                                    : load<Inputs, REGULAR>(reduction, at, columns))...);
        if (is_edge) hide_from(columns, terms);
        folds[row].add(terms, first, row_of(corner, row) < reduction.extent.rows);
      }
    };
    const Position top = {corner.batch, 0, first};
    fold_each_row((Inputs::LOAD == AuxLoad::ROW_BROADCAST ? load<Inputs, REGULAR>(reduction, top, columns)
                                                          : Elements<typename Inputs::Value>{})...);
  }

  // A ROW_BROADCAST is contiguous here.
  template <class Input, bool REGULAR>
  static CK_DEVICE Elements<typename Input::Value> load(const Reduction& reduction, Position at, int columns) {
    using Value = typename Input::Value;
    if constexpr (Input::LOAD == AuxLoad::SCALAR) {
      return repeat<Rows::LENGTH>(reduction.template scalar<Input>());
    } else if constexpr (Input::LOAD == AuxLoad::COL_BROADCAST) {
      return repeat<Rows::LENGTH>(reduction.template load_element<Input>({at.batch, at.row, 0}));
    } else {
      using Stored = typename Input::Stored;
      const Stored* const first = reduction.template input_at<Input>(at);
      constexpr bool IS_BROADCAST = Input::LOAD == AuxLoad::ROW_BROADCAST;
      const i64 stride = IS_BROADCAST ? 1 : reduction.template view<Input>().column_stride;
      if (REGULAR && (IS_BROADCAST || (stride == 1 && is_aligned_for<Vector<Input>>(first)))) {
        Array<Vector<Input>, Rows::LENGTH / Rows::VEC> vectors;
        CK_UNROLL
        for (int i = 0; i < Rows::LENGTH; i += Rows::VEC)
          vectors[i / Rows::VEC] = load_global<Vector<Input>>(first + Rows::column_offset(i));
        return convert_all<Value>(bit_cast<Elements<Stored>>(vectors));
      }
      Elements<Stored> elements = {};
      CK_UNROLL
      for (int i = 0; i < Rows::LENGTH; ++i) {
        if (REGULAR || Rows::column_offset(i) < columns)
          elements[i] = load_global<Stored>(first + Rows::column_offset(i) * stride);
      }
      return convert_all<Value>(elements);
    }
  }

  // Gives the terms past the product's edge a value that changes no result. They lose ties by their positions.
  static CK_DEVICE void hide_from(int columns, Elements<Term>& terms) {
    const Term neutral = ReduceOp::finalize(ReduceOp::identity(), 1);
    CK_UNROLL
    for (int i = 0; i < Rows::LENGTH; ++i) terms[i] = Rows::column_offset(i) < columns ? terms[i] : neutral;
  }

  Fold folds[Rows::COUNT];
};

}  // namespace ck
