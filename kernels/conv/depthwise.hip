// A direct depthwise convolution. Each output sees one channel, so a matrix instruction would have nothing to sum over.
// A thread takes one vector of channels of OUTPUTS pixels, one below the other, which share their weights and most of
// their inputs. No thread waits for another.
//
// Python supplies THREADS, Index, VEC, OUTPUTS, ReduceOp, Outputs, and the accessors Image and Filter. STRIDE is the
// stride along H, if OUTPUTS is more than 1. TAPS is the number of filter rows whose loads are in flight together, and
// ROW_AXIS is H's position among the six axes.
#include "core/window.h"
#include "reduce/ops.h"
#include "reduce/epilogue.h"

namespace ck {

constexpr int RANK = 6, COLUMN_AXIS = 1;
using Distance = Wrapping<Offset>;  // which may lead outside an array, and back
using Place = Conditional<sizeof(Index) == 4, i32, i64>;
using Acc = ReduceOp::State;
using Accumulators = Array<Array<Acc, VEC>, OUTPUTS>;

struct Params {
  Axes<RANK> axes;
  i64 items, rows, lead;
  WindowDim h, w;
  Strided<RANK> image, filter;  // with no stride along the result's rows and columns
  i64 tap_row_step, tap_column_step;
  Outputs::Params outputs;
};

template <class Accessor>
CK_DEVICE Array<Acc, VEC> unpack(const typename Accessor::template Packed<VEC>& vec) {
  return convert_all<Acc>(bit_cast<Array<typename Accessor::Stored, VEC>>(vec));
}

// Adds TAPS taps of one column of the filter. The offsets are those of the first tap, and of its pixel in row `top`.
CK_DEVICE void add_taps(const Params& params, Distance pixel, Distance tap, Place top, bool column_exists,
                        Accumulators& acc) {
  constexpr int INPUTS = (OUTPUTS - 1) * STRIDE + TAPS;
  const Distance pixel_step = params.h.dilation * params.h.step;
  Array<Image::Packed<VEC>, INPUTS> inputs = {};
  CK_UNROLL
  for (int row = 0; row < INPUTS; ++row, pixel += pixel_step, top += Place(params.h.dilation)) {
    if (column_exists && params.h.contains(top)) inputs[row] = Image::read_bits<VEC>(params.image, Offset(pixel));
  }
  CK_UNROLL
  for (int row = 0; row < TAPS; ++row, tap += Distance(params.tap_row_step)) {
    const auto weights = unpack<Filter>(Filter::read_bits<VEC>(params.filter, Offset(tap)));
    CK_UNROLL
    for (int output = 0; output < OUTPUTS; ++output) {
      const auto terms = unpack<Image>(inputs[output * STRIDE + row]);
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) acc[output][i] += Wrapping<Acc>(terms[i]) * Wrapping<Acc>(weights[i]);
    }
  }
}

CK_DEVICE Accumulators convolve(const Params& params, const Array<Index, RANK>& at) {
  const WindowDim &h = params.h, &w = params.w;
  Accumulators acc = {};
  CK_NO_UNROLL
  for (Place row = 0; row < Place(h.taps); row += TAPS) {
    const Place top = h.start(Place(at[ROW_AXIS])) + row * Place(h.dilation);
    Place place = w.start(Place(at[COLUMN_AXIS]));
    Distance pixel = params.image.offset(at) + top * h.step + place * w.step;
    Distance tap = params.filter.offset(at) + row * params.tap_row_step;
    CK_NO_UNROLL
    for (Place column = 0; column < Place(w.taps); ++column) {
      add_taps(params, pixel, tap, top, w.contains(place), acc);
      place += Place(w.dilation), pixel += w.dilation * w.step, tap += params.tap_column_step;
    }
  }
  return acc;
}

// Prefetches the pixels of a thread that has yet to start, so that it need not wait for memory.
CK_DEVICE void prefetch_for(const Params& params, Index item) {
  if (item >= Index(params.items)) return;
  const auto at = params.axes.locate(item);
  const Place top = at[ROW_AXIS] * OUTPUTS * Place(params.h.stride), column = at[COLUMN_AXIS] * Place(params.w.stride);
  Distance pixel = params.image.offset(at) + top * params.h.step + column * params.w.step;
  CK_UNROLL
  for (int row = 0; row < OUTPUTS * STRIDE; ++row, pixel += Distance(params.h.step)) {
    if (params.w.contains(column) && params.h.contains(top + row)) prefetch(params.image.data + Offset(pixel));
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
