"""Arrays in awkward places, comparisons with the reference, and new processes."""

import functools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import reference
from ckcupy.functions.dispatch import call_of, forget_choices
from ckcupy.ops.base import Argument
from ckcupy.ops.expected import expected_results
from ckcupy.ops.registry import default_instance
from ckcupy.runtime.chips import named_chip
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16, is_float
from ckcupy.runtime.toolchains import toolchain

ROOT = Path(__file__).parent.parent
DTYPES = ["f2", "f4", BF16, "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
GAP = 0xFF  # a NaN in every float type

runs_every_case = True  # conftest.py sets it


@functools.cache
def gpu_chip():
    try:
        return current_target().chip
    except ck.SetupError:
        return None


def examples(count):
    """Sets how many examples a property-based test tries with `--full`. Without it, the test tries a quarter."""
    return settings(max_examples=count if runs_every_case else max(3, count // 4))


def ar(*shape, dtype=np.float16):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def sample(shape, dtype=np.float16, seed=0):
    random, dtype = np.random.default_rng([seed, *np.atleast_1d(shape).astype(int)]), np.dtype(dtype)
    if is_float(dtype):
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.3)
    return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


@dataclass(frozen=True)
class Layout:
    order: tuple = ()  # the axes, outermost first; the default is C order
    steps: tuple = ()  # for each axis, as in a slice
    pitch: int = 1  # the innermost axis is padded to a multiple of this
    offset: int = 0  # elements from an aligned address


PACKED, COLUMNS = Layout(), Layout(order=(1, 0))


def shapes(least_rank, most_rank):
    lengths = st.sampled_from([8, 3, 1, 64, 2, 37, 5, 264, 16, 1031, 7, 0])
    ranks = st.sampled_from([2, 3, *range(least_rank, most_rank + 1)])
    return ranks.flatmap(lambda rank: st.tuples(*[lengths] * rank)).filter(lambda x: np.prod(np.maximum(x, 1)) < 10**5)


def layouts(rank):
    orders = st.permutations(range(rank)).map(tuple)
    steps = st.tuples(*[st.sampled_from([1, 1, 1, -1, 2, -3])] * rank)
    aligned = st.builds(Layout, order=orders, pitch=st.sampled_from([1, 16]))
    return aligned | st.builds(Layout, orders, steps, st.sampled_from([1, 16]), st.sampled_from([0, 1, 2]))


class Placed:
    """Values on the current target, as `array`: a view, in a given layout, of a buffer that has NaNs in its gaps."""

    def __init__(self, values, layout=PACKED):
        target, size = current_target(), values.itemsize
        strides, first, span = [0] * values.ndim, layout.offset, 1
        for depth, axis in enumerate(reversed(layout.order or range(values.ndim))):
            length, step = max(values.shape[axis], 1), layout.steps[axis] if layout.steps else 1
            strides[axis] = span * step * size
            first += (length - 1) * span * -step if step < 0 else 0
            span *= length * abs(step)
            span += -span % layout.pitch if depth == 0 else 0
        self._view = lambda buffer: np.ndarray(values.shape, values.dtype, buffer, first * size, strides)
        host = np.full((layout.offset + span + 16) * size, GAP, np.uint8)
        self._view(host)[...] = values
        self._buffer = ck.asarray(host)
        self.array = target.view(self._buffer[first * size :], values.shape, tuple(strides), values.dtype)

    @classmethod
    def blank(cls, shape, dtype, layout=PACKED):
        return cls(np.broadcast_to(np.full(np.dtype(dtype).itemsize, GAP, np.uint8).view(dtype)[0], shape), layout)

    def get(self):
        """The values, once it is sure that nothing has been written between or around them."""
        host = ck.asnumpy(self._buffer).copy()
        view = self._view(host)
        values = view.copy()
        view.view(f"V{view.itemsize}")[...] = np.void(bytes([GAP]) * view.itemsize)
        assert (host == GAP).all(), "a gap was written to"
        return values

    def is_blank(self):
        return bool((ck.asnumpy(self._buffer) == GAP).all())


def place(values, layout=PACKED):
    return Placed(values, layout).array if isinstance(values, np.ndarray) else values


def assert_matches(result, expected):
    result = ck.asnumpy(result)
    assert result.shape == np.broadcast_shapes(expected.value.shape, result.shape)
    assert result.dtype == expected.value.dtype
    found = expected.compare(result)
    assert found.wrong == 0, found


def assert_equal(result, expected):
    np.testing.assert_array_equal(ck.asnumpy(result).astype(np.float64), np.asarray(expected, np.float64))


def check_call(function, *args, **kwargs):
    """Runs a call, compares its results with the operation's own reference, and returns them on the host."""
    results = function(*args, **kwargs)
    outs = results if isinstance(results, tuple) else (results,)
    call = call_of(function, args, kwargs)[0]._replace(outs=outs)
    for result, expected in zip(outs, expected_results(Argument.of(call)), strict=True):
        assert_matches(result, expected)
    return tuple(map(ck.asnumpy, outs)) if isinstance(results, tuple) else ck.asnumpy(results)


def check_matmul(a, b, formula=None, operands=(), *, dtype=None, layouts=(), instance=None):
    """Runs host arrays through ck.matmul, in the layouts given for a, b, the result and the operands."""
    layouts = [*layouts, *[PACKED] * (3 + len(operands))]
    dtype = dtype or a.dtype
    expected = reference.gemm.matmul(a, b, dtype, formula and formula.__wrapped__, operands)
    out = Placed.blank(np.matmul(np.empty(a.shape, "i1"), np.empty(b.shape, "i1")).shape, dtype, layouts[2])
    epilogue = formula and formula(*map(place, operands, layouts[3:]))
    ck.matmul(place(a, layouts[0]), place(b, layouts[1]), out.array, epilogue=epilogue, instance=instance)
    assert_matches(out.get(), expected)


def check_conv(
    x_shape,
    w_shape,
    options,
    dtype="f2",
    *,
    backward=False,
    fused=False,
    layout="NHWC",
    layouts=(),
    nan_at=None,
    instance=None,
):
    """Runs sample data through a convolution. Shapes are NHWC; `layouts` are for the images, w and the result."""
    layouts, order = [*layouts, *[PACKED] * 3], (0, 1, 2, 3) if layout == "NHWC" else (0, 3, 1, 2)
    result_type, w = "i4" if dtype == "i1" else dtype, sample(w_shape, dtype, 1)
    y_shape = (x_shape[0], *options.forward(np.zeros((0, *x_shape[1:])), w, "f8").value.shape[1:])
    images = sample(y_shape if backward else x_shape, dtype)
    if nan_at:
        images[nan_at] = np.nan
    sums = options.backward(images, w, x_shape, result_type) if backward else options.forward(images, w, result_type)
    shape, formula = sums.value.shape, ck.epilogues.bias_add_relu if fused else None
    operands = [sample((1, 1, 1, shape[3]), dtype), sample(shape, result_type if dtype != "i1" else "i2", 2)] * fused
    out = Placed.blank(tuple(shape[axis] for axis in order), result_type, layouts[2])
    arrays = [place(x.transpose(order), where) for x, where in zip((images, w), layouts, strict=False)]
    epilogue = formula and formula(*(place(x.transpose(order)) for x in operands))
    function, more = (ck.conv2d_backward_data, [out.array.shape]) if backward else (ck.conv2d, [])
    function(*arrays, *more, **options._asdict(), layout=layout, out=out.array, epilogue=epilogue, instance=instance)
    expected = reference.gemm.finished(sums, result_type, formula and formula.__wrapped__, operands)
    assert_matches(out.get().transpose(np.argsort(order)), expected)


def forget_shapes():
    """Empties every cache of choices and plans. Kernels stay loaded."""
    for module in [module for name, module in sys.modules.items() if name.startswith("ckcupy.ops.")]:
        for cached in [x for x in vars(module).values() if hasattr(x, "cache_clear")]:
            cached.cache_clear()
    forget_choices()


def planned_launches(chip, function, *args, **kwargs):
    """The launches that a call would make on a chip. Nothing is compiled."""
    with ck.emulate(chip.name):
        problem = call_of(function, args, kwargs)[0].lower().problem
    return default_instance(problem, chip).launches(problem, chip)


def toolchain_or_skip(chip, compiler=None):
    try:
        return toolchain(named_chip(chip), compiler)
    except (ck.SetupError, OSError, RuntimeError) as error:
        (pytest.fail if os.environ.get("CKCUPY_REQUIRE_TOOLCHAINS") else pytest.skip)(str(error))


def start_python(*arguments, **environment):
    """A new process, on the current target unless `environment` says otherwise."""
    chip = current_target().chip
    inherited = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "CKCUPY_EMULATE": chip.name * chip.emulated}
    settings = {**inherited, **{name: str(value) for name, value in environment.items()}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=settings, **pipes)


def finish(process, status=0):
    """The process's output and its messages."""
    output, messages = process.communicate(timeout=300)
    assert process.returncode == status, messages
    return output, messages
