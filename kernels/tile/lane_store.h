// Stores one wave's ROWS rows of an epilogue tile from shared memory, if TMA cannot address the result. The wave has
// written those rows itself, so it waits for no other.
//
// The lanes form a grid, whose first axis is the one along which the result is contiguous: down the rows if
// GOES_DOWN, and otherwise across them. A lane stores VEC elements at once. `Buffer` is the tile's layout.
#pragma once
#include "core/memory.h"

namespace ck {

template <class Epilogue, class Buffer, int ROWS, int VEC, bool GOES_DOWN>
class LaneStore {
  using Result = typename Epilogue::Result;
  using Position = typename Epilogue::Position;
  using Vector = Array<Result, VEC>;

  static constexpr int ROW_VECTORS = Buffer::COLUMNS / VEC;
  static constexpr int ACROSS = min(ROW_VECTORS, GOES_DOWN ? LANES / ROWS : LANES), DOWN = LANES / ACROSS;
  static constexpr int OWN_COLUMNS = ROW_VECTORS / ACROSS, OWN = OWN_COLUMNS * ((ROWS - 1) / DOWN + 1);
  static constexpr int IN_FLIGHT = min<int>(OWN, min<int>(8, 32 / sizeof(Vector)));

 public:
  // `corner` is the tile's place in the result, and `first_row` is the wave's in the tile.
  CK_DEVICE LaneStore(const Epilogue& epilogue, const char* buffer, Position corner, u32 first_row)
      : epilogue(epilogue), buffer(buffer) {
    const u32 row = first_row + lane_row() % ROWS, column = lane_column();
    first = {corner.batch, u32(corner.row) + row, u32(corner.column) + column};
    first_offset = Buffer::offset(row, column);
    is_inside = epilogue.extent.contains(
        {corner.batch, u32(corner.row) + first_row + (ROWS - 1), u32(corner.column) + (Buffer::COLUMNS - 1)});
  }

  // Away from the result's edges no store needs a test, and each takes a quarter of the instructions.
  CK_DEVICE void store() const {
    Result* line = epilogue.result_at(first);
    sync_wave();
    if (lane_row() >= ROWS) return;
    if (is_inside) {
      CK_UNROLL
      for (u32 batch = 0; batch < OWN / IN_FLIGHT; ++batch) store_batch<true>(line, batch * IN_FLIGHT);
    } else {
      CK_NO_UNROLL
      for (u32 batch = 0; batch < OWN / IN_FLIGHT; ++batch) store_batch<false>(line, batch * IN_FLIGHT);
    }
  }

 private:
  static CK_DEVICE u32 lane_row() { return GOES_DOWN ? u32(lane_index()) % DOWN : u32(lane_index()) / ACROSS; }
  static CK_DEVICE u32 lane_column() {
    return (GOES_DOWN ? u32(lane_index()) / DOWN : u32(lane_index()) % ACROSS) * VEC;
  }

  // How far a lane's vector number `own` lies from its first.
  static CK_DEVICE u32 row_of(u32 own) { return own / OWN_COLUMNS * DOWN; }
  static CK_DEVICE u32 column_of(u32 own) { return own % OWN_COLUMNS * ACROSS * VEC; }

  // Reads several of the lane's vectors, from number `start` on, and then stores them. `line` moves down too.
  template <bool IS_INSIDE>
  CK_DEVICE void store_batch(Result*& line, u32 start) const {
    const int rows = epilogue.extent.rows - first.row, columns = epilogue.extent.columns - first.column;
    Vector vectors[IN_FLIGHT];
    CK_UNROLL
    for (u32 i = 0, own = start; i < IN_FLIGHT; ++i, ++own) {
      vectors[i] =
          load_shared<Vector>(buffer + add_swizzled(first_offset, Buffer::offset(row_of(own), column_of(own))));
    }
    CK_UNROLL
    for (u32 i = 0, own = start; i < IN_FLIGHT; ++i, ++own) {
      Result* const at = line + column_of(own) * epilogue.views[0].column_stride;
      if (IS_INSIDE || (int(row_of(own)) < rows && int(column_of(own)) < columns)) store_global(at, vectors[i]);
      if (OWN > OWN_COLUMNS && (own + 1) % OWN_COLUMNS == 0)
        line = epilogue.result_below({first.batch, first.row + row_of(own), first.column}, line, DOWN);
    }
  }

  const Epilogue& epilogue;
  const char* const buffer;
  Position first;    // of the lane's first vector
  u32 first_offset;  // of that vector in the buffer
  bool is_inside;    // whether all of the wave's rows and columns are
};

}  // namespace ck
