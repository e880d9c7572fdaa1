// A block's THREADS threads copy vectors from anywhere in a tensor to shared memory.
#pragma once
#include "core/strided.h"

namespace ck {

// Stores a vector in as few pieces as the pitch's alignment allows.
template <int PITCH, class Element, int N>
CK_DEVICE void store_in_line(char* to, const Array<Element, N>& vec) {
  using Piece = Bits<min<int>(PITCH & -PITCH, min<int>(sizeof vec, WIDEST_ACCESS))>;
  const auto pieces = bit_cast<Array<Piece, sizeof vec / sizeof(Piece)>>(vec);
  CK_UNROLL
  for (int i = 0; i < sizeof vec / sizeof(Piece); ++i) store_shared(to + i * sizeof(Piece), pieces[i]);
}

// Where a vector comes from, and where in shared memory it goes. One that does not exist is zeros.
struct Move {
  bool exists;
  i64 offset;
  char* to;
};

// Copies so many vectors of VEC elements, which the accessor `From` reads, into lines that lie PITCH bytes apart.
// Several loads are in flight. With cp.async all are, and they have landed only after wait_for_vectors().
template <class From, class Element, int VEC, int PITCH, class Tensor, class MoveOf>
CK_DEVICE void copy_vectors(const Tensor& tensor, u32 items, MoveOf move_of) {
  constexpr bool IS_PLAIN = SAME<typename From::Stored, Element> && sizeof(typename From::Part) == WIDEST_ACCESS;
  if constexpr (HAS_CP_ASYNC && IS_PLAIN && PITCH % WIDEST_ACCESS == 0) {
    CK_NO_UNROLL
    for (u32 item = thread_index(); item < items; item += THREADS) {
      const Move move = move_of(item);
      cp_async_or_zeros(move.to, tensor.data + (move.exists ? move.offset : 0), move.exists);
    }
  } else {
    constexpr u32 IN_FLIGHT = 4;
    CK_NO_UNROLL
    for (u32 first = thread_index(); first < items; first += IN_FLIGHT * THREADS) {
      Array<typename From::template Packed<VEC>, IN_FLIGHT> loaded = {};
      CK_UNROLL
      for (u32 i = 0, item = first; i < IN_FLIGHT; ++i, item += THREADS) {
        const Move move = move_of(item);
        if (item < items && move.exists) loaded[i] = From::template read_bits<VEC>(tensor, move.offset);
      }
      CK_UNROLL
      for (u32 i = 0, item = first; i < IN_FLIGHT; ++i, item += THREADS) {
        const auto vec = convert_all<Element>(bit_cast<Array<typename From::Stored, VEC>>(loaded[i]));
        if (item < items) store_in_line<PITCH>(move_of(item).to, vec);
      }
    }
  }
}

// Waits for this thread's copies.
CK_DEVICE void wait_for_vectors() {
  if constexpr (HAS_CP_ASYNC) cp_async_commit(), cp_async_wait<0>();
}

}  // namespace ck
