// Plain multiply-adds and dot products, in place of a matrix instruction, for the chips and types that have none.
#pragma once
#include "arch/arch.h"

namespace ck {

template <class Layout, int K>
CK_DEVICE constexpr int fragment_index(int row, int k) {
  return Layout::ROW_VEC > 1 ? k * Layout::ROW_VEC + row : row * K + k;
}

// Multiplies a lane's rows of A by its rows of B. Each fragment is ordered as it lies in shared memory.
template <class A, class B, int K, class Acc, int ACC_COUNT>
CK_DEVICE void multiply_add_rows(Array<Acc, ACC_COUNT>& acc, const Array<Acc, A::COUNT>& a,
                                 const Array<Acc, B::COUNT>& b) {
  constexpr int COLUMNS = B::COUNT / K;
  CK_UNROLL
  for (int k = 0; k < K; ++k) {
    CK_UNROLL
    for (int i = 0; i < ACC_COUNT; ++i) {
      const Wrapping<Acc> x = a[fragment_index<A, K>(i / COLUMNS, k)], y = b[fragment_index<B, K>(i % COLUMNS, k)];
      acc[i] = x * y + Wrapping<Acc>(acc[i]);
    }
  }
  CK_UNROLL
  for (Acc& sum : acc.items) keep_in_register(sum);
}

// The same with dot products of whole words, for fragments whose rows run along K.
template <class A, class B, int K, class Acc, int ACC_COUNT, int A_BYTES, int B_BYTES>
CK_DEVICE void dot_rows(Array<Acc, ACC_COUNT>& acc, const Bits<A_BYTES>& a, const Bits<B_BYTES>& b) {
  constexpr int COLUMNS = B::COUNT / K, WORDS = K * sizeof(typename A::Element) / sizeof(u32);
  CK_UNROLL
  for (int word = 0; word < WORDS; ++word) {
    CK_UNROLL
    for (int i = 0; i < ACC_COUNT; ++i) {
      acc[i] = dot_product(a.words[i / COLUMNS * WORDS + word], b.words[i % COLUMNS * WORDS + word], acc[i]);
    }
  }
}

}  // namespace ck
