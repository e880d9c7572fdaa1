// The Hopper kernel's epilogue: a consumer turns its sums into results, a piece at a time, and leaves them in slots.
#pragma once
#include "gemm/hopper/layout.h"

namespace ck {

using Accumulators = Array<Acc, TILE_N / 2>[OWN_SLABS];

// A thread's share of a piece is pairs of neighbours: in two rows, 8 apart, at every eighth column.
constexpr int PAIRS = PIECE_COLUMNS / 4;
template <class T>
using Share = Array<T, 2 * PAIRS>;
template <class T>
using Pair = Array<T, 2>;

CK_DEVICE u32 first_wave_row() { return u32(thread_index()) % GROUP_THREADS / LANES * WAVE_ROWS; }
CK_DEVICE u32 pair_row(int pair) { return first_wave_row() + u32(lane_index()) / 4 + pair % 2 * 8; }
CK_DEVICE u32 pair_column(int pair) { return u32(lane_index()) % 4 * 2 + pair / 2 * 8; }

CK_DEVICE u32 pair_offset(int pair) {
  return add_swizzled(slot_offset(pair_row(0), pair_column(0)), slot_offset(pair % 2 * 8, pair / 2 * 8));
}

template <class T, class Read>
CK_DEVICE Share<T> gather(Read read_pair) {
  Array<Pair<T>, PAIRS> pairs;
  CK_UNROLL
  for (int pair = 0; pair < PAIRS; ++pair) pairs[pair] = read_pair(pair);
  return bit_cast<Share<T>>(pairs);
}

// 16-bit elements move four pairs at a time, as matrices. This is the line of one of them that a lane points to.
CK_DEVICE u32 matrix_line(int quad) {
  const u32 lane = lane_index();
  return add_swizzled(slot_offset(first_wave_row() + lane % 16, lane / 16 * 8), slot_offset(0, quad * 16));
}

template <class T>
CK_DEVICE Share<T> read_slot(const char* slot) {
  if constexpr (sizeof(T) == 2) {
    Array<Bits<16>, PAIRS / 4> quads;
    CK_UNROLL
    for (int quad = 0; quad < PAIRS / 4; ++quad) quads[quad] = ldmatrix<false>(slot + matrix_line(quad));
    return bit_cast<Share<T>>(quads);
  } else {
    return gather<T>([&](int pair) { return load_shared<Pair<T>>(slot + pair_offset(pair)); });
  }
}

template <class T>
CK_DEVICE void write_slot(char* slot, const Share<T>& share) {
  if constexpr (sizeof(T) == 2) {
    const auto quads = bit_cast<Array<Bits<16>, PAIRS / 4>>(share);
    CK_UNROLL
    for (int quad = 0; quad < PAIRS / 4; ++quad) stmatrix(slot + matrix_line(quad), quads[quad]);
  } else {
    const auto pairs = bit_cast<Array<Pair<T>, PAIRS>>(share);
    CK_UNROLL
    for (int i = 0; i < PAIRS; ++i) store_shared(slot + pair_offset(i), pairs[i]);
  }
}

// For results that the copy engine cannot address, each wave stores its own rows of the slot: STORE_VEC elements
// in each lane. Lanes run along the rows, or if STORE_DOWN down the columns.
CK_DEVICE void copy_out(const EpilogueParams<Operands>& params, const char* slot, Position corner) {
  constexpr int VEC = STORE_VEC, ROW_RUNS = PIECE_COLUMNS / VEC;
  sync_wave();
#pragma unroll 4
  for (u32 run = lane_index(); run < WAVE_ROWS * ROW_RUNS; run += LANES) {
    const u32 row = first_wave_row() + (STORE_DOWN ? run % WAVE_ROWS : run / ROW_RUNS);
    const u32 column = (STORE_DOWN ? run / WAVE_ROWS : run % ROW_RUNS) * VEC;
    const Position at = {corner.batch, u32(corner.row) + row, u32(corner.column) + column};
    if (u32(at.row) < u32(params.extent.rows) && u32(at.column) < u32(params.extent.columns)) {
      store_global(params.result().at<Result>(params.extent, at),
                   load_shared<Array<Result, VEC>>(slot + slot_offset(row, column)));
    }
  }
}

struct Piece {
  Position in_tile, corner;
  char* slot;
  const char* vectors;
};

template <class Op>
CK_DEVICE Share<typename Op::Value> read_operand(const EpilogueParams<Operands>& params, const Piece& piece) {
  using Stored = typename Op::Stored;
  using Value = typename Op::Value;
  const View& view = params.operand(Op::INDEX);
  const Value* const vector = reinterpret_cast<const Value*>(piece.vectors + Op::SHARED_OFFSET);
  const Position corner = piece.corner;

  if constexpr (Op::ROUTE == Route::SCALAR) {
    return repeat<2 * PAIRS>(Op::scalar(view));
  } else if constexpr (Op::ROUTE == Route::STAGED) {
    return convert_all<Value>(read_slot<Stored>(piece.slot));
  } else if constexpr (Op::ROUTE == Route::ROW) {
    const Value* const first = vector + int(piece.in_tile.column);
    return gather<Value>([&](int pair) { return load_shared<Pair<Value>>(first + pair_column(pair)); });
  } else if constexpr (Op::ROUTE == Route::COLUMN) {
    return gather<Value>([&](int pair) { return repeat<2>(vector[int(piece.in_tile.row) + pair_row(pair)]); });
  } else {
    const u32 last_row = params.extent.rows - 1, last_column = params.extent.columns - 1;
    return gather<Value>([&](int pair) {
      const u32 row = u32(corner.row) + pair_row(pair), column = u32(corner.column) + pair_column(pair);
      const Stored* const line = view.at<Stored>(params.extent, {corner.batch, min(row, last_row), 0});
      if constexpr (Op::ROUTE == Route::PAIRS) {
        return convert_all<Value>(load_global<Pair<Stored>>(line + min(column, last_column - 1)));
      } else {
        const auto read = [&](u32 at) { return load_global<Stored>(line + min(at, last_column) * view.column_stride); };
        return convert_all<Value>(Pair<Stored>{read(column), read(column + 1)});
      }
    });
  }
}

template <class... Ops>
CK_DEVICE void finish_piece(const EpilogueParams<List<Ops...>>& params, const Piece& piece, const Share<Acc>& acc) {
  write_slot(piece.slot, apply_formula<Result>(Formula{}, acc, read_operand<Ops>(params, piece)...));
  if (!TMA_STORE) copy_out(params, piece.slot, piece.corner);
  fence_proxy_async();
}

constexpr int OWN_PIECES = TILE_PIECES / MEMBERS;

// Picking by comparison keeps the sums in registers, even if `own` is not known at compile time.
CK_DEVICE Share<Acc> pick_sums(const Accumulators& acc, int own) {
  Share<Acc> share;
  CK_UNROLL
  for (int piece = 0; piece < OWN_PIECES; ++piece) {
    if (piece != own && piece > 0) continue;
    CK_UNROLL
    for (int i = 0; i < 2 * PAIRS; ++i) share[i] = acc[piece % OWN_SLABS][piece / OWN_SLABS * 2 * PAIRS + i];
  }
  return share;
}

CK_DEVICE void store_sums(const Params& params, Shared& shared, const Accumulators& acc, Position tile, u32 turn,
                          u32 member) {
  const u32 first_barrier = turn % TEAMS * TILE_PIECES;
  if (HAS_VECTORS) shared.vectors_full[turn % 2].wait(turn / 2);
#pragma unroll(UNROLL_PIECES ? OWN_PIECES : 1)
  for (int own = 0; own < OWN_PIECES; ++own) {
    const u32 piece = own * MEMBERS + member;
    char* const slot = shared.slots[(turn * TILE_PIECES + piece) % SLOTS];
    shared.filled.barriers[first_barrier + piece].wait(turn / TEAMS);
    finish_piece(params.epilogue, {piece_corner({}, piece), piece_corner(tile, piece), slot, shared.vectors[turn % 2]},
                 pick_sums(acc, own));
    shared.finished.barriers[first_barrier + piece].arrive_for_wave();
  }
  if (HAS_VECTORS) shared.vectors_empty[turn % 2].arrive_for_wave();
}

// A part's sums go straight from the registers to the scheduler's workspace.
template <class Schedule = Scheduler>
CK_DEVICE void store_part(const Params& params, const Accumulators& acc, Position tile, u32 part, u32 member) {
  if constexpr (Schedule::SPLITS) {
    const int rows = int(params.epilogue.extent.rows - tile.row);
    CK_UNROLL
    for (int i = 0; i < OWN_SLABS * TILE_N / 4; ++i) {
      const int slab = i / (TILE_N / 4), pair = i % (TILE_N / 4);
      const int row = (slab * MEMBERS + member) * SLAB_ROWS + pair_row(pair);
      const Pair<Acc> two = {acc[slab][2 * pair], acc[slab][2 * pair + 1]};
      const u32 column = column_in_cluster() + pair_column(pair);
      if (row < rows) Schedule::put(params.schedule, part, row_in_cluster() + row, column, two);
    }
  }
}

}  // namespace ck
