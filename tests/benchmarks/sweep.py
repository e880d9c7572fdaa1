"""Draws the sweep's problems: random, non-round sizes for every function, type and layout, and networks' layers."""

import math
import random

from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8
from tests.benchmarks import problems
from tests.benchmarks.problems import Layer

MULTIPLY_ADDS = range(2**28, 2**36)
ELEMENTS = range(2**21, 2**27)
FLOATS = F16, F16, BF16, F32, F32, F64


def sweep(seed):
    """Returns each family's problems, which are the same for the same seed."""
    found = {}
    for family, (draw_one, count) in FAMILIES.items():
        draw, own = random.Random(f"{family} {seed}"), {}
        while len(own) < count:
            if problem := draw_one(draw):
                own[problem.name] = problem
        found[family] = list(own.values())
    return found


def _length(draw, least, most, multiple=1):
    """Lengths are log-uniform. With a `multiple`, two of three are rounded up to it, as most programs' are."""
    length = round(least * (most / least) ** draw.random())
    return length + -length % multiple if draw.random() < 2 / 3 else length


def _shape(draw, ranks):
    shape = tuple(_length(draw, 2, 2**17, draw.choice([1, 8])) for _ in range(draw.choice(ranks)))
    return shape if math.prod(shape) in ELEMENTS else None


def _matmul(draw, dtypes=(F16, F16, F16, F16, BF16, BF16, I8, F64)):
    dtype, (m, n, k) = draw.choice(dtypes), (_length(draw, 8, 20000, 8) for _ in range(3))
    batch = (_length(draw, 2, 512),) if draw.random() < 0.2 else ()
    layout = f"{draw.choice(['mk', 'mk', 'km'])},{draw.choice(['kn', 'nk'])}"
    has_bias = not batch and draw.random() < 0.25
    if dtype == I8:  # for which PyTorch's only product needs all this
        (m, n, k), batch, layout, has_bias = (x + 16 + -x % 8 for x in (m, n, k)), (), "mk,nk", False
    count = math.prod(batch)
    fits = count * m * n * k in MULTIPLY_ADDS and count * max(m * n, m * k, n * k) < ELEMENTS.stop
    return fits and problems.matmul(dtype, (*batch, m, n, k), layout, has_bias=has_bias)


def _directed(draw, dtype, layer, direction=None):
    largest, work = max(math.prod(layer.x_shape), math.prod(layer.y_shape)), math.prod(layer.y_shape) * layer.terms
    fits = work < MULTIPLY_ADDS.stop and ELEMENTS.start // 4 <= largest < ELEMENTS.stop
    letters = "DHW"[-layer.rank :]
    layout, is_backward = draw.choice(["N{}C", "N{}C", "NC{}"]).format(letters), draw.random() < 0.35
    return fits and problems.convolution(dtype, layer, layout, direction or ("gradient" if is_backward else "conv"))


def _convolution(draw, dtypes=(F16, F16, F16, BF16), direction=None, sides=((7, 128), (7, 128))):
    x_shape = _length(draw, 1, 128), *(_length(draw, *side) for side in sides), _length(draw, 8, 1024, 16)
    layer = Layer(x_shape, _length(draw, 8, 1024, 16), draw.choice([1, 3, 3, 5]), draw.choice([1, 1, 2]))
    return _directed(draw, draw.choice(dtypes), layer, direction)


def _weights(draw):
    return (_convolution if draw.random() < 0.5 else _network_layer)(draw, direction="weights")


def _signal_or_volume(draw):
    sides = draw.choice([[(64, 2**16)], [(7, 64)] * 3])
    if draw.random() < 0.3:
        return _pooling(draw, sides)
    return _convolution(draw, direction=draw.choice([None, None, "weights"]), sides=sides)


def _filter(draw):
    shape, taps = _shape(draw, [2, 2, 2, 3]), draw.choice([3, 3, 5, 7, 11])
    mode = draw.choice(["constant", *problems.TORCH_MODES])
    return shape and min(shape) > taps and problems.correlation(draw.choice([F32, F32, F64]), shape, taps, mode)


