// Reduces a block's values by several operators at once, whose states are all plain Accs.
//
// Who waits for whom: a block's threads meet twice in merge(), which reuses their shared memory.
//
// Python supplies THREADS, SHARED_BYTES, Acc, and the List of the operators, Reductions.
#pragma once
#include "core/memory.h"
#include "reduce/ops.h"

namespace ck {

template <class Operators = Reductions>
class BlockReductions;

template <class... Ops>
class BlockReductions<List<Ops...>> {
 public:
  static constexpr int COUNT = sizeof...(Ops);

  // Calls visit(op, number) for each operator.
  template <class Visit>
  static CK_DEVICE void for_each(Visit visit) {
    [[maybe_unused]] int number = 0;
    (visit(Ops{}, number++), ...);
  }

  template <class Op>
  CK_DEVICE void add(Op, int number, Acc value) {
    states[number] = Op::template combine<false>(states[number], value);
  }

  // Merges the threads' states, and has one thread call store(op, number, state) for each operator.
  template <class Store>
  CK_DEVICE void merge(Store store) {
    if (COUNT == 0) return;
    auto* const by_wave = reinterpret_cast<Array<Acc, COUNT + 1>*>(shared_memory<SHARED_BYTES>());
    for_each([&](auto op, int number) { states[number] = reduce_lanes<decltype(op)>(states[number], LANES); });
    sync_block();
    if (lane_index() == 0) by_wave[u32(thread_index()) / LANES] = states;
    sync_block();
    if (thread_index() > 0) return;
    for_each([&](auto op, int number) {
      for (int wave = 1; wave < THREADS / LANES; ++wave) add(op, number, by_wave[wave][number]);
      store(op, number, states[number]);
    });
  }

 private:
  Array<Acc, COUNT + 1> states = {Ops::identity()...};  // one is spare, as no array may be empty
  static_assert(THREADS / LANES * sizeof(states) <= SHARED_BYTES);
};

}  // namespace ck
