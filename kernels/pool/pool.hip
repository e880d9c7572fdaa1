// Pools images. A thread reduces one window, for one vector of channels. Threads are numbered in the image's memory
// order, so overlapping windows share their loads in the caches. No thread waits for another.
//
// Python supplies THREADS, Index, VEC, ReduceOp, the accessor Image, and Outputs. The WINDOW_RANK spatial axes start at
// COLUMN_AXIS among the result's. BATCH_ROWS x BATCH_COLUMNS is the part of a window whose loads are in flight
// together, and ONE_BATCH says that this is a whole plane of it. HAS_DIVISOR says that every mean has the same divisor.
#include "core/window.h"
#include "reduce/ops.h"
#include "reduce/epilogue.h"

namespace ck {

constexpr int RANK = WINDOW_RANK + 2;
using Place = Signed<Index>;
using States = Array<ReduceOp::State, VEC>;
using Vec = Image::Packed<VEC>;

struct Side : WindowDim {
  i64 counted_from, counted_to;  // the coordinates that count toward an average

  CK_DEVICE Place counted(Place start) const {
    return min<Place>(start + Place(taps), counted_to) - math::maximum(start, Place(counted_from));
  }

  CK_DEVICE Place tap(Place start, Place number) const { return start + number * Place(dilation); }
};

struct Params {
  Axes<RANK> axes;
  i64 items, divisor;
  Side sides[WINDOW_RANK];
  i64 tap_offsets[BATCH_ROWS * BATCH_COLUMNS];  // from a batch's first
  Strided<RANK> image;                          // with no stride along the result's spatial axes
  Outputs::Params outputs;
};

// Returns the value that padding reads as, which is one that cannot change the reduction.
CK_DEVICE Image::Stored padding() {
  const auto identity = ReduceOp::finalize(ReduceOp::identity(), 1);
  if constexpr (IS_FLOAT<Image::Stored>) {
    return convert<Image::Stored>(identity);
  } else {
    return saturate<Conditional<SAME<Image::Stored, bool>, u8, Image::Stored>>(identity);
  }
}

// One plane of an image: its offset in memory, and the position in the image of its first pixel.
struct Plane {
  i64 offset;
  Place position;
};

CK_DEVICE void merge(States& states, const States& more) {
  CK_UNROLL
  for (int i = 0; i < VEC; ++i) states[i] = ReduceOp::combine<false>(states[i], more[i]);
}

// Reduces the batch of taps that starts at a row and column. If INSIDE, none of them lies in the padding.
template <bool INSIDE>
CK_DEVICE States reduce_batch(const Params& params, Plane plane, Place top, Place left) {
  constexpr int TAPS = BATCH_ROWS * BATCH_COLUMNS;
  const Side &h = params.sides[AXIS_H], &w = params.sides[AXIS_W];
  const i64 corner = plane.offset + top * h.step + left * w.step;
  Array<Vec, TAPS> vecs = repeat<TAPS>(bit_cast<Vec>(repeat<VEC>(padding())));
  Array<Index, TAPS> positions = repeat<TAPS>(Index(-1));
  CK_UNROLL
  for (int tap = 0; tap < TAPS; ++tap) {
    const Place row = h.tap(top, tap / BATCH_COLUMNS), column = w.tap(left, tap % BATCH_COLUMNS);
    if (!INSIDE && !(h.contains(row) && w.contains(column))) continue;
    vecs[tap] = Image::read_bits<VEC>(params.image, corner + params.tap_offsets[tap]);
    positions[tap] = plane.position + row * Place(w.length) + column;
  }
  States states;
  CK_UNROLL
  for (int tap = 0; tap < TAPS; ++tap) {
    const auto terms = convert_all<ReduceOp::Term>(bit_cast<Array<Image::Stored, VEC>>(vecs[tap]));
    CK_UNROLL
    for (int i = 0; i < VEC; ++i) {
      const ReduceOp::State lift = ReduceOp::lift(terms[i], positions[tap]);
      states[i] = tap == 0 ? lift : ReduceOp::combine<INSIDE>(states[i], lift);
    }
  }
  return states;
}

CK_DEVICE States reduce_plane(const Params& params, Plane plane, Place top, Place left) {
  const Side &h = params.sides[AXIS_H], &w = params.sides[AXIS_W];
  if (ONE_BATCH) {
    const bool is_inside =
        top >= 0 && h.contains(h.tap(top, BATCH_ROWS - 1)) && left >= 0 && w.contains(w.tap(left, BATCH_COLUMNS - 1));
    return is_inside ? reduce_batch<true>(params, plane, top, left) : reduce_batch<false>(params, plane, top, left);
  }
  States states = repeat<VEC>(ReduceOp::identity());
  CK_NO_UNROLL
  for (Place row = 0; row < Place(h.taps); row += BATCH_ROWS) {
    CK_NO_UNROLL
    for (Place column = 0; column < Place(w.taps); column += BATCH_COLUMNS) {
      merge(states, reduce_batch<false>(params, plane, h.tap(top, row), w.tap(left, column)));
    }
  }
  return states;
}

CK_DEVICE States reduce_window(const Params& params, i64 image, const Array<Place, WINDOW_RANK>& start) {
  if (WINDOW_RANK == 2) return reduce_plane(params, {image, 0}, start[AXIS_H], start[AXIS_W]);
  const Side& d = params.sides[WINDOW_RANK - 1];
  const Place area = params.sides[AXIS_H].length * params.sides[AXIS_W].length;
  States states = repeat<VEC>(ReduceOp::identity());
  CK_NO_UNROLL
  for (Place tap = 0; tap < Place(d.taps); ++tap) {
    const Place plane = d.tap(start[WINDOW_RANK - 1], tap);
    if (!d.contains(plane)) continue;
    merge(states, reduce_plane(params, {image + plane * d.step, plane * area}, start[AXIS_H], start[AXIS_W]));
  }
  return states;
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    const auto at = params.axes.locate(item);
    Array<Place, WINDOW_RANK> start;
    Place count = 1;
    CK_UNROLL
    for (int axis = 0; axis < WINDOW_RANK; ++axis) {
      start[axis] = params.sides[axis].start(Place(at[COLUMN_AXIS + axis]));
      count *= params.sides[axis].counted(start[axis]);
    }
    const States states = reduce_window(params, params.image.offset(at), start);
    Outputs::put(params.outputs, at, states, HAS_DIVISOR ? double(params.divisor) : double(count));
  });
}

}  // namespace ck
