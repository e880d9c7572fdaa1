// A patch is ROWS x COLUMNS elements that one thread copies. Each tensor is accessed along its own contiguous side, so
// a patch that is read down its columns and written along its rows is transposed in registers.
#pragma once
#include "core/gather.h"
#include "core/strided.h"
#include "core/tuple.h"

namespace ck {

template <int RANK>
struct PatchTensor : Strided<RANK> {
  i64 line_step;  // from one vector of a patch to the next
};

// The accessor's vectors are the patch's columns if DOWN, and else its rows. If JOINED, each starts where the last
// ends. If BROADCAST, they are all the same one.
template <class Vectors, int ROWS, int COLUMNS, bool DOWN, bool JOINED, bool BROADCAST = false>
struct PatchAccessor {
  using Stored = typename Vectors::Stored;
  using Value = typename Vectors::Value;
  static constexpr int INDEX = Vectors::INDEX, SIZE = ROWS * COLUMNS;

  template <class Tensor>
  static CK_DEVICE Array<Value, SIZE> read(const Tensor& tensor, i64 offset) {
    Array<Array<Stored, VEC>, SIZE / VEC> vecs;
    CK_UNROLL
    for (int i = 0; i < SIZE / VEC; ++i)
      vecs[i] = BROADCAST && i ? vecs[0] : Vectors::template read_stored<VEC>(tensor, offset + i * tensor.line_step);
    const auto stored = bit_cast<Array<Stored, SIZE>>(vecs);
    Array<Stored, SIZE> patch;
    CK_UNROLL
    for (int i = 0; i < SIZE; ++i) patch[i] = stored[in_memory(i)];
    return convert_all<Value>(patch);
  }

  template <class Tensor>
  static CK_DEVICE void write(const Tensor& tensor, i64 offset, const Array<Stored, SIZE>& patch) {
    Array<Stored, SIZE> stored;
    CK_UNROLL
    for (int i = 0; i < SIZE; ++i) stored[in_memory(i)] = patch[i];
    const auto vecs = bit_cast<Array<Array<Stored, VEC>, SIZE / VEC>>(stored);
    CK_UNROLL
    for (int i = 0; i < SIZE / VEC; ++i) Vectors::write(tensor, offset + i * tensor.line_step, vecs[i]);
  }

  // Reads one element, as a patch of its own.
  using Single = PatchAccessor<typename Vectors::Narrow, 1, 1, false, false>;

  template <class Tensor>
  static CK_DEVICE i64 element_offset(const Tensor& tensor, i64 row, i64 column) {
    return (DOWN ? row : column) * tensor.step + (DOWN ? column : row) * tensor.line_step;
  }

 private:
  static constexpr int VEC = JOINED ? SIZE : DOWN ? ROWS : COLUMNS;
  static CK_DEVICE constexpr int in_memory(int i) { return DOWN ? i % COLUMNS * ROWS + i / COLUMNS : i; }
};

// The parameters of both kernels that take patches. The axes number the patches, or the tiles.
template <int RANK, class Outputs, class Inputs>
struct CopyParams;

template <int RANK, class... Outputs, class... Inputs>
struct CopyParams<RANK, List<Outputs...>, List<Inputs...>> {
  Axes<RANK> axes;
  i64 items, rows, columns;
  Strided<RANK> row, column;  // no data: their offsets are the place of an item's corner
  PatchTensor<RANK> outputs[sizeof...(Outputs)], inputs[sizeof...(Inputs)];
};

}  // namespace ck
