// The values of a row that one thread holds in registers, from reading them to storing their results. norm/norm.hip
// says what Python supplies.
#pragma once
#include "reduce/io.h"
#include "reduce/thread_map.h"

namespace ck {

struct Params : ThreadMap {
  Source::Params source;
  Outputs::Params outputs;
  RowParams row;
  States* partials;  // for each kept item, those of its splits
};

using Result = Outputs::Result::Stored;

// The part of one row that a block takes. Its vectors are the reduced items before `end`, `peel` elements further on.
struct Row {
  Array<Index, KEPT_RANK> kept;
  Index end, peel;

  CK_DEVICE auto place(const Array<Index, REDUCED_RANK>& reduced, Index element) const {
    Array<Index, KEPT_RANK + REDUCED_RANK + PEELED> at;
    CK_UNROLL
    for (int i = 0; i < KEPT_RANK + REDUCED_RANK + PEELED; ++i) {
      at[i] = i < KEPT_RANK ? kept[i] : i < KEPT_RANK + REDUCED_RANK ? reduced[i - KEPT_RANK] : element;
    }
    return at;
  }
};

// The vectors that one thread holds in one trip: reduced item `first`, and further ones at the threads' spacing. Those
// past the row's end are left out of the statistic.
class Held {
 public:
  CK_DEVICE Held(const Params& params, const Row& row, Index first) : params(params), row(row), first(first) {
    int vecs = 0;
    CK_UNROLL
    for (int held = 0; held < HELD; ++held) {
      const auto at = params.reduced.locate(min(item(held), row.end - 1));
      const auto vec = Source::read<VEC>(params.source, row.kept, at, row.peel);
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) value(held, i) = vec[i];
      vecs += item(held) < row.end;
    }
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) states[0][i] = ReduceOp::of(values[i], vecs * REDUCED_VEC);
  }

  // Stores the results. With STAGED, they go to that row of shared memory.
  CK_DEVICE void finish(const States& whole, Result* staged_row = nullptr) {
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) {
      const ReduceOp::Scale scale(states[0][i], whole[0][i], params.row);
      CK_UNROLL
      for (Value& each : values[i].items) each = scale(each);
    }
    CK_UNROLL
    for (int held = 0; held < HELD; ++held) {
      Array<Value, VEC> vec;
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) vec[i] = value(held, i);
      if (item(held) >= row.end) continue;
      const auto at = row.place(params.reduced.locate(item(held)), row.peel);
      if (STAGED) store_shared(staged_row + item(held) * VEC, Outputs::finish(params.outputs, at, vec, 1));
      if (!STAGED) Outputs::put(params.outputs, at, vec, 1);
    }
  }

  States states;

 private:
  CK_DEVICE Index item(int held) const { return first + held * params.reduced_threads(); }
  CK_DEVICE Value& value(int held, int i) { return values[i % KEPT_VEC][held * REDUCED_VEC + i % REDUCED_VEC]; }

  const Params& params;
  Row row;
  Index first;
  Array<Value, HELD * REDUCED_VEC> values[KEPT_VEC];
};

// The edge element of a peeled row that one thread holds, if it has one.
class Edge {
 public:
  CK_DEVICE Edge(const Params& params, const Row& row, Index element, bool exists)
      : params(params), row(row), element(element), exists(exists) {
    if (!PEELED) return;
    value = {};
    if (exists) value = Source::Narrow::read<1>(params.source, row.kept, Array<Index, REDUCED_RANK>{}, element);
  }

  CK_DEVICE States merged_with(States states) {
    if (!PEELED) return states;
    state = ReduceOp::of(value, exists);
    if (exists) states[0][0] = ReduceOp::combine<false>(states[0][0], state);
    return states;
  }

  CK_DEVICE void finish(const States& whole) const {
    if (!PEELED || !exists) return;
    const Value result = ReduceOp::Scale(state, whole[0][0], params.row)(value[0]);
    Outputs::Narrow::put(params.outputs, row.place({}, element), repeat<1>(result), 1);
  }

 private:
  const Params& params;
  Row row;
  Index element;
  bool exists;
  Array<Value, 1> value;
  State state;
};

}  // namespace ck
