// What the direct kernels share. A thread takes one vector of channels of a strip of OUTPUTS pixels, one below the
// other, and TAPS rows of the filter at a time. The outputs of a strip have most of their inputs in common.
//
// Python supplies Index, VEC, OUTPUTS, TAPS, the accessor Image, and STRIDE, which is the stride along H if OUTPUTS is
// more than 1.
#pragma once
#include "core/strided.h"
#include "core/window.h"

namespace ck {

using Distance = Wrapping<Offset>;  // which may lead outside an array, and back
using Place = Signed<Index>;
using StripInputs = Array<Image::Packed<VEC>, (OUTPUTS - 1) * STRIDE + TAPS>;

template <class Acc, class Accessor>
CK_DEVICE Array<Acc, VEC> unpack(const typename Accessor::template Packed<VEC>& vec) {
  return convert_all<Acc>(bit_cast<Array<typename Accessor::Stored, VEC>>(vec));
}

template <class Acc>
CK_DEVICE void add_products(Array<Acc, VEC>& acc, const Array<Acc, VEC>& a, const Array<Acc, VEC>& b) {
  CK_UNROLL
  for (int i = 0; i < VEC; ++i) acc[i] += Wrapping<Acc>(a[i]) * Wrapping<Acc>(b[i]);
}

// Loads one column of the pixels under a strip, from row `top` down, with zeros for the padding.
template <int RANK>
CK_DEVICE StripInputs load_inputs(const Strided<RANK>& image, const WindowDim& h, Distance pixel, Place top,
                                  bool column_exists) {
  const Distance pixel_step = h.dilation * h.step;
  StripInputs inputs = {};
  CK_UNROLL
  for (int row = 0; row < (OUTPUTS - 1) * STRIDE + TAPS; ++row, pixel += pixel_step, top += Place(h.dilation)) {
    if (column_exists && h.contains(top)) inputs[row] = Image::read_bits<VEC>(image, Offset(pixel));
  }
  return inputs;
}

}  // namespace ck
