"""How instances are chosen: quickly, with no regard to earlier calls, and among few kernels."""

import threading

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.ops.plan import Plan, PlanBuilder
from ckcupy.ops.registry import fastest, ranked
from ckcupy.runtime.chips import named_chip
from ckcupy.runtime.emulator import Emulator
from tests.costs.cases import FAMILIES, random_cases
from tests.costs.timings import problem_of
from tests.support import PACKED, Layout, check_matmul, forget_shapes, planned_launches, sample


def empty(*shape):
    return np.empty(shape, "f2")


@pytest.mark.parametrize("chip", list(map(named_chip, ["sm_90", "sm_80", "gfx942"])), ids=lambda chip: chip.name)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_bounds_never_hide_a_faster_instance(chip, family):
    for problem in map(problem_of, random_cases(family, 12, seed=2)):
        able = [op for op in ranked(problem, chip) if not op.unsupported_reason(problem, chip)]
        cycles = {op: op.estimate(problem, chip) * op.margin + op.penalty(problem) for op in able}
        assert cycles[fastest(able, problem, chip)] <= 1.02 * min(cycles.values()), problem.summary


def test_the_choice_does_not_depend_on_earlier_calls():
    def choices(lengths):
        forget_shapes()
        return {m: ck.explain(ck.matmul, empty(m, 1000), empty(1000, 3000)).instance for m in lengths}

    with ck.emulate("sm_90"):
        lengths = range(40, 700, 13)
        assert choices(lengths) == choices(lengths[::-1])


@pytest.mark.parametrize("batch", [(12,), (8, 12)], ids=str)
@pytest.mark.parametrize("is_decoding", [False, True], ids=["prefill", "decoding"])
def test_attention_over_a_growing_length_needs_few_kernels(batch, is_decoding):
    def kernels(length):
        queries = 1 if is_decoding else length
        keys, scores = empty(*batch, length, 64), empty(*batch, queries, length)
        calls = (
            (ck.matmul, empty(*batch, queries, 64), keys.swapaxes(-1, -2)),
            (ck.softmax, scores),
            (ck.matmul, scores, keys),
        )
        return {launch.kernel for call in calls for launch in planned_launches(named_chip("sm_90"), *call)}

    assert len(set().union(*map(kernels, range(101, 164))) - kernels(100)) <= 3


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("dtype", "length"), [("f2", 70), ("f2", 68), ("f4", 70), ("i1", 72)])
@pytest.mark.parametrize("layout", [PACKED, Layout(order=(1, 0))], ids=["by rows", "by columns"])
def test_large_problems_use_what_alignment_they_have(target, as_if_large, dtype, length, layout):
    a, b, bias = sample((length, length), dtype), sample((length, length), dtype, 1), sample(length, dtype)
    check_matmul(a, b, ck.epilogues.bias, [bias], dtype="i4" if dtype == "i1" else dtype, layouts=[layout] * 2)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("dtype", "columns"), [("f2", 70), ("f2", 68), ("f4", 70), ("f2", 71)])
def test_hopper_stores_rows_of_any_alignment(hopper, as_if_large, dtype, columns):
    instance = ck.DeviceGemm(method="pingpong", tile=(64, 64, 64))
    check_matmul(sample((75, 64)), sample((64, columns)), dtype=dtype, instance=instance)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(("operands", "dtype", "tile_k"), [("f2", "f2", 64), ("f2", "f4", 64), ("f8", "f8", 16)])
@pytest.mark.parametrize("tile_n", [16, 96, 128])
@pytest.mark.parametrize(
    "layout", [PACKED, Layout(order=(1, 0)), Layout(steps=(-1, 2))], ids=["rows", "columns", "gaps"]
)
def test_hopper_stores_inner_tiles_and_edge_tiles_with_lanes(hopper, operands, dtype, tile_k, tile_n, layout):
    instance, layouts = ck.DeviceGemm(method="pingpong", tile=(64, tile_n, tile_k)), [PACKED, PACKED, layout]
    a, b = sample((151, 64), operands), sample((64, 201), operands)
    check_matmul(a, b, dtype=dtype, layouts=layouts, instance=instance)


@pytest.mark.parametrize(("rows", "skips"), [(32, "false"), (24, "true")])
def test_only_a_tile_that_overhangs_pays_for_skipping_rows(rows, skips):
    problem = problem_of(f"matmul f4 500000 {rows} 512 mk,nk 1 none")
    [launch] = ck.DeviceGemm(method="fma", tile=(32, 32, 32)).launches(problem, named_chip("sm_90"))
    assert launch.program.definitions["LoaderB"].endswith(f"{skips}>")


def test_the_kernels_of_one_call_compile_side_by_side(monkeypatch):
    both, met = threading.Barrier(2, timeout=20), []
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr(Emulator, "_compile", lambda *_: met.append(both.wait()))
    monkeypatch.setattr(Emulator, "load", lambda *_: None)
    target, problem = Emulator(named_chip("gfx90a")), problem_of("reduce f4 sum 1 1000000 1")
    ck.DeviceReduce(method="multiblock_two_call").build(problem, steps := PlanBuilder(target.chip))
    Plan(target, problem, steps)
    assert sorted(met) == [0, 1]


@pytest.mark.parametrize(("rows", "k", "is_copied"), [(24, 860, True), (32, 860, False), (24, 144, False)])
def test_a_thin_operand_whose_lines_end_inside_a_sector_is_repacked_if_k_is_long(rows, k, is_copied):
    launches = planned_launches(named_chip("sm_90"), ck.matmul, empty(k, rows).T, empty(k, 13032))
    assert [x.program.entry for x in launches[:-1]] == ["permute_direct"] * is_copied


@pytest.mark.parametrize("rows", [24, 32])
def test_a_thin_operand_with_a_long_k_stays_on_tma(rows):
    launches = planned_launches(named_chip("sm_90"), ck.matmul, empty(860, rows).T, empty(860, 13032))
    assert launches[-1].program.entry == "gemm_pingpong"


def test_a_shallow_gradient_of_few_channels_stays_on_tma():
    arguments = empty(188, 14, 14, 144), empty(144, 1, 1, 24), (188, 14, 14, 24)
    launches = planned_launches(named_chip("sm_90"), ck.conv2d_backward_data, *arguments)
    assert [x.program.entry for x in launches] == ["gemm_pingpong"]


@pytest.mark.parametrize(
    ("x", "dy", "taps", "groups", "stride", "entry"),
    [
        ((116, 54, 94, 48), (116, 27, 47, 15), 1, 1, 2, "gemm_pingpong"),
        ((9, 28, 28, 192), (9, 28, 28, 192), 7, 192, 1, "conv_weights"),
    ],
)
def test_the_direct_weights_gradient_is_chosen_only_if_taps_share_pixels(x, dy, taps, groups, stride, entry):
    arguments = empty(*x), empty(*dy), (dy[-1], taps, taps, x[-1] // groups)
    options = {"padding": taps // 2, "groups": groups, "stride": stride}
    launches = planned_launches(named_chip("sm_90"), ck.conv_backward_weight, *arguments, **options)
    assert entry in [launch.program.entry for launch in launches]
