// The parts from which Python describes a chain of reductions to rows/chain.hip.
#pragma once
#include "core/gather.h"
#include "core/strided.h"
#include "core/tuple.h"
#include "reduce/ops.h"

namespace ck {

// An array or a scalar that is read into a slot once LEVEL stages have ended, or an array that is written from one.
template <int LEVEL_, int SLOT_, class Accessor_>
struct Operand {
  using Accessor = Accessor_;
  static constexpr int LEVEL = LEVEL_, SLOT = SLOT_;
};

// One reduction: the elements' values in slot TERM give the row's value in slot NUMBER. An operator that needs each
// element's position finds it in slot POSITION.
template <int NUMBER_, class Op_, int TERM, int POSITION>
struct Reduction {
  using Op = Op_;
  static constexpr int NUMBER = NUMBER_;

  template <class Element>
  static CK_DEVICE typename Op::State lift(const Element& element) {
    return Op::lift(convert<typename Op::Term>(get<TERM>(element)), convert<u64>(get<POSITION>(element)));
  }
};

// The operator of a stage, which carries out several reductions at once. Its state moves in accesses of ALIGNMENT
// bytes.
template <int ALIGNMENT, class... Each>
struct Together {
  struct alignas(ALIGNMENT) State : Member<Each::NUMBER, typename Each::Op::State>... {};

  static CK_DEVICE State identity() { return {{Each::Op::identity()}...}; }

  template <class Element>
  static CK_DEVICE State lift(const Element& element) {
    return {{Each::lift(element)}...};
  }

  template <bool IN_ORDER>
  static CK_DEVICE State combine(const State& a, const State& b) {
    return {{Each::Op::template combine<IN_ORDER>(get<Each::NUMBER>(a), get<Each::NUMBER>(b))}...};
  }

  // Selects each word on its own. ROCm 5.0's compiler would select between two structs through scratch memory.
  static CK_DEVICE State or_identity(bool counts, State state) {
    constexpr int WORDS = sizeof(State) / sizeof(u32);
    auto words = bit_cast<Array<u32, WORDS>>(state);
    const auto nothing = bit_cast<Array<u32, WORDS>>(identity());
    CK_UNROLL
    for (int i = 0; i < WORDS; ++i) words[i] = counts ? words[i] : nothing[i];
    return bit_cast<State>(words);
  }

  // Lanes may disagree in the last bits if an operator is not commutative, so all take the first one's state.
  static CK_DEVICE State over_lanes(State state, u32 lanes) {
    return shuffle_xor_words(reduce_lanes<Together>(state, lanes), lane_index() & (lanes - 1));
  }

  template <class RowValues>
  static CK_DEVICE void finalize(const State& state, const double* counts, RowValues& row) {
    ((get<Each::NUMBER>(row) = Each::Op::finalize(get<Each::NUMBER>(state), counts[Each::NUMBER])), ...);
  }
};

// Takes the position from the state of an ArgMinMax.
template <class Op>
struct PositionOf : Op {
  static CK_DEVICE i64 finalize(typename Op::State state, double) { return state.position; }
};

}  // namespace ck
