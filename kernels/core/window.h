// How a window moves along one side of an image. ckcupy/ops/windows.py is the other side of this file.
#pragma once
#include "core/types.h"

namespace ck {

// An array with one entry for each spatial axis lists the innermost first.
enum SpatialAxis { AXIS_W, AXIS_H };

struct WindowDim {
  i64 length, taps, stride, dilation, padding;
  i64 step;  // in memory, from one pixel to the next

  // Returns the input coordinate of an output's first tap.
  template <class Place>
  CK_DEVICE Place start(Place output) const {
    return output * Place(stride) - Place(padding);
  }

  template <class Place>
  CK_DEVICE bool contains(Place place) const {
    return Wrapping<Place>(place) < Wrapping<Place>(length);
  }
};

}  // namespace ck
