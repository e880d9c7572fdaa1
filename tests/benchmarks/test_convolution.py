"""Convolutions against cuDNN through PyTorch, which also gives the float64 answers."""

import cupy
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import F16
from tests.benchmarks import problems, torch_resnet
from tests.benchmarks.data import label, normal, shape_list
from tests.benchmarks.peers import FROZEN, HAS_TORCH, as_float64, contenders, on_cupy, on_torch, torch_module
from tests.benchmarks.racing import rotation
from tests.resnet import example, random_weights

pytestmark = pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")

# Images, channels, their side, filters, their side, stride, groups.
STEM, DEPTHWISE = (128, 3, 224, 64, 7, 2, 1), (128, 256, 56, 256, 3, 1, 256)
SMALL_GROUPS = 128, 128, 56, 128, 3, 1, 32  # from ResNeXt
SQUARES = [(128, channels, side, channels, 3, 1, 1) for channels, side in [(64, 56), (256, 14), (512, 7)]]


def nchw(x):
    return x.permute(0, 3, 1, 2) if x.ndim == 4 else x


def case(layer, kind, dtype="f2"):
    """`kind` is "forward", "backward" or an epilogue's name. Returns ckcupy, the peers, and the right answer."""
    n, c, side, k, taps, stride, groups = layer
    x_shape, y_shape = (n, side, side, c), (n, *[-(-side // stride)] * 2, k)
    options = {"stride": stride, "padding": taps // 2, "groups": groups}
    geometry = ([stride] * 2, [taps // 2] * 2, [1, 1])
    extras = {"bias_relu": [k], "bias_add_relu": [k, y_shape]}.get(kind, [])

    def ours(images, w, *operands):
        if kind == "backward":
            return ck.conv2d_backward_data(images, w, x_shape, **options)
        return ck.conv2d(images, w, **options, epilogue=getattr(ck.epilogues, kind)(*operands) if operands else None)

    def plain(torch, images, w, *operands):
        if kind == "backward":
            like = nchw(images.new_empty(x_shape))
            arguments = images, like, w, None, *geometry, False, [0, 0], groups, [True, False, False]
            return torch.ops.aten.convolution_backward(*arguments)[0]
        y = torch.nn.functional.conv2d(images, w, *operands[:1], **options)
        return (y.add_(operands[1]) if operands[1:] else y).relu_() if operands else y

    def fused(torch, images, w, bias, *residual):
        if residual:
            return torch.cudnn_convolution_add_relu(images, w, residual[0], 1, bias, *geometry, groups)
        return torch.cudnn_convolution_relu(images, w, bias, *geometry, groups)

    def peer(function, sets):
        return on_torch(lambda torch, *arrays: function(torch, *map(nchw, arrays)).permute(0, 2, 3, 1), sets)

    def inputs():
        w = normal((k, taps, taps, c // groups), dtype, scale=(taps * taps * c / groups) ** -0.5)
        return normal(y_shape if kind == "backward" else x_shape, dtype), w, *(normal(x, dtype) for x in extras)

    sets = rotation(inputs)
    with torch_module().backends.cudnn.flags(enabled=True, benchmark=False):
        expected = as_float64(peer(plain, [list(map(as_float64, sets[0]))]).calls[0]())
    return on_cupy(ours, sets), {"cuDNN": peer(plain, sets), "fused cuDNN": extras and peer(fused, sets)}, expected


@pytest.mark.parametrize(
    ("layer", "kind", "bar"),
    [
        (STEM, "forward", 1.0),
        (STEM, "backward", 2.0),
        *((layer, kind, 0.9) for layer in SQUARES for kind in ("forward", "backward")),
        (DEPTHWISE, "forward", 0.9),
        (SMALL_GROUPS, "forward", 1.0),
    ],
    ids=label,
)
def test_layer(race, layer, kind, bar):
    ours, peers, expected = case(layer, kind)
    race(ours, peers, expected=expected, bar=bar)


@pytest.mark.parametrize(("kind", "bar"), [("bias_relu", 1.0), ("bias_add_relu", 1.0), ("backward", 0.9)])
def test_resnet_layers(race_list, kind, bar):
    rows = shape_list("resnet50_conv.csv")
    layers = [(*(int(row[column]) for column in ("n", "c", "h", "k", "r", "stride_h")), 1) for row in rows]
    cases = ((label(layer), *case(layer, kind)) for layer in layers)
    race_list(cases, peer="cuDNN", bar=bar, weights=[int(row["count"]) for row in rows])


def test_resnet_weights(race_list):
    rows = shape_list("resnet50_conv.csv")
    sizes = ([int(row[column]) for column in ("n", "h", "w", "c", "k", "r", "stride_h")] for row in rows)
    gradients = (problems.convolution(F16, problems.Layer(tuple(x[:4]), *x[4:]), direction="weights") for x in sizes)
    cases = ((problem.name, *contenders(problem)) for problem in gradients)
    race_list(cases, peer="PyTorch", bar=0.9, weights=[int(row["count"]) for row in rows])


@pytest.mark.parametrize(
    ("x_shape", "layout", "bar"),
    [((8, 32, 56, 56, 64), "NDHWC", 0.95), ((32, 3000, 512), "NCW", 1.1)],
    ids=["3d", "1d"],
)
def test_other_ranks(race, x_shape, layout, bar):
    problem = problems.convolution(F16, problems.Layer(x_shape, x_shape[-1], 3), layout)
    ours, peers, expected = contenders(problem, compiled=True)
    race(ours, peers, expected=expected, bar=bar)


def test_float32_layer(race):
    ours, peers, expected = case(SQUARES[1], "forward", "f4")
    race(ours, peers, expected=expected, bar=1.1)


def test_whole_resnet(race):
    pytest.importorskip("torchvision")
    torch, weights, sets = torch_module(), random_weights(), rotation(lambda: (normal((128, 224, 224, 3)),))

    def peer(network, **options):
        return on_torch(lambda _, x: network(nchw(x)), sets, **options)

    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        exact = torch_resnet.stock(weights, torch.float64)
        expected = as_float64(peer(lambda x: exact(x.double())).calls[0]())
    ours, folded = example.ResNet50(weights), torch_resnet.folded(weights)
    peers = {
        "fused cuDNN": peer(torch_resnet.with_fused_cudnn(folded)),
        "torch.compile": peer(folded, compiled=True, options=FROZEN),
        "max-autotune": peer(folded, compiled=True, options={**FROZEN, "max_autotune": True, "conv_1x1_as_mm": True}),
    }
    race(on_cupy(lambda x: ours(x).astype(cupy.float16), sets), peers, expected=expected, bar=1.0)
