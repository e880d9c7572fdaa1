// Pooling: a thread folds one window, for a run of channels. Windows that overlap meet in the caches, as threads are
// numbered in the image's memory order. Nobody waits for anybody.
//
// Python supplies: THREADS, Index, RUN; ROW_AXIS and COLUMN_AXIS, their places among the four axes; BATCH_ROWS and
// BATCH_COLUMNS, the part of a window whose reads start together, and ONE_BATCH if that is all of it; Fold, Image (a
// stream) and Outputs.
#include "core/window.h"
#include "reduce/folds.h"
#include "reduce/results.h"

namespace ck {

using Place = Either<sizeof(Index) == 4, i32, i64>;
using States = Array<Fold::State, RUN>;
using Run = Image::Packed<RUN>;

struct Side : Sweep {
  i64 counted_from, counted_to;  // the places that count toward an average

  CK_DEVICE Place counted(Place start) const {
    return lesser<Place>(start + Place(taps), counted_to) - math::maximum(start, Place(counted_from));
  }

  CK_DEVICE Place tap(Place start, Place number) const { return start + number * Place(dilation); }
};

struct Params {
  Axes<4> axes;
  i64 items;
  Side down, across;
  i64 tap_offsets[BATCH_ROWS * BATCH_COLUMNS];  // from a batch's first
  Strided<4> image;                             // with no stride along the result's rows and columns
  Outputs::Params outputs;
};

// What the padding reads as: a value that the fold would hold anyway.
CK_DEVICE Image::Stored padding() {
  const auto none = Fold::value(Fold::none(), 1);
  if constexpr (IS_FLOAT<Image::Stored>) {
    return convert<Image::Stored>(none);
  } else {
    return saturate<Either<SAME<Image::Stored, bool>, u8, Image::Stored>>(none);
  }
}

// The state of the batch of taps that starts at a row and column. If INSIDE, none of them lies in the padding.
template <bool INSIDE>
CK_DEVICE States fold_batch(const Params& params, i64 image, Place top, Place left) {
  constexpr int TAPS = BATCH_ROWS * BATCH_COLUMNS;
  const i64 corner = image + top * params.down.step + left * params.across.step;
  Array<Run, TAPS> runs = repeat<TAPS>(bit_cast<Run>(repeat<RUN>(padding())));
  Array<Index, TAPS> positions = repeat<TAPS>(Index(-1));
  CK_UNROLL
  for (int tap = 0; tap < TAPS; ++tap) {
    const Place row = params.down.tap(top, tap / BATCH_COLUMNS), column = params.across.tap(left, tap % BATCH_COLUMNS);
    if (!INSIDE && !(params.down.contains(row) && params.across.contains(column))) continue;
    runs[tap] = Image::read_bits<RUN>(params.image, corner + params.tap_offsets[tap]);
    positions[tap] = row * Place(params.across.length) + column;
  }
  States states;
  CK_UNROLL
  for (int tap = 0; tap < TAPS; ++tap) {
    const auto terms = convert_all<Fold::Term>(bit_cast<Array<Image::Stored, RUN>>(runs[tap]));
    CK_UNROLL
    for (int i = 0; i < RUN; ++i) {
      const Fold::State one = Fold::one(terms[i], positions[tap]);
      states[i] = tap == 0 ? one : Fold::merge<INSIDE>(states[i], one);
    }
  }
  return states;
}

CK_DEVICE States fold_window(const Params& params, i64 image, Place top, Place left) {
  const Side &down = params.down, &across = params.across;
  if (ONE_BATCH) {
    const bool is_inside = top >= 0 && down.contains(down.tap(top, BATCH_ROWS - 1)) && left >= 0 &&
                           across.contains(across.tap(left, BATCH_COLUMNS - 1));
    return is_inside ? fold_batch<true>(params, image, top, left) : fold_batch<false>(params, image, top, left);
  }
  States states = repeat<RUN>(Fold::none());
  CK_ROLLED
  for (Place row = 0; row < Place(down.taps); row += BATCH_ROWS) {
    CK_ROLLED
    for (Place column = 0; column < Place(across.taps); column += BATCH_COLUMNS) {
      const States more = fold_batch<false>(params, image, down.tap(top, row), across.tap(left, column));
      CK_UNROLL
      for (int i = 0; i < RUN; ++i) states[i] = Fold::merge<false>(states[i], more[i]);
    }
  }
  return states;
}

CK_DEVICE void run(const Params& params) {
  await_earlier_work();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    const auto at = params.axes.locate(item);
    const Place top = params.down.start(Place(at[ROW_AXIS])), left = params.across.start(Place(at[COLUMN_AXIS]));
    const States states = fold_window(params, params.image.offset(at), top, left);
    Outputs::put(params.outputs, at, states, params.down.counted(top) * params.across.counted(left));
  });
}

}  // namespace ck
