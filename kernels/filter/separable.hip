// Correlates images with a window that is a column of weights times a row of them, in one pass over memory.
//
// First each thread loads one column of pixels, and correlates ROWS outputs down it in registers. Then the block's
// threads correlate along the rows of those sums, VEC outputs at a time. The same pixels may serve several WINDOWS of
// one size, whose sums meet in the epilogue. The padding of a constant edge is zero.
//
// Who waits for whom: a block's threads meet between the columns and the rows, and as filter/sink.h says.
//
// Python supplies what filter/tile.h and filter/sink.h list, and TAP_ROWS, TAP_COLUMNS, IS_PADDED, and IS_CONTIGUOUS,
// which describes the image's rows. A tile has TILE_COLUMNS, and the rest of the threads' columns are its halo.
#include "filter/sink.h"

namespace ck {

constexpr int HALO_COLUMNS = ROW_THREADS * VEC, TILE_ROWS = THREADS / HALO_COLUMNS * ROWS;
constexpr int COLUMN_PIXELS = ROWS + TAP_ROWS - 1, CACHE_LINE_BYTES = 128;
static_assert(TILE_COLUMNS % VEC == 0 && TILE_COLUMNS + TAP_COLUMNS - 1 <= HALO_COLUMNS && ROWS % VEC == 0);

struct alignas(8) Weights {
  Acc column[TAP_ROWS], row[TAP_COLUMNS];
};

struct Params {
  Image image;
  Sink::Params sink;
  i64 lead;  // each block prefetches for the one that is so many after it
  Weights weights[WINDOWS];
};

using Column = Array<Acc, COLUMN_PIXELS>;
using ColumnSums = Acc[WINDOWS][TILE_ROWS][HALO_COLUMNS];
static_assert(sizeof(ColumnSums) <= SHARED_BYTES);

// If INSIDE, all of the column's rows are in the image, so no edge mode applies to them.
template <bool INSIDE>
CK_DEVICE Column load_column(const FilterAxis& h, const char* column, bool has_column, Place top) {
  Array<Pixel, COLUMN_PIXELS> pixels;
  if constexpr (INSIDE) column += Offset(top) * Offset(h.step);
  CK_UNROLL
  for (int i = 0; i < COLUMN_PIXELS; ++i) {
    pixels[i] = load_global<Pixel>(column + (INSIDE ? i * i64(Offset(h.step)) : h.offset(top + i)));
  }
  Column values;
  CK_UNROLL
  for (int i = 0; i < COLUMN_PIXELS; ++i) {
    const bool has_pixel = !IS_PADDED || (has_column & (INSIDE || h.has_pixel(top + i)));
    values[i] = has_pixel ? convert<Acc>(pixels[i]) : 0;
  }
  return values;
}

template <int TAPS, class Values>
CK_DEVICE Acc correlate(const Acc (&weights)[TAPS], const Values& values, int first) {
  Acc sum = 0;
  CK_UNROLL
  for (int tap = 0; tap < TAPS; ++tap) sum += weights[tap] * values[first + tap];
  return sum;
}

// Returns the address of the plane that a tile lies in.
CK_DEVICE const char* plane_of(const Image& image, const Coordinates& corner) {
  const char* plane = image.data;
  CK_UNROLL
  for (int axis = AXIS_H + 1; axis < RANK; ++axis) plane += Offset(corner[axis]) * Offset(image.axes[axis].step);
  return plane;
}

CK_DEVICE void correlate_columns(const Params& params, const Coordinates& corner, ColumnSums& sums) {
  const FilterAxis &h = params.image.axes[AXIS_H], &w = params.image.axes[AXIS_W];
  const int column = u32(thread_index()) % HALO_COLUMNS, row = u32(thread_index()) / HALO_COLUMNS * ROWS;
  const Place top = Place(corner[AXIS_H] + row), left = Place(corner[AXIS_W] + column);
  if (top >= Place(h.outputs) || left >= Place(w.outputs) + TAP_COLUMNS - 1) return;
  const char* const pixels = plane_of(params.image, corner) + w.offset(left - Place(w.before));
  const bool has_column = w.has_pixel(left - Place(w.before));
  const Place first = top - Place(h.before);
  const Column values = h.holds(first, COLUMN_PIXELS) ? load_column<true>(h, pixels, has_column, first)
                                                      : load_column<false>(h, pixels, has_column, first);
  CK_UNROLL
  for (int i = 0; i < ROWS; ++i) {
    CK_UNROLL
    for (int window = 0; window < WINDOWS; ++window) {
      sums[window][row + i][column] = correlate(params.weights[window].column, values, i);
    }
  }
}

// Prefetches the tile of a block that has yet to start, so that memory is kept busy while blocks multiply.
CK_DEVICE void prefetch_for(const Image& image, Index block) {
  constexpr int LINE_PIXELS = CACHE_LINE_BYTES / sizeof(Pixel), ROW_LINES = (TILE_COLUMNS - 1) / LINE_PIXELS + 1;
  if (!IS_CONTIGUOUS || block >= Index(image.tile_count)) return;
  const FilterAxis &h = image.axes[AXIS_H], &w = image.axes[AXIS_W];
  const Coordinates corner = corner_of(image.tiles, image.tile_of(block), TILE_ROWS, TILE_COLUMNS);
  CK_UNROLL
  for (int first = 0; first < TILE_ROWS * ROW_LINES; first += THREADS) {
    const u32 line = first + thread_index();
    const Index row = corner[AXIS_H] + line / ROW_LINES, column = corner[AXIS_W] + line % ROW_LINES * LINE_PIXELS;
    if (line < TILE_ROWS * ROW_LINES && row < Index(h.length) && column < Index(w.length)) {
      prefetch(plane_of(image, corner) + Offset(row) * Offset(h.step) + column * sizeof(Pixel));
    }
  }
}

// Correlates VEC outputs of one row with the next window. Once `done` holds the sums of all windows, they are stored.
template <class... Vecs>
CK_DEVICE void finish_outputs(const Params& params, const ColumnSums& sums, int row, int column, Sink& sink,
                              const Coordinates& at, const Vecs&... done) {
  if constexpr (constexpr int WINDOW = sizeof...(Vecs); WINDOW == WINDOWS) {
    sink.put(at, done...);
  } else {
    const auto values = read_run<VEC + TAP_COLUMNS - 1>(&sums[WINDOW][row][column]);
    Vec totals;
    CK_UNROLL
    for (int i = 0; i < VEC; ++i) totals[i] = correlate(params.weights[WINDOW].row, values, i);
    finish_outputs(params, sums, row, column, sink, at, done..., totals);
  }
}

CK_DEVICE void correlate_rows(const Params& params, Coordinates at, const ColumnSums& sums, Sink& sink) {
  constexpr int OWN_ROWS = ROWS / VEC, LAST_COLUMN = TILE_COLUMNS - VEC;
  const int column = u32(thread_index()) % ROW_THREADS * VEC, row = u32(thread_index()) / ROW_THREADS * OWN_ROWS;
  at[AXIS_H] += row, at[AXIS_W] += column;
  if (in_all_lanes(at[AXIS_W] >= Index(params.image.axes[AXIS_W].outputs))) return;
  CK_UNROLL
  for (int i = 0; i < OWN_ROWS; ++i, ++at[AXIS_H])
    finish_outputs(params, sums, row + i, min(column, LAST_COLUMN), sink, at);
}

CK_DEVICE void run(const Params& params) {
  ColumnSums& sums = *reinterpret_cast<ColumnSums*>(shared_memory<SHARED_BYTES>());
  grid_dependency_wait();
  for_each_block<Index>(params.image.tile_count, [&](Index block) {
    const Index tile = params.image.tile_of(block);
    const Coordinates corner = corner_of(params.image.tiles, tile, TILE_ROWS, TILE_COLUMNS);
    correlate_columns(params, corner, sums);
    prefetch_for(params.image, block + Index(params.lead));
    sync_block();
    Sink sink(params.sink, params.image, corner[AXIS_W] + TILE_COLUMNS);
    correlate_rows(params, corner, sums, sink);
    sink.finish(tile);
  });
}

}  // namespace ck
