// A convolution in which each output sees one channel, so that a matrix instruction has nothing to sum over. A thread
// takes a run of channels of OUTPUTS pixels, one below the other, which share their weights and most of their inputs.
// Nobody waits for anybody.
//
// Python supplies: THREADS, Index, RUN, OUTPUTS; STRIDE, down the image, if OUTPUTS is more than 1; TAPS, the filter
// rows whose reads start together; ROW_AXIS, among the six; Image and Filter (streams), Fold, Outputs.
#include "core/window.h"
#include "reduce/folds.h"
#include "reduce/results.h"

namespace ck {

constexpr int RANK = 6, COLUMN_AXIS = 1;
using Distance = Wrapping<Offset>;  // which may lead outside an array, and back
using Place = Either<sizeof(Index) == 4, i32, i64>;
using Sum = Fold::State;
using Sums = Array<Array<Sum, RUN>, OUTPUTS>;

struct Params {
  Axes<RANK> axes;
  i64 items, rows, lead;
  Sweep down, across;
  Strided<RANK> image, filter;  // with no stride along the result's rows and columns
  i64 tap_row_step, tap_column_step;
  Outputs::Params outputs;
};

template <class Stream>
CK_DEVICE Array<Sum, RUN> unpack(const typename Stream::template Packed<RUN>& run) {
  return convert_all<Sum>(bit_cast<Array<typename Stream::Stored, RUN>>(run));
}

// Adds TAPS taps of one column of the filter. The offsets are those of the first tap, and of its pixel in row `top`.
CK_DEVICE void add_taps(const Params& params, Distance pixel, Distance tap, Place top, bool column_exists, Sums& sums) {
  constexpr int INPUTS = (OUTPUTS - 1) * STRIDE + TAPS;
  const Distance pixel_step = params.down.dilation * params.down.step;
  Array<Image::Packed<RUN>, INPUTS> inputs = {};
  CK_UNROLL
  for (int row = 0; row < INPUTS; ++row, pixel += pixel_step, top += Place(params.down.dilation)) {
    if (column_exists && params.down.contains(top)) inputs[row] = Image::read_bits<RUN>(params.image, Offset(pixel));
  }
  CK_UNROLL
  for (int row = 0; row < TAPS; ++row, tap += Distance(params.tap_row_step)) {
    const auto weights = unpack<Filter>(Filter::read_bits<RUN>(params.filter, Offset(tap)));
    CK_UNROLL
    for (int output = 0; output < OUTPUTS; ++output) {
      const auto terms = unpack<Image>(inputs[output * STRIDE + row]);
      CK_UNROLL
      for (int i = 0; i < RUN; ++i) sums[output][i] += Wrapping<Sum>(terms[i]) * Wrapping<Sum>(weights[i]);
    }
  }
}

CK_DEVICE Sums convolve(const Params& params, const Array<Index, RANK>& at) {
  const Sweep &down = params.down, &across = params.across;
  Sums sums = {};
  CK_ROLLED
  for (Place row = 0; row < Place(down.taps); row += TAPS) {
    const Place top = down.start(Place(at[ROW_AXIS])) + row * Place(down.dilation);
    Place place = across.start(Place(at[COLUMN_AXIS]));
    Distance pixel = params.image.offset(at) + top * down.step + place * across.step;
    Distance tap = params.filter.offset(at) + row * params.tap_row_step;
    CK_ROLLED
    for (Place column = 0; column < Place(across.taps); ++column) {
      add_taps(params, pixel, tap, top, across.contains(place), sums);
      place += Place(across.dilation), pixel += across.dilation * across.step, tap += params.tap_column_step;
    }
  }
  return sums;
}

// Asks for the pixels of a thread that has yet to start, so that it need not wait for memory.
CK_DEVICE void prefetch_for(const Params& params, Index item) {
  if (item >= Index(params.items)) return;
  const auto at = params.axes.locate(item);
  const Place top = at[ROW_AXIS] * OUTPUTS * Place(params.down.stride),
              column = at[COLUMN_AXIS] * Place(params.across.stride);
  Distance pixel = params.image.offset(at) + top * params.down.step + column * params.across.step;
  CK_UNROLL
  for (int row = 0; row < OUTPUTS * STRIDE; ++row, pixel += Distance(params.down.step)) {
    if (params.across.contains(column) && params.down.contains(top + row)) prefetch(params.image.data + Offset(pixel));
  }
}

CK_DEVICE void run(const Params& params) {
  await_earlier_work();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    prefetch_for(params, item + Index(params.lead));
    auto at = params.axes.locate(item);
    at[ROW_AXIS] *= OUTPUTS;
    const Sums sums = convolve(params, at);
    CK_UNROLL
    for (int output = 0; output < OUTPUTS; ++output, ++at[ROW_AXIS]) {
      if (at[ROW_AXIS] < Index(params.rows)) Outputs::put(params.outputs, at, sums[output], 1);
    }
  });
}

}  // namespace ck
