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
// One row of matrix instructions. Summing one such row at a time takes few registers.
using Row = AccTile<Mma, Mma::M, WAVE_N>;

CK_DEVICE void add_row(Accumulators& acc, int m, const Row& sums) {
  CK_UNROLL
  for (int j = 0; j < Row::MMAS_N * Mma::ACC_COUNT; ++j) {
    const int n = j / Mma::ACC_COUNT, i = j % Mma::ACC_COUNT;
    acc.items[m][n][i] += sums.items[0][n][i];
  }
}

CK_DEVICE void multiply_pieces(const FragmentsA& a, const FragmentsB& b, Accumulators& acc) {
  Pieces<Mma::B::COUNT> b_pieces[Accumulators::MMAS_N];
  CK_UNROLL
  for (int n = 0; n < Accumulators::MMAS_N; ++n) b_pieces[n] = split(b.items[n]);
  CK_UNROLL
  for (int m = 0; m < Accumulators::MMAS_M; ++m) {
    const Pieces<Mma::A::COUNT> a_pieces = split(a.items[m]);
    Row sums = {};
    CK_UNROLL
    for (int i = 0; i < PIECE_PRODUCTS * Accumulators::MMAS_N; ++i) {
      const int product = i / Accumulators::MMAS_N, n = i % Accumulators::MMAS_N;
      Mma::multiply_add(sums.items[0][n], a_pieces[piece_of_a(product)], b_pieces[n][piece_of_b(product)]);
    }
    add_row(acc, m, sums);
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
  CK_UNROLL
  for (int m = 0; m < Accumulators::MMAS_M; ++m) {
    const TileRows<LoaderA::Tile> rows = {a_rows.tile, a_rows.row + m * Mma::M};
    add_row(acc, m, unsplit_product<Row, Mma::K>(rows, b_rows, k));
  }
}

CK_DEVICE void mainloop(const Params& params, char* shared, const Scheduler::Work& work, Accumulators& acc) {
  Operands operands(loaders_for(params, work), shared);
  operands.for_each_step(work, [&](const char* stage) {
    CK_UNROLL
    for (int k = 0; k < TILE_K; k += Mma::K) multiply_slice(stage, k, acc);
  });
}

}  // namespace ck
