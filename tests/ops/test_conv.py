"""Every instance of both convolutions, and each way that a convolution can take."""

import pytest

import ckcupy as ck
from ckcupy.ops.conv import decomposition, device, implicit_gemm
from ckcupy.reference.conv import Convolution
from tests.support import check_conv, place, sample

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
    monkeypatch.setattr(device, "decompositions", decomposition._along_w_then_h)
    check_conv((2, 19, 20, 2), (256, 5, 4, 2 // options.groups), options, backward=True, fused=True)


@pytest.mark.sampled(5)
@DIRECTIONS
@pytest.mark.parametrize(
    ("stride", "dilation", "multiple", "dtype"), [(1, 1, 1, "f2"), (2, 1, 1, "i1"), (1, 2, 2, "f4")]
)
def test_depthwise(target, operation, stride, dilation, multiple, dtype):
    backward, options = (
        operation is ck.DeviceConv2dBwdData,
        Convolution((stride,) * 2, ((1, 2), (2, 1)), (dilation,) * 2, 24),
    )
    w_shape = 24 * (1 if backward else multiple), 3, 3, 1
    check_conv(
        (2, 13, 9, 24), w_shape, options, dtype, backward=backward, fused=True, instance=operation(method="direct")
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
