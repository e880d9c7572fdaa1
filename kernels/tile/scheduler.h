// Tile schedulers, which assign work to persistent workers. A worker is a block or a cluster, and calls next() until
// that returns false. ckcupy/ops/gemm/schedule.py computes their parameters.
#pragma once
#include "core/memory.h"
#include "tile/coordinates.h"

namespace ck {

// Grouped rasterisation: tiles are numbered down a group of `group_m` tile rows, and then across. The tiles that are in
// flight together then share their operands in L2.
template <int BATCH_RANK>
struct TileOrder {
  using Work = ck::Work<BATCH_RANK>;

  Axes<BATCH_RANK> batches;
  Divisor matrix_tiles, group_m_tiles, group_m, last_group_m;
  i64 tiles, steps, whole_groups;

  CK_DEVICE u32 count() const { return u32(tiles); }

  CK_DEVICE Work locate(u32 tile) const {
    const auto [in_matrix, matrix] = matrix_tiles.split(tile);
    const auto [in_group, groups] = group_m_tiles.split(in_matrix);
    const auto [row, column] = groups < u32(whole_groups) ? group_m.split(in_group) : last_group_m.split(in_group);
    return {batches.locate(matrix), int(groups * u32(group_m.value) + row), int(column), 0, int(steps)};
  }
};

// The tiles on and below the diagonal of a square that has `side` rows of them. They are numbered as a rectangle, in
// each row of which a short row of the triangle is followed by a long one.
template <int BATCH_RANK>
struct TriangleOrder {
  using Work = ck::Work<BATCH_RANK>;

  TileOrder<BATCH_RANK> rectangle;
  i64 side;

  CK_DEVICE u32 count() const { return rectangle.count(); }

  CK_DEVICE Work locate(u32 tile) const {
    Work work = rectangle.locate(tile);
    const int short_row = work.tile_row - (int(side) & 1);
    const bool is_in_short_row = work.tile_column <= short_row;
    work.tile_row = is_in_short_row ? short_row : int(side) - 1 - work.tile_row;
    work.tile_column -= is_in_short_row ? 0 : short_row + 1;
    return work;
  }
};

// An AMD chip deals blocks to its chiplets (XCDs) in turn. This renumbers the blocks, so that each chiplet gets a
// series of neighbouring tiles, which share its L2 cache.
template <int CHIPLETS>
CK_DEVICE u32 xcd_remap(u32 block, u32 blocks) {
  constexpr u32 SERIES = 16, ROUND = CHIPLETS * SERIES;
  const u32 first = block / ROUND * ROUND;
  return CHIPLETS == 1 || first + ROUND > blocks ? block : first + block % CHIPLETS * SERIES + block % ROUND / CHIPLETS;
}

// Deals whole tiles to the workers in turn.
template <class Order>
class DataParallel {
 public:
  static constexpr bool SPLITS = false;
  using Params = Order;
  using Work = typename Order::Work;

  CK_DEVICE DataParallel(const Params& order, u32 worker, u32 workers) : order(order), tile(worker), workers(workers) {}

  CK_DEVICE bool next(Work& work) {
    if (tile >= order.count()) return false;
    work = order.locate(tile);
    tile += workers;
    return true;
  }

 private:
  const Params& order;
  u32 tile, workers;
};

// Deals whole tiles in rounds that run back and forth. Each `section` of tiles starts a new round. If a section's tiles
// come longest first, the workers finish together.
template <class Order>
class BackAndForth {
 public:
  using Work = typename Order::Work;

  CK_DEVICE BackAndForth(const Order& order, u32 section, u32 worker, u32 workers)
      : order(order), section(section), workers(workers), place(worker) {}

  CK_DEVICE bool next(Work& work) {
    for (;; first += workers) {
      if (first >= end) first = end, end = min(end + section, order.count());
      if (first == end) return false;
      place = workers - 1 - place;
      if (first + place < end) break;
    }
    work = order.locate(first + place);
    first += workers;
    return true;
  }

 private:
  const Order& order;
  const u32 section, workers;
  u32 place;      // of this worker in the round
  u32 first = 0;  // the round's first tile
  u32 end = 0;    // of the section
};

// Deals jobs to the workers in turn. A job is ROW_TILES rows of tiles, which it sweeps together from left to right,
// through one split of the columns. Jobs that run at once have the same split, and so share B in L2.
template <int BATCH_RANK, int ROW_TILES>
class RowSweep {
 public:
  static constexpr bool SPLITS = false;
  using Work = ck::Work<BATCH_RANK>;

  struct Params {
    Axes<BATCH_RANK> batches;
    Axes<3> jobs;  // down a matrix, across its splits, and through the batch
    i64 job_count, columns, split_columns, steps;
  };

  CK_DEVICE RowSweep(const Params& params, u32 worker, u32 workers) : params(params), job(worker), workers(workers) {}

  CK_DEVICE bool next(Work& work) {
    if (done == tiles) {
      if (job >= u32(params.job_count)) return false;
      start_job();
    }
    const int row = top + done % ROW_TILES, column = left + done / ROW_TILES;
    work = {params.batches.locate(matrix), row, column, 0, int(params.steps)};
    ++done;
    return true;
  }

 private:
  CK_DEVICE void start_job() {
    const auto at = params.jobs.locate(job);
    top = at[0] * ROW_TILES, left = at[1] * u32(params.split_columns), matrix = at[2];
    tiles = ROW_TILES * min(u32(params.split_columns), u32(params.columns) - left);
    done = 0, job += workers;
  }

