// The four warps that move data, so that the consumers never wait on global memory. gemm/hopper.hip has the roles.
#pragma once
#include "gemm/hopper/layout.h"

namespace ck {

CK_DEVICE TensorMap::Corner box_at(const MappedBatch& matrices, Position tile, u32 piece) {
  const Position at = piece_corner(tile, piece);
  return {int(at.column), int(at.row), matrices.layer(at.batch)};
}

CK_DEVICE void load_stages(const Params& params, Shared& shared) {
  PipelineState cursor;
  for_all_work(params, [&](const Work& work, Position corner, u32) {
    const LoaderA a(params.a, work.batch, params.a.maps.nearest_tile(corner.row));
    const LoaderB b(params.b, work.batch, params.b.maps.nearest_tile(corner.column));
    CK_NO_UNROLL
    for (int step = work.k_begin; step < work.k_end; ++step, cursor.advance()) {
      Mbarrier& full = shared.stage_full[cursor.stage];
      shared.stage_empty[cursor.stage].wait(cursor.phase - 1);
      full.arrive_expect_tx(a.tile.bytes() + b.tile.bytes());
      a.load(shared.stages[cursor.stage].a, full, step);
      b.load(shared.stages[cursor.stage].b, full, step);
    }
  });
}

CK_DEVICE void fill_slots(const Params& params, Shared& shared) {
  for_each_tile(params, [&](Position tile, u32 turn) {
    CK_NO_UNROLL
    for (u32 piece = 0, n = turn * TILE_PIECES; piece < TILE_PIECES; ++piece, ++n) {
      if (n >= SLOTS) shared.drained.wait(n - SLOTS);
      Mbarrier& filled = shared.filled.of(n);
      filled.arrive_expect_tx(HAS_STAGED ? PIECE_BYTES : 0);
      if (HAS_STAGED) params.staged.map.load(shared.slots[n % SLOTS], box_at(params.staged, tile, piece), filled);
    }
  });
}

// Keeps some 8 KB of stores in flight behind the one that it starts, except at the end of a tile.
CK_DEVICE void drain_slots(const Params& params, Shared& shared) {
  constexpr u32 BEHIND = min(min(8192 / PIECE_BYTES, SLOTS / 2), TILE_PIECES);
  if (TMA_STORE) params.result.map.prefetch();
  for_each_tile(params, [&](Position tile, u32 turn) {
    u32 n = turn * TILE_PIECES;
    CK_NO_UNROLL
    for (u32 piece = 0; piece < TILE_PIECES; ++piece, ++n) {
      shared.finished.wait(n);
      if (TMA_STORE) params.result.map.store(shared.slots[n % SLOTS], box_at(params.result, tile, piece));
      tma_store_wait<BEHIND>();
      if (piece >= BEHIND) shared.drained.of(n - BEHIND).arrive();
    }
    tma_store_wait<0>();
    CK_NO_UNROLL
    for (u32 back = BEHIND; back > 0; --back) shared.drained.of(n - back).arrive();
  });
}

template <class Op>
CK_DEVICE void load_vector(const EpilogueParams<Operands>& params, char* vectors, Position corner) {
  if constexpr (Op::ROUTE == Route::ROW || Op::ROUTE == Route::COLUMN) {
    constexpr bool ACROSS = Op::ROUTE == Route::ROW;
    Array<typename Op::Value, ((ACROSS ? TILE_N : TILE_M) + LANES - 1) / LANES> values;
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
  for_each_tile(params, [&](Position corner, u32 turn) {
    shared.vectors_empty[turn % 2].wait(turn / 2 - 1);
    (load_vector<Ops>(params.epilogue, shared.vectors[turn % 2], corner), ...);
    shared.vectors_full[turn % 2].arrive_for_wave();
  });
}

}  // namespace ck
