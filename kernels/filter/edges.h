// How an image filter's window meets one axis, and which pixel stands in for one that lies past an edge.
//
// Python supplies REPEATS, which says that the image repeats or is mirrored past some edge.
#pragma once
#include "core/axes.h"

namespace ck {

// All five edge modes are the same steps: a coordinate is clamped, taken modulo a period, and folded back if it then
// lies past the end. ckcupy/ops/filter/edges.py chooses the numbers so that the steps which a mode lacks do nothing.
struct FilterAxis {
  i64 outputs;
  i64 step;  // in bytes, from one pixel to the next
  Divisor period;
  i64 length, before, least, most, shift, fold, is_padded;

  template <class Place>
  CK_DEVICE bool holds(Place first, int count) const {
    return first >= 0 && first + count <= Place(length);
  }

  // Tells whether a coordinate has a pixel, and not the constant of the padding.
  template <class Place>
  CK_DEVICE bool has_pixel(Place place) const {
    return !is_padded | (Wrapping<Place>(place) < Wrapping<Place>(length));
  }

  // Returns the offset of a pixel that may be loaded for a coordinate, even if it has none.
  template <class Place>
  CK_DEVICE Offset offset(Place place) const {
    const Place clamped = place < Place(least) ? Place(least) : min(place, Place(most));
    if (!REPEATS) return Offset(clamped) * Offset(step);
    const Place wrapped = period.split(Wrapping<Place>(clamped + Place(shift))).remainder;
    return Offset(wrapped < Place(length) ? wrapped : Place(fold) - wrapped) * Offset(step);
  }
};

}  // namespace ck
