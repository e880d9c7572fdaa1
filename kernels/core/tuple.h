// Values of different types, each of which is found by a number, its slot.
#pragma once
#include "core/types.h"

namespace ck {

template <int SLOT, class T>
struct Member {
  T value;
};

template <class... Members>
struct Tuple : Members... {};

template <int SLOT, class T>
CK_DEVICE T& get(Member<SLOT, T>& member) {
  return member.value;
}

template <int SLOT, class T>
CK_DEVICE const T& get(const Member<SLOT, T>& member) {
  return member.value;
}

// Returns one member of each of the tuples.
template <int SLOT, class T, class AnyTuple, int N>
CK_DEVICE Array<T, N> get_all(const Array<AnyTuple, N>& tuples) {
  Array<T, N> members;
  CK_UNROLL
  for (int i = 0; i < N; ++i) members[i] = get<SLOT>(tuples[i]);
  return members;
}

}  // namespace ck
