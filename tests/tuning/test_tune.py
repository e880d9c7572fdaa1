import numpy as np
import pytest

import ckcupy as ck
from tests.support import Layout, Placed, assert_equal, place, sample

ONCE = ck.StreamConfig(warmup=0, repeat=1)
TWO = [ck.DeviceGemm(tile=(32, 32, 32), waves=(1, 1)), "DeviceGemm_fma_16x16x16_stages2_waves1x1"]
IMAGES, FILTERS, ROWS = (2, 7, 7, 8), (16, 3, 3, 8), (6, 100)
CALLS = {
    "matmul": ([(3, 24, 32), (32, 16)], {"epilogue": ck.activations.relu}),
    "attention": ([(4, 9, 16), (2, 40, 16), (2, 40, 16)], {"causal": True, "return_lse": True}),
    "conv2d": ([IMAGES, FILTERS], {"stride": 2, "padding": 1}),
    "conv2d_backward_data": ([(2, 5, 5, 16), FILTERS], {"input_shape": IMAGES}),
    "max_pool2d": ([IMAGES], {"window": 3, "return_indices": True}),
    "avg_pool2d": ([IMAGES], {"window": 2, "layout": "NCHW", "ceil_mode": True}),
    "reduce": ([ROWS], {"op": "absmax", "axis": 1, "alpha": 2, "pre": lambda x: x + 1, "return_indices": True}),
    "std": ([ROWS], {"axis": 0, "ddof": 1}),
    "argmin": ([ROWS], {}),
    "vector_norm": ([ROWS], {"ord": 3}),
    "copyto": ([ROWS, ROWS[1:]], {}),
    "ascontiguousarray": ([ROWS], {"dtype": "f4"}),
    "log_softmax": ([ROWS], {}),
    "layer_norm": ([ROWS, ROWS[1:], ROWS[1:]], {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_operation(either, store, name):
    """The emulator gets the cost model's choice alone, which still has to pass the operation's reference."""
    (shapes, options), function = CALLS[name], getattr(ck, name)
    hosts = [sample(shape) for shape in shapes]
    arrays = list(map(place, hosts))
    instances = [ck.explain(function, *arrays, **options).instance] if either.chip.emulated else None
    tuning = ck.tune(function, *arrays, **options, instances=instances, config=ONCE)
    assert {each.wrong_elements for each in tuning.measurements if not each.declined} == {0}
    assert str(ck.explain(function, *arrays, **options)).startswith(f"{tuning.best}: the tuned winner")
    for array, host in zip(arrays, hosts, strict=True):
        assert_equal(array, host)


def test_an_out_that_is_read_is_left_as_it_was(either, store):
    x, out = place(sample(ROWS, "f4")), Placed(before := sample(6, "f4"), Layout(steps=(-2,), offset=1))
    tuning = ck.tune(ck.reduce, x, "sum", 1, beta=0.5, out=out.array, config=ONCE)
    assert_equal(out.get(), before)
    assert "tuned winner" in str(ck.explain(ck.reduce, x, "sum", 1, beta=0.5, out=out.array))
    assert not any("atomic" in each.instance for each in tuning.measurements)


def test_the_fastest_right_instance_wins(emulator, store, monkeypatch):
    a, run = sample((32, 32)), ck.DeviceGemm.run
    times = {"fma": 1.0, "mma": 2.0}
    monkeypatch.setattr(ck.DeviceGemm, "run", lambda op, *rest: run(op, *rest) * 0 + times[op.method])
    assert ck.tune(ck.matmul, a, a, instances=TWO).best == TWO[1]

    monkeypatch.setattr(ck.DeviceGemm, "run", lambda op, *rest: 1e-9 if op.method == "fma" else run(op, *rest))
    tuning = ck.tune(ck.matmul, a, a, instances=TWO)
    assert tuning.best == TWO[0].name == ck.explain(ck.matmul, a, a).instance
    assert str(tuning).splitlines()[-1].endswith("WRONG")
    with pytest.raises(ArithmeticError, match="1024 wrong elements"):
        ck.tune(ck.matmul, a, a, instances=TWO[1:])


def test_a_call_that_was_warm_changes_to_the_winner(emulator, store, monkeypatch):
    a, planned, plan = sample((32, 32)), [], ck.DeviceGemm.plan
    ck.matmul(a, a)
    own = ck.DeviceGemm(tile=(32, 32, 32), waves=(1, 1), swizzle=1)
    ck.tune(ck.matmul, a, a, instances=[own])
    monkeypatch.setattr(ck.DeviceGemm, "plan", lambda op, *rest: planned.append(op) or plan(op, *rest))
    ck.matmul(a, a)
    assert planned == [own]


def test_the_table_and_the_plot(either, store):
    pytest.importorskip("matplotlib").use("agg")
    a = place(sample((32, 32)))
    tuning = ck.tune(ck.matmul, a, a, instances=TWO, save=False, config=ONCE)
    assert not store.exists()
    assert str(tuning).count("DeviceGemm_") == tuning._repr_html_().count("<td>DeviceGemm_") == 2
    best = tuning.measurement(tuning.best)
    assert best.tflops == pytest.approx(2 * 32**3 / best.milliseconds / 1e9)
    bars, roofline = tuning.plot().axes
    assert [bar.get_width() for bar in bars.patches] == [each.milliseconds for each in tuning.measurements]
    assert list(roofline.collections[0].get_offsets()[:, 0]) == pytest.approx([2 * 32**3 / (2 * 2 * 32**2)] * 2)


def test_what_cannot_be_tuned(emulator, store):
    a = sample((32, 32))
    with pytest.raises(TypeError, match="pass instances="):
        ck.tune(ck.matmul, a, a, instance="DeviceGemm_direct")
    with pytest.raises(TypeError, match="one of ckcupy's functions"):
        ck.tune(np.matmul, a, a)
    with pytest.raises(ValueError, match="the result is empty"):
        ck.tune(ck.matmul, a[:0], a)
    with pytest.raises(ValueError, match="complex"):
        ck.tune(ck.sum, a.astype("c8"))
    with pytest.raises(ck.UnsupportedArgumentError, match="no fixed order"):
        ck.tune(ck.sum, a.astype("f4"), instances=[ck.DeviceReduce(method="multiblock_atomic")])
