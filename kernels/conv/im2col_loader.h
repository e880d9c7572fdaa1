// The loaders of an implicit GEMM's patches, for ordinary threads. A patch is the part of the image under the filter at
// one output, tap by tap and channel by channel. tile/dense_loader.h describes the loaders' members.
#pragma once
#include "core/window.h"
#include "tile/tile_copy.h"
#include "tile/coordinates.h"

namespace ck {

// A pixel's coordinates, and the offset in memory of one of its channels.
template <class Offset, int RANK>
struct PatchPlace {
  Array<Offset, RANK> at;
  Offset offset;
};

// RANK is the number of spatial axes.
template <class Stored, int RANK>
struct Patches {
  const Stored* data;
  i64 group_stride, image_stride, channel_stride, count, length;
  Axes<RANK + 1> outputs;  // along the spatial axes, and then the images
  Axes<RANK + 1> terms;    // the channel, and then the taps
  WindowDim dims[RANK];

  // Returns where a patch starts. The offset is from the image numbered `first_image`.
  template <class Offset, class Index>
  CK_DEVICE PatchPlace<Offset, RANK> corner(Index patch, Index first_image) const {
    const auto output = outputs.locate(patch);
    PatchPlace<Offset, RANK> place = {{}, Offset(output[RANK] - first_image) * Offset(image_stride)};
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) {
      place.at[axis] = dims[axis].start(Offset(output[axis]));
      place.offset += place.at[axis] * Offset(dims[axis].step);
    }
    return place;
  }

  // Returns where a term lies, from its patch's corner.
  template <class Offset, class Index>
  CK_DEVICE PatchPlace<Offset, RANK> term(Index number) const {
    const auto term = terms.locate(number);
    PatchPlace<Offset, RANK> place = {{}, Offset(term[0]) * Offset(channel_stride)};
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) {
      place.at[axis] = Offset(term[1 + axis]) * Offset(dims[axis].dilation);
      place.offset += place.at[axis] * Offset(dims[axis].step);
    }
    return place;
  }

  template <class Offset>
  CK_DEVICE bool is_in_image(const PatchPlace<Offset, RANK>& corner, const PatchPlace<Offset, RANK>& term) const {
    bool is_inside = true;
    CK_UNROLL
    for (int axis = 0; axis < RANK; ++axis) is_inside &= dims[axis].contains(corner.at[axis] + term.at[axis]);
    return is_inside;
  }
};

// Starts load j of a thread's chunk i. Where the element does not exist, the tile gets zeros.
template <bool IS_LAST, class Copy, class Stored, class Offset>
CK_DEVICE void gather_load(Copy& copy, char* tile, int i, int j, const Stored* images, Offset offset, bool exists) {
  using Load = typename Copy::Load;
  const Stored* const from = images + offset;
  if constexpr (Copy::ASYNC && !IS_LAST) {
    cp_async_or_zeros(copy.place(i, tile), exists ? from : images, exists);
  } else {
    copy.registers[i][j] = exists ? load_global<Load>(from) : Load{};
  }
}

// Each row of this operand is a patch. LOAD_VEC divides the channels. `Offset` can reach from a tile's first image to
// its last, `Index` can count K, and `RowIndex` can count the outputs.
template <class Stored, class Tile_, int THREADS, int LOAD_VEC, int RANK, class Offset, class Index, class RowIndex>
class Im2colLoader {
 public:
  using Tile = Tile_;
  using Params = Patches<Stored, RANK>;

  CK_DEVICE Im2colLoader(const Params& patches, Batch<1> group, i64 first_row, int first_step)
      : patches(patches), step(first_step) {
    const RowIndex first_image = patches.outputs.locate(RowIndex(first_row))[RANK];
    images = patches.data + group[0] * patches.group_stride + first_image * patches.image_stride;
    CK_UNROLL
    for (int i = 0; i < Copy::CHUNKS; ++i) {
      corners[i] =
          patches.template corner<Offset>(RowIndex(min(first_row + copy.line(i), patches.count - 1)), first_image);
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

  template <bool IS_LAST>
  CK_DEVICE void gather(char* tile, int number) {
    CK_UNROLL
    for (int j = 0; j < Copy::LOADS; ++j) {
      const Index k = Index(number) * Tile::K + copy.along(j);
      const auto term = patches.template term<Offset>(k);
      CK_UNROLL
      for (int i = 0; i < Copy::CHUNKS; ++i) {
        const bool exists = patches.is_in_image(corners[i], term) & (!IS_LAST || k < Index(patches.length));
        gather_load<IS_LAST>(copy, tile, i, j, images, Offset(corners[i].offset + term.offset), exists);
      }
    }
  }

  const Params& patches;
  const Stored* images;
  int step;
  PatchPlace<Offset, RANK> corners[Copy::CHUNKS];
  Copy copy;
};

// Each column of this operand is a patch, as the weights' gradient needs. So a thread keeps its terms, and takes new
// patches at each step. `Offset` can reach all the images, and `Index` can count the patches and their terms.
template <class Stored, class Tile_, int THREADS, int LOAD_VEC, int RANK, class Offset, class Index>
class TransposedIm2colLoader {
 public:
  using Tile = Tile_;
  using Params = Patches<Stored, RANK>;

  CK_DEVICE TransposedIm2colLoader(const Params& patches, Batch<1> group, i64 first_row, int first_step)
      : patches(patches), images(patches.data + group[0] * patches.group_stride), step(first_step) {
    CK_UNROLL
    for (int j = 0; j < Copy::LOADS; ++j) {
      terms[j] = patches.template term<Offset>(Index(min<i64>(first_row + copy.along(j), patches.length - LOAD_VEC)));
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

  template <bool IS_LAST>
  CK_DEVICE void gather(char* tile, int number) {
    CK_UNROLL
    for (int i = 0; i < Copy::CHUNKS; ++i) {
      const Index k = Index(number) * Tile::K + copy.line(i);
      const auto corner = patches.template corner<Offset>(IS_LAST ? min(k, Index(patches.count - 1)) : k, Index(0));
      CK_UNROLL
      for (int j = 0; j < Copy::LOADS; ++j) {
        const bool exists = patches.is_in_image(corner, terms[j]) & (!IS_LAST || k < Index(patches.count));
        gather_load<IS_LAST>(copy, tile, i, j, images, Offset(corner.offset + terms[j].offset), exists);
      }
    }
  }

  const Params& patches;
  const Stored* images;
  int step;
  PatchPlace<Offset, RANK> terms[Copy::LOADS];
  Copy copy;
};

}  // namespace ck
