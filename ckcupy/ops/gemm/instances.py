"""Lists the built-in instances by name. A chip gets those of its maker's that it can run."""

from ckcupy.ops.gemm.instructions.split import SPLITTING_CHIPS
from ckcupy.runtime.chips import Chip

_HOPPER = """
    pingpong_128x192x64_stages4_cluster2  pingpong_128x192x64_stages4_cluster1  pingpong_192x128x64_stages4_cluster2
    pingpong_192x128x64_stages4_cluster1  pingpong_128x128x64_stages6_cluster2  pingpong_128x128x64_stages6_cluster1
    pingpong_256x64x64_stages5_cluster1  pingpong_128x64x64_stages8_cluster1  pingpong_64x256x64_stages5_cluster1
    pingpong_64x192x64_stages6_cluster1  pingpong_64x128x64_stages8_cluster1  pingpong_64x64x64_stages13_cluster1
    cooperative_128x256x64_stages4_cluster2  cooperative_128x256x64_stages4_cluster1
    cooperative_256x128x64_stages4_cluster1  pingpong_192x96x64_stages5_cluster1
    cooperative_128x128x64_stages6_cluster1  pingpong_128x192x128_stages4_cluster2
    pingpong_128x128x128_stages6_cluster1  pingpong_64x64x128_stages13_cluster1
"""
_HOPPER_DOUBLE = """
    cooperative_128x128x16_stages6_cluster1  cooperative_128x64x16_stages8_cluster1
    cooperative_256x32x16_stages5_cluster1
"""
# Multicast halves what L2 delivers, which matters most with few tiles, and rows that start inside a sector.
_HOPPER_SMALL_CLUSTERS = """
    cooperative_128x64x64_stages8_cluster4  pingpong_64x192x64_stages6_cluster2  pingpong_64x128x64_stages8_cluster2
    pingpong_64x64x64_stages13_cluster2
"""
_HOPPER_STREAM_K = """
    cooperative_128x128x16_stages6_cluster1  cooperative_128x64x16_stages8_cluster1
    cooperative_128x128x64_stages6_cluster2  cooperative_128x128x64_stages6_cluster1
    cooperative_128x64x64_stages8_cluster4  cooperative_128x64x64_stages8_cluster1
    pingpong_64x128x64_stages8_cluster2  pingpong_64x128x64_stages8_cluster1  pingpong_64x64x64_stages13_cluster1
    pingpong_128x32x64_stages10_cluster1  pingpong_128x128x128_stages6_cluster1
"""
_HOPPER_CONV = """
    pingpong_256x64x32_stages8_cluster2  pingpong_128x32x64_stages10_cluster1  pingpong_128x192x32_stages8_cluster1
    pingpong_128x128x32_stages12_cluster1
"""
_HOPPER_BF16X6 = """
    wgmma_bf16x6_128x128x32_stages4  wgmma_bf16x6_128x96x32_stages5  wgmma_bf16x6_128x64x32_stages6
    wgmma_bf16x6_256x32x32_stages5  wgmma_bf16x6_128x32x32_stages8
"""
_HOPPER_BF16X6_STREAM_K = """
    wgmma_bf16x6_128x128x32_stages4  wgmma_bf16x6_128x64x32_stages6  wgmma_bf16x6_128x32x32_stages8
"""
_BF16X6 = """
    mma_bf16x6_128x64x32_stages2_waves2x2  mma_bf16x6_64x64x32_stages2_waves2x2  mma_bf16x6_32x32x32_stages2_waves2x2
    mma_bf16x6_128x32x32_stages2_waves4x1
"""
_CDNA4_BF16X6 = "mma_bf16x6_128x128x32_stages2_waves2x2"
_BF16X6_STREAM_K = """
    mma_bf16x6_64x64x32_stages2_waves2x2  mma_bf16x6_32x32x32_stages2_waves2x2  mma_bf16x6_128x32x32_stages2_waves4x1
    mma_bf16x6_32x128x32_stages2_waves1x4
"""
_NVIDIA = """
    mma_128x128x64_stages3_waves2x2  mma_128x128x32_stages4_waves2x2  mma_128x64x16_stages3_waves2x2
    mma_64x64x16_stages3_waves2x2  fma_128x128x32_stages3_waves2x4  fma_128x64x16_stages4_waves2x2
"""
_NVIDIA_STREAM_K = """
    mma_128x128x32_stages2_waves2x2  mma_128x64x16_stages3_waves2x2  mma_64x64x16_stages4_waves2x2
    mma_64x64x64_stages4_waves2x2  fma_128x64x16_stages4_waves2x2
"""
_CDNA4 = "mma_256x256x64_stages2_waves2x4  mma_256x256x128_stages2_waves2x4"
_CDNA3 = "mma_256x256x64_stages1_waves2x4  mma_256x256x32_stages2_waves2x4"  # ROCm 5.0's compiler spills them
_CDNA = """
    mma_256x128x64_stages1_waves4x2  mma_128x128x64_stages1_waves2x2  mma_128x128x128_stages1_waves2x2
    mma_256x128x32_stages2_waves2x2  mma_128x128x32_stages2_waves2x2  mma_128x128x64_stages2_waves2x2
    mma_128x128x16_stages2_waves2x2  mma_64x64x16_stages2_waves2x2  fma_128x64x16_stages2_waves2x2
"""
_CDNA_STREAM_K = """
    mma_256x128x64_stages1_waves4x2  mma_256x128x32_stages2_waves2x2  mma_128x128x32_stages2_waves2x2
"""
_VEGA = """
    mma_128x128x32_stages2_waves2x4  mma_128x128x64_stages2_waves2x4  mma_128x64x32_stages2_waves2x2
    fma_128x64x32_stages2_waves2x2
"""
_VEGA_STREAM_K = "mma_128x64x32_stages2_waves2x2"
_RDNA = """
    mma_128x128x32_stages2_waves2x4  mma_128x64x32_stages2_waves2x2  fma_128x64x16_stages2_waves2x4
"""
_RDNA_STREAM_K = "mma_128x128x32_stages2_waves2x4"
_ANY_CHIP = """
    mma_64x64x64_stages2_waves2x2  mma_32x32x64_stages2_waves2x2  mma_32x32x32_stages2_waves1x1
    mma_16x16x32_stages2_waves1x1  fma_64x64x16_stages2_waves2x2  fma_16x16x16_stages2_waves1x1
    fma_32x32x32_stages2_waves2x2
"""
_ANY_CHIP_STREAM_K = """
    mma_64x64x64_stages2_waves2x2  mma_32x32x64_stages2_waves2x2  mma_64x64x16_stages2_waves2x2
    fma_64x64x16_stages2_waves2x2  fma_32x32x32_stages2_waves2x2
"""
# A product that is reduced needs registers for its rows' states, and each wave must span the tile's columns.
_REDUCING = """
    pingpong_128x128x64_stages6_cluster1  pingpong_64x128x64_stages8_cluster1  pingpong_64x128x128_stages8_cluster1
    cooperative_128x64x16_stages8_cluster1  mma_128x64x32_stages2_waves4x1  mma_64x64x64_stages2_waves4x1
    mma_64x32x16_stages2_waves2x1  fma_64x32x16_stages2_waves2x1  fma_16x16x16_stages2_waves1x1
"""
_REDUCING_BF16X6 = """
    wgmma_bf16x6_128x128x32_stages4  wgmma_bf16x6_128x64x32_stages6  wgmma_bf16x6_128x128x16_stages6
    mma_bf16x6_128x64x32_stages2_waves4x1
"""
# These leave no registers for the addresses of a convolution's pixels.
_NOT_FOR_CONV = "mma_256x256x128_stages2_waves2x4  mma_256x256x64_stages1_waves2x4  mma_128x128x64_stages2_waves2x4"

