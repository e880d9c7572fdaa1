// Schedulers decide who computes what. A worker (a block or a cluster) calls next() until it returns false.
// ckcupy/ops/gemm/schedule.py is the other side of this file.
#pragma once
#include "core/memory.h"
#include "gemm/problem.h"

namespace ck {

// Tiles are numbered down a band of tile rows, then across, so that those in flight together share operands in L2.
struct TileOrder {
  Axes<BATCH_RANK> batches;
  Divisor matrix_tiles, band_tiles, band, last_band;
  i64 tiles, steps, whole_bands;

  CK_DEVICE Work locate(u32 tile) const {
    const auto [in_matrix, matrix] = matrix_tiles.split(tile);
    const auto [in_band, bands] = band_tiles.split(in_matrix);
    const auto [row, column] = bands < u32(whole_bands) ? band.split(in_band) : last_band.split(in_band);
    return {batches.locate(matrix), int(bands * u32(band.value) + row), int(column), 0, int(steps)};
  }
};

// A chip deals blocks to its chiplets in turn. This renumbers them, so that each chiplet has runs of neighbouring tiles
// for its own L2 cache.
template <int CHIPLETS>
CK_DEVICE u32 xcd_remap(u32 block, u32 blocks) {
  constexpr u32 VEC = 16, ROUND = CHIPLETS * VEC;
  const u32 first = block / ROUND * ROUND;
  return CHIPLETS == 1 || first + ROUND > blocks ? block : first + block % CHIPLETS * VEC + block % ROUND / CHIPLETS;
}

// Whole tiles, dealt to the workers in turn.
class DataParallel {
 public:
  static constexpr bool SPLITS = false;
  using Params = TileOrder;

  CK_DEVICE DataParallel(const Params& order, u32 worker, u32 workers) : order(order), tile(worker), workers(workers) {}

  CK_DEVICE bool next(Work& work) {
    if (tile >= u32(order.tiles)) return false;
    work = order.locate(tile);
    tile += workers;
    return true;
  }

 private:
  const TileOrder& order;
  u32 tile, workers;
};

// The first tiles are streamed: they form groups, and a group's steps are cut into shares of nearly equal length. That
// is stream-K if there is one group, and split-K if each tile is one. What a share has of one tile is a *part*.
struct Accessors {
  Divisor group_tiles, group_shares, tile_steps;
  Divisor short_share, long_share;  // the first `long_shares` of a group have one step more
  i64 long_shares, tiles, shares;

  CK_DEVICE u32 first_step(u32 share) const { return share * u32(short_share.value) + min(share, u32(long_shares)); }

  CK_DEVICE u32 share_with(u32 step) const {
    const u32 border = first_step(long_shares);
    return step < border ? long_share.quotient(step) : u32(long_shares) + short_share.quotient(step - border);
  }

  // From one part to the next, the share or the tile moves on, or both.
  CK_DEVICE u32 part(u32 group, u32 share, u32 tile) const {
    return group * u32(group_shares.value + group_tiles.value - 1) + share + tile;
  }
};

// The shares, and then the other tiles whole, dealt to the workers in turn. The sums of a part go to a workspace of
// ROWS x COLUMNS tiles, where gemm/fixup.hip finds them: each to its own, or if ATOMIC added to its tile's.
template <class Acc, int ROWS, int COLUMNS, bool ATOMIC, CachePolicy POLICY>
class StreamK {
 public:
  static constexpr bool SPLITS = true;
  static constexpr int PART_ROWS = ROWS, PART_COLUMNS = COLUMNS;

  struct Params {
    TileOrder order;
    Accessors streams;
    char* workspace;
  };

  CK_DEVICE StreamK(const Params& params, u32 worker, u32 workers) : params(params), job(worker), workers(workers) {}

  CK_DEVICE bool next(Work& work) {
    const Accessors& streams = params.streams;
    if (job < u32(streams.shares)) return next_part(work), true;
    const u32 tile = job - u32(streams.shares) + u32(streams.tiles);
    if (tile >= u32(params.order.tiles)) return false;
    work = params.order.locate(tile);
    job += workers;
    return true;
  }

  // A streamed tile's first part and its last.
  static CK_DEVICE Array<u32, 2> parts_of(const Params& params, u32 tile) {
    if (ATOMIC) return {tile, tile};
    const Accessors& streams = params.streams;
    const auto [in_group, group] = streams.group_tiles.split(tile);
    const u32 steps = streams.tile_steps.value;
    return {streams.part(group, streams.share_with(in_group * steps), in_group),
            streams.part(group, streams.share_with(in_group * steps + steps - 1), in_group)};
  }

  template <int N>
  static CK_DEVICE void put(const Params& params, u32 part, u32 row, u32 column, const Array<Acc, N>& acc) {
    constexpr int BYTES = min<int>(sizeof acc, WIDEST_ACCESS);
    const u32 first = offset(part, row, column);
    const auto chunks = bit_cast<Array<Bits<BYTES>, sizeof acc / BYTES>>(acc);
    CK_UNROLL
    for (int i = 0; i < (ATOMIC ? N : sizeof acc / BYTES); ++i) {
      if constexpr (ATOMIC) atomic_add(reinterpret_cast<Acc*>(params.workspace + first) + i, acc[i]);
      if constexpr (!ATOMIC) store_with<POLICY>(params.workspace, first + i * BYTES, chunks[i]);
    }
  }

  static CK_DEVICE Bits<WIDEST_ACCESS> get(const Params& params, u32 part, u32 row, u32 column) {
    return load_with<POLICY>(params.workspace, offset(part, row, column));
  }

 private:
  // A tile lies in panels as wide as a matrix instruction's block of sums, so that a wave's stores fill whole lines.
  static CK_DEVICE u32 offset(u32 part, u32 row, u32 column) {
    constexpr u32 PANEL = 8;
    return ((part * COLUMNS + column / PANEL * PANEL) * ROWS + row * PANEL + column % PANEL) * u32(sizeof(Acc));
  }

  CK_DEVICE void next_part(Work& work) {
    const Accessors& streams = params.streams;
    const auto [share, group] = streams.group_shares.split(job);
    const u32 begin = streams.first_step(share) + done, left = streams.first_step(share + 1) - begin;
    const auto [k_begin, in_group] = streams.tile_steps.split(begin);
    const u32 tile = group * u32(streams.group_tiles.value) + in_group;
    work = params.order.locate(tile);
    work.k_begin = k_begin;
    work.k_end = min(k_begin + left, u32(work.k_end));
    work.part = ATOMIC ? tile : streams.part(group, share, in_group);
    done += work.steps();
    if (u32(work.steps()) == left) done = 0, job += workers;
  }

  const Params& params;
  u32 job, workers, done = 0;  // steps of this job
};

}  // namespace ck
