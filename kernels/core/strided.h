// Addresses tensors of any rank and strides, for the memory-bound kernels.
//
// Python merges the axes that it can, lists the rest innermost first, and cuts one of them into vectors: neighbouring
// elements that one thread handles together. An item is one vector, or one element where there are no vectors. `Index`
// is u32 if there are fewer than 2^31 items, and u64 if not. ckcupy/ops/strided.py computes the parameters.
#pragma once
#include "core/axes.h"
#include "core/convert.h"
#include "core/memory.h"

namespace ck {

struct Step {
  i64 step;
};

// Strides are in bytes: `step` leads from one element of a vector to the next, and `strides` from one item to the next.
template <int RANK>
struct Strided : Origin, Step, Strides<RANK> {};

constexpr int SCALAR = -1, REPEATED = 0;  // in place of a width

// Reads or writes tensor number INDEX, which lies in memory as `Stored` and is computed with as `Value`. One access
// moves WIDTH elements of a vector, which must then be contiguous and aligned.
template <int INDEX_, class Stored_, class Value_, int WIDTH>
struct Accessor {
  using Stored = Stored_;
  using Value = Value_;
  using Narrow = Accessor<INDEX_, Stored, Value, (WIDTH > 1 ? 1 : WIDTH)>;
  static constexpr int INDEX = INDEX_;

  // A vector's bits, as its loads deliver them. Selecting between two of these is cheaper than between their elements.
  using Elements = Array<Stored, (WIDTH > 1 ? WIDTH : 1)>;
  using Part = Conditional<IS_INDEX<Stored>, Elements, Bits<sizeof(Elements)>>;
  template <int N>
  using Packed = Array<Part, N * sizeof(Stored) / sizeof(Part)>;

  template <int N, class Tensor>
  static CK_DEVICE Packed<N> read_bits(const Tensor& tensor, i64 offset) {
    if constexpr (WIDTH == SCALAR) {
      return repeat<N>(tensor.scalar);
    } else if constexpr (WIDTH == REPEATED) {
      return repeat<N>(load_global<Part>(tensor.data + offset));
    } else {
      Packed<N> parts;
      CK_UNROLL
      for (int i = 0; i < N / WIDTH; ++i) parts[i] = load_global<Part>(tensor.data + offset + i * part_step(tensor));
      return parts;
    }
  }

  template <int N, class Tensor>
  static CK_DEVICE Array<Stored, N> read_stored(const Tensor& tensor, i64 offset) {
    return bit_cast<Array<Stored, N>>(read_bits<N>(tensor, offset));
  }

  template <int N, class Tensor>
  static CK_DEVICE Array<Value, N> read(const Tensor& tensor, i64 offset) {
    return convert_all<Value>(read_stored<N>(tensor, offset));
  }

  template <class Tensor, class T, int N>
  static CK_DEVICE void write(const Tensor& tensor, i64 offset, const Array<T, N>& vec) {
    const auto parts = bit_cast<Array<Part, N / WIDTH>>(convert_all<Stored>(vec));
    CK_UNROLL
    for (int i = 0; i < N / WIDTH; ++i) store_global(tensor.data + offset + i * part_step(tensor), parts[i]);
  }

 private:
  template <class Tensor>
  static CK_DEVICE i64 part_step(const Tensor& tensor) {
    return WIDTH > 1 ? i64(sizeof(Part)) : tensor.step;
  }
};

// Calls visit(block) once. If there are more blocks than a grid can hold, `Index` is u64, and this is a grid-stride
// loop with a barrier between visits.
template <class Index, class Visit>
CK_DEVICE void for_each_block(i64 count, Visit visit) {
  if constexpr (sizeof(Index) == 4) {
    visit(Index(block_index()));
  } else {
    for (Index block = block_index(); block < Index(count); block += block_count(), sync_block()) visit(block);
  }
}

}  // namespace ck
