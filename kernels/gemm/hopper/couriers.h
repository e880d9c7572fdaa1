// The four warps that move data, so that the consumers never wait on global memory. gemm/hopper.hip has the roles.
#pragma once
#include "gemm/hopper/layout.h"

namespace ck {

CK_DEVICE TensorMap::Corner box_at(Position at) { return {int(at.column), int(at.row), int(at.batch)}; }

CK_DEVICE void load_stages(const Params& params, Shared& shared) {
  StageCursor cursor;
  for_each_tile(params, [&](const Work& work, Position corner, u32) {
    for (int step = work.k_begin; step < work.k_end; ++step, cursor.advance()) {
      auto& stage = shared.stages[cursor.stage];
      Barrier& full = shared.stage_full[cursor.stage];
      shared.stage_empty[cursor.stage].wait(cursor.lap - 1);
      full.arrive_and_expect(sizeof stage);
      LoaderA::load(params.a, stage.a, full, work.batch, int(corner.row), step);
      LoaderB::load(params.b, stage.b, full, work.batch, int(corner.column), step);
    }
  });
}

CK_DEVICE void fill_slots(const Params& params, Shared& shared) {
  for_each_tile(params, [&](const Work&, Position corner, u32 turn) {
    CK_ROLLED
    for (u32 piece = 0, n = turn * TILE_PIECES; piece < TILE_PIECES; ++piece, ++n) {
      if (n >= SLOTS) shared.drained.wait(n - SLOTS);
      Barrier& filled = shared.filled.of(n);
      filled.arrive_and_expect(HAS_STAGED ? PIECE_BYTES : 0);
      if (HAS_STAGED) params.staged_map.load(shared.slots[n % SLOTS], box_at(piece_corner(corner, piece)), filled);
    }
  });
}

// Keeps one store in flight behind the one that it starts, except at the end of a tile.
CK_DEVICE void drain_slots(const Params& params, Shared& shared) {
  if (TMA_STORE) params.result_map.prefetch();
  for_each_tile(params, [&](const Work&, Position corner, u32 turn) {
    u32 n = turn * TILE_PIECES;
    CK_ROLLED
    for (u32 piece = 0; piece < TILE_PIECES; ++piece, ++n) {
      shared.finished.wait(n);
      if (TMA_STORE) params.result_map.store(shared.slots[n % SLOTS], box_at(piece_corner(corner, piece)));
      wait_stores_read<1>();
      if (piece > 0) shared.drained.of(n - 1).arrive();
    }
    wait_stores_read<0>();
    shared.drained.of(n - 1).arrive();
  });
}

template <class Op>
CK_DEVICE void load_vector(const EpilogueParams<Operands>& params, char* vectors, Position corner) {
  if constexpr (Op::ROUTE == Route::ROW || Op::ROUTE == Route::COLUMN) {
    constexpr bool ACROSS = Op::ROUTE == Route::ROW;
    Array<typename Op::Value, (ACROSS ? TILE_N : TILE_M) / LANES> values;
    constexpr int COUNT = sizeof values / sizeof values[0];
    CK_UNROLL
    for (int i = 0; i < COUNT; ++i) {
      const int along = i * LANES + lane_index();
      const Position at = {corner.batch, ACROSS ? 0 : corner.row + along, ACROSS ? corner.column + along : 0};
      values[i] = Op::element(params.operand(Op::INDEX), params.extent, at);
    }
    auto* const to = reinterpret_cast<typename Op::Value*>(vectors + Op::SHARED_OFFSET);
    CK_UNROLL
    for (int i = 0; i < COUNT; ++i) to[i * LANES + lane_index()] = values[i];
  }
}

template <class... Ops>
CK_DEVICE void load_vectors(const Params& params, Shared& shared, List<Ops...>) {
  for_each_tile(params, [&](const Work&, Position corner, u32 turn) {
    shared.vectors_empty[turn % 2].wait(turn / 2 - 1);
    (load_vector<Ops>(params.epilogue, shared.vectors[turn % 2], corner), ...);
    shared.vectors_full[turn % 2].arrive_for_wave();
  });
}

}  // namespace ck