  const Params& params;
  u32 job, workers;
  u32 matrix = 0, top = 0, left = 0, tiles = 0, done = 0;  // of the current job
};

// The first `tiles` are split along K. They form groups, and each group's K steps are cut into stream-K units of nearly
// equal length. With one group that is stream-K, and with a group for each tile it is split-K. A unit leaves one
// partial tile for each tile that it touches.
struct StreamKPartition {
  Divisor group_tiles, group_units, tile_steps;
  Divisor short_unit, long_unit;  // a group's first `long_units` have one step more than the rest
  i64 long_units, tiles, sk_units;

  CK_DEVICE u32 first_step(u32 sk_unit) const {
    return sk_unit * u32(short_unit.value) + min(sk_unit, u32(long_units));
  }

  CK_DEVICE u32 unit_of_step(u32 step) const {
    const u32 border = first_step(long_units);
    return step < border ? long_unit.quotient(step) : u32(long_units) + short_unit.quotient(step - border);
  }

  // Returns a partial tile's place in the workspace. From each partial to the next, the unit or the tile advances.
  CK_DEVICE u32 partial(u32 group, u32 sk_unit, u32 tile) const {
    return group * u32(group_units.value + group_tiles.value - 1) + sk_unit + tile;
  }
};

// Deals the stream-K units, and then the other tiles whole, to the workers in turn. Partials go to a workspace of
// ROWS x COLUMNS tiles, from which gemm/fixup.hip adds them. If ATOMIC, all partials of a tile are added in one place.
template <class Order, class Acc, int ROWS, int COLUMNS, bool ATOMIC, CachePolicy POLICY>
class StreamK {
 public:
  static constexpr bool SPLITS = true;
  static constexpr int TILE_M = ROWS, TILE_N = COLUMNS;

  using Work = typename Order::Work;

  struct Params {
    Order order;
    StreamKPartition stream_k;
    char* workspace;
  };

  CK_DEVICE StreamK(const Params& params, u32 worker, u32 workers) : params(params), job(worker), workers(workers) {}

  CK_DEVICE bool next(Work& work) {
    const StreamKPartition& stream_k = params.stream_k;
    if (job < u32(stream_k.sk_units)) return next_partial(work), true;
    const u32 tile = job - u32(stream_k.sk_units) + u32(stream_k.tiles);
    if (tile >= params.order.count()) return false;
    work = params.order.locate(tile);
    job += workers;
    return true;
  }

  // Returns the first and the last of a split tile's partials.
  static CK_DEVICE Array<u32, 2> partials_of(const Params& params, u32 tile) {
    if (ATOMIC) return {tile, tile};
    const StreamKPartition& stream_k = params.stream_k;
    const auto [in_group, group] = stream_k.group_tiles.split(tile);
    const u32 steps = stream_k.tile_steps.value;
    return {stream_k.partial(group, stream_k.unit_of_step(in_group * steps), in_group),
            stream_k.partial(group, stream_k.unit_of_step(in_group * steps + steps - 1), in_group)};
  }

  template <int N>
  static CK_DEVICE void store_partial(const Params& params, u32 partial, u32 row, u32 column,
                                      const Array<Acc, N>& acc) {
    constexpr int BYTES = min<int>(sizeof acc, WIDEST_ACCESS);
    const u32 first = offset(partial, row, column);
    const auto chunks = bit_cast<Array<Bits<BYTES>, sizeof acc / BYTES>>(acc);
    CK_UNROLL
    for (int i = 0; i < (ATOMIC ? N : sizeof acc / BYTES); ++i) {
      if constexpr (ATOMIC) atomic_add(reinterpret_cast<Acc*>(params.workspace + first) + i, acc[i]);
      if constexpr (!ATOMIC) store_with<POLICY>(params.workspace, first + i * BYTES, chunks[i]);
    }
  }

  static CK_DEVICE Bits<WIDEST_ACCESS> load_partial(const Params& params, u32 partial, u32 row, u32 column) {
    return load_with<POLICY>(params.workspace, offset(partial, row, column));
  }

 private:
  // A partial lies in panels as wide as a matrix instruction's accumulator, so that a wave's stores fill cache lines.
  static CK_DEVICE u32 offset(u32 partial, u32 row, u32 column) {
    constexpr u32 PANEL = 8;
    return ((partial * COLUMNS + column / PANEL * PANEL) * ROWS + row * PANEL + column % PANEL) * u32(sizeof(Acc));
  }

  CK_DEVICE void next_partial(Work& work) {
    const StreamKPartition& stream_k = params.stream_k;
    const auto [sk_unit, group] = stream_k.group_units.split(job);
    const u32 begin = stream_k.first_step(sk_unit) + done, left = stream_k.first_step(sk_unit + 1) - begin;
    const auto [k_begin, in_group] = stream_k.tile_steps.split(begin);
    const u32 tile = group * u32(stream_k.group_tiles.value) + in_group;
    work = params.order.locate(tile);
    work.k_begin = k_begin;
    work.k_end = min(k_begin + left, u32(work.k_end));
    work.partial = ATOMIC ? tile : stream_k.partial(group, sk_unit, in_group);
    done += work.steps();
    if (u32(work.steps()) == left) done = 0, job += workers;
  }

  const Params& params;
  u32 job, workers, done = 0;  // `done` counts the steps of the current stream-K unit
};

}  // namespace ck
