"""Plain kernels of 16-byte accesses, which show how fast the card's memory is."""

import cupy

from tests.benchmarks.peers import on_cupy

THREADS = 256
_module = cupy.RawModule(
    code=r"""
extern "C" __global__ void copy(const uint4* from, uint4* to) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = from[i];
}
extern "C" __global__ void read(const uint4* from, uint4* to) {
  from += (long long)blockIdx.x * blockDim.x * 4 + threadIdx.x;
  unsigned all = 0;
  for (int i = 0; i < 4; ++i) {
    const uint4 x = from[i * blockDim.x];
    all ^= x.x ^ x.y ^ x.z ^ x.w;
  }
  if (all == 0x12345678) to->x = all;
}"""
)


def ceiling(kind, sets):
    """A contender that only copies, or only reads, the first array of each set."""
    kernel, out = _module.get_function(kind), cupy.empty_like(sets[0][0])
    blocks = out.nbytes // (THREADS * (16 if kind == "copy" else 64))
    return on_cupy(lambda x, *_: kernel((blocks,), (THREADS,), (x, out)), sets, is_checked=False)
