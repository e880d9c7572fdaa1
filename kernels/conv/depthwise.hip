// A convolution in which each output sees one channel, so that a matrix instruction has nothing to sum over. A thread
// takes a run of channels of OUTPUTS pixels, one below the other, which share their weights and most of their inputs.
// Nobody waits for anybody.
//
// Python supplies: THREADS, Index, RUN, OUTPUTS; STRIDE, down the image, if OUTPUTS is more than 1; TAPS, the filter
// rows whose reads start together; ROW_AXIS and COLUMN_AXIS, among the five; Image and Filter (streams), Fold, Outputs.
#include "core/window.h"
#include "reduce/folds.h"
#include "reduce/results.h"

namespace ck {

using Place = Either<sizeof(Index) == 4, i32, i64>;
using Sum = Fold::State;
using Sums = Array<Array<Sum, RUN>, OUTPUTS>;

struct Params {
  Axes<5> axes;
  i64 items, rows;
  Sweep down, across;
  Strided<5> image, filter;  // with no stride along the result's rows and columns
  i64 tap_row_step, tap_column_step;
  Outputs::Params outputs;
};

template <class Stream>
CK_DEVICE Array<Sum, RUN> unpack(const typename Stream::template Packed<RUN>& run) {
  return convert_all<Sum>(bit_cast<Array<typename Stream::Stored, RUN>>(run));
}

// Adds TAPS taps of one column of the filter. The offsets are those of the first tap, and of its pixel in row `top`.
CK_DEVICE void add_taps(const Params& params, i64 pixel, i64 tap, Place top, bool column_exists, Sums& sums) {
  constexpr int INPUTS = (OUTPUTS - 1) * STRIDE + TAPS;
  const i64 pixel_step = params.down.dilation * params.down.step;
  Array<Image::Packed<RUN>, INPUTS> inputs = {};
  CK_UNROLL
  for (int row = 0; row < INPUTS; ++row, pixel += pixel_step, top += Place(params.down.dilation)) {
    if (column_exists && params.down.contains(top)) inputs[row] = Image::read_bits<RUN>(params.image, pixel);
  }
  CK_UNROLL
  for (int row = 0; row < TAPS; ++row, tap += params.tap_row_step) {
    const auto weights = unpack<Filter>(Filter::read_bits<RUN>(params.filter, tap));
    CK_UNROLL
    for (int output = 0; output < OUTPUTS; ++output) {
      const auto terms = unpack<Image>(inputs[output * STRIDE + row]);
      CK_UNROLL
      for (int i = 0; i < RUN; ++i) sums[output][i] += Wrapping<Sum>(terms[i]) * Wrapping<Sum>(weights[i]);
    }
  }
}

CK_DEVICE Sums convolve(const Params& params, const Array<Index, 5>& at) {
  const Sweep &down = params.down, &across = params.across;
  Sums sums = {};
  CK_ROLLED
  for (Place row = 0; row < Place(down.taps); row += TAPS) {
    const Place top = down.start(Place(at[ROW_AXIS])) + row * Place(down.dilation);
    Place place = across.start(Place(at[COLUMN_AXIS]));
    i64 pixel = params.image.offset(at) + top * down.step + place * across.step;
    i64 tap = params.filter.offset(at) + row * params.tap_row_step;
    CK_ROLLED
    for (Place column = 0; column < Place(across.taps); ++column) {
      add_taps(params, pixel, tap, top, across.contains(place), sums);
      place += Place(across.dilation), pixel += across.dilation * across.step, tap += params.tap_column_step;
    }
  }
  return sums;
}

CK_DEVICE void run(const Params& params) {
  await_earlier_work();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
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
