// The A loader of an implicit GEMM, for ordinary threads. Each row of A is the patch of the image under the filter at
// one output, tap by tap and channel by channel. tile/dense_loader.h describes the members.
#pragma once
#include "core/window.h"
#include "tile/tile_copy.h"
#include "tile/coordinates.h"

namespace ck {

// LOAD_VEC divides the channels. `Offset` can reach from a tile's first image to its last, `Index` can count K, and
// `RowIndex` can count the outputs.
template <class Stored, class Tile_, int THREADS, int LOAD_VEC, class Offset, class Index, class RowIndex>
class Im2colLoader {
 public:
  using Tile = Tile_;

  struct Params {
    const Stored* data;
    i64 group_stride, image_stride, channel_stride, rows, k_length;
    Axes<3> outputs;  // along W, H and N
    Axes<3> terms;    // channel, tap column, tap row
    WindowDim h, w;
  };

  CK_DEVICE Im2colLoader(const Params& params, Batch<1> group, i64 first_row, int first_step)
      : params(params), step(first_step) {
    const RowIndex first_image = params.outputs.locate(RowIndex(first_row))[2];
    images = params.data + group[0] * params.group_stride + first_image * params.image_stride;
    CK_UNROLL
    for (int i = 0; i < Copy::CHUNKS; ++i) {
      const auto output = params.outputs.locate(RowIndex(min(first_row + copy.line(i), params.rows - 1)));
      const Offset top = params.h.start(Offset(output[1])), left = params.w.start(Offset(output[0]));
      corners[i] = {top, left, Offset(output[2] - first_image) * Offset(params.image_stride) + pixel_offset(top, left)};
    }
  }

  CK_DEVICE void load_k_residue(char* tile, int last_step, int) {
    gather<true>(tile, last_step);
    copy.write(tile);
  }

  CK_DEVICE void load_global(char* tile) { gather<false>(tile, step++); }

  CK_DEVICE void store_shared(char* tile) {
    if constexpr (!Copy::ASYNC) copy.write(tile);
  }

 private:
  using Copy = TileCopy<Stored, Tile, THREADS, LOAD_VEC>;
  using Load = typename Copy::Load;

  struct Corner {
    Offset top, left, offset;
  };

  CK_DEVICE Offset pixel_offset(Offset row, Offset column) const {
    return row * Offset(params.h.step) + column * Offset(params.w.step);
  }

  template <bool IS_LAST>
  CK_DEVICE void gather(char* tile, int number) {
    CK_UNROLL
    for (int j = 0; j < Copy::LOADS; ++j) {
      const Index k = Index(number) * Tile::K + copy.along(j);
      const auto term = params.terms.locate(k);
      const Offset h = term[2] * Offset(params.h.dilation), w = term[1] * Offset(params.w.dilation);
      const Offset offset = pixel_offset(h, w) + term[0] * Offset(params.channel_stride);
      CK_UNROLL
      for (int i = 0; i < Copy::CHUNKS; ++i) {
        const bool exists = params.h.contains(corners[i].top + h) & params.w.contains(corners[i].left + w) &
                            (!IS_LAST || k < Index(params.k_length));
        const Stored* const from = images + Offset(corners[i].offset + offset);
        if constexpr (Copy::ASYNC && !IS_LAST) {
          cp_async_or_zeros(tile + copy.place(i), exists ? from : images, exists);
        } else {
          copy.registers[i][j] = exists ? ck::load_global<Load>(from) : Load{};
        }
      }
    }
  }

  const Params& params;
  const Stored* images;
  int step;
  Corner corners[Copy::CHUNKS];
  Copy copy;
};

}  // namespace ck
