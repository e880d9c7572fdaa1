// A direct depthwise convolution. Each output sees one channel, so a matrix instruction would have nothing to sum over.
// A thread takes one strip of outputs, which share their weights too. No thread waits for another.
//
// Python supplies what conv/strip.h lists, and THREADS, WINDOW_RANK, ReduceOp, Outputs and the accessor Filter.
// ROW_AXIS is H's position among the result's axes. A volume's D comes next.
#include "conv/strip.h"
#include "reduce/ops.h"
#include "reduce/epilogue.h"

namespace ck {

constexpr int RANK = 4 + WINDOW_RANK, COLUMN_AXIS = 1, PLANE_AXIS = ROW_AXIS + 1;
using Acc = ReduceOp::State;
using Accumulators = Array<Array<Acc, VEC>, OUTPUTS>;

struct Params {
  Axes<RANK> axes;
  i64 items, rows, lead;
  WindowDim dims[WINDOW_RANK];
  Strided<RANK> image, filter;  // with no stride along the result's spatial axes
  i64 tap_steps[WINDOW_RANK];
  Outputs::Params outputs;
};

// Adds TAPS taps of one column of the filter. The offsets are those of the first tap, and of its pixel in row `top`.
CK_DEVICE void add_taps(const Params& params, Distance pixel, Distance tap, Place top, bool column_exists,
                        Accumulators& acc) {
  const StripInputs inputs = load_inputs(params.image, params.dims[AXIS_H], pixel, top, column_exists);
  CK_UNROLL
  for (int row = 0; row < TAPS; ++row, tap += Distance(params.tap_steps[AXIS_H])) {
    const auto weights = unpack<Acc, Filter>(Filter::read_bits<VEC>(params.filter, Offset(tap)));
    CK_UNROLL
    for (int output = 0; output < OUTPUTS; ++output) {
      add_products(acc[output], unpack<Acc, Image>(inputs[output * STRIDE + row]), weights);
    }
  }
}

// Adds one plane of the filter. The offsets are those of that plane, and of the image's plane under it.
CK_DEVICE void add_plane(const Params& params, const Array<Index, RANK>& at, Distance image, Distance filter,
                         bool plane_exists, Accumulators& acc) {
  const WindowDim &h = params.dims[AXIS_H], &w = params.dims[AXIS_W];
  CK_NO_UNROLL
  for (Place row = 0; row < Place(h.taps); row += TAPS) {
    const Place top = h.start(Place(at[ROW_AXIS])) + row * Place(h.dilation);
    Place place = w.start(Place(at[COLUMN_AXIS]));
    Distance pixel = image + top * h.step + place * w.step, tap = filter + row * params.tap_steps[AXIS_H];
    CK_NO_UNROLL
    for (Place column = 0; column < Place(w.taps); ++column) {
      add_taps(params, pixel, tap, top, plane_exists && w.contains(place), acc);
      place += Place(w.dilation), pixel += w.dilation * w.step, tap += params.tap_steps[AXIS_W];
    }
  }
}

CK_DEVICE Accumulators convolve(const Params& params, const Array<Index, RANK>& at) {
  const Distance image = params.image.offset(at), filter = params.filter.offset(at);
  Accumulators acc = {};
  if constexpr (WINDOW_RANK == 2) {
    add_plane(params, at, image, filter, true, acc);
  } else {
    const WindowDim& d = params.dims[WINDOW_RANK - 1];
    CK_NO_UNROLL
    for (Place tap = 0; tap < Place(d.taps); ++tap) {
      const Place plane = d.start(Place(at[PLANE_AXIS])) + tap * Place(d.dilation);
      add_plane(params, at, image + plane * d.step, filter + tap * params.tap_steps[WINDOW_RANK - 1], d.contains(plane),
                acc);
    }
  }
  return acc;
}

// Prefetches the pixels of a thread that has yet to start, so that it need not wait for memory. Most of a
// volume's pixels are in the cache already, from the plane before.
CK_DEVICE void prefetch_for(const Params& params, Index item) {
  if (WINDOW_RANK > 2 || item >= Index(params.items)) return;
  const WindowDim &h = params.dims[AXIS_H], &w = params.dims[AXIS_W];
  const auto at = params.axes.locate(item);
  const Place top = at[ROW_AXIS] * OUTPUTS * Place(h.stride), column = at[COLUMN_AXIS] * Place(w.stride);
  Distance pixel = params.image.offset(at) + top * h.step + column * w.step;
  CK_UNROLL
  for (int row = 0; row < OUTPUTS * STRIDE; ++row, pixel += Distance(h.step)) {
    if (w.contains(column) && h.contains(top + row)) prefetch(params.image.data + Offset(pixel));
  }
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    prefetch_for(params, item + Index(params.lead));
    auto at = params.axes.locate(item);
    at[ROW_AXIS] *= OUTPUTS;
    const Accumulators acc = convolve(params, at);
    CK_UNROLL
    for (int output = 0; output < OUTPUTS; ++output, ++at[ROW_AXIS]) {
      if (at[ROW_AXIS] < Index(params.rows)) Outputs::put(params.outputs, at, acc[output], 1);
    }
  });
}

}  // namespace ck
