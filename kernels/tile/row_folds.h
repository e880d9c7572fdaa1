// What a thread remembers of one row of a product, while tiles pass from left to right. `Rows` is an AccRows. All of a
// wave's lanes call each of these members together:
//
//   add(terms, first, is_inside)   takes this thread's terms of one tile; `first` is the column of the first of them
//   store(to, is_inside)           combines the lanes that share the row, and writes STATES states
//
// `is_inside` says whether the row lies inside the product.
#pragma once
#include "reduce/norms.h"
#include "tile/acc_rows.h"

namespace ck {

// Returns the place of the first of some floats that equals one of them. Each that does adds a power of 1/4 to a sum,
// whose exponent then tells the place. Unlike a chain of comparisons and selections, that takes no predicate registers.
template <int N>
CK_DEVICE u32 first_place_of(float wanted, const Array<float, N>& terms) {
  constexpr u32 MANTISSA_BITS = 23, TOP_EXPONENT = 254, SUMS = 4;
  static_assert(2 * N < TOP_EXPONENT);
  const auto weight = [](u32 place) { return bit_cast<float>((TOP_EXPONENT - 2 * place) << MANTISSA_BITS); };
  Array<float, SUMS> sums = {};
  CK_UNROLL
  for (int i = 0; i < N; ++i) sums[i % SUMS] += float(terms[i] == wanted) * weight(i);
  u32 place = (TOP_EXPONENT - (bit_cast<u32>(tree_reduce<Sum<float>, true>(sums)) >> MANTISSA_BITS)) / 2;
  if (CK_LIKELY(wanted == wanted)) return place;
  CK_UNROLL
  for (int i = N - 1; i >= 0; --i) place = terms[i] != terms[i] ? i : place;
  return place;
}

// Returns the state of a thread's terms of one row. `first` is the column of the first of them.
template <class Rows, class ReduceOp, class Term, int N>
CK_DEVICE auto state_of(ReduceOp, const Array<Term, N>& terms, u32 first) {
  Array<typename ReduceOp::State, N> states;
  CK_UNROLL
  for (int i = 0; i < N; ++i) states[i] = ReduceOp::lift(terms[i], first + Rows::column_offset(i));
  return tree_reduce<ReduceOp, true>(states);
}

template <class Rows, class Order, int N>
CK_DEVICE auto state_of(ArgMinMax<Order, u32> op, const Array<float, N>& terms, u32 first) {
  const float best = tree_reduce<Order, true>(terms);
  return op.lift(best, first + Rows::column_offset(first_place_of(best, terms)));
}

// Reduces the row with an operator of reduce/ops.h.
template <class Rows, class ReduceOp>
class RowTotal {
  using State = typename ReduceOp::State;

 public:
  static constexpr int STATES = 1;

  CK_DEVICE void add(const Array<typename ReduceOp::Term, Rows::LENGTH>& terms, u32 first, bool) {
    total = ReduceOp::template combine<false>(total, state_of<Rows>(ReduceOp{}, terms, first));
  }

  CK_DEVICE void store(State* to, bool is_inside) const {
    const State whole =
        Rows::across_lanes(total, [](State a, State b) { return ReduceOp::template combine<false>(a, b); });
    if (is_inside && Rows::first_column() == 0) store_global(to, whole);
  }

 private:
  State total = ReduceOp::identity();
};

// Keeps the row's K best entries, which are states of an ArgMinMax. Each of the row's lanes holds a share of them in
// order, in registers. A term costs one comparison, unless it may beat the worst of them all, which it then replaces.
template <class Rows, class ReduceOp, int K>
class RowBest {
  using Term = typename ReduceOp::Term;
  using Entry = typename ReduceOp::State;
  using Terms = Array<Term, Rows::LENGTH>;
  static constexpr int SHARE = (K - 1) / Rows::lanes() + 1;
  static constexpr u32 EMPTY = 1u << 31;  // positions from here on mark empty entries, and tell them apart
  static_assert(Rows::LENGTH <= 32, "a word has a bit for each of a thread's terms");

 public:
  static constexpr int STATES = K;

  CK_DEVICE RowBest() {
    CK_UNROLL
    for (int i = 0; i < SHARE; ++i) share[i] = {ReduceOp::identity().term, EMPTY + lane_index() * SHARE + i};
  }

  CK_DEVICE void add(const Terms& terms, u32 first, bool is_inside) {
    using Order = typename ReduceOp::Order;
    Entry worst = worst_of_row();
    const bool may_enter = Order::may_beat(tree_reduce<Order, true>(terms), worst.term) || worst.position >= EMPTY;
    if (in_all_lanes(!is_inside || !may_enter)) return;
    u32 candidates = 0;
    CK_UNROLL
    for (int i = 0; i < Rows::LENGTH; ++i) candidates |= Order::may_beat(terms[i], worst.term) ? 1u << i : 0;
    candidates = !is_inside ? 0 : worst.position >= EMPTY ? ~0u >> (32 - Rows::LENGTH) : candidates;
    CK_NO_UNROLL
    while (!in_all_lanes(candidates == 0)) {
      const u32 bit = candidates & -candidates;
      const Entry own = pick(terms, first, bit), best = best_of_row(own);
      if (own.position == best.position || !ReduceOp::precedes(own, worst)) candidates ^= bit;
      if (share[SHARE - 1].position == worst.position) insert(best);
      worst = worst_of_row();
    }
  }

  CK_DEVICE void store(Entry* to, bool is_inside) {
    CK_NO_UNROLL
    for (int rank = 0; rank < K; ++rank) {
      if (best_of_row(share[0]).position != share[0].position) continue;
      if (is_inside) store_global(to + rank, share[0]);
      CK_UNROLL
      for (int i = 0; i < SHARE; ++i)
        share[i] = ReduceOp::either(i + 1 < SHARE, share[min(i + 1, SHARE - 1)], ReduceOp::identity());
    }
  }

 private:
  // Selecting by comparison keeps the terms in registers.
  static CK_DEVICE Entry pick(const Terms& terms, u32 first, u32 bit) {
    Entry entry = {terms[0], 0};
    CK_UNROLL
    for (int i = 1; i < Rows::LENGTH; ++i)
      entry = ReduceOp::either(bit >> i & 1, {terms[i], u32(Rows::column_offset(i))}, entry);
    return ReduceOp::either(bit, {entry.term, first + entry.position}, ReduceOp::identity());
  }

  static CK_DEVICE Entry best_of_row(Entry own) {
    return Rows::across_lanes(own, [](Entry a, Entry b) { return ReduceOp::either(ReduceOp::precedes(a, b), a, b); });
  }

  CK_DEVICE Entry worst_of_row() const {
    return Rows::across_lanes(share[SHARE - 1],
                              [](Entry a, Entry b) { return ReduceOp::either(ReduceOp::precedes(a, b), b, a); });
  }

  // Drops the last of this lane's entries, if the new one is better.
  CK_DEVICE void insert(Entry entry) {
    CK_UNROLL
    for (Entry& held : share.items) {
      const bool displaces = ReduceOp::precedes(entry, held);
      const Entry passed_on = ReduceOp::either(displaces, held, entry);
      held = ReduceOp::either(displaces, entry, held), entry = passed_on;
    }
  }

  Array<Entry, SHARE> share;
};

}  // namespace ck
