// Takes `x` into a tile of accumulators. Writes its row sums, and then its product with the transpose of `b`.
#include "reduce/ops.h"
#include "tile/acc_tile.h"

namespace ck {

struct Params {
  const float *x, *b;
  float *sums, *product;
};

using Tile = AccTile<Instruction, M, N>;
using TileB = SharedTile<f16, N, N, true, 16, 1>;
static_assert(Tile::fits_operand_a<Instruction>() == FITS);

template <class Mma>
CK_DEVICE void multiply(AccTile<Mma, M, N>& x, char* shared, AccTile<Mma, M, N>& product) {
  CK_UNROLL
  for (int k = 0; k < N; k += Mma::K) {
    const auto a = x.template as_operand_a<Mma>(k, shared + TileB::BYTES);
#if CK_GENERATION == 90
    wgmma_fence();
    Mma::multiply_add(product.items[0][0], a.items[0], MatrixDescriptor(shared, 128, 0).at(k * sizeof(f16)), true);
    wgmma_commit();
    wgmma_wait<0>();
#else
    Fragments<typename Mma::B, N / Mma::N> b;
    b.template read<TileB>(shared, 0, k);
    product.multiply_add(a, b);
#endif
  }
}

CK_DEVICE void run(const Params& params) {
  char* const shared = shared_memory<SHARED_BYTES>();
  grid_dependency_wait();
  for (int i = thread_index(); i < N * N; i += Instruction::THREADS) {
    store_shared(shared + TileB::offset(i / N, i % N), convert<f16>(load_global<float>(params.b + i)));
  }
#if CK_GENERATION == 90
  fence_proxy_async();
#endif
  sync_block();
  Tile x, product = {};
  x.for_each([&](u32 row, u32 column, float& value) { value = load_global<float>(params.x + row * N + column); });
  multiply(x, shared, product);
#if CK_GENERATION == 90
  product.for_each([](u32, u32, float& value) { fence_operand(value); });
#endif
  const auto store = [&](u32 row, u32 column, float value, float sum) {
    store_global(params.product + row * N + column, value);
    store_global(params.sums + row * N + column, sum);
  };
  product.for_each(store, x.row_reduce<Sum<float>>());
}

}  // namespace ck
