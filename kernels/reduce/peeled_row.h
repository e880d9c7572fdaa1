// Peels an unaligned row: the elements before its first aligned vector, and after its last, are accessed one by one.
#pragma once
#include "core/strided.h"

namespace ck {

template <class Index, int VEC>
struct PeeledRow {
  Index head, vecs, edge_elements;

  // The input lists the kept axes, and then the row's.
  template <class Input, int KEPT_RANK>
  static CK_DEVICE PeeledRow of(const Input& input, const Array<Index, KEPT_RANK>& kept, Index length) {
    const u32 vec_bytes = input.strides[KEPT_RANK], past = reinterpret_cast<u64>(input.data + input.offset(kept));
    const Index head = min<Index>((0 - past) % vec_bytes * VEC / vec_bytes, length), vecs = (length - head) / VEC;
    return {head, vecs, length - vecs * VEC};
  }

  // Returns the place in the row of one of the edge elements.
  CK_DEVICE Index edge(Index i) const { return i < head ? i : i + vecs * VEC; }
};

}  // namespace ck
