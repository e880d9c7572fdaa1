// Softmax and the norms, as uses of the row kernel, which says who waits for whom. They have one stage, whose operator
// is a statistic from norm/statistics.h. Each thread takes that of its own values, and rescales them once the row's is
// known.
//
// Python supplies the row kernel's constants, Value, Source, and Outputs, whose axes are those of `Row::place`.
#include "reduce/io.h"
#include "rows/rows.h"

namespace ck {

struct Params : ThreadMap {
  Source::Params source;
  Outputs::Params outputs;
  RowParams row;
  States* partials;  // for each kept item, those of its splits

  CK_DEVICE const auto& primary_input() const { return source.tensors[0]; }
};

using Result = Outputs::Result::Stored;

struct Statistics {
  States whole;

  CK_DEVICE Statistics(const Params&, const Row&) {}
  static CK_DEVICE ReduceOp op_of(Stage<0>) { return {}; }
  CK_DEVICE void learn(Stage<0>, const States& totals) { whole = totals; }
  CK_DEVICE void store() const {}
};

// Stores the staged results of a block's rows, which start at a multiple of 16 bytes.
CK_DEVICE void store_staged(const Params& params, const Result* staged, Index first_row) {
  using Chunk = Array<Result, WIDEST_ACCESS / sizeof(Result)>;
  constexpr u32 CHUNK = sizeof(Chunk) / sizeof(Result);
  const u32 count = min<Index>(params.kept_threads(), params.kept_items - first_row) * u32(params.reduced_elements);
  Result* const to = reinterpret_cast<Result*>(params.outputs.values.data) + first_row * params.reduced_elements;
  CK_NO_UNROLL
  for (u32 i = thread_index() * CHUNK; i + CHUNK <= count; i += THREADS * CHUNK) {
    store_global(to + i, load_shared<Chunk>(staged + i));
  }
  if (const u32 i = count - count % CHUNK + thread_index(); i < count) store_global(to + i, staged[i]);
}

// The vectors that one thread holds in one trip: reduced item `first`, and further ones at the threads' spacing. Those
// past the row's end are left out of the statistic.
class Held {
 public:
  CK_DEVICE Held(const Params& params, const Row& row, Index first, Stage<0>, const Statistics&)
      : params(params), row(row), first(first) {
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

  CK_DEVICE const States& reduce(Stage<0>) const { return states; }

  CK_DEVICE void finish(const Statistics& known) {
    Result* const staged = reinterpret_cast<Result*>(shared_memory<SHARED_BYTES>());
    Result* const staged_row = staged + row.kept_thread * u32(params.reduced_elements);
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) {
      const ReduceOp::Scale scale(states[0][i], known.whole[0][i], params.row);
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
    if (STAGED) sync_block(), store_staged(params, staged, row.block_first);
  }

 private:
  CK_DEVICE Index item(int held) const { return first + held * params.reduced_threads(); }
  CK_DEVICE Value& value(int held, int i) { return values[i % KEPT_VEC][held * REDUCED_VEC + i % REDUCED_VEC]; }

  States states;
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

  CK_DEVICE States merged_with(Stage<0>, const Statistics&, States states) {
    if (!PEELED) return states;
    state = ReduceOp::of(value, exists);
    if (exists) states[0][0] = ReduceOp::combine<false>(states[0][0], state);
    return states;
  }

  CK_DEVICE void finish(const Statistics& known) const {
    if (!PEELED || !exists) return;
    const Value result = ReduceOp::Scale(state, known.whole[0][0], params.row)(value[0]);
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

CK_DEVICE void run(const Params& params) { run_rows<Statistics, Held, Edge>(params); }

}  // namespace ck
