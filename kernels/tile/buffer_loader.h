// Loads an aligned matrix on AMD chips, through one of the copies of tile/buffer_copy.h. tile/dense_loader.h describes
// the members.
//
// A thread's offsets are the same in every step. Only the buffer's base moves, and that is scalar work. What lies past
// the matrix's edge is outside the buffer, and reads as zeros. No load may straddle an edge.
#pragma once
#include "tile/buffer_copy.h"
#include "tile/coordinates.h"

namespace ck {

template <class Copy, int BATCH_RANK>
class BufferLoader {
 public:
  using Tile = typename Copy::Tile;
  using Element = typename Tile::Element;

  struct Params {
    const Element* data;
    Strides<BATCH_RANK> batches;
    i64 row_stride, k_stride, rows, k_length;
  };

  CK_DEVICE BufferLoader(const Params& params, Batch<BATCH_RANK> batch, i64 first_row, int first_step)
      : params(params), row_stride(params.row_stride), k_stride(params.k_stride), step(first_step) {
    corner = params.data + params.batches.offset(batch) + first_row * params.row_stride;
    rows = min<i64>(params.rows - first_row, Tile::ROWS);
    offset = copy.first().row < rows ? bytes_to(copy.first()) : OUT_OF_BOUNDS;
    step_length = length(Tile::K);
  }

  // Chooses the step that load_global() loads next. One that does not exist reads as zeros.
  CK_DEVICE void seek(int next_step, bool exists) {
    step = next_step, is_past_end = !exists;
    keep_in_register(offset);  // or each load's offset would take a register
  }

  CK_DEVICE void load_k_residue(char* tile, int last_step, int) {
    const u32 k_length = min<i64>(params.k_length - i64(last_step) * Tile::K, Tile::K);
    CK_UNROLL
    for (int i = 0; i < Copy::LOADS; ++i) {
      const bool exists = copy.first().k + Copy::distance(i).k < k_length;
      copy.load(tile, i, {base(last_step), length(k_length)},
                exists ? offset + bytes_to(Copy::distance(i)) : OUT_OF_BOUNDS);
    }
    copy.store(tile);
  }

  CK_DEVICE void load_global(char* tile) {
    const Buffer buffer = {base(step++), is_past_end ? 0 : step_length};
    CK_UNROLL
    for (int i = 0; i < Copy::LOADS; ++i) copy.load(tile, i, buffer, offset + bytes_to(Copy::distance(i)));
  }

  CK_DEVICE void store_shared(char* tile) { copy.store(tile); }

 private:
  CK_DEVICE u32 bytes_to(TileIndex at) const { return (at.row * row_stride + at.k * k_stride) * u32(sizeof(Element)); }

  CK_DEVICE const char* base(u32 of_step) const {
    return reinterpret_cast<const char*>(corner) + u64(of_step) * bytes_to({0, Tile::K});
  }

  // Returns the bytes up to the end of the tile's last element.
  CK_DEVICE u32 length(u32 k_length) const { return bytes_to({rows - 1, k_length - 1}) + sizeof(Element); }

  const Params& params;
  const u32 row_stride, k_stride;
  const Element* corner;
  int step;
  bool is_past_end = false;
  u32 rows, offset, step_length;
  Copy copy;
};

}  // namespace ck
