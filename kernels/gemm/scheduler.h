// Schedulers decide who computes what. A worker (a block or a cluster) calls next() until it returns false.
#pragma once
#include "gemm/problem.h"

namespace ck {

// Tiles are numbered down a band of tile rows, then across, so that those in flight together share operands in L2.
struct TileOrder {
  i64 tile_rows, tile_columns, band;

  CK_DEVICE Work locate(u32 tile, int k_begin, int k_end) const {
    const u32 rows = tile_rows, columns = tile_columns, band_tiles = u32(band) * columns;
    const u32 batch = tile / (rows * columns), in_batch = tile % (rows * columns);
    const u32 top = in_batch / band_tiles * u32(band), in_band = in_batch % band_tiles;
    const u32 height = lesser(u32(band), rows - top);
    return {int(batch), int(top + in_band % height), int(in_band / height), k_begin, k_end};
  }
};

// Whole tiles, dealt to the workers in turn.
class DataParallel {
 public:
  struct Params {
    TileOrder order;
    i64 tiles, steps;
  };

  CK_DEVICE DataParallel(const Params& params, u32 worker, u32 workers)
      : params(params), tile(worker), workers(workers) {}

  CK_DEVICE bool next(Work& work) {
    if (tile >= u32(params.tiles)) return false;
    work = params.order.locate(tile, 0, int(params.steps));
    tile += workers;
    return true;
  }

 private:
  const Params& params;
  u32 tile, workers;
};

}  // namespace ck
