"""The random calls on which the cost models are fitted.

A case is one line of text, such as `matmul f2 512 96 4096 mk,nk 1 none`: a family, and then the arguments of that
family's function below. The text alone rebuilds the call, so timings can be replayed on a machine with no GPU.
"""

import math
import random

import ckcupy as ck
from ckcupy.functions.dispatch import call_of
from ckcupy.ops.base import Argument
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, I32

TYPES = {"f2": F16, "bf": BF16, "f4": F32, "f8": F64, "i1": I8}
MOST_MULTIPLY_ADDS = 2**37
MOST_ELEMENTS = 2**27


def matmul(array, dtype, m, n, k, layout, batch, epilogue):
    batches = (batch,) if batch > 1 else ()
    a = array((*batches, m, k), dtype) if layout[:2] == "mk" else array((*batches, k, m), dtype).swapaxes(-1, -2)
    b = array((*batches, k, n), dtype) if layout[3:] == "kn" else array((*batches, n, k), dtype).swapaxes(-1, -2)
    out = array((*batches, m, n), I32 if dtype == I8 else dtype)
    operands = (array((n,), out.dtype), array((m, n), out.dtype))
    formula = None if epilogue == "none" else getattr(ck.epilogues, epilogue)(*operands)
    return ck.matmul, (a, b), {"out": out, "epilogue": formula}


def conv2d(array, dtype, images, size, channels, filters, window, stride, groups):
    x, w = array((images, size, size, channels), dtype), array((filters, window, window, channels // groups), dtype)
    out_size = math.ceil(size / stride)
    out = array((images, out_size, out_size, filters), dtype)
    return ck.conv2d, (x, w), {"stride": stride, "padding": window // 2, "groups": groups, "out": out}


def reduce(array, dtype, op, outer, length, inner):
    return ck.reduce, (array((outer, length, inner), dtype), op, 1), {"out": array((outer, inner), dtype)}


def norm(array, dtype, function, outer, length, inner):
    x, out = (array((outer, length, inner), dtype) for _ in range(2))
    return getattr(ck, function), (x,), {"axis": 1, "out": out}


def permute(array, dtype, outer, rows, columns):
    source = array((outer, rows, columns), dtype).swapaxes(1, 2)
    return ck.copyto, (array(source.shape, dtype), source), {}


FAMILIES = {family.__name__: family for family in (matmul, conv2d, reduce, norm, permute)}


def argument_of(case, array):
    """Returns the case's argument, on arrays that `array(shape, dtype)` makes."""
    family, dtype, *words = case.split()
    fn, args, kwargs = FAMILIES[family](array, TYPES[dtype], *(int(x) if x.isdigit() else x for x in words))
    return Argument.of(call_of(fn, args, kwargs)[0])


def random_cases(family, count, seed):
    draw, found = random.Random(f"{family} {seed}"), {}
    while len(found) < count:
        if words := _DRAWS[family](draw):
            found[" ".join(map(str, (family, *words)))] = None
    return list(found)


def _length(draw, most):
    """Lengths are log-uniform. Three of four are rounded to a multiple of 8, as most programs' are."""
    length = round(most ** draw.random())
    return length if length < 8 or draw.random() < 0.25 else length // 8 * 8


def _draw_matmul(draw):
    dtype = draw.choice(["f2", "f2", "f2", "bf", "f4", "f8", "i1"])
    m, n, k = (_length(draw, 16384) for _ in range(3))
    batch = 1 if draw.random() < 0.8 else _length(draw, 256)
    layout = draw.choice(["mk,kn", "mk,nk", "km,kn", "km,nk"])
    epilogue = draw.choice(["none", "none", "bias_add_relu", "add_add_fastgelu" if dtype in ("f2", "bf") else "none"])
    fits = batch * m * n * k <= MOST_MULTIPLY_ADDS and batch * max(m * n, m * k, n * k) <= MOST_ELEMENTS
    return fits and (dtype, m, n, k, layout, batch, epilogue)


def _draw_conv2d(draw):
    images, size = 2 ** draw.randrange(9), draw.choice([7, 14, 28, 56, 112])
    channels, filters = (2 ** draw.randrange(4, 12) for _ in range(2))
    window, stride, is_depthwise = draw.choice([1, 3, 3, 5]), draw.choice([1, 1, 2]), draw.random() < 0.2
    filters, groups = (channels, channels) if is_depthwise else (filters, 1)
    pixels = images * size * size
    fits = pixels * max(channels, filters) <= MOST_ELEMENTS
    fits &= pixels * channels * filters * window**2 // groups <= MOST_MULTIPLY_ADDS
    return fits and (draw.choice(["f2", "f2", "f4"]), images, size, channels, filters, window, stride, groups)


def _draw_memory_bound(draw, *words, inner=None):
    shape = _length(draw, 2**20), _length(draw, 2**20), inner or _length(draw, 2**14)
    return 2**12 <= math.prod(shape) <= MOST_ELEMENTS and (draw.choice(["f2", "f4", "f4", "f8"]), *words, *shape)


_DRAWS = {
    "matmul": _draw_matmul,
    "conv2d": _draw_conv2d,
    "reduce": lambda draw: _draw_memory_bound(draw, draw.choice(["sum", "max", "norm2"]), inner=draw.choice([1, None])),
    "norm": lambda draw: _draw_memory_bound(
        draw, draw.choice(["softmax", "layer_norm", "rms_norm"]), inner=draw.choice([1, 1, None])
    ),
    "permute": _draw_memory_bound,
}
