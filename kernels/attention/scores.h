// Turns the products of queries and keys into scores: it applies the user's formula, and hides the keys that a row may
// not see. Only a tile at the edge of what its rows see tests its elements.
//
// Python supplies HAS_FORMULA, and the types Formula and ScoreOperands, a List of ScoreOperand.
#pragma once
#include "attention/job.h"
#include "attention/operand.h"
#include "tile/acc_rows.h"

namespace ck {

template <class Operands>
struct RowFormula;

template <class... Operands>
struct RowFormula<List<Operands...>> : Operands... {
  CK_DEVICE void start(const Job& job, u32 row) { (Operands::start(job, row), ...); }

  CK_DEVICE float operator()(const Problem& problem, float product, int key) const {
    return convert<float>(Formula{}(product * float(problem.scale), Operands::at(problem, key)...));
  }
};

// The scores of the rows from `first_row` on, which one wave or warpgroup holds as a `Tile`.
template <class Tile>
class Scoring {
  using Rows = AccRows<Tile>;

 public:
  CK_DEVICE Scoring(const Job& job, u32 first_row) : job(job), first_row(first_row) {
    CK_UNROLL
    for (int row = 0; row < Rows::COUNT; ++row) formulas[row].start(job, first_row + Rows::tile_row(row));
  }

  // Returns the positive factor that the scores still lack. Without a formula, the softmax applies the scale for free.
  CK_DEVICE float pending_scale() const { return HAS_FORMULA ? 1 : float(job.problem.scale); }

  CK_DEVICE void apply(Tile& tile, int first_key) const {
    const int key = first_key + Rows::first_column();
    if constexpr (HAS_FORMULA) {
      Rows::for_each(tile, [&](int row, int offset, float& x) { x = formulas[row](job.problem, x, key + offset); });
    }
    if (first_key < job.seen_by_all.begin) hide<Side::BEFORE>(tile, key);
    if (first_key + TILE_N > job.seen_by_all.end) hide<Side::AFTER>(tile, key);
  }

 private:
  enum class Side { BEFORE, AFTER };

  // Hides the keys on one side of those that each row sees.
  template <Side SIDE>
  CK_DEVICE void hide(Tile& tile, int key) const {
    int edges[Rows::COUNT];
    CK_UNROLL
    for (int row = 0; row < Rows::COUNT; ++row) {
      const KeyRange seen = job.seen_by(first_row + Rows::tile_row(row));
      edges[row] = (SIDE == Side::BEFORE ? seen.begin : seen.end) - key;
    }
    Rows::for_each(tile, [&](int row, int offset, float& score) {
      score = (offset < edges[row]) == (SIDE == Side::AFTER) ? score : -math::infinity();
    });
  }

  const Job& job;
  const u32 first_row;
  RowFormula<ScoreOperands> formulas[Rows::COUNT];
};

}  // namespace ck
