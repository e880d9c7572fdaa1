// What the two filter kernels share: which tile a block takes, and how a thread reads neighbours from shared memory.
//
// Python supplies Index, RANK, Acc and Pixel, and ROWS and VEC, which count the outputs of a thread.
#pragma once
#include "core/strided.h"
#include "core/window.h"
#include "filter/edges.h"

namespace ck {

using Place = Signed<Index>;
using Coordinates = Array<Index, RANK>;
using Vec = Array<Acc, VEC>;  // the sums of neighbouring columns

struct Image {
  Axes<RANK> tiles;
  i64 tile_count;
  FilterAxis axes[RANK];
  const char* data;

  // Returns the number of a block's tile. Blocks start at the end of the image, since most other kernels finish there
  // and leave it in L2.
  CK_DEVICE Index tile_of(Index block) const { return Index(tile_count) - 1 - block; }
};

// Returns the first output of a tile, or the first tap of a piece of the window.
CK_DEVICE Coordinates corner_of(const Axes<RANK>& axes, Index number, int rows, int columns) {
  Coordinates at = axes.locate(number);
  at[AXIS_H] *= rows, at[AXIS_W] *= columns;
  return at;
}

// Reads at least COUNT neighbours from shared memory, in whole vectors.
template <int COUNT>
CK_DEVICE auto read_run(const Acc* first) {
  constexpr int PART = COUNT == 1 ? 1 : WIDEST_ACCESS / sizeof(Acc), PARTS = (COUNT + PART - 1) / PART;
  Array<Array<Acc, PART>, PARTS> parts;
  CK_UNROLL
  for (int i = 0; i < PARTS; ++i) parts[i] = load_shared<Array<Acc, PART>>(first + i * PART);
  if constexpr (COUNT % PART == 3) keep_in_register(parts[PARTS - 1][3]);  // or AMD's compilers would read 12 bytes
  return bit_cast<Array<Acc, PART * PARTS>>(parts);
}

}  // namespace ck
