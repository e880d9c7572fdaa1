// Pooling: a thread folds one window, for a run of channels. Windows that overlap meet in the caches, as threads are
// numbered in the image's memory order. Nobody waits for anybody.
//
// Python supplies: THREADS, Index, RUN; ROW_AXIS and COLUMN_AXIS, their places among the four axes; BATCH_ROWS and
// BATCH_COLUMNS, the part of a window whose reads start together; Fold, Image (a stream) and Outputs.
#include "reduce/folds.h"
#include "reduce/results.h"

namespace ck {

using Coordinate = Either<sizeof(Index) == 4, i32, i64>;
using States = Array<Fold::State, RUN>;
using Run = Image::Packed<RUN>;

// How the window moves along one side of the image.
struct Sweep {
  i64 length, taps, stride, dilation, padding, byte_stride;
  i64 counted_from, counted_to;  // the places that count toward an average

  CK_DEVICE Coordinate start(Index output) const {
    return Coordinate(output) * Coordinate(stride) - Coordinate(padding);
  }

  CK_DEVICE Coordinate counted(Coordinate start) const {
    return lesser<Coordinate>(start + taps, counted_to) - math::maximum(start, Coordinate(counted_from));
  }
};

struct Tap {
  Index place;
  bool is_inside;

  CK_DEVICE Tap(const Sweep& sweep, Coordinate start, Coordinate tap)
      : place(start + tap * Coordinate(sweep.dilation)), is_inside(place < Index(sweep.length)) {}
};

struct Params {
  Axes<4> axes;
  i64 items;
  Sweep down, across;
  Strided<4> image;  // with no stride along the result's rows and columns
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

CK_DEVICE void fold_batch(const Params& params, i64 image, Coordinate top, Coordinate left, Coordinate first_row,
                          Coordinate first_column, States& states) {
  Array<Run, BATCH_ROWS * BATCH_COLUMNS> runs;
  Array<Index, BATCH_ROWS * BATCH_COLUMNS> positions;
  CK_UNROLL
  for (int tap = 0; tap < BATCH_ROWS * BATCH_COLUMNS; ++tap) {
    const Tap row(params.down, top, first_row + tap / BATCH_COLUMNS);
    const Tap column(params.across, left, first_column + tap % BATCH_COLUMNS);
    const i64 offset = image + row.place * params.down.byte_stride + column.place * params.across.byte_stride;
    const bool is_inside = row.is_inside && column.is_inside;
    runs[tap] = bit_cast<Run>(repeat<RUN>(padding()));
    if (is_inside) runs[tap] = Image::read_bits<RUN>(params.image, offset);
    positions[tap] = is_inside ? row.place * Index(params.across.length) + column.place : Index(-1);
  }
  CK_UNROLL
  for (int tap = 0; tap < BATCH_ROWS * BATCH_COLUMNS; ++tap) {
    const auto terms = convert_all<Fold::Term>(bit_cast<Array<Image::Stored, RUN>>(runs[tap]));
    CK_UNROLL
    for (int i = 0; i < RUN; ++i) states[i] = Fold::merge<false>(states[i], Fold::one(terms[i], positions[tap]));
  }
}

CK_DEVICE void run(const Params& params) {
  await_earlier_work();
  for_each_block<Index>((params.items + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.items)) return;
    const auto at = params.axes.locate(item);
    const Coordinate top = params.down.start(at[ROW_AXIS]), left = params.across.start(at[COLUMN_AXIS]);

    States states = repeat<RUN>(Fold::none());
    CK_ROLLED
    for (Coordinate row = 0; row < Coordinate(params.down.taps); row += BATCH_ROWS) {
      CK_ROLLED
      for (Coordinate column = 0; column < Coordinate(params.across.taps); column += BATCH_COLUMNS) {
        fold_batch(params, params.image.offset(at), top, left, row, column, states);
      }
    }
    Outputs::put(params.outputs, at, states, params.down.counted(top) * params.across.counted(left));
  });
}

}  // namespace ck