def _network_layer(draw, direction=None):
    stage, stride = draw.randrange(4), draw.choice([1, 1, 2])
    side, expanded = 56 >> stage, draw.choice([96, 144, 192, 384, 576, 960])
    side, channels, *rest = draw.choice(
        [
            (side * stride, 128 << stage, 128 << stage, 3, stride, 32),  # ResNeXt-50
            (side, 256 << stage, 128 << stage, 1),
            (side, 96 << stage, 96 << stage, 7, 1, 96 << stage),  # ConvNeXt-T
            (side, 96 << stage, 192 << stage, 2, 2) if stage < 3 else (224, 3, 96, 4, 4),
            (side * stride, expanded, expanded, draw.choice([3, 5]), stride, expanded),  # MobileNet
            (side, expanded // 6, expanded, 1) if stride == 1 else (224, 3, 32, 3, 2),
            (224, 3, draw.choice([384, 768, 1024]), 16 * stride, 16 * stride),  # ViT
        ]
    )
    dtype = draw.choice([F16, F16, BF16])
    return _directed(draw, dtype, Layer((_length(draw, 8, 192), side, side, channels), *rest), direction)


def _reduction(draw):
    name = draw.choice(["sum", "sum", "mean", "max", "min", "argmax", "var", "std", "vector_norm"])
    if not (shape := _shape(draw, [2, 3, 4])):
        return None
    axes = tuple(sorted(draw.sample(range(len(shape)), 1 if name == "argmax" else draw.randrange(1, len(shape)))))
    return problems.reduction(draw.choice(FLOATS), name, shape, axes[0] if len(axes) == 1 else axes)


def _rows(draw):
    name = draw.choice(["softmax", "log_softmax", "layer_norm", "rms_norm"])
    if not (shape := _shape(draw, [2, 2, 3])):
        return None
    axis = draw.randrange(len(shape)) if "softmax" in name and draw.random() < 0.3 else -1
    return problems.rows(draw.choice(FLOATS), name, shape, axis)


def _pooling(draw, sides=((7, 256), (7, 256))):
    name, dtype, letters = draw.choice(["max", "avg"]), draw.choice(FLOATS), "DHW"[-len(sides) :]
    layout = draw.choice(["N{}C", "NC{}"]).format(letters)
    shape = _length(draw, 1, 256), *(_length(draw, *side) for side in sides), _length(draw, 3, 1024, 8)
    window, stride = draw.choice([(2, 2), (3, 2), (3, 1), (5, 1), (4, 4), (7, 3)])
    padding = draw.choice([0, window // 2])
    return math.prod(shape) in ELEMENTS and problems.pooling(dtype, name, shape, window, stride, padding, layout)


def _copy(draw):
    if not (shape := _shape(draw, [2, 3, 3, 4])):
        return None
    order = draw.sample(range(len(shape)), len(shape))
    return order != sorted(order) and problems.copy(draw.choice([*FLOATS, I8]), shape, tuple(order))


def _scan(draw):
    if not (shape := _shape(draw, [2, 2, 3])):
        return None
    name, axis = draw.choice(["cumsum", "cumsum", "cumprod"]), draw.randrange(len(shape))
    return problems.scan(draw.choice([F32, F32, F64]), name, shape, axis)  # PyTorch's 16-bit scans drift too far


def _topk(draw):
    if not (shape := _shape(draw, [2, 2, 3])):
        return None
    axis = draw.randrange(len(shape)) if draw.random() < 0.2 else -1
    return problems.topk(draw.choice(FLOATS), shape, _length(draw, 1, min(shape[axis], 4096)), axis)


def _grouped_reduction(draw):
    kind, dtype = draw.choice(["logsumexp", "group_norm", "segment_sum"]), draw.choice(FLOATS)
    if kind == "group_norm":
        groups, side = draw.choice([1, 8, 32]), _length(draw, 7, 256)
        shape = _length(draw, 1, 128), side, side, groups * _length(draw, 2, 64)
        return math.prod(shape) in ELEMENTS and problems.group_norm(dtype, shape, groups, draw.choice(["NHWC", "NCHW"]))
    if not (shape := _shape(draw, [2])):
        return None
    if kind == "segment_sum":
        return problems.segment_sum(draw.choice([F32, F32, F64]), shape)
    return problems.reduction(dtype, kind, shape, draw.randrange(2))


def _search(draw):
    name = draw.choice(["cdist", "nearest", "nearest", "matmul_reduce"])
    m, n = (_length(draw, 64, 2**18) for _ in "mn")
    k = None if name == "cdist" or draw.random() < 0.4 else _length(draw, 2, 64)
    return m * n in ELEMENTS and problems.search(
        draw.choice([F16, F32, F32, F64]), name, (m, n, _length(draw, 3, 512, 8)), k
    )


FAMILIES = {
    "GEMM": (_matmul, 65),
    "Convolution": (_convolution, 45),
    "Networks' layers": (_network_layer, 45),
    "Reductions": (_reduction, 50),
    "Softmax and norms": (_rows, 45),
    "Pooling": (_pooling, 20),
    "Copies": (_copy, 30),
    "GEMM in float32": (lambda draw: _matmul(draw, [F32]), 15),
    "Convolution in float32": (lambda draw: _convolution(draw, [F32]), 10),
    "Scans": (_scan, 15),
    "Top-k": (_topk, 15),
    "logsumexp, group_norm and segment_sum": (_grouped_reduction, 20),
    "Distances and reduced products": (_search, 20),
    "Gradients of weights": (_weights, 25),
    "Signals and volumes": (_signal_or_volume, 25),
    "Image filters": (_filter, 15),
}
