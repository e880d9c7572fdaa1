// What stands in for a matrix instruction on chips and types that have none.
#pragma once
#include "arch/arch.h"

namespace ck {

template <class Side, int K>
CK_DEVICE constexpr int slot(int row, int k) {
  return Side::ROW_RUN > 1 ? k * Side::ROW_RUN + row : row * K + k;
}

// A lane multiplies its rows of A by its rows of B. It holds each as it lies in shared memory.
template <class A, class B, int K, class Sum, int SUM_COUNT>
CK_DEVICE void multiply_add_rows(Array<Sum, SUM_COUNT>& sums, const Array<Sum, A::COUNT>& a,
                                 const Array<Sum, B::COUNT>& b) {
  constexpr int COLUMNS = B::COUNT / K;
  CK_UNROLL
  for (int k = 0; k < K; ++k) {
    CK_UNROLL
    for (int i = 0; i < SUM_COUNT; ++i) {
      const Wrapping<Sum> x = a[slot<A, K>(i / COLUMNS, k)], y = b[slot<B, K>(i % COLUMNS, k)];
      sums[i] = x * y + Wrapping<Sum>(sums[i]);
    }
  }
  CK_UNROLL
  for (Sum& sum : sums.items) settle(sum);
}

}  // namespace ck
