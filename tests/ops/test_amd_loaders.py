"""The loaders and the epilogue that aligned operands get on AMD chips. The emulator checks every access's bounds."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.reference.conv import Convolution
from ckcupy.runtime.dtypes import BF16
from tests.support import PACKED, Layout, check_conv, check_matmul, place, sample

ROWS, COLUMNS = Layout(pitch=16), Layout(order=(1, 0), pitch=16)
LAYOUTS = {"nt": (ROWS, COLUMNS), "nn": (ROWS, ROWS), "tt": (COLUMNS, COLUMNS), "tn": (COLUMNS, ROWS)}


def result_type(dtype):
    return "i4" if dtype == "i1" else dtype


def source_of(op, a, b, layouts):
    e = place(sample((len(a), b.shape[1]), result_type(a.dtype)), ROWS)
    return op.source(op.make_argument(*map(place, (a, b), layouts), e))


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("target", "tuning", "dtype", "layout", "copy"),
    [
        ("gfx90a", "128x128x64_stages1_waves2x2", "f2", "nn", "TransposingCopy"),
        ("gfx90a", "64x64x64_stages3_waves2x2", BF16, "nt", "RegisterCopy"),
        ("gfx90a", "64x64x16_stages1_waves2x2", "f4", "tn", "RegisterCopy"),
        ("gfx950", "64x64x64_stages2_waves2x2", "f2", "nn", "DirectCopy"),
        ("gfx950", "64x64x128_stages3_waves2x2", "i1", "nt", "DirectCopy"),
        ("gfx950", "256x256x64_stages2_waves2x4", BF16, "tt", "DirectCopy"),
        ("gfx1030", "64x64x64_stages2_waves2x2", "i1", "tn", "TransposingCopy"),
        ("gfx950", "128x128x128_stages1_waves2x2", "f2", "tn", "RegisterCopy"),
        ("gfx942", "256x256x64_stages1_waves2x4", "i1", "nn", "TransposingCopy"),
        ("gfx906", "32x32x64_stages2_waves2x2", "f2", "tt", "TransposingCopy"),
        ("gfx1151", "128x64x32_stages2_waves2x2", "f2", "tn", "TransposingCopy"),
        ("gfx1201", "64x64x64_stages2_waves2x2", "i1", "nn", "TransposingCopy"),
        ("gfx950", "64x64x16_stages2_waves2x2", "f8", "tn", "DirectCopy"),
    ],
    indirect=["target"],
    ids=str,
)
def test_each_copy_stops_at_the_matrix_edges(target, tuning, dtype, layout, copy):
    """The depths leave the pipeline part full, just full, and going round."""
    op = ck.DeviceGemm.named(f"DeviceGemm_mma_{tuning}", target.chip)
    for m, n, k in [(272, 208, 16), (80, 272, 80), (144, 48, 128), (16, 16, 592)]:
        a, b = sample((m, k), dtype), sample((k, n), dtype)
        assert f"BufferLoader<{copy}<" in source_of(op, a, b, LAYOUTS[layout])
        check_matmul(a, b, dtype=result_type(dtype), layouts=[*LAYOUTS[layout], ROWS], instance=op)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "name",
    ["DeviceGemm_mma_32x32x64_stages1_waves2x2", "DeviceGemmStreamK_mma_32x32x64_stages2_waves2x2_reduction_glc"],
)
def test_staggered_tiles_still_take_each_step_once(emulator, name):
    op = getattr(ck, name.partition("_")[0]).named(name, emulator.chip)
    layouts = [Layout(pitch=2048), Layout((1, 0), pitch=2048)]
    for k in (64, 128, 200, 256, 328, 1160):
        a, b = sample((104, k)), sample((k, 72))
        assert "BufferPair<LoaderA, LoaderB, 4>" in source_of(op, a, b, layouts)
        check_matmul(a, b, layouts=layouts, instance=op)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("target", ["gfx90a", "gfx950"], indirect=True)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_taps_in_the_padding_read_as_zeros(target, backward):
    kind = ck.DeviceConv2dBwdData if backward else ck.DeviceConv2dFwd
    op = kind(method="mma", tile=(64, 64, 64), stages=2, waves=(2, 2))
    for x, w, options in [
        ((3, 9, 7, 64), (64, 3, 3, 64), Convolution(padding=((1, 1), (1, 1)))),
        ((70, 2, 1, 128), (128, 5, 6, 128), Convolution(padding=((4, 3), (5, 2)))),
        (
            (2, 11, 13, 128),
            (128, 2, 3, 64),
            Convolution(stride=(2, 3), padding=((3, 1), (0, 2)), dilation=(3, 2), groups=2),
        ),
    ]:
        check_conv(x, w, options, backward=backward, fused=True, instance=op)
    x, w = place(sample((1, 5, 5, 64))), place(sample((64, 3, 3, 64)))
    assert "TapLoader<" in op.source(op.make_argument(x, w, x.copy(), padding=1))


@ck.epilogue
def every_kind_of_operand(acc, row, column, full, mask, scale):
    return np.where(mask, acc * column + row, full * scale)


def test_the_aligned_epilogue_takes_every_kind_of_operand(emulator):
    m, n, op = 75, 80, ck.DeviceGemm(method="mma", tile=(64, 64, 64))
    a, b = sample((m, 64)), sample((64, n))
    operands = [sample(n, "f4"), sample((m, 1)), sample((m, n), "f8"), sample((m, n), bool), 0.5]
    argument = op.make_argument(a, b, place(sample((m, n))), epilogue=every_kind_of_operand(*map(place, operands)))
    assert "= AlignedEpilogue<" in op.source(argument)
    check_matmul(a, b, every_kind_of_operand, operands, layouts=[PACKED, PACKED, Layout(pitch=128)], instance=op)
