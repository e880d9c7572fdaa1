// The gradient of the weights, for groups so small that a matrix instruction would be almost empty. A thread takes one
// vector of channels at TAPS rows of one column of the filter, and sums its split of the strips of outputs. Those lie
// side by side, so most of a strip's pixels are in the L1 cache from the strip before. A second kernel adds the splits.
// No thread waits for another.
//
// Python supplies what conv/strip.h lists, and THREADS, Acc, and the accessors Gradient and Sums. The weights have
// RANK axes. The WINDOW_RANK axes of the taps start at TAP_AXIS, and the others are those of channels.
#include "conv/strip.h"

namespace ck {

constexpr int TAP_AXIS = 1, IMAGE_AXIS = WINDOW_RANK;
using Accumulators = Array<Array<Acc, VEC>, TAPS>;
using StripGradients = Array<Gradient::Packed<VEC>, OUTPUTS>;

struct Params {
  Axes<2> threads;  // weights and splits
  Axes<RANK> weights;
  Axes<WINDOW_RANK + 1> strips;  // along the spatial axes, and then the images
  i64 items, split_strips, strip_count, rows;
  WindowDim dims[WINDOW_RANK];
  i64 image_step, gradient_steps[WINDOW_RANK + 1], split_step, tap_row_step;
  Strided<RANK> image, gradient, sums;  // the first two have no strides along the taps
};

CK_DEVICE void add_row(const StripInputs& inputs, const StripGradients& gradients, int row, Accumulators& acc) {
  CK_UNROLL
  for (int tap = 0; tap < TAPS; ++tap) {
    add_products(acc[tap], unpack<Acc, Image>(inputs[row * STRIDE + tap]), unpack<Acc, Gradient>(gradients[row]));
  }
}

// With no branch between the rows, they share the conversions of their pixels. A larger stride would spill.
CK_DEVICE void add_whole_strip(const StripInputs& inputs, const StripGradients& gradients, Accumulators& acc) {
  CK_UNROLL
  for (int row = 0; row < OUTPUTS; ++row) add_row(inputs, gradients, row, acc);
}

// Leaves out the rows past the gradient's last, as zero times an infinite pixel would not be zero.
CK_DEVICE void add_first_rows(const StripInputs& inputs, const StripGradients& gradients, Index rows,
                              Accumulators& acc) {
  CK_UNROLL
  for (int row = 0; row < OUTPUTS; ++row) {
    if (Index(row) < rows) add_row(inputs, gradients, row, acc);
  }
}

CK_DEVICE void add_strip(const Params& params, const Array<Index, RANK>& weight, Index strip, Accumulators& acc) {
  auto output = params.strips.locate(strip);
  output[AXIS_H] *= OUTPUTS;
  Distance pixel = params.image.offset(weight) + output[IMAGE_AXIS] * params.image_step;
  Distance gradient = params.gradient.offset(weight) + output[IMAGE_AXIS] * params.gradient_steps[IMAGE_AXIS];
  Array<Place, WINDOW_RANK> places;
  bool column_exists = true;
  CK_UNROLL
  for (int axis = 0; axis < WINDOW_RANK; ++axis) {
    const WindowDim& dim = params.dims[axis];
    const Place tap = weight[TAP_AXIS + axis] * (axis == AXIS_H ? TAPS : 1);
    places[axis] = dim.start(Place(output[axis])) + tap * Place(dim.dilation);
    column_exists &= axis == AXIS_H || dim.contains(places[axis]);
    pixel += places[axis] * dim.step, gradient += output[axis] * params.gradient_steps[axis];
  }

  const StripInputs inputs = load_inputs(params.image, params.dims[AXIS_H], pixel, places[AXIS_H], column_exists);
  const Index rows = Index(params.rows) - output[AXIS_H];
  StripGradients gradients = {};
  CK_UNROLL
  for (int row = 0; row < OUTPUTS; ++row, gradient += Distance(params.gradient_steps[AXIS_H])) {
    if (Index(row) < rows) gradients[row] = Gradient::read_bits<VEC>(params.gradient, Offset(gradient));
  }
  if (STRIDE == 1 && rows >= OUTPUTS) return add_whole_strip(inputs, gradients, acc);
  add_first_rows(inputs, gradients, rows, acc);
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    const auto thread = params.threads.locate(item);
    const Index split = thread[1];
    const auto weight = params.weights.locate(thread[0]);
    Accumulators acc = {};
    const Index begin = split * Index(params.split_strips);
    const Index end = min(begin + Index(params.split_strips), Index(params.strip_count));
    CK_NO_UNROLL
    for (Index strip = begin; strip < end; ++strip) add_strip(params, weight, strip, acc);
    const Offset first = params.sums.offset(weight) + split * params.split_step;
    CK_UNROLL
    for (int tap = 0; tap < TAPS; ++tap) Sums::write(params.sums, Offset(first + tap * params.tap_row_step), acc[tap]);
  });
}

}  // namespace ck
