// A convolution's loader for the portable kernel: it gathers the matrix whose row for each output is the patch of the
// image under the filter, tap by tap and channel by channel. gemm/portable/dense_loader.h describes the members.
#pragma once
#include "core/window.h"
#include "gemm/portable/tile_copy.h"
#include "gemm/problem.h"

namespace ck {

// READ divides the channels. `Offset` reaches from a tile's first image to its last, and `Index` counts K.
template <class Stored, class Tile_, int THREADS, int READ, class Offset, class Index>
class Im2colLoader {
 public:
  using Tile = Tile_;

  struct Params {
    const Stored* data;
    i64 group_stride, image_stride, channel_stride, rows, depth;
    Axes<3> outputs;  // across, down, and from image to image
    Axes<3> terms;    // channel, tap column, tap row
    WindowDim h, w;
  };

  CK_DEVICE Im2colLoader(const Params& params, Batch group, i64 first_row, int first_step)
      : params(params), step(first_step) {
    const RowIndex first_image = params.outputs.locate(RowIndex(first_row))[2];
    images = params.data + group[0] * params.group_stride + first_image * params.image_stride;
    CK_UNROLL
    for (int i = 0; i < Own::CHUNKS; ++i) {
      const auto output = params.outputs.locate(RowIndex(min(first_row + own.line(i), params.rows - 1)));
      const Offset top = params.h.start(Offset(output[1])), left = params.w.start(Offset(output[0]));
      corners[i] = {top, left, Offset(output[2] - first_image) * Offset(params.image_stride) + pixel_offset(top, left)};
    }
  }

  CK_DEVICE void load_k_residue(char* tile, int last_step, int) {
    gather<true>(tile, last_step);
    own.write(tile);
  }

  CK_DEVICE void fetch(char* tile) { gather<false>(tile, step++); }

  CK_DEVICE void deposit(char* tile) {
    if constexpr (!Own::ASYNC) own.write(tile);
  }

 private:
  using Own = TileCopy<Stored, Tile, THREADS, READ>;
  using Read = typename Own::Read;

  struct Corner {
    Offset top, left, offset;
  };

  CK_DEVICE Offset pixel_offset(Offset row, Offset column) const {
    return row * Offset(params.h.step) + column * Offset(params.w.step);
  }

  template <bool IS_LAST>
  CK_DEVICE void gather(char* tile, int number) {
    CK_UNROLL
    for (int j = 0; j < Own::READS; ++j) {
      const Index k = Index(number) * Tile::DEPTH + own.along(j);
      const auto term = params.terms.locate(k);
      const Offset h = term[2] * Offset(params.h.dilation), w = term[1] * Offset(params.w.dilation);
      const Offset offset = pixel_offset(h, w) + term[0] * Offset(params.channel_stride);
      CK_UNROLL
      for (int i = 0; i < Own::CHUNKS; ++i) {
        const bool exists = params.h.contains(corners[i].top + h) & params.w.contains(corners[i].left + w) &
                            (!IS_LAST || k < Index(params.depth));
        const Stored* const from = images + Offset(corners[i].offset + offset);
        if constexpr (Own::ASYNC && !IS_LAST) {
          cp_async_or_zeros(tile + own.place(i), exists ? from : images, exists);
        } else {
          own.held[i][j] = exists ? load_global<Read>(from) : Read{};
        }
      }
    }
  }

  const Params& params;
  const Stored* images;
  int step;
  Corner corners[Own::CHUNKS];
  Own own;
};

}  // namespace ck
