"""Problems of every kind against eager PyTorch: some awkward ones, and a sweep of some three hundred random ones."""

import statistics

import cupy
import pytest

import ckcupy as ck
from ckcupy.functions.dispatch import call_of, choose
from ckcupy.ops.base import Argument
from ckcupy.runtime.dtypes import F16, F32
from ckcupy.tuning.trial import compile_in_parallel
from tests.benchmarks.conftest import run_race
from tests.benchmarks.peers import HAS_TORCH, contenders, on_torch
from tests.benchmarks.problems import Layer, convolution, copy, reduction, rows
from tests.benchmarks.racing import LIST_ROUNDS
from tests.benchmarks.sweep import sweep

pytestmark = pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")

LEAST_MICROSECONDS = 10  # a problem on which both sides are quicker is left out of the figures
WORST_SHOWN = 25
POOL_BYTES = 2**34  # that CuPy may keep between problems

SMALL_GROUPS = Layer((128, 56, 56, 128), 128, 3, groups=32)
AWKWARD = {
    "small_groups_backward": (convolution(F16, SMALL_GROUPS, direction="gradient"), 1.0),
    "small_groups_nchw": (convolution(F16, SMALL_GROUPS, "NCHW"), 1.0),
    "depthwise_7x7": (convolution(F16, Layer((128, 56, 56, 96), 96, 7, groups=96)), 1.2),
    "nchw_3x3": (convolution(F16, Layer((128, 14, 14, 256), 256, 3), "NCHW"), 0.9),
    "nchw_1x1_backward": (convolution(F16, Layer((21, 76, 64, 64), 112, 1), "NCHW", direction="gradient"), None),
    "nchw_1x1_f32": (convolution(F32, Layer((64, 56, 56, 64), 256, 1), "NCHW"), None),
    "patches_backward": (convolution(F16, Layer((64, 224, 224, 3), 768, 32, 32), direction="gradient"), None),
    "softmax_of_3": (rows(F16, "softmax", (5592405, 3)), None),
    "softmax_of_4097": (rows(F16, "softmax", (32768, 4097)), None),
    "layer_norm_of_4097": (rows(F16, "layer_norm", (32768, 4097)), None),
    "variance": (reduction(F16, "var", (2489, 5, 494), 1), None),
    "odd_copy": (copy(F16, (510, 33, 747), (1, 0, 2)), None),
}


@pytest.mark.parametrize(("problem", "bar"), AWKWARD.values(), ids=AWKWARD)
def test_awkward(race, problem, bar):
    ours, peers, expected = contenders(problem)
    race(ours, peers, expected=expected, bar=bar)


def argument_of(problem):
    """Returns the problem's argument on empty arrays, which serves to choose and to compile its kernels."""
    call = call_of(*problem.call(*problem.arrays(lambda x: cupy.empty(x.shape, x.dtype))))[0]
    return Argument.of(call._replace(outs=tuple(cupy.empty(x.shape, x.dtype) for x in call.lower().results)))


def compile_kernels(problems):
    compile_in_parallel([(choose(x.problem, x.target.chip, None)[0], x) for x in map(argument_of, problems)])


def microseconds(problem):
    """Checks the result, and returns ckcupy's time and PyTorch's."""
    medians = run_race(*contenders(problem), LIST_ROUNDS).medians
    ck.release_graph_memory()
    if cupy.get_default_memory_pool().free_bytes() > POOL_BYTES:
        cupy.get_default_memory_pool().free_all_blocks()
    return list(medians.values())


def has_peer(problem, report):
    """Tells whether PyTorch takes the problem. cuBLAS refuses some products of int8 with a short K."""
    if "int8 matmul" not in problem.name:
        return True
    try:
        on_torch(problem.in_torch, [problem.arrays(lambda x: cupy.empty(x.shape, x.dtype))]).calls[0]()
    except RuntimeError:
        report(f"PyTorch refuses {problem.name}, which is left out")
        return False
    return True


def summary(ratios):
    under = ", ".join(f"{sum(x < limit for x in ratios)} under {limit}" for limit in (0.8, 0.6))
    return f"geometric mean {statistics.geometric_mean(ratios):.2f} of {len(ratios)}, {under}"


def test_sweep(benchmark, report, request):
    """The bars are none under 0.6, at most 5% under 0.8, and a mean of 1 in each family. `--sweep-seed` draws anew."""
    seed, families = request.config.getoption("sweep_seed"), {}
    for family, problems in sweep(seed).items():
        compile_kernels(problems)
        timed = {problem.name: microseconds(problem) for problem in problems if has_peer(problem, report)}
        families[family] = {name: times for name, times in timed.items() if max(times) >= LEAST_MICROSECONDS}
        report(f"{family}: {summary([theirs / ours for ours, theirs in families[family].values()])}")
    benchmark.pedantic(lambda: None)  # only a benchmark that has run is saved
    benchmark.extra_info.update(seed=seed, families=families)
    ranked = sorted(
        (theirs / ours, ours, name) for cases in families.values() for name, (ours, theirs) in cases.items()
    )
    report(f"all, with seed {seed}: {summary([ratio for ratio, *_ in ranked])}")
    for ratio, ours, name in ranked[:WORST_SHOWN]:
        report(f"{ratio:.2f}, in {ours:.1f}: {name}")
