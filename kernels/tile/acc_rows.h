// The rows of an AccTile, as one thread holds them: LENGTH elements of each of COUNT rows. In every instruction's
// layout, each bit of an accumulator's number, and each bit of a lane's, chooses either a row or a column.
#pragma once
#include "tile/acc_tile.h"

namespace ck {

// Returns the bits of an accumulator's number that choose a row. They are neighbours.
template <class Mma>
CK_DEVICE constexpr int row_bits() {
  int bits = 0;
  for (int bit = 1; bit < Mma::ACC_COUNT; bit *= 2) bits |= Mma::acc_row(0, bit) == Mma::acc_row(0, 0) ? 0 : bit;
  return bits;
}

template <class Tile>
class AccRows {
  using Mma = typename Tile::Mma;
  static constexpr int ROW_BITS = row_bits<Mma>(), STEP = ROW_BITS ? ROW_BITS & -ROW_BITS : Mma::ACC_COUNT;
  static constexpr int MMA_ROWS = ROW_BITS / STEP + 1, MMA_LENGTH = Mma::ACC_COUNT / MMA_ROWS;

 public:
  using Acc = typename Tile::Acc;
  using Values = Array<Acc, Tile::MMAS_M * MMA_ROWS>;  // one for each row
  static constexpr int COUNT = Tile::MMAS_M * MMA_ROWS, LENGTH = Tile::MMAS_N * MMA_LENGTH;
  static constexpr int VEC = STEP > 1 && Mma::acc_column(0, 1) == 1 ? STEP : 1;  // elements in neighbouring columns

  static CK_DEVICE Acc& at(Tile& tile, int row, int element) {
    return tile.items[row / MMA_ROWS][element / MMA_LENGTH][accumulator(row, element)];
  }

  // Returns the number of lanes that share a row.
  static CK_DEVICE constexpr int lanes() { return Tile::N / LENGTH; }

  // Returns the place in the tile of one of this thread's rows.
  static CK_DEVICE u32 tile_row(int row) {
    return row / MMA_ROWS * Mma::M + Mma::acc_row(thread(), accumulator(row, 0));
  }

  // An element's column is the sum of the thread's first column and of a constant.
  static CK_DEVICE int first_column() { return Mma::acc_column(thread(), 0); }
  static CK_DEVICE constexpr int column_offset(int element) {
    return element / MMA_LENGTH * Mma::N + Mma::acc_column(0, accumulator(0, element));
  }

  // Calls visit(row, column_offset, accumulator) for each of this thread's elements.
  template <class Visit>
  static CK_DEVICE void for_each(Tile& tile, Visit visit) {
    CK_UNROLL
    for (int i = 0; i < COUNT * LENGTH; ++i) visit(i % COUNT, column_offset(i / COUNT), at(tile, i % COUNT, i / COUNT));
  }

  // Combines a value from each of the lanes that share a row.
  template <class Value, class Combine>
  static CK_DEVICE Value across_lanes(Value value, Combine combine) {
    CK_UNROLL
    for (int bit = 1; bit < LANES; bit *= 2) {
      if (Mma::acc_row(bit, 0) == Mma::acc_row(0, 0)) value = combine(value, shuffle_xor_words(value, bit));
    }
    return value;
  }

 private:
  static CK_DEVICE u32 thread() { return u32(thread_index()) % Mma::THREADS; }

  static CK_DEVICE constexpr int accumulator(int row, int element) {
    return (element % MMA_LENGTH / STEP * MMA_ROWS + row % MMA_ROWS) * STEP + element % STEP;
  }
};

}  // namespace ck
