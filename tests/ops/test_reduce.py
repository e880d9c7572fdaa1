"""DeviceReduce's four methods."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce.device import METHODS
from ckcupy.runtime.chips import named_chip
from tests.support import Placed, assert_equal, place, sample

SHAPES = [
    ((9000, 3), 0),
    ((3, 9000), 1),
    ((40, 6, 70, 8), (0, 2)),
    ((5000, 3), 1),
    ((3, 2000), 0),
    ((20, 5, 82), (0, 2)),
]


@pytest.mark.sampled(9)
@pytest.mark.parametrize(("shape", "axis"), SHAPES, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_on_long_and_short_axes(target, method, shape, axis):
    x = sample(shape, "i1").astype("f4")
    out, op = Placed.blank(x.sum(axis).shape, "f4"), ck.DeviceReduce(method=method)
    argument = ck.DeviceReduce.make_argument(place(x), out.array, "sum", axis, alpha=2)
    assert op.run(argument, ck.StreamConfig(time_kernel=True, warmup=1, repeat=1)) > 0
    assert_equal(out.get(), 2 * x.sum(axis))


def test_atomics_run_only_when_named_and_only_where_they_are_right(either):
    x, op = place(np.ones(10**6, "f4")), ck.DeviceReduce(method="multiblock_atomic")
    assert "two_call" in ck.explain(ck.sum, x).instance
    assert_equal(ck.mean(x[: 2**19], instance=op.name), 1)
    for refused in ({"op": "max"}, {"op": "norm2"}, {"op": "sum", "dtype": "f2"}, {"op": "sum", "epilogue": np.exp}):
        with pytest.raises(ck.UnsupportedArgumentError, match="adds sums or means"):
            ck.reduce(x, instance=op, **refused)


def test_a_timed_run_with_beta_leaves_what_one_run_would(either):
    out = place(np.ones(3, "f4"))
    argument = ck.DeviceReduce.make_argument(place(np.ones((4, 3), "f4")), out, "sum", 0, beta=3)
    ck.DeviceReduce().run(argument, ck.StreamConfig(time_kernel=True, warmup=1, repeat=2))
    assert_equal(out, 7)


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize("shape", [(2**20, 3), (4096, 4096), (300, 2**16), (40, 2**20), (4, 2**22), (2000, 500)])
def test_workspace_stays_small(emulator, shape, op):
    x, out = np.empty(shape, "f2"), np.empty(shape[1], "f2")
    argument = ck.DeviceReduce.make_argument(x, (out, np.empty_like(out, "i8")) if op == "max" else out, op, 0)
    for chip in map(named_chip, ["gfx942", "sm_90"]):
        for instance in ck.DeviceReduce.instances_for(chip):
            if not instance.unsupported_reason(argument.problem, chip):
                instance.build(argument.problem, plan := PlanBuilder(chip))
                assert sum(plan.workspace_bytes.values()) <= max(x.nbytes / 100, 10**6)


def test_same_call_same_bits(gpu):
    x = place(sample((5000, 700), "f4"))
    for axis in (None, 0, 1):
        assert len({ck.asnumpy(ck.sum(x, axis)).tobytes() for _ in range(20)}) == 1


def test_streams_do_not_share_a_workspace(gpu):
    inputs = [(gpu.xp.cuda.Stream(non_blocking=True), place(np.full(2**21, value, "f4")), []) for value in range(4)]
    gpu.xp.cuda.Device().synchronize()
    for _ in range(200):
        for stream, x, results in inputs:
            with stream:
                results.append(ck.mean(x))
    gpu.xp.cuda.Device().synchronize()
    assert [set(map(float, results)) for *_, results in inputs] == [{0}, {1}, {2}, {3}]


def test_a_chain_of_calls_sees_each_result(gpu):
    """Launches overlap on some chips, so each kernel must wait before it reads or writes."""
    x, total = place(np.zeros((2048, 2048), "f4")), place(np.zeros((), "f4"))
    with gpu.xp.cuda.Stream() as stream:
        for is_captured in (False, True):
            if is_captured:
                stream.begin_capture()
            for _ in range(50):
                ck.copyto(x, total, epilogue=lambda previous: previous + 1)
                ck.min(x, out=total)
        graph = stream.end_capture()
        others = [place(np.full(size, 7, "f4")) for size in (100, 200, 500, 1000)]
        graph.launch()
        assert_equal(total, 100)
        assert_equal(np.concatenate([ck.asnumpy(other) for other in others]), 7)
    ck.release_graph_memory()
