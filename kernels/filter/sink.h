// Takes a thread's sums through an image filter's epilogue, stores the results, and perhaps reduces them too.
//
// Who waits for whom: a wave's lanes call put() together, and a block's threads finish().
//
// Python supplies what filter/reductions.h lists, and ROW_THREADS (those along a row), ReduceOp and Outputs. STORE_VEC
// is VEC if that divides the result's columns, and else 1. DIVIDES says that the sums become means.
#pragma once
#include "filter/reductions.h"
#include "filter/tile.h"
#include "reduce/epilogue.h"

namespace ck {

class Sink {
 public:
  struct Params {
    double divisor;
    Acc* partials;  // for each reduction, one for each tile
    Outputs::Params outputs;
  };

  // `tile_end` is the first column after the tile.
  CK_DEVICE Sink(const Params& params, const Image& image, Index tile_end)
      : params(params), image(image), end(min(tile_end, Index(image.axes[AXIS_W].outputs))) {}

  // Takes the VEC outputs from `at` on. The formula has one parameter for each of the `sums`.
  template <class... Vecs>
  CK_DEVICE void put(Coordinates at, Vecs... sums) {
    if constexpr (SPACING > 0) {
      (transpose(sums), ...);
      at[AXIS_W] -= place_in_quad() * (SPACING * VEC - 1);
    }
    CK_UNROLL
    for (int first = 0; first < VEC; first += STORE_VEC, at[AXIS_W] += SPACING ? SPACING * VEC : STORE_VEC) {
      if (at[AXIS_H] < Index(image.axes[AXIS_H].outputs) && at[AXIS_W] < end) store(at, states_of(sums, first)...);
    }
  }

  // Stores the block's part of each reduction.
  CK_DEVICE void finish(Index tile) {
    reductions.merge(
        [&](auto, int number, Acc state) { store_global(params.partials + number * image.tile_count + tile, state); });
  }

 private:
  using States = Array<ReduceOp::State, STORE_VEC>;

  // Single elements are coalesced only if neighbouring lanes store neighbouring columns. So each quad of VEC lanes,
  // which lie SPACING apart, first transposes its sums.
  static constexpr int SPACING = STORE_VEC == 1 ? min(ROW_THREADS, LANES) / VEC : 0;

  static CK_DEVICE u32 place_in_quad() { return u32(lane_index()) / (SPACING ? SPACING : 1) % VEC; }

  static CK_DEVICE void transpose(Vec& sums) {
    CK_UNROLL
    for (int bit = 1; bit < VEC; bit *= 2) {
      const bool is_upper = place_in_quad() & bit;
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) {
        if (i & bit) continue;
        const Acc low = sums[i], high = sums[i + bit],
                  received = shuffle_xor_words(is_upper ? low : high, bit * SPACING);
        sums[i] = is_upper ? received : low, sums[i + bit] = is_upper ? high : received;
      }
    }
  }

  // An integer `ReduceOp::State` truncates the sums, as SciPy does.
  CK_DEVICE States states_of(const Vec& sums, int first) const {
    States states;
    CK_UNROLL
    for (int i = 0; i < STORE_VEC; ++i) {
      states[i] = convert<ReduceOp::State>(DIVIDES ? sums[first + i] / Acc(params.divisor) : sums[first + i]);
    }
    return states;
  }

  template <class... Further>
  CK_DEVICE void store(Coordinates at, const States& states, const Further&... further) {
    at[AXIS_W] /= STORE_VEC;
    const auto results = Outputs::finish(params.outputs, at, states, 1, further...);
    Outputs::Result::write(params.outputs.values, params.outputs.values.offset(at), results);
    reductions.for_each([&](auto op, int number) {
      reductions.add(op, number, tree_reduce<decltype(op), false>(convert_all<Acc>(results)));
    });
  }

  const Params& params;
  const Image& image;
  const Index end;
  BlockReductions<> reductions;
};

}  // namespace ck