# Small problems keep to these, so that a growing length seldom needs a new kernel.
COMMON = {
    "direct",
    "pingpong_64x64x64_stages13_cluster1",
    "mma_32x32x64_stages2_waves2x2",
    "fma_32x32x32_stages2_waves2x2",
}

_LARGEST = {"gfx940": _CDNA3, "gfx941": _CDNA3, "gfx942": _CDNA3, "gfx950": _CDNA4}
_BF16X6_BY_CHIP = {"sm_80": _BF16X6, "sm_90": f"{_HOPPER_BF16X6} {_BF16X6}", "gfx950": _CDNA4_BF16X6}
_BF16X6_STREAM_K_BY_CHIP = {"sm_80": _BF16X6_STREAM_K, "sm_90": f"{_HOPPER_BF16X6_STREAM_K} {_BF16X6_STREAM_K}"}


def _own_instances(chip: Chip) -> tuple[str, str]:
    """Returns the data-parallel and the stream-K instances of a chip's family."""
    if not chip.is_amd:
        hopper = f"{_HOPPER} {_HOPPER_SMALL_CLUSTERS} {_HOPPER_DOUBLE}"
        return f"{hopper} {_NVIDIA}", f"{_HOPPER_STREAM_K} {_NVIDIA_STREAM_K}"
    if chip.lanes == 32:
        return _RDNA, _RDNA_STREAM_K
    if chip.name == "gfx906":
        return _VEGA, _VEGA_STREAM_K
    return f"{_LARGEST.get(chip.name, '')} {_CDNA}", _CDNA_STREAM_K


def data_parallel_instances(chip: Chip) -> list[str]:
    return f"{_own_instances(chip)[0]} {_BF16X6_BY_CHIP.get(chip.name, '')} direct {_ANY_CHIP}".split()


def stream_k_instances(chip: Chip) -> list[str]:
    return f"{_own_instances(chip)[1]} {_BF16X6_STREAM_K_BY_CHIP.get(chip.name, '')} {_ANY_CHIP_STREAM_K}".split()


def conv_instances(chip: Chip) -> list[str]:
    left_out = f"{_NOT_FOR_CONV} {_HOPPER_SMALL_CLUSTERS}".split()
    return _HOPPER_CONV.split() + [name for name in data_parallel_instances(chip) if name not in left_out]


def reducing_instances(chip: Chip) -> list[str]:
    return _REDUCING.split() + (_REDUCING_BF16X6.split() if chip.name in SPLITTING_CHIPS else [])
