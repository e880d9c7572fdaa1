// What stands in for a matrix instruction on chips and types that have none.
#pragma once
#include "arch/arch.h"

namespace ck {

template <class Side, int K>
CK_DEVICE constexpr int slot(int row, int k) {
  return Side::ROW_VEC > 1 ? k * Side::ROW_VEC + row : row * K + k;
}

// A lane multiplies its rows of A by its rows of B. It holds each as it lies in shared memory.
template <class A, class B, int K, class Acc, int ACC_COUNT>
CK_DEVICE void multiply_add_rows(Array<Acc, ACC_COUNT>& acc, const Array<Acc, A::COUNT>& a,
                                 const Array<Acc, B::COUNT>& b) {
  constexpr int COLUMNS = B::COUNT / K;
  CK_UNROLL
  for (int k = 0; k < K; ++k) {
    CK_UNROLL
    for (int i = 0; i < ACC_COUNT; ++i) {
      const Wrapping<Acc> x = a[slot<A, K>(i / COLUMNS, k)], y = b[slot<B, K>(i % COLUMNS, k)];
      acc[i] = x * y + Wrapping<Acc>(acc[i]);
    }
  }
  CK_UNROLL
  for (Acc& sum : acc.items) keep_in_register(sum);
}

}  // namespace ck
