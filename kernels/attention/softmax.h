// The online softmax. It turns each tile of scores into weights, exp(score - maximum), and keeps each row's maximum and
// sum of weights so far. When a maximum grows, all that has been summed with the old one must be rescaled.
//
// As in FlashAttention-4, a maximum is left to lag a little behind. Most tiles then need no rescaling, and no shuffle.
#pragma once
#include "tile/acc_rows.h"

namespace ck {

constexpr float LOWEST_FLOAT = -0x1.FFFFFEp127f;

template <class Tile>
class OnlineSoftmax {
  using Rows = AccRows<Tile>;
  using Values = typename Rows::Values;

 public:
  // The scores are yet to be multiplied by `scale`, which is positive.
  CK_DEVICE explicit OnlineSoftmax(float scale) : scale(scale), to_exponent(scale * LOG2_E) {}

  CK_DEVICE void to_weights(Tile& scores) {
    const Values tops = largest_of(scores);
    bool is_near = true;
    Values offsets;
    CK_UNROLL
    for (int row = 0; row < Rows::COUNT; ++row) {
      offsets[row] = maxima[row] * to_exponent;
      is_near &= (tops[row] * to_exponent - offsets[row] <= MAX_LAG) & is_moderate(offsets[row]);
    }
    has_grown = !in_all_lanes(is_near);
    if (has_grown) offsets = raise_maxima(scores, tops);
    Rows::for_each(scores, [&](int row, int, float& x) { sums[row] += x = fast_exp2(x * to_exponent - offsets[row]); });
  }

  // Brings sums that were made with earlier weights into line with the latest.
  template <class Sums>
  CK_DEVICE void rescale(Sums& weighted) const {
    if (has_grown) AccRows<Sums>::for_each(weighted, [&](int row, int, float& sum) { sum *= factors[row]; });
  }

  CK_DEVICE float maximum(int row) const { return maxima[row] * scale; }

  // All of a wave's lanes must call this.
  CK_DEVICE float sum(int row) const {
    return Rows::across_lanes(sums[row], [](float x, float y) { return x + y; });
  }

 private:
  static constexpr float MAX_LAG = 3;  // in powers of two

  // Tells whether an offset's rounding error is too small to matter. Masks such as -1e30 give offsets that are not.
  static CK_DEVICE bool is_moderate(float offset) { return math::absolute(offset) <= 0x1p12f; }

  // Returns the largest of each row's maximum and this lane's scores. Two chains hide each other's latency.
  CK_DEVICE Values largest_of(Tile& scores) const {
    Array<Values, 2> chains = {maxima, maxima};
    CK_UNROLL
    for (int i = 0; i < Rows::COUNT * Rows::LENGTH; ++i) {
      const int row = i % Rows::COUNT, element = i / Rows::COUNT;
      chains[element % 2][row] = fast_max(chains[element % 2][row], Rows::at(scores, row, element));
    }
    CK_UNROLL
    for (int row = 0; row < Rows::COUNT; ++row) chains[0][row] = fast_max(chains[0][row], chains[1][row]);
    return chains[0];
  }

  // Returns what to subtract from each row's exponents. A maximum that is not moderate is subtracted here instead.
  CK_DEVICE Values raise_maxima(Tile& scores, const Values& tops) {
    Values offsets;
    bool are_moderate = true;
    CK_UNROLL
    for (int row = 0; row < Rows::COUNT; ++row) {
      const float top = Rows::across_lanes(tops[row], [](float x, float y) { return fast_max(x, y); });
      factors[row] = fast_exp2((maxima[row] - top) * to_exponent);
      sums[row] *= factors[row];
      maxima[row] = top, offsets[row] = top * to_exponent;
      are_moderate &= is_moderate(offsets[row]);
    }
    if (in_all_lanes(are_moderate)) return offsets;
    Rows::for_each(scores, [&](int row, int, float& score) { score -= maxima[row]; });
    return {};
  }

  const float scale, to_exponent;
  Values maxima = repeat<Rows::COUNT>(LOWEST_FLOAT);  // not -inf, from which a hidden score could not be subtracted
  Values sums = {};                                   // of this lane's weights alone
  Values factors = {};
  bool has_grown = false;
};

}  // namespace ck
