// A fused function's chain of reductions and formulas, as a use of the row kernel, which says who waits for whom.
//
// Every value has a slot, either in a row's RowValues or in an element's ElementValues. Level 0 comes before the first
// stage, and level n + 1 after stage n. At each level, the operands that are first needed there are read, and
// `Formulas` computes more values from those that it has. A value is thus computed once, and stays in a register for
// as long as a later level needs it. The elements' results are stored at the last level that they need.
//
// Python supplies the row kernel's constants, the two Tuples, Formulas, TENSORS, REDUCTIONS, the Tuple StageOps, and
// the Lists of operands (rows/stage.h) RowInputs, RowOutputs, ElementInputs and ElementOutputs.
#include "rows/rows.h"

namespace ck {

struct Params : ThreadMap {
  Strided<KEPT_RANK + REDUCED_RANK + PEELED> tensors[TENSORS];
  double counts[REDUCTIONS];  // by which a mean or a variance is divided
  States* partials;           // for each kept item, those of its splits

  CK_DEVICE const auto& primary_input() const { return tensors[0]; }
};

template <class Each, bool NARROW>
using AccessorOf = Conditional<NARROW, typename Each::Accessor::Narrow, typename Each::Accessor>;

template <int LEVEL, bool NARROW, class Each, class At, class Values, int N>
CK_DEVICE void read_operand(const Params& params, const At& at, Array<Values, N>& values) {
  if constexpr (Each::LEVEL == LEVEL) {
    const auto& tensor = params.tensors[Each::Accessor::INDEX];
    const auto vec = AccessorOf<Each, NARROW>::template read<N>(tensor, tensor.offset(at));
    CK_UNROLL
    for (int i = 0; i < N; ++i) get<Each::SLOT>(values[i]) = vec[i];
  }
}

template <int LEVEL, bool NARROW, class At, class Vector, class... Each>
CK_DEVICE void read_operands(const Params& params, const At& at, Vector& values, List<Each...>) {
  (read_operand<LEVEL, NARROW, Each>(params, at, values), ...);
}

template <bool NARROW, class At, class Vector, class... Each>
CK_DEVICE void write_operands(const Params& params, const At& at, const Vector& values, List<Each...>) {
  const auto& tensors = params.tensors;
  (AccessorOf<Each, NARROW>::write(tensors[Each::Accessor::INDEX], tensors[Each::Accessor::INDEX].offset(at),
                                   get_all<Each::SLOT, typename Each::Accessor::Value>(values)),
   ...);
}

class Statistics {
 public:
  CK_DEVICE Statistics(const Params& params, const Row& row) : params(params), kept(row.kept) { compute<0>(); }

  template <int N>
  static CK_DEVICE auto op_of(Stage<N>) {
    return get<N>(StageOps{});
  }

  template <int N, class Totals>
  CK_DEVICE void learn(Stage<N> stage, const Totals& totals) {
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) op_of(stage).finalize(totals[0][i], params.counts, rows[i]);
    compute<N + 1>();
  }

  CK_DEVICE void store() const { write_operands<false>(params, kept, rows, RowOutputs{}); }

  Array<RowValues, KEPT_VEC> rows;

 private:
  template <int LEVEL>
  CK_DEVICE void compute() {
    read_operands<LEVEL, false>(params, kept, rows, RowInputs{});
    CK_UNROLL
    for (RowValues& row : rows.items) Formulas::of_row<LEVEL>(row);
  }

  const Params& params;
  Array<Index, KEPT_RANK> kept;
};

// The values of N neighbouring elements. An edge element is NARROW.
template <int N, bool NARROW>
struct Elements {
  Array<ElementValues, N> values;

  template <int LEVEL, class At>
  CK_DEVICE void compute(const Params& params, const At& at, const Statistics& known) {
    read_operands<LEVEL, NARROW>(params, at, values, ElementInputs{});
    CK_UNROLL
    for (int i = 0; i < N; ++i) Formulas::of_element<LEVEL>(known.rows[i % KEPT_VEC], values[i]);
  }

  template <class At>
  CK_DEVICE void store(const Params& params, const At& at) const {
    write_operands<NARROW>(params, at, values, ElementOutputs{});
  }
};

