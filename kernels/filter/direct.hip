// The direct convolution of planes, for image filters and for depthwise convolutions whose channels come first.
//
// A block brings a tile and its halo to shared memory, and each thread sums ROWS x VEC outputs from there. A window
// that is large, or has more than two axes, is taken in pieces of TAP_ROWS x TAP_COLUMNS.
//
// Who waits for whom: a block's threads meet before and after each change to the halo, and as filter/sink.h says.
//
// Python supplies what filter/tile.h and filter/sink.h list. IS_CONTIGUOUS describes the image's rows, and ONE_PIECE,
// IS_PADDED and SKIPS_ZEROS the window. The weights are an array of type Weight, unless HOST_WEIGHTS of them are among
// the parameters.
#include "filter/sink.h"

namespace ck {

constexpr int MAX_UNROLLED_TAPS = 49;  // a larger window is applied in strips, which are VEC taps wide
constexpr int COLUMN_THREADS = THREADS / ROW_THREADS, TILE_ROWS = COLUMN_THREADS * ROWS,
              TILE_COLUMNS = ROW_THREADS * VEC;
constexpr int HALO_ROWS = TILE_ROWS + TAP_ROWS - 1;
constexpr int HALO_COLUMNS = TILE_COLUMNS + (TAP_COLUMNS + VEC - 2) / VEC * VEC;
constexpr int ROW_ROUNDS = (HALO_ROWS + COLUMN_THREADS - 1) / COLUMN_THREADS;
constexpr int COLUMN_ROUNDS = (HALO_COLUMNS + ROW_THREADS - 1) / ROW_THREADS;
constexpr int WEIGHT_COLUMNS = (TAP_COLUMNS + VEC - 1) / VEC * VEC, WEIGHTS = TAP_ROWS * WEIGHT_COLUMNS;
constexpr int WEIGHT_ROUNDS = (WEIGHTS + THREADS - 1) / THREADS;

using Sums = Array<Vec, ROWS>;
using OwnWeights = Array<Acc, WEIGHT_ROUNDS>;  // those that one thread loads

struct Params {
  Image image;
  Sink::Params sink;
  Axes<RANK> pieces;
  i64 piece_count, taps[RANK];
  const char* weights;
  Strides<RANK> tap_steps;     // in bytes, or with HOST_WEIGHTS in the elements of `host_weights`
  Strides<RANK> window_steps;  // from one plane's weights to the next one's
  double host_weights[HOST_WEIGHTS + 1];
  double padding;
};

struct Shared {
  Acc halo[HALO_ROWS][HALO_COLUMNS];
  Acc weights[TAP_ROWS][WEIGHT_COLUMNS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

CK_DEVICE int thread_column() { return u32(thread_index()) % ROW_THREADS; }
CK_DEVICE int thread_row() { return u32(thread_index()) / ROW_THREADS; }

CK_DEVICE Acc weight_at(const Params& params, Offset window, Coordinates tap, int row, int column) {
  tap[AXIS_H] += row, tap[AXIS_W] += column;
  if (tap[AXIS_H] >= Index(params.taps[AXIS_H]) || tap[AXIS_W] >= Index(params.taps[AXIS_W])) return 0;
  if constexpr (HOST_WEIGHTS > 0) return Acc(params.host_weights[params.tap_steps.offset(tap)]);
  return convert<Acc>(load_global<Weight>(params.weights + window + params.tap_steps.offset(tap)));
}

CK_DEVICE OwnWeights load_weights(const Params& params, const Coordinates& corner, const Coordinates& first_tap) {
  const Offset window = params.window_steps.offset(corner);
  OwnWeights own = {};
  CK_UNROLL
  for (int round = 0; round < WEIGHT_ROUNDS; ++round) {
    const u32 i = round * THREADS + thread_index();
    if (i < WEIGHTS) own[round] = weight_at(params, window, first_tap, i / WEIGHT_COLUMNS, i % WEIGHT_COLUMNS);
  }
  return own;
}

CK_DEVICE void share_weights(const OwnWeights& own, Shared& shared) {
  CK_UNROLL
  for (int round = 0; round < WEIGHT_ROUNDS; ++round) {
    const u32 i = round * THREADS + thread_index();
    if (i < WEIGHTS) shared.weights[i / WEIGHT_COLUMNS][i % WEIGHT_COLUMNS] = own[round];
  }
}

CK_DEVICE bool is_in_halo(int row_round, int column_round) {
  const bool has_row = (row_round + 1) * COLUMN_THREADS <= HALO_ROWS || thread_row() < HALO_ROWS % COLUMN_THREADS;
  return has_row && ((column_round + 1) * ROW_THREADS <= HALO_COLUMNS || thread_column() < HALO_COLUMNS % ROW_THREADS);
}

// Where a halo lies: the plane of its rows and columns, and its first row and column.
struct HaloPlace {
  const char* plane;
  bool has_plane;
  Place top, left;
};

// If INSIDE, the whole halo is in the image, so no edge mode applies.
template <bool INSIDE>
CK_DEVICE void copy_halo(const Params& params, const HaloPlace& halo, Shared& shared) {
  const FilterAxis &h = params.image.axes[AXIS_H], &w = params.image.axes[AXIS_W];
  const Place top = halo.top + thread_row(), left = halo.left + thread_column();
  const Offset step = IS_CONTIGUOUS ? sizeof(Pixel) : w.step;
  Array<Array<Pixel, COLUMN_ROUNDS>, ROW_ROUNDS> pixels;
  CK_UNROLL
  for (int i = 0; i < ROW_ROUNDS; ++i) {
    const Place row = top + i * COLUMN_THREADS;
    const char* const line = halo.plane + (INSIDE ? Offset(row * h.step + left * step) : h.offset(row));
    CK_UNROLL
    for (int j = 0; j < COLUMN_ROUNDS; ++j) {
      if (!is_in_halo(i, j)) continue;
      pixels[i][j] = load_global<Pixel>(line + (INSIDE ? j * ROW_THREADS * step : w.offset(left + j * ROW_THREADS)));
    }
  }
  CK_UNROLL
  for (int i = 0; i < ROW_ROUNDS; ++i) {
    const bool has_row = halo.has_plane & h.has_pixel(top + i * COLUMN_THREADS);
    CK_UNROLL
    for (int j = 0; j < COLUMN_ROUNDS; ++j) {
      if (!is_in_halo(i, j)) continue;
      const bool has_pixel = INSIDE || !IS_PADDED || (has_row & w.has_pixel(left + j * ROW_THREADS));
      shared.halo[thread_row() + i * COLUMN_THREADS][thread_column() + j * ROW_THREADS] =
          has_pixel ? convert<Acc>(pixels[i][j]) : Acc(params.padding);
    }
  }
}

CK_DEVICE void load_halo(const Params& params, const Coordinates& corner, const Coordinates& first_tap,
                         Shared& shared) {
  const auto start = [&](int axis) {
    return Place(corner[axis] + first_tap[axis]) - Place(params.image.axes[axis].before);
  };
  HaloPlace halo = {params.image.data, true, start(AXIS_H), start(AXIS_W)};
  CK_UNROLL
  for (int axis = AXIS_H + 1; axis < RANK; ++axis) {
    halo.plane += params.image.axes[axis].offset(start(axis));
    halo.has_plane &= params.image.axes[axis].has_pixel(start(axis));
  }
  if (halo.has_plane && params.image.axes[AXIS_H].holds(halo.top, HALO_ROWS) &&
      params.image.axes[AXIS_W].holds(halo.left, HALO_COLUMNS)) {
    copy_halo<true>(params, halo, shared);
  } else {
    copy_halo<false>(params, halo, shared);
  }
}

// Adds the products of WIDTH columns of weights, from column `left` of the window on, to a thread's sums. Each row of
// the halo is read once, for all the outputs that it reaches.
template <int WIDTH, bool WITHOUT_ZEROS = false>
CK_DEVICE void add_taps(const Shared& shared, int left, Sums& sums) {
  const auto add_row = [&](int row) {
    const auto pixels =
        read_run<VEC + WIDTH - 1>(&shared.halo[thread_row() * ROWS + row][thread_column() * VEC + left]);
    CK_UNROLL
    for (int output = 0; output < ROWS; ++output) {
      if (u32(row - output) >= TAP_ROWS) continue;
      const auto factors = read_run<WIDTH>(shared.weights[row - output] + left);
      CK_UNROLL
      for (int tap = 0; tap < WIDTH; ++tap) {
        if (WITHOUT_ZEROS && factors[tap] == 0) continue;
        CK_UNROLL
        for (int i = 0; i < VEC; ++i) sums[output][i] += factors[tap] * pixels[tap + i];
      }
    }
  };
  if constexpr (WITHOUT_ZEROS) {
    CK_NO_UNROLL
    for (int row = 0; row < ROWS + TAP_ROWS - 1; ++row) add_row(row);
  } else {
    CK_UNROLL
    for (int row = 0; row < ROWS + TAP_ROWS - 1; ++row) add_row(row);
  }
}

template <bool WITHOUT_ZEROS>
CK_DEVICE Sums correlate(const Shared& shared) {
  constexpr int IN_STRIPS = TAP_ROWS * TAP_COLUMNS > MAX_UNROLLED_TAPS && !WITHOUT_ZEROS ? TAP_COLUMNS / VEC * VEC : 0;
  Sums sums = {};
  CK_NO_UNROLL
  for (int left = 0; left < IN_STRIPS; left += VEC) add_taps<VEC>(shared, left, sums);
  if constexpr (IN_STRIPS < TAP_COLUMNS) add_taps<TAP_COLUMNS - IN_STRIPS, WITHOUT_ZEROS>(shared, IN_STRIPS, sums);
  return sums;
}

// Returns a thread's sums for the piece of the window that is in shared memory. With SKIPS_ZEROS, a weight of zero must
// hide a pixel that is not finite. Such pixels are rare, so zeros are looked for only after a sum has come out as NaN.
CK_DEVICE Sums correlate_piece(const Shared& shared) {
  const Sums sums = correlate<false>(shared);
  bool has_nan = false;
  CK_UNROLL
  for (int i = 0; i < ROWS * VEC; ++i) has_nan |= SKIPS_ZEROS && sums[i / VEC][i % VEC] != sums[i / VEC][i % VEC];
  return has_nan ? correlate<true>(shared) : sums;
}

CK_DEVICE void run(const Params& params) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory<SHARED_BYTES>());
  grid_dependency_wait();
  for_each_block<Index>(params.image.tile_count, [&](Index block) {
    const Index tile = params.image.tile_of(block);
    Coordinates at = corner_of(params.image.tiles, tile, TILE_ROWS, TILE_COLUMNS);
    Sums totals;
    CK_NO_UNROLL
    for (Index piece = 0; piece < (ONE_PIECE ? 1 : Index(params.piece_count)); ++piece) {
      const Coordinates first_tap = ONE_PIECE ? Coordinates{} : corner_of(params.pieces, piece, TAP_ROWS, TAP_COLUMNS);
      if (piece > 0) sync_block();
      const OwnWeights weights = load_weights(params, at, first_tap);  // which arrive while the halo does
      load_halo(params, at, first_tap, shared);
      share_weights(weights, shared);
      sync_block();
      const Sums sums = correlate_piece(shared);
      CK_UNROLL
      for (int i = 0; i < ROWS * VEC; ++i) {
        totals[i / VEC][i % VEC] = piece ? totals[i / VEC][i % VEC] + sums[i / VEC][i % VEC] : sums[i / VEC][i % VEC];
      }
    }
    Sink sink(params.sink, params.image, at[AXIS_W] + TILE_COLUMNS);
    at[AXIS_H] += thread_row() * ROWS, at[AXIS_W] += thread_column() * VEC;
    CK_UNROLL
    for (int row = 0; row < ROWS; ++row, ++at[AXIS_H]) sink.put(at, totals[row]);
    sink.finish(tile);
  });
}

}  // namespace ck
