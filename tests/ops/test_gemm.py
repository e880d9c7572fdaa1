"""DeviceGemm: every instance, its arguments, its names and its timing."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy import reference
from ckcupy.runtime.chips import KNOWN_CHIPS
from ckcupy.runtime.dtypes import BF16
from tests.support import (
    COLUMNS,
    PACKED,
    Layout,
    Placed,
    assert_equal,
    assert_matches,
    check_matmul,
    gpu_chip,
    place,
    sample,
)

ROWS_16, COLUMNS_16 = Layout(pitch=16), Layout(order=(1, 0), pitch=16)


def instances(chip):
    return [*ck.DeviceGemm.instances_for(chip), *ck.DeviceGemmStreamK.instances_for(chip)]


def instance_cases():
    """The GPU runs each instance in both layouts. Emulated instances take the layouts in turn."""
    emulated = [(name, op) for name in ("gfx90a", "sm_80") for op in instances(KNOWN_CHIPS[name])]
    emulated += [("sm_90", op) for op in instances(KNOWN_CHIPS["sm_90"]) if op.method and not op.waves and op.tile]
    for number, (name, op) in enumerate(emulated):
        yield pytest.param(name, op, (ROWS_16, COLUMNS_16)[number % 2], id=f"{name}-{op}")
    for op in instances(gpu_chip()) if gpu_chip() else ():
        for name, layout in {"mk,kn": ROWS_16, "km,nk": COLUMNS_16}.items():
            yield pytest.param("gpu", op, layout, id=f"gpu-{op}-{name}", marks=pytest.mark.gpu)


def supported(op, dtype, shape=(8, 8)):
    x = place(sample(shape, dtype))
    return op.is_supported_argument(op.make_argument(x, x.T, place(sample(shape[:1] * 2, dtype))))


@pytest.mark.sampled(9)
@pytest.mark.parametrize(("target", "op", "layout"), list(instance_cases()), indirect=["target"])
def test_every_instance_on_ragged_shapes(target, op, layout):
    """The depths leave the pipeline part full, just full, and going round."""
    types = [dtype for dtype in ("f2", "i1", "f4", "f8") if supported(op, dtype)]
    for dtype in types[:1] if target.chip.emulated or op.method == "fma" else types:
        for m, n, k in [(264, 200, 8), (72, 264, 72), (136, 40, 128), (8, 8, 584), (67, 69, 71)]:
            m = min(m, 7) if op.method == "direct" else m
            formula = ck.epilogues.bias_add if dtype == "i1" else ck.epilogues.add_add_fastgelu
            result_type = "i4" if dtype == "i1" else dtype
            a, b, operands = sample((m, k), dtype), sample((k, n), dtype), [sample(n, dtype), sample((m, n), dtype)]
            arranged = [layout, layout, ROWS_16, PACKED, ROWS_16]
            check_matmul(a, b, formula, operands, dtype=result_type, layouts=arranged, instance=op)
    assert types


def test_a_step_whose_addresses_would_spill_is_declined():
    with ck.emulate("sm_80"):
        op = ck.DeviceGemm(tile=(64, 64, 64))
        assert "128 words" in supported(op, "f8").reason
        assert supported(op, "f2")


@ck.epilogue
def everything(acc, row, column, staged, pairs, strided, mask, scale):
    return np.where(mask, acc * column + row, staged * scale) + pairs - strided


@pytest.mark.sampled(11)
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.int8], ids=["f16", "bf16", "f32", "i8"])
@pytest.mark.parametrize("out_layout", [ROWS_16, Layout(offset=1), COLUMNS_16], ids=["rows", "misaligned", "columns"])
@pytest.mark.parametrize(("method", "cluster"), [("pingpong", 2), ("cooperative", 2), ("pingpong", 4)])
def test_hopper_takes_any_mix_of_operands(hopper, method, cluster, out_layout, dtype):
    side = 640 if hopper.chip.emulated else 1600
    m, n, k = side + 3, side + (2 if out_layout == COLUMNS_16 else 16), 136
    element = BF16 if dtype == BF16 else np.float16
    full = [sample((m, n), kind, seed) for seed, kind in enumerate([dtype, "f4", "f2", bool])]
    operands = [sample(n, "f4"), sample((m, 1), "f2"), *full, 0.5]
    arranged = [ROWS_16, COLUMNS_16, out_layout, PACKED, PACKED, ROWS_16, PACKED, COLUMNS]
    op = ck.DeviceGemm(method=method, tile=(128, 128, 64), stages=4, cluster=cluster)
    a, b = sample((m, k), element), sample((k, n), element)
    check_matmul(a, b, everything, operands, dtype=dtype, layouts=arranged, instance=op)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("dtype", ["f2", "i1"])
@pytest.mark.parametrize("a_layout", [ROWS_16, COLUMNS_16], ids=["mk", "km"])
@pytest.mark.parametrize("b_layout", [ROWS_16, COLUMNS_16], ids=["kn", "nk"])
def test_a_square_cluster_may_overhang_either_edge(hopper, a_layout, b_layout, dtype):
    op = ck.DeviceGemm(method="pingpong", tile=(128, 96, 128 if dtype == "i1" else 64), cluster=4)
    for m, n in [(8, 8), (136, 88), (120, 104), (264, 200), (520, 392) if hopper.chip.emulated else (1416, 1352)]:
        a, b = sample((m, 712), dtype), sample((712, n), dtype)
        check_matmul(a, b, dtype="i4" if dtype == "i1" else None, layouts=[a_layout, b_layout], instance=op)


@pytest.mark.parametrize("share", range(4))
def test_blocks_that_take_many_tiles(gpu, share):
    m, n, k = 4100, 3080, 200
    a, b, c = (sample(shape, "i1") % 4 for shape in [(m, k), (k, n), (m, n)])
    expected = a.astype("f4") @ b.astype("f4") + c
    a, b, c = (ck.asarray(x.astype("f2")) for x in (a, b, c))
    for op in instances(gpu.chip)[share::4]:
        if op.method not in ("fma", "direct") and supported(op, "f2"):
            assert_equal(ck.matmul(a, b, epilogue=ck.epilogues.bias(c), instance=op), expected)


@pytest.mark.parametrize(
    "shape", [(3840, 4096, 4096), (1024, 1024, 1024), (16, 4096, 4096), (256, 256, 65536)], ids=str
)
def test_hopper_multiplies_16_bit_matrices_with_wgmma_by_default(shape):
    m, n, k = shape
    with ck.emulate("sm_90"):
        instance = ck.explain(ck.matmul, np.empty((m, k), "f2"), np.empty((n, k), "f2").T).instance
    assert instance.split("_")[1] in ("pingpong", "cooperative")


def test_flat_buffers(either):
    m, n, k, lda, ldb, lde = 20, 24, 16, 32, 24, 40
    a, b, bias, residual = sample(k * lda), sample(n * ldb), sample(n), sample(m * 28)
    e = ck.asarray(np.full(m * lde, np.nan, "f2"))
    formula = ck.epilogues.bias_add
    argument = ck.DeviceGemm.make_argument(
        *(place(a), place(b), e),
        shape=(m, n, k),
        strides=(lda, ldb, lde),
        layouts=("col", "col", "row"),
        epilogue=formula(place(bias), place(residual)),
        operand_strides=(0, 28),
    )
    assert ck.DeviceGemm.instances()[-1].run(argument) == 0.0
    matrices = a.reshape(k, lda)[:, :m].T, b.reshape(n, ldb)[:, :k].T
    expected = reference.gemm.matmul(*matrices, "f2", formula.__wrapped__, [bias, residual.reshape(m, 28)[:, :n]])
    rows = ck.asnumpy(e).reshape(m, lde)
    assert_matches(rows[:, :n], expected)
    assert np.isnan(rows[:, n:]).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shape": (4, 4, 5)}, ValueError, "a has 16 elements, but 4x5 .* needs 20"),
        ({"shape": (4, 4, 4), "strides": (4, 3, 4)}, ValueError, "b's stride is 3, but its rows have 4"),
        ({"shape": (4, 4, 4), "strides": (4, 4, 5)}, ValueError, "e has 16 elements"),
        ({"shape": (4, 4, 4), "layouts": ("row", "diagonal", "row")}, ValueError, "'row' or 'col'"),
        ({"shape": (4, 4)}, ValueError, "3 integers"),
        ({"strides": (4, 4, 4)}, TypeError, "give shape="),
    ],
)
def test_flat_buffers_are_checked(emulator, options, error, message):
    with pytest.raises(error, match=message):
        ck.DeviceGemm.make_argument(sample(16), sample(16), sample(16), **options)


def test_declining_gives_a_reason(either):
    a, out = place(sample((8, 8), "i2")), Placed.blank((8, 8), "i2")
    op, argument = ck.DeviceGemm(method="mma"), ck.DeviceGemm.make_argument(a, a, out.array)
    support = op.is_supported_argument(argument)
    assert not support
    assert "int16" in support.reason
    for attempt in (op.run, op.source, lambda _: ck.matmul(a, a, out.array, instance=op.name)):
        with pytest.raises(ck.UnsupportedArgumentError, match=support.reason):
            attempt(argument)
    assert out.is_blank()
    assert "e may overlap a" in op.is_supported_argument(ck.DeviceGemm.make_argument(a, a, a)).reason


def test_a_timed_run_leaves_what_one_run_would(either):
    a, e = (ck.asarray(np.ones((8, 8), "f2")) for _ in "ae")
    argument = ck.DeviceGemm.make_argument(a, a, e, epilogue=ck.epilogues.bilinear(e, 1, 2))
    assert ck.DeviceGemm().run(argument, ck.StreamConfig(time_kernel=True, warmup=2, repeat=3)) > 0
    assert_equal(e, 10)


def test_a_tuning_of_ones_own(target):
    op = ck.DeviceGemm(tile=(32, 64, 64), stages=3, waves=(1, 2))
    assert op not in ck.DeviceGemm.instances()
    check_matmul(sample((70, 200)), sample((200, 72)), instance=op.name)


@pytest.mark.parametrize(
    ("tuning", "message"),
    [
        ({"method": "magic"}, "method is 'magic'"),
        ({"method": "pingpong", "stages": 1}, "stages is 1; it must be from 2 to 16"),
        ({"tile": (96, 64, 32)}, "powers of two"),
        ({"method": "pingpong", "tile": (128, 256, 64)}, "at most 26624"),
        ({"method": "mma", "cluster": 2}, "takes no cluster"),
    ],
)
def test_impossible_tunings_are_refused(tuning, message):
    with pytest.raises(ValueError, match=message):
        ck.DeviceGemm(**tuning)


def test_source_is_whole_and_holds_no_name_of_the_users(emulator):
    @ck.epilogue
    def secret(acc, hidden):
        return np.exp(acc) + hidden

    a = sample((8, 8))
    source = ck.DeviceGemm().source(ck.DeviceGemm.make_argument(a, a, a.copy(), epilogue=secret(a)))
    assert "math::exp(x0)" in source
    assert not any(word in source for word in ("secret", "hidden", "#include"))
