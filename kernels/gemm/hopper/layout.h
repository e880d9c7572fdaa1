// What the Hopper kernel's warps agree on: the parameters, the shared memory, and the order of tiles and pieces.
#pragma once
#include "gemm/epilogue.h"
#include "gemm/hopper/tma_loader.h"

namespace ck {

struct Params {
  LoaderA::Params a;
  LoaderB::Params b;
  MappedBatch result, staged;
  Scheduler::Params schedule;
  EpilogueParams<Operands> epilogue;
};

// The two consumers form one team that shares each tile, or two teams of one that take tiles in turn. A tile is a
// stack of slabs, one instruction high, which are dealt to the team's members.
constexpr int CONSUMERS = 2, MEMBERS = CONSUMERS / TEAMS;
constexpr int SLAB_ROWS = 64, TILE_SLABS = TILE_M / SLAB_ROWS, OWN_SLABS = TILE_SLABS / MEMBERS;
constexpr int WAVE_ROWS = SLAB_ROWS / GROUP_WAVES;

// The result leaves in pieces, one slab high, numbered down the tile and then across, and on from tile to tile.
// Piece n passes through slot n % SLOTS. Its barriers are those of its place in a round, a tile for each team, so that
// no two consumers ever wait on the same barrier.
constexpr int PIECE_LINE_BYTES = PIECE_COLUMNS * sizeof(Result), PIECE_BYTES = SLAB_ROWS * PIECE_LINE_BYTES;
constexpr int TILE_PIECES = TILE_SLABS * (TILE_N / PIECE_COLUMNS), ROUND = TEAMS * TILE_PIECES;
static_assert(2 <= SLOTS && SLOTS <= ROUND, "a slot is freed by the next piece's store, and within a round");

struct PieceBarriers {
  Mbarrier barriers[ROUND];

  CK_DEVICE Mbarrier& of(u32 piece) { return barriers[piece % ROUND]; }
  CK_DEVICE void wait(u32 piece) { of(piece).wait(piece / ROUND); }
};

struct Shared {
  struct {
    char a[LoaderA::Tile::BYTES], b[LoaderB::Tile::BYTES];
  } stages[STAGES];
  char slots[SLOTS][PIECE_BYTES];
  char vectors[2][VECTOR_BYTES];  // the row and column operands of two tiles

  Mbarrier stage_full[STAGES], stage_empty[STAGES];
  Mbarrier vectors_full[2], vectors_empty[2];
  PieceBarriers filled, finished, drained;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// A place in the ring of stages.
struct PipelineState {
  u32 stage = 0, phase = 0;

  CK_DEVICE void advance() {
    if (++stage == STAGES) stage = 0, ++phase;
  }

  CK_DEVICE void skip(u32 steps) {
    phase += (stage + steps) / STAGES;
    stage = (stage + steps) % STAGES;
  }
};

// The scheduler deals to clusters, whose blocks take a rectangle of tiles, numbered down and then across. Those one
// below the other share B, and those side by side share A.
constexpr int CLUSTER = CLUSTER_DOWN * CLUSTER_ACROSS;
CK_DEVICE int row_in_cluster() { return u32(block_index()) % CLUSTER_DOWN * TILE_M; }
CK_DEVICE int column_in_cluster() { return u32(block_index()) / CLUSTER_DOWN % CLUSTER_ACROSS * TILE_N; }

// Calls visit(work, corner, turn) for all of this block's work; a turn counts the whole tiles before.
template <class Visit>
CK_DEVICE void for_all_work(const Params& params, Visit visit) {
  Scheduler scheduler(params.schedule, u32(block_index()) / CLUSTER, u32(block_count()) / CLUSTER);
  u32 turn = 0;
  for (Work work; scheduler.next(work); turn += work.is_whole()) {
    const int row = work.tile_row * CLUSTER_DOWN * TILE_M + row_in_cluster();
    const int column = work.tile_column * CLUSTER_ACROSS * TILE_N + column_in_cluster();
    visit(work, Position{work.batch, row, column}, turn);
  }
}

// Calls visit(corner, turn) for the tiles that this block finishes itself. They all come after its parts.
template <class Visit>
CK_DEVICE void for_each_tile(const Params& params, Visit visit) {
  for_all_work(params, [&](const Work& work, Position corner, u32 turn) {
    if (work.is_whole()) visit(corner, turn);
  });
}

CK_DEVICE Position piece_corner(Position tile, u32 piece) {
  return {tile.batch, tile.row + piece % TILE_SLABS * SLAB_ROWS, tile.column + piece / TILE_SLABS * PIECE_COLUMNS};
}

// Where an element lies in a slot: the copy engine permutes the 16-byte chunks of each line.
CK_DEVICE u32 slot_offset(u32 row, u32 column) {
  constexpr u32 LINE_CHUNKS = PIECE_LINE_BYTES / WIDEST_ACCESS, SWIZZLE_BYTES = 128;
  const u32 line = row * PIECE_LINE_BYTES;
  return line + (column * u32(sizeof(Result)) ^ line / SWIZZLE_BYTES % LINE_CHUNKS * WIDEST_ACCESS);
}

}  // namespace ck
