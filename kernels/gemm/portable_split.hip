// The portable GEMM for float32 on bfloat16 matrix instructions. Each wave splits its own fragments of A and B into
// pieces (tile/split.h), and adds the sums of one slice of K at a time to its accumulators.
//
// Who waits for whom: all waves meet at the end of each step. The epilogue reuses the pipeline's memory.
//
// Python supplies all that gemm/portable.hip takes. Mma is the bfloat16 instruction.
#include "gemm/portable_common.h"
#include "tile/split.h"

namespace ck {

using FragmentsA = Fragments<Unsplit<Mma::A>, Accumulators::MMAS_M>;
using FragmentsB = Fragments<Unsplit<Mma::B>, Accumulators::MMAS_N>;

CK_DEVICE void multiply_pieces(const FragmentsA& a, const FragmentsB& b, Accumulators& acc) {
  Pieces<Mma::B::COUNT> b_pieces[Accumulators::MMAS_N];
  CK_UNROLL
  for (int n = 0; n < Accumulators::MMAS_N; ++n) b_pieces[n] = split(b.items[n]);
  CK_UNROLL
  for (int m = 0; m < Accumulators::MMAS_M; ++m) {
    const Pieces<Mma::A::COUNT> a_pieces = split(a.items[m]);
    Mma::Accumulators sums[Accumulators::MMAS_N] = {};
    CK_UNROLL
    for (int i = 0; i < PIECE_PRODUCTS * Accumulators::MMAS_N; ++i) {
      const int product = i / Accumulators::MMAS_N, n = i % Accumulators::MMAS_N;
      Mma::multiply_add(sums[n], a_pieces[piece_of_a(product)], b_pieces[n][piece_of_b(product)]);
    }
    CK_UNROLL
    for (int j = 0; j < Accumulators::MMAS_N * Mma::ACC_COUNT; ++j)
      acc.items[m][j / Mma::ACC_COUNT][j % Mma::ACC_COUNT] += sums[j / Mma::ACC_COUNT][j % Mma::ACC_COUNT];
  }
}

CK_DEVICE void multiply_slice(const char* stage, u32 k, Accumulators& acc) {
  const TileRows<LoaderA::Tile> a_rows = {stage, u32(wave_row())};
  const TileRows<LoaderB::Tile> b_rows = {stage + Stage::B_OFFSET, u32(wave_column())};
  FragmentsA a;
  FragmentsB b;
  a.read<LoaderA::Tile>(a_rows.tile, a_rows.row, k);
  b.read<LoaderB::Tile>(b_rows.tile, b_rows.row, k);
  SeenRange range;
  range.add(a), range.add(b);
  if (in_all_lanes(range.is_safe())) return multiply_pieces(a, b, acc);
  acc.add(unsplit_product<Accumulators, Mma::K>(a_rows, b_rows, k));
}

CK_DEVICE void mainloop(const Params& params, char* shared, const Scheduler::Work& work, Accumulators& acc) {
  Operands operands(loaders_for(params, work), shared);
  operands.for_each_step(work, [&](const char* stage) {
    CK_UNROLL
    for (int k = 0; k < TILE_K; k += Mma::K) multiply_slice(stage, k, acc);
  });
}

}  // namespace ck
