// out = relu(x @ w1.T) @ w2.T, in one kernel that never writes the first product to memory.
//
// A block takes TILE_M rows of x, and each of its waves takes WAVE_M of those. x and w1 pass through a pipeline in
// shared memory. All of w2 is loaded once. The first product's accumulators then become the second product's A operand.
//
// Who waits for whom: all waves meet once in each step of the pipeline, and once more when w2 has arrived.
//
// Python supplies THREADS, TILE_M, HIDDEN, OUT and SHARED_BYTES, and the type Mma.
#include "tile/acc_tile.h"
#include "tile/dense_loader.h"
#include "tile/pipeline.h"

namespace ck {

constexpr int WAVE_M = TILE_M / (THREADS / LANES), TILE_K = 32, STAGES = 2;

// Loads ROWS x K elements of a row-major matrix at each step, 8 elements at a time.
template <int ROWS, int K>
using Loader = DenseLoader<f16, SharedTile<f16, ROWS, K, true, 16, 1>, THREADS, 8, true, 1>;

using LoaderX = Loader<TILE_M, TILE_K>;
using LoaderW1 = Loader<HIDDEN, TILE_K>;
using LoaderW2 = Loader<OUT, HIDDEN>;
using Stage = OperandPair<LoaderX, LoaderW1>;
using Hidden = AccTile<Mma, WAVE_M, HIDDEN>;
using Result = AccTile<Mma, WAVE_M, OUT>;

struct Params {
  LoaderX::Params x;
  LoaderW1::Params w1;
  LoaderW2::Params w2;
  float* out;
};

CK_DEVICE int wave_row() { return wave_index() * WAVE_M; }

CK_DEVICE Hidden first_product(const Params& params, char* shared) {
  const Work<1> work = {{}, int(block_index()), 0, 0, int((params.x.k_length + TILE_K - 1) / TILE_K)};
  Pipeline<Stage, STAGES> pipeline({{params.x, {}, i64(work.tile_row) * TILE_M, 0}, {params.w1, {}, 0, 0}}, shared);
  Hidden hidden = {};
  pipeline.for_each_step(work, [&](const char* stage) {
    CK_UNROLL
    for (int k = 0; k < TILE_K; k += Mma::K) {
      Fragments<Mma::A, Hidden::MMAS_M> x;
      Fragments<Mma::B, Hidden::MMAS_N> w1;
      x.read<LoaderX::Tile>(stage, wave_row(), k);
      w1.read<LoaderW1::Tile>(stage + Stage::B_OFFSET, 0, k);
      hidden.multiply_add(x, w1);
    }
  });
  return hidden;
}

CK_DEVICE Result second_product(const Params& params, char* shared, Hidden& hidden) {
  LoaderW2(params.w2, {}, 0, 0).load_k_residue(shared, 0, 0);
  sync_block();
  char* const scratch = shared + LoaderW2::Tile::BYTES + wave_row() * Mma::K * sizeof(f16);
  Result result = {};
  CK_UNROLL
  for (int k = 0; k < HIDDEN; k += Mma::K) {
    Fragments<Mma::B, Result::MMAS_N> w2;
    w2.read<LoaderW2::Tile>(shared, 0, k);
    result.multiply_add(hidden.as_operand_a<Mma>(k, scratch), w2);
  }
  return result;
}

CK_DEVICE void run(const Params& params) {
  char* const shared = shared_memory<SHARED_BYTES>();
  grid_dependency_wait();
  Hidden hidden = first_product(params, shared);
  hidden.for_each([](u32, u32, float& value) { value = value < 0 ? 0 : value; });
  const i64 first_row = i64(block_index()) * TILE_M + wave_row();
  second_product(params, shared, hidden).for_each([&](u32 row, u32 column, float value) {
    if (first_row + row < params.x.rows) store_global(params.out + (first_row + row) * OUT + column, value);
  });
}

}  // namespace ck
