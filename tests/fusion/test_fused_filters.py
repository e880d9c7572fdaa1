"""Image filters of one array share a kernel, and a filter's kernel reduces its own result."""

import functools

import numpy as np
import pytest

import ckcupy as ck
from ckcupy import ndimage
from ckcupy.cli.gate import inspection_for
from ckcupy.functions.dispatch import choose
from ckcupy.fusion import kernels as rules
from ckcupy.fusion.call import FusedCall
from ckcupy.fusion.program import Compilation, program_for
from ckcupy.runtime.chips import named_chip
from tests.fusion.support import check, kernels
from tests.support import sample, toolchain_or_skip

scipy_ndimage = pytest.importorskip("scipy.ndimage")


@pytest.fixture(autouse=True)
def _reduce_small_images_too(monkeypatch):
    monkeypatch.setattr(rules, "LEAST_FUSED_TERMS", 1)
    yield
    program_for.cache_clear()


def magnitude(filters, x):
    return np.hypot(filters.sobel(x, 0), filters.sobel(x, 1))


def hessian(filters, x):
    yy, xy, xx = (filters.gaussian_filter(x, 1.5, order, mode="constant") for order in [(2, 0), (1, 1), (0, 2)])
    return xx * yy - xy * xy


def four_windows(filters, x):
    a, b, c, d = (filters.gaussian_filter(x, sigma, radius=3) for sigma in (0.5, 1, 2, 3))
    return a - 2 * b + 3 * c - d * x


def in_place(filters, x):
    across, down = filters.sobel(x, 1), filters.sobel(x, 0)
    across -= 2 * down
    return across


def other_edges(filters, x):
    return filters.sobel(x, 0) - filters.sobel(x, 1, mode="wrap")


def one_is_returned(filters, x):
    down = filters.sobel(x, 0)
    return down, down - filters.sobel(x, 1)


def one_is_shifted(filters, x):
    return filters.sobel(x, 0)[::-1] - filters.sobel(x, 1)


def input_changes_between(filters, x):
    down = filters.sobel(x, 0)
    x[3] = 5
    return down - filters.sobel(x, 1)


def rescaled(filters, x):
    y = magnitude(filters, x)
    return (y - y.min()) / (y.max() - y.min())


def statistics(filters, x):
    y = filters.correlate1d(x, [1, 2, 4], mode="constant", cval=3) + 20
    return y, y.sum(), y.mean(), y.min(), y.max(keepdims=True)


def changed_after_its_sum(filters, x):
    y = filters.uniform_filter(x)
    largest = y.max()
    y[...] = y * y
    return largest, y, y.max()


def not_whole(filters, x):
    y = filters.uniform_filter(x)
    return y, y[1:].max()


PROGRAMS = {
    magnitude: ["filter"],
    hessian: ["filter"],
    four_windows: ["filter"] * 2,
    in_place: ["filter"],
    other_edges: ["filter"] * 2,
    one_is_returned: ["filter"] * 2,
    one_is_shifted: ["filter"] * 2,
    input_changes_between: ["filter", "formula", "filter"],
    rescaled: ["filter", "formula"],
    statistics: ["filter"],
    changed_after_its_sum: ["filter", "rows"],
    not_whole: ["filter", "reduce"],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_kernels_and_the_values(either, program):
    x, fused = sample((41, 300), "f4"), lambda x: program(ndimage, x)
    check(fused, x, reference=functools.partial(program, scipy_ndimage))
    assert kernels(fused, x) == PROGRAMS[program]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("program", [rescaled, statistics])
@pytest.mark.parametrize(("shape", "dtype"), [((130, 257), "f8"), ((3, 5), "f4")])
def test_ragged_tiles_add_nothing_to_a_reduction(target, program, shape, dtype):
    check(lambda x: program(ndimage, x), sample(shape, dtype), reference=functools.partial(program, scipy_ndimage))


def test_a_reduction_sees_the_values_as_they_are_stored(either):
    x = sample((40, 64), "f2")
    y, total, _, least, largest = map(ck.asnumpy, ck.fuse(lambda x: statistics(ndimage, x))(ck.asarray(x / 8)))
    assert (total, least, largest) == (np.float16(y.sum(dtype="f8")), y.min(), y.max())
    x[39, 63] = np.nan
    assert all(np.isnan(ck.asnumpy(each)).any() for each in ck.fuse(lambda x: statistics(ndimage, x))(ck.asarray(x)))


def test_tuning_verifies_the_reductions_too(either, store):
    fused, x = ck.fuse(lambda x: rescaled(ndimage, x)), ck.asarray(sample((41, 70), "f4"))
    filtering, _ = ck.tune(fused, x)
    assert [each.wrong_elements for each in filtering.measurements] == [0, 0]
    assert (ck.asnumpy(fused(x)).min(), ck.asnumpy(fused(x)).max()) == (0, 1)


@pytest.mark.gpu
def test_more_tiles_than_one_batch_of_the_merge():
    x = ck.asarray(np.arange(9000, dtype="f8")[:, None].repeat(4100, 1))
    y, total, _, least, largest = map(ck.asnumpy, ck.fuse(lambda x: statistics(ndimage, x))(x))
    assert (total, least, largest) == (y.sum(), y.min(), y.max())


@pytest.mark.full
@pytest.mark.parametrize(("name", "compiler"), [("gfx906", "clang-14"), ("gfx90a", "hiprtc"), ("gfx1100", "clang-22")])
def test_the_kernels_pass_the_gate(name, compiler):
    def steepest(x):
        return (abs(ndimage.sobel(x, 0)) + abs(ndimage.sobel(x, 1))).max()

    chip = named_chip(name)
    tools = toolchain_or_skip(name, compiler)
    with ck.emulate(name):
        graph = FusedCall.on_device(steepest, [np.empty((999, 999), "f4")], {}).trace().graph
    problem = Compilation(graph, chip).lowered[0].problem
    launches = choose(problem, chip, None)[0].launches(problem, chip)
    assert [inspection_for(chip)(x.program, tools.build(x), chip).faults(0) for x in launches] == [[], []]
