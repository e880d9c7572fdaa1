// Correlates an array with a window of weights. A block brings a tile and its halo to shared memory, and each thread
// sums ROWS x VEC outputs from there. A window that is large, or has more than two axes, is taken in pieces of
// TAP_ROWS x TAP_COLUMNS. A separable one is first applied along the halo's rows, and then down its columns.
//
// Who waits for whom: a block's threads meet before and after each change to the halo.
//
// Python supplies THREADS, ROW_THREADS (those along a row), SHARED_BYTES, Index, RANK, Acc, Pixel, ReduceOp and
// Outputs. STORE_VEC divides both VEC and the columns, and IS_CONTIGUOUS describes the image's rows. IS_SEPARABLE,
// ONE_PIECE, IS_PADDED, SKIPS_ZEROS and DIVIDES describe the window. The weights are an array of type Weight, unless
// HOST_WEIGHTS of them are among the parameters.
#include "core/window.h"
#include "filter/edges.h"
#include "reduce/ops.h"
#include "reduce/epilogue.h"

namespace ck {

constexpr int MAX_UNROLLED_TAPS = 49;  // a larger window is applied in strips, which are VEC taps wide
constexpr int COLUMN_THREADS = THREADS / ROW_THREADS, TILE_ROWS = COLUMN_THREADS * ROWS,
              TILE_COLUMNS = ROW_THREADS * VEC;
constexpr int HALO_ROWS = TILE_ROWS + TAP_ROWS - 1;
constexpr int HALO_COLUMNS = TILE_COLUMNS + (TAP_COLUMNS + VEC - 2) / VEC * VEC;
constexpr int ROW_ROUNDS = (HALO_ROWS + COLUMN_THREADS - 1) / COLUMN_THREADS;
constexpr int COLUMN_ROUNDS = (HALO_COLUMNS + ROW_THREADS - 1) / ROW_THREADS;
// A separable window's first row of weights runs along the rows. Each further one starts with a weight of the columns.
constexpr int WEIGHT_ROWS = TAP_ROWS + IS_SEPARABLE, WEIGHT_COLUMNS = (TAP_COLUMNS + VEC - 1) / VEC * VEC;
constexpr int WEIGHTS = WEIGHT_ROWS * WEIGHT_COLUMNS, WEIGHT_ROUNDS = (WEIGHTS + THREADS - 1) / THREADS;

using Place = Signed<Index>;
using Coordinates = Array<Index, RANK>;
using Vec = Array<Acc, VEC>;
using WeightRow = Acc[WEIGHT_COLUMNS];
using OwnWeights = Array<Acc, WEIGHT_ROUNDS>;  // those that one thread loads

struct Params {
  Axes<RANK> tiles, pieces;
  i64 tile_count, piece_count;
  FilterAxis axes[RANK];
  i64 taps[RANK];
  const char* image;
  Strided<RANK> weights;  // with HOST_WEIGHTS, its strides count the elements of `host_weights`
  double host_weights[HOST_WEIGHTS + 1];
  double padding, divisor;
  Outputs::Params outputs;
};

struct Shared {
  Acc halo[HALO_ROWS][HALO_COLUMNS];
  WeightRow weights[WEIGHT_ROWS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

CK_DEVICE int thread_column() { return u32(thread_index()) % ROW_THREADS; }
CK_DEVICE int thread_row() { return u32(thread_index()) / ROW_THREADS; }

// Returns the first output of a tile, or the first tap of a piece.
CK_DEVICE Coordinates corner_of(const Axes<RANK>& axes, Index number, int rows, int columns) {
  Coordinates at = axes.locate(number);
  at[AXIS_H] *= rows, at[AXIS_W] *= columns;
  return at;
}

CK_DEVICE Acc weight_at(const Params& params, Coordinates tap, int row, int column) {
  if constexpr (IS_SEPARABLE) {  // its weights are those of the rows' direction, and then those of the columns'
    return column < (row ? 1 : TAP_COLUMNS) ? Acc(params.host_weights[row ? TAP_COLUMNS + row - 1 : column]) : 0;
  }
  tap[AXIS_H] += row, tap[AXIS_W] += column;
  if (tap[AXIS_H] >= Index(params.taps[AXIS_H]) || tap[AXIS_W] >= Index(params.taps[AXIS_W])) return 0;
  if constexpr (HOST_WEIGHTS > 0) return Acc(params.host_weights[params.weights.offset(tap)]);
  return convert<Acc>(load_global<Weight>(params.weights.data + params.weights.offset(tap)));
}

CK_DEVICE OwnWeights load_weights(const Params& params, const Coordinates& first_tap) {
  OwnWeights own = {};
  CK_UNROLL
  for (int round = 0; round < WEIGHT_ROUNDS; ++round) {
    const u32 i = round * THREADS + thread_index();
    if (i < WEIGHTS) own[round] = weight_at(params, first_tap, i / WEIGHT_COLUMNS, i % WEIGHT_COLUMNS);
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
  const FilterAxis &h = params.axes[AXIS_H], &w = params.axes[AXIS_W];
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
  const auto start = [&](int axis) { return Place(corner[axis] + first_tap[axis]) - Place(params.axes[axis].before); };
  HaloPlace halo = {params.image, true, start(AXIS_H), start(AXIS_W)};
  CK_UNROLL
  for (int axis = AXIS_H + 1; axis < RANK; ++axis) {
    halo.plane += params.axes[axis].offset(start(axis));
    halo.has_plane &= params.axes[axis].has_pixel(start(axis));
  }
  if (halo.has_plane && params.axes[AXIS_H].holds(halo.top, HALO_ROWS) &&
      params.axes[AXIS_W].holds(halo.left, HALO_COLUMNS)) {
    copy_halo<true>(params, halo, shared);
  } else {
    copy_halo<false>(params, halo, shared);
  }
}

// Reads at least COUNT neighbours from shared memory, in whole vectors.
template <int COUNT>
CK_DEVICE auto read_run(const Acc* first) {
  constexpr int PART = COUNT == 1 ? 1 : WIDEST_ACCESS / sizeof(Acc), PARTS = (COUNT + PART - 1) / PART;
  Array<Array<Acc, PART>, PARTS> parts;
  CK_UNROLL
  for (int i = 0; i < PARTS; ++i) parts[i] = load_shared<Array<Acc, PART>>(first + i * PART);
  if constexpr (COUNT % PART == 3) keep_in_register(parts[PARTS - 1][3]);  // or AMD's compilers would read 12 bytes
  return bit_cast<Array<Acc, PART * PARTS>>(parts);
}

CK_DEVICE void write_vector(Acc* first, const Vec& vec) {
  constexpr int PART = WIDEST_ACCESS / sizeof(Acc);
  const auto parts = bit_cast<Array<Array<Acc, PART>, VEC / PART>>(vec);
  CK_UNROLL
  for (int i = 0; i < VEC / PART; ++i) store_shared(first + i * PART, parts[i]);
}

// Adds the products of HEIGHT x WIDTH weights, from column `left` of the window on, to the sums of OUTPUTS x VEC
// outputs, from row `top` of the halo on. Each row of the halo is read once, for all the outputs that it reaches.
template <int HEIGHT, int WIDTH, bool WITHOUT_ZEROS = false, int OUTPUTS>
CK_DEVICE void add_taps(const Shared& shared, int top, int left, const WeightRow* weights, Array<Vec, OUTPUTS>& sums) {
  const auto add_row = [&](int row) {
    const auto pixels = read_run<VEC + WIDTH - 1>(&shared.halo[top + row][thread_column() * VEC + left]);
    CK_UNROLL
    for (int output = 0; output < OUTPUTS; ++output) {
      if (u32(row - output) >= HEIGHT) continue;
      const auto factors = read_run<WIDTH>(weights[row - output] + left);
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
    for (int row = 0; row < OUTPUTS + HEIGHT - 1; ++row) add_row(row);
  } else {
    CK_UNROLL
    for (int row = 0; row < OUTPUTS + HEIGHT - 1; ++row) add_row(row);
  }
}

// Returns the sums of OUTPUTS x VEC outputs, from row `top` of the halo on, for a window of HEIGHT x WIDTH.
template <int OUTPUTS, int HEIGHT, int WIDTH, bool WITHOUT_ZEROS = false>
CK_DEVICE Array<Vec, OUTPUTS> correlate(const Shared& shared, int top, const WeightRow* weights) {
  constexpr int IN_STRIPS = HEIGHT * WIDTH > MAX_UNROLLED_TAPS && !WITHOUT_ZEROS ? WIDTH / VEC * VEC : 0;
  Array<Vec, OUTPUTS> sums = {};
  CK_NO_UNROLL
  for (int left = 0; left < IN_STRIPS; left += VEC) add_taps<HEIGHT, VEC>(shared, top, left, weights, sums);
  if constexpr (IN_STRIPS < WIDTH)
    add_taps<HEIGHT, WIDTH - IN_STRIPS, WITHOUT_ZEROS>(shared, top, IN_STRIPS, weights, sums);
  return sums;
}

// Replaces each row of the halo with its correlation along that row.
CK_DEVICE void correlate_rows(Shared& shared) {
  Array<Vec, ROW_ROUNDS> rows;
  CK_UNROLL
  for (int i = 0; i < ROW_ROUNDS; ++i) {
    if (is_in_halo(i, 0))
      rows[i] = correlate<1, 1, TAP_COLUMNS>(shared, thread_row() + i * COLUMN_THREADS, shared.weights)[0];
  }
  sync_block();
  CK_UNROLL
  for (int i = 0; i < ROW_ROUNDS; ++i) {
    if (is_in_halo(i, 0)) write_vector(&shared.halo[thread_row() + i * COLUMN_THREADS][thread_column() * VEC], rows[i]);
  }
  sync_block();
}

// Returns a thread's sums for the piece of the window that is in shared memory. A weight of zero must hide a pixel that
// is not finite. Such pixels are rare, so zeros are looked for only after a sum has come out as NaN.
CK_DEVICE Array<Vec, ROWS> correlate_piece(Shared& shared) {
  const int top = thread_row() * ROWS;
  if constexpr (IS_SEPARABLE) {
    correlate_rows(shared);
    return correlate<ROWS, TAP_ROWS, 1>(shared, top, shared.weights + 1);
  }
  const auto sums = correlate<ROWS, TAP_ROWS, TAP_COLUMNS>(shared, top, shared.weights);
  bool has_nan = false;
  CK_UNROLL
  for (int i = 0; i < ROWS * VEC; ++i) has_nan |= SKIPS_ZEROS && sums[i / VEC][i % VEC] != sums[i / VEC][i % VEC];
  return has_nan ? correlate<ROWS, TAP_ROWS, TAP_COLUMNS, true>(shared, top, shared.weights) : sums;
}

// An integer `ReduceOp::State` truncates the sums, as SciPy does.
CK_DEVICE void store(const Params& params, Coordinates at, const Vec& sums) {
  CK_UNROLL
  for (int first = 0; first < VEC; first += STORE_VEC, at[AXIS_W] += STORE_VEC) {
    if (at[AXIS_H] >= Index(params.axes[AXIS_H].length) || at[AXIS_W] >= Index(params.axes[AXIS_W].length)) continue;
    Array<ReduceOp::State, STORE_VEC> states;
    CK_UNROLL
    for (int i = 0; i < STORE_VEC; ++i) {
      states[i] = convert<ReduceOp::State>(DIVIDES ? sums[first + i] / Acc(params.divisor) : sums[first + i]);
    }
    Coordinates vector = at;
    vector[AXIS_W] /= STORE_VEC;
    Outputs::put(params.outputs, vector, states, 1);
  }
}

CK_DEVICE void run(const Params& params) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory<SHARED_BYTES>());
  grid_dependency_wait();
  for_each_block<Index>(params.tile_count, [&](Index tile) {
    Coordinates at = corner_of(params.tiles, tile, TILE_ROWS, TILE_COLUMNS);
    Array<Vec, ROWS> totals;
    CK_NO_UNROLL
    for (Index piece = 0; piece < (ONE_PIECE ? 1 : Index(params.piece_count)); ++piece) {
      const Coordinates first_tap = ONE_PIECE ? Coordinates{} : corner_of(params.pieces, piece, TAP_ROWS, TAP_COLUMNS);
      if (piece > 0) sync_block();
      const OwnWeights weights = load_weights(params, first_tap);  // which arrive while the halo does
      load_halo(params, at, first_tap, shared);
      share_weights(weights, shared);
      sync_block();
      const auto sums = correlate_piece(shared);
      CK_UNROLL
      for (int i = 0; i < ROWS * VEC; ++i) {
        totals[i / VEC][i % VEC] = piece ? totals[i / VEC][i % VEC] + sums[i / VEC][i % VEC] : sums[i / VEC][i % VEC];
      }
    }
    at[AXIS_H] += thread_row() * ROWS, at[AXIS_W] += thread_column() * VEC;
    CK_UNROLL
    for (int row = 0; row < ROWS; ++row, ++at[AXIS_H]) store(params, at, totals[row]);
  });
}

}  // namespace ck
