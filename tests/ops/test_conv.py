"""Every instance of both convolutions, and each way that a convolution can take."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.ops.conv import decomposition, implicit_gemm, planner
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import default_instance
from ckcupy.reference.conv import Convolution
from ckcupy.runtime.chips import named_chip
from tests.costs.timings import problem_of
from tests.support import check_conv, place, planned_launches, sample

SHARES = 6
DIRECTIONS = pytest.mark.parametrize("operation", [ck.DeviceConv2dFwd, ck.DeviceConv2dBwdData])


def takes(op, dtype):
    x, w = place(sample((1, 8, 8, 16), dtype)), place(sample((16, 1, 1, 16), dtype))
    return op.is_supported_argument(op.make_argument(x, w, place(sample(x.shape, dtype))))


@pytest.mark.sampled(7)
@DIRECTIONS
@pytest.mark.parametrize("share", range(SHARES))
def test_every_instance_on_ragged_shapes(either, operation, share):
    options = Convolution((1, 2), ((2, 1), (1, 2)), (2, 1))
    for op in [op for op in operation.instances() if op.tile][share::SHARES]:
        dtype = next(dtype for dtype in ("f2", "i1", "f4", "f8") if takes(op, dtype))
        check_conv(
            (3, 9, 23, 80), (48, 2, 3, 80), options, dtype, backward=operation is ck.DeviceConv2dBwdData, instance=op
        )


@pytest.mark.sampled(5)
@DIRECTIONS
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((5, 13, 11, 48), (64, 3, 3, 24), Convolution((2, 1), ((1, 1), (1, 1)), groups=2)),
        ((5, 13, 11, 67), (35, 3, 2, 67), Convolution((1, 3), ((0, 4), (5, 0)))),
        ((5, 13, 11, 64), (72, 1, 1, 64), Convolution((2, 2))),
        ((2, 40, 40, 64), (64, 3, 3, 64), Convolution((1, 1), ((18, 18), (18, 18)), (18, 18))),
        ((90, 1, 1, 256), (64, 3, 3, 256), Convolution(padding=((1, 1), (1, 1)))),
        ((3, 30, 31, 3), (40, 5, 5, 3), Convolution((1, 1), ((2, 2), (2, 2)))),
    ],
    ids=["groups", "odd channels", "one tap", "dilated", "one pixel", "few channels"],
)
@pytest.mark.parametrize(("layout", "k_batch"), [("NHWC", None), ("NCHW", 2)])
def test_hopper_on_each_kind_of_problem(hopper, operation, x_shape, w_shape, options, layout, k_batch):
    op = operation(method="pingpong", tile=(128, 64, 64), cluster=k_batch or 1, k_batch=k_batch)
    backward = operation is ck.DeviceConv2dBwdData
    check_conv(x_shape, w_shape, options, backward=backward, fused=True, layout=layout, instance=op)


def test_gathered_pixels_cannot_be_shared(hopper):
    op = ck.DeviceConv2dFwd(method="pingpong", cluster=4)
    x, w, y = (hopper.empty(shape, "f2") for shape in [(2, 9, 9, 64), (64, 3, 3, 64), (2, 7, 7, 64)])
    assert "gather for itself" in op.is_supported_argument(op.make_argument(x, w, y)).reason


@pytest.mark.sampled(5)
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_few_channels_folded(target, monkeypatch, stride):
    monkeypatch.setattr(implicit_gemm.ImplicitGemm, "forms", lambda self: [implicit_gemm._folded(self)])
    check_conv((2, 17, 21, 3), (40, 3, 5, 3), Convolution((2, stride), ((1, 0), (3, 2))), fused=True)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "options", [Convolution((2, 2), ((3, 3), (3, 2))), Convolution((1, 3), dilation=(2, 1), groups=2)]
)
def test_few_channels_across_then_down(target, monkeypatch, options):
    monkeypatch.setattr(planner, "decompositions", decomposition._in_two_passes)
    check_conv((2, 19, 20, 2), (256, 5, 4, 2 // options.groups), options, backward=True, fused=True)


@pytest.mark.sampled(5)
@DIRECTIONS
@pytest.mark.parametrize(
    ("stride", "dilation", "multiple", "dtype"), [(1, 1, 1, "f2"), (2, 1, 1, "i1"), (1, 2, 2, "f4")]
)
def test_depthwise(target, operation, stride, dilation, multiple, dtype):
    backward = operation is ck.DeviceConv2dBwdData
    options = Convolution((stride,) * 2, ((1, 2), (2, 1)), (dilation,) * 2, 24)
    w_shape = 24 * (1 if backward else multiple), 3, 3, 1
    check_conv(
        (2, 13, 9, 24), w_shape, options, dtype, backward=backward, fused=True, instance=operation(method="direct")
    )


SAME = ((1, 1), (1, 1))
SMALL_GROUPS = {
    "four channels": ((2, 19, 17, 80), (80, 3, 3, 4), Convolution(padding=SAME, groups=20), "f2"),
    "strided": ((2, 21, 18, 48), (96, 3, 3, 8), Convolution((2, 2), SAME, groups=6), "f2"),
    "sixteen channels": ((2, 15, 18, 80), (80, 3, 3, 16), Convolution((2, 2), SAME, groups=5), "f2"),
    "odd and dilated": ((1, 9, 40, 15), (35, 2, 4, 3), Convolution((1, 3), ((0, 3), (2, 1)), (3, 2), 5), "f2"),
    "one group": ((3, 7, 7, 32), (24, 5, 5, 32), Convolution(padding=((2, 2), (2, 2))), "f2"),
    "one filter": ((2, 8, 9, 12), (3, 3, 3, 4), Convolution(padding=SAME, groups=3), "f4"),
    "int8": ((2, 8, 9, 48), (48, 3, 3, 16), Convolution(padding=SAME, groups=3), "i1"),
    "int8, whole steps": ((2, 8, 9, 64), (48, 3, 3, 32), Convolution(padding=SAME, groups=2), "i1"),
    "float64": ((2, 8, 9, 8), (12, 1, 3, 2), Convolution(groups=4), "f8"),
}


@pytest.mark.sampled(5)
@DIRECTIONS
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("case", SMALL_GROUPS.values(), ids=SMALL_GROUPS)
def test_small_groups(target, operation, layout, case):
    backward = operation is ck.DeviceConv2dBwdData
    check_conv(*case, backward=backward, fused=True, layout=layout, instance=operation(method="direct"))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("chip", ["gfx908", "gfx950", "gfx906", "gfx1030", "gfx1100", "gfx1201", "sm_75", "sm_61"])
def test_small_groups_on_each_kind_of_instruction(chip):
    with ck.emulate(chip):
        for case in "four channels", "sixteen channels":
            check_conv(*SMALL_GROUPS[case], instance=ck.DeviceConv2dFwd(method="direct"))


def test_a_nan_stays_in_its_own_group(target):
    check_conv(*SMALL_GROUPS["four channels"], nan_at=(1, 5, 6, 7), instance=ck.DeviceConv2dFwd(method="direct"))


def launched(target, function, *arrays, **options):
    """The names of the kernels that a call would launch, on arrays of these shapes."""
    launches = planned_launches(target.chip, function, *(np.empty(x, "f2") for x in arrays), **options)
    return [x.program.entry for x in launches]


def test_the_cost_model_takes_the_direct_kernel_for_small_groups(target):
    assert launched(target, ck.conv2d, (16, 56, 56, 128), (128, 3, 3, 4), padding=1, groups=32) == ["conv_grouped"]


def test_channels_first_with_one_tap_copies_nothing(target):
    assert len(launched(target, ck.conv2d, (16, 64, 32, 40), (112, 64, 1, 1), layout="NCHW")) == 1


@pytest.mark.sampled(3)
@DIRECTIONS
@pytest.mark.parametrize("groups", [1, 2])
def test_channels_first_with_one_tap(target, operation, groups):
    shapes, backward = ((3, 7, 9, 80), (96, 1, 1, 80 // groups)), operation is ck.DeviceConv2dBwdData
    check_conv(*shapes, Convolution(groups=groups), backward=backward, fused=True, layout="NCHW")


@pytest.mark.sampled(4)
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("window", "padding", "filters", "layout"),
    [(3, 1, 24, "NCHW"), (2, 0, 24, "NCHW"), (3, 1, 19, "NHWC"), (5, 2, 17, "NCHW")],
)
def test_a_strided_gradient_through_channels_last_copies(target, window, padding, filters, layout, fused):
    options = Convolution((2, 2), ((padding, padding),) * 2)
    check_conv((2, 11, 10, 18), (filters, window, window, 18), options, backward=True, fused=fused, layout=layout)


def test_the_phases_of_a_gradient_share_one_copy_of_each_array():
    dy, w = np.empty((8, 96, 20, 20), "f2"), np.empty((96, 128, 3, 3), "f2")
    call = ck.conv2d_backward_data, dy, w, (8, 128, 40, 40)
    entries = [
        x.program.entry for x in planned_launches(named_chip("sm_90"), *call, stride=2, padding=1, layout="NCHW")
    ]
    assert [entry.startswith("permute") for entry in entries] == [True] * 2 + [False] * 4 + [True]


def test_the_gradient_of_patches_is_one_gemm(target):
    options = {"input_shape": (8, 224, 224, 3), "stride": 32}
    assert len(launched(target, ck.conv2d_backward_data, (8, 7, 7, 64), (64, 32, 32, 3), **options)) <= 2


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("layout", "fused"), [("NHWC", False), ("NHWC", True), ("NCHW", True)])
@pytest.mark.parametrize(("x_shape", "groups"), [((2, 12, 16, 6), 1), ((3, 14, 19, 6), 2)], ids=["whole", "left over"])
@DIRECTIONS
def test_patches(target, monkeypatch, operation, x_shape, groups, layout, fused):
    monkeypatch.setattr(planner, "decompositions", decomposition._by_patches)
    options = Convolution((3, 8), groups=groups)
    check_conv(
        x_shape,
        (48, 3, 8, 6 // groups),
        options,
        backward=operation is ck.DeviceConv2dBwdData,
        fused=fused,
        layout=layout,
    )


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "stride"),
    [((8, 224, 224, 3), (64, 7, 7, 3), 2), ((1, 7, 7, 512), (512, 3, 3, 512), 1), ((8, 56, 56, 67), (64, 3, 3, 67), 1)],
)
def test_workspace_stays_under_twice_the_operands(either, x_shape, w_shape, stride):
    x, w = either.empty(x_shape, "f2"), either.empty(w_shape, "f2")
    y = either.empty((x_shape[0], x_shape[1] // stride, x_shape[2] // stride, w_shape[0]), "f2")
    for operation, arrays in ((ck.DeviceConv2dFwd, (x, w, y)), (ck.DeviceConv2dBwdData, (y, w, x))):
        problem = operation.make_argument(*arrays, stride=stride, padding="same").problem
        plan = operation.choose(problem, either.chip).plan(problem, either)
        assert plan.workspace_bytes < 2 * (x.nbytes + w.nbytes + y.nbytes)


@pytest.mark.parametrize(
    ("chip", "case"),
    [
        ("sm_90", "2 63 20 258 64 5 2 1 NCHW forward"),
        ("gfx942", "4 114 76 16 64 3 1 1 NCHW backward"),
        ("gfx942", "84 70 12 16 115 3 2 1 NCHW backward"),
    ],
)
def test_copies_count_towards_the_workspaces_limit(chip, case):
    problem, plan = problem_of(f"conv2d f2 {case}"), PlanBuilder(named_chip(chip))
    default_instance(problem, plan.chip).build(problem, plan)
    assert sum(plan.workspace_bytes.values()) <= 2 * problem.bytes
