// The distance between two points, from their differences, so that no digits cancel.
//
// Python supplies VEC, METRIC, Real, and the accessors X and Y.
#pragma once
#include "core/strided.h"
#include "reduce/norms.h"

namespace ck {

enum Metric { EUCLIDEAN, SQEUCLIDEAN, COSINE };

struct Points {
  Strided<2> tensor;  // along a point, then from one point to the next
  const Real* norms;  // for COSINE

  template <class Accessor>
  CK_DEVICE Array<Real, VEC> read(i64 point, u32 vector) const {
    return Accessor::template read<VEC>(tensor, vector * tensor.strides[0] + point * tensor.strides[1]);
  }

  CK_DEVICE Real norm(i64 point) const { return METRIC == COSINE ? load_global<Real>(norms + point) : 1; }
};

struct Differences {
  Points x, y;
  i64 vectors;  // in a point

  // So many neighbouring lanes, a power of two, share the work. If there are several, all of a wave must call this.
  CK_DEVICE Real distance(i64 i, i64 j, u32 lanes) const {
    const Real x_norm = x.norm(i), y_norm = y.norm(j);
    Squares<Real> squares = {};
    CK_NO_UNROLL
    for (u32 vector = lane_index() & (lanes - 1); vector < u32(vectors); vector += lanes) {
      const auto a = x.read<X>(i, vector), b = y.read<Y>(j, vector);
      CK_UNROLL
      for (int k = 0; k < VEC; ++k) squares = squares + Squares<Real>::of(a[k] / x_norm - b[k] / y_norm);
    }
    CK_NO_UNROLL
    for (u32 mask = lanes / 2; mask > 0; mask /= 2) squares = squares + shuffle_xor_words(squares, mask);
    if (METRIC != COSINE) return METRIC == EUCLIDEAN ? squares.root() : squares.plain;
    return x_norm == 0 || y_norm == 0 ? x_norm != y_norm : squares.plain / 2;
  }
};

}  // namespace ck
