// What stands in for a matrix instruction on chips and types that have none.
#pragma once
#include "core/types.h"

namespace ck {

// Integers are multiplied without their sign, so that they wrap.
template <class Sum, int K>
CK_DEVICE void multiply_add_rows(Sum& sum, const Array<Sum, K>& a, const Array<Sum, K>& b) {
  using Arithmetic = Either<IS_FLOAT<Sum>, Sum, Either<sizeof(Sum) == 4, u32, u64>>;
  CK_UNROLL
  for (int k = 0; k < K; ++k) sum = Arithmetic(a[k]) * Arithmetic(b[k]) + Arithmetic(sum);
}

}  // namespace ck
