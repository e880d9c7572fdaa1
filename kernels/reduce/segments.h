// What the kernels of a segmented sum share. An earlier launch has sorted the rows by their labels, so a label's rows
// are a range of that order. Above the rows stands a tree: a node of each level is the sum of FAN_IN nodes of the level
// below, and exists if all its rows have one label. Any range is then the sum of a few nodes of each level, however
// long it is. A thread adds one vector of columns. In the last kernel it may take several in turn.
//
// Python supplies THREADS, FAN_IN, VEC, RANK, Index, ReduceOp (a Sum), the accessor Rows, and Outputs.
#pragma once
#include "reduce/epilogue.h"
#include "reduce/ops.h"

namespace ck {

using Sums = Array<ReduceOp::State, VEC>;
constexpr int BATCH = 8;  // loads in flight

struct Params {
  Axes<RANK> columns;
  Axes<2> items;  // a row's threads, then the nodes or the labels
  i64 item_count, row_count, vectors;
  i64 level;  // the level that this launch makes
  Strided<RANK + 1> x;
  const i32 *labels, *rows;  // in the order of the labels
  const u32* starts;         // of each label's rows in that order, and then the end of the last
  Sums* nodes;               // of level 1, then level 2, and so on
  Outputs::Params outputs;

  CK_DEVICE i32 label(u32 place) const { return load_global<i32>(labels + place); }
  CK_DEVICE u32 start(u32 label) const { return load_global<u32>(starts + label); }

  CK_DEVICE Sums* node(u32 level, u32 number, Index vector) const {
    for (u32 below = u32(row_count) / FAN_IN; level > 1; --level, below /= FAN_IN) number += below;
    return nodes + number * vectors + vector;
  }
};

CK_DEVICE Sums plus(Sums sums, const Sums& terms) {
  CK_UNROLL
  for (int i = 0; i < VEC; ++i) sums[i] = ReduceOp::combine<true>(sums[i], terms[i]);
  return sums;
}

// Numbers past the end load the last one again, so that no load waits behind a branch.
template <class Load>
CK_DEVICE Sums sum_of(u32 begin, u32 end, Load load) {
  Sums sums = {};
  CK_NO_UNROLL
  for (; begin < end; begin += BATCH) {
    Sums terms[BATCH];
    CK_UNROLL
    for (u32 b = 0; b < BATCH; ++b) terms[b] = load(min(begin + b, end - 1));
    CK_UNROLL
    for (u32 b = 0; b < BATCH; ++b) sums = begin + b < end ? plus(sums, terms[b]) : sums;
  }
  return sums;
}

// Returns the sum of a range of one level's nodes. Those of level 0 are the rows.
CK_DEVICE Sums sum_of_nodes(const Params& params, u32 level, u32 begin, u32 end, Index vector) {
  if (level > 0) {
    const Sums* const first = params.node(level, 0, vector);
    return sum_of(begin, end, [&](u32 n) { return load_global<Sums>(first + n * params.vectors); });
  }
  const i64 column = params.x.offset(params.columns.locate(vector));
  return sum_of(begin, end, [&](u32 place) {
    return Rows::read<VEC>(params.x, column + load_global<i32>(params.rows + place) * params.x.strides[RANK]);
  });
}

// Calls visit(number, first_vector) for this thread's item, whose number is a node's or a label.
template <class Visit>
CK_DEVICE void visit_own_item(const Params& params, Visit visit) {
  for_each_block<Index>((params.item_count + THREADS - 1) / THREADS, [&](Index block) {
    const Index item = block * THREADS + thread_index();
    if (item >= Index(params.item_count)) return;
    const auto at = params.items.locate(item);
    visit(u32(at[1]), at[0]);
  });
}

}  // namespace ck