// The vectors that one thread holds in one trip: reduced item `first`, and further ones at the threads' spacing. Those
// past the row's end repeat its last vector, and count as the identity.
class Held {
 public:
  template <int N>
  CK_DEVICE Held(const Params& params, const Row& row, Index first, Stage<N>, const Statistics& known)
      : params(params), row(row), first(first) {
    compute<0, N>(known);
  }

  template <int N>
  CK_DEVICE void advance(Stage<N>, const Statistics& known) {
    compute<N + 1, N + 1>(known);
  }

  template <int N>
  CK_DEVICE auto reduce(Stage<N> stage) const {
    using Op = decltype(Statistics::op_of(stage));
    Array<typename Op::State, HELD> totals[KEPT_VEC];
    CK_UNROLL
    for (int held = 0; held < HELD; ++held) {
      const bool counts = item(held) < row.end;
      Array<typename Op::State, VEC> terms;
      CK_UNROLL
      for (int i = 0; i < VEC; ++i) terms[i] = Op::lift(vectors[held].values[i]);
      CK_UNROLL
      for (int i = 0; i < KEPT_VEC; ++i) {
        if constexpr (ROWWISE) terms[0] = tree_reduce<Op, false>(terms);
        totals[i][held] = Op::or_identity(counts, terms[i]);
      }
      if (!HAS_LAST_PASS && N == STAGES - 1 && counts && row.exists) vectors[held].store(params, place(held));
    }
    StatesOf<Op> states;
    CK_UNROLL
    for (int i = 0; i < KEPT_VEC; ++i) states[0][i] = tree_reduce<Op, false>(totals[i]);
    return states;
  }

  // Only the stores are conditional, so that the vectors can share work, such as the reciprocal of a row's divisor.
  CK_DEVICE void finish(const Statistics& known) {
    CK_UNROLL
    for (int held = 0; HAS_LAST_PASS && held < HELD; ++held) {
      vectors[held].compute<STAGES>(params, place(held), known);
      if (item(held) < row.end) vectors[held].store(params, place(held));
    }
  }

 private:
  template <int LEVEL, int LAST_LEVEL>
  CK_DEVICE void compute(const Statistics& known) {
    CK_UNROLL
    for (int held = 0; held < HELD; ++held) vectors[held].template compute<LEVEL>(params, place(held), known);
    if constexpr (LEVEL < LAST_LEVEL) compute<LEVEL + 1, LAST_LEVEL>(known);
  }

  CK_DEVICE Index item(int held) const { return first + held * params.reduced_threads(); }

  CK_DEVICE Array<Index, KEPT_RANK + REDUCED_RANK + PEELED> place(int held) const {
    return row.place(params.reduced.locate(min(item(held), row.end - 1)), row.peel);
  }

  const Params& params;
  Row row;
  Index first;
  Elements<VEC, false> vectors[HELD];
};

// The edge element of a peeled row that one thread holds, if it has one.
class Edge {
 public:
  CK_DEVICE Edge(const Params& params, const Row& row, Index element, bool exists)
      : params(params), at(row.place({}, element)), exists(PEELED && exists && row.exists) {}

  template <int N, class AnyStates>
  CK_DEVICE AnyStates merged_with(Stage<N> stage, const Statistics& known, AnyStates states) {
    using Op = decltype(Statistics::op_of(stage));
    if (!exists) return states;
    element.template compute<N>(params, at, known);
    if (!HAS_LAST_PASS && N == STAGES - 1) element.store(params, at);
    states[0][0] = Op::template combine<false>(states[0][0], Op::lift(element.values[0]));
    return states;
  }

  CK_DEVICE void finish(const Statistics& known) {
    if (HAS_LAST_PASS && exists) element.compute<STAGES>(params, at, known), element.store(params, at);
  }

 private:
  const Params& params;
  Array<Index, KEPT_RANK + REDUCED_RANK + PEELED> at;
  bool exists;
  Elements<1, true> element;
};

CK_DEVICE void run(const Params& params) { run_rows<Statistics, Held, Edge>(params); }

}  // namespace ck
