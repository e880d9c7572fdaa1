// Writes each complex number of an operand as the 2 x 2 real matrix that multiplies by it, so that a real GEMM gives a
// complex product. The matrix lies as two pairs, a line apart. No thread waits for another.
//
// Python supplies THREADS, ITEMS, RANK and IS_K_MAJOR, and the types Index and Source, an Accessor.
#include "core/strided.h"

namespace ck {

struct Params {
  Axes<RANK> axes;
  i64 count;
  Strided<RANK> from, to;  // the first step leads to the imaginary part, and the second to the next line
};

using Pair = Array<Source::Value, 2>;

// A line that runs along K gives one part of the product. Any other is multiplied by one part of the other operand.
CK_DEVICE void store_matrix(char* to, i64 line, Pair z) {
  const auto real = z[0], imaginary = IS_K_MAJOR ? -z[1] : z[1];
  store_global(to, Pair{real, imaginary});
  store_global(to + line, Pair{-imaginary, real});
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.count + THREADS * ITEMS - 1) / (THREADS * ITEMS), [&](Index block) {
    const Index first = block * (THREADS * ITEMS) + thread_index();
    Array<Pair, ITEMS> numbers;
    Array<Offset, ITEMS> places;
    CK_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      const auto at = params.axes.locate(min<Index>(first + i * THREADS, params.count - 1));
      numbers[i] = Source::read<2>(params.from, params.from.offset(at));
      places[i] = params.to.offset(at);
    }
    CK_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      if (first + i * THREADS < Index(params.count))
        store_matrix(params.to.data + places[i], params.to.step, numbers[i]);
    }
  });
}

}  // namespace ck
