"""The `race` fixture, and the table that a run ends with."""

import gc
import statistics

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.current import current_target

cupy = pytest.importorskip("cupy")

from tests.benchmarks.peers import as_float64  # noqa: E402
from tests.benchmarks.racing import LIST_ROUNDS, ROUNDS, Race  # noqa: E402

TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5, "float64": 1e-13}  # norm-wise; integers are exact
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}
PEER_TOLERANCE = 0.05  # only to be sure that a peer does the same job

lines = []


class Clock:
    """pytest-benchmark's timer. It moves on by ckcupy's time on the device, and by nothing else."""

    seconds = 0.0

    @classmethod
    def read(cls):
        return cls.seconds


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.benchmark(timer=Clock.read))


@pytest.fixture(scope="session", autouse=True)
def stream():
    if not cupy.cuda.is_available():
        pytest.skip("the benchmarks need a GPU")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.random.seed(0)
        yield stream


@pytest.fixture(autouse=True)
def _free_memory():
    """CuPy's pool and PyTorch's would each keep what the other needs."""
    yield
    ck.release_graph_memory()
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def report(request):
    return lambda text: lines.append(f"{request.node.name.removeprefix('test_')}: {text}")


@pytest.fixture
def record(benchmark, report):
    """Keeps figures that come from no race, by their names."""

    def run(**figures):
        benchmark.pedantic(lambda: None)  # only a benchmark that has run is saved
        benchmark.extra_info.update(figures)
        report(", ".join(f"{name} {value}" for name, value in figures.items()))

    return run


def run_race(ours, peers, expected, rounds=None, tolerance=None):
    """Checks the results on the first set of inputs, and returns the race, warm. With `rounds`, it is also run."""
    peers = {name: peer for name, peer in peers.items() if peer}
    result = _first(ours.calls[0]())
    assert _error(result, expected) <= (tolerance or TOLERANCES.get(result.dtype.name, 0))
    for name, peer in peers.items():
        assert not peer.is_checked or _error(_first(peer.calls[0]()), expected) <= PEER_TOLERANCE, name
    race = Race({"ckcupy": ours, **peers})
    for _ in range(rounds or 0):
        race.round()
    return race


def _verdict(ratio, bar):
    return f"{ratio:.3f}" + ("" if bar is None else f" (bar {bar}{'' if ratio >= bar else ', MISSED'})")


@pytest.fixture
def race(benchmark, report):
    """Times ckcupy against the peers on one case."""

    def run(ours, peers, *, expected, bar=None, tolerance=None):
        rounds = run_race(ours, peers, expected, tolerance=tolerance)

        def one_round():
            Clock.seconds += rounds.round()

        benchmark.pedantic(one_round, rounds=ROUNDS)
        benchmark.extra_info.update(
            microseconds=rounds.medians, ratio=rounds.ratio, bar=bar, card=current_target().title
        )
        times = ", ".join(f"{name} {time:.1f}" for name, time in rounds.medians.items())
        report(f"ratio {_verdict(rounds.ratio, bar)}; {times}")

    return run


@pytest.fixture
def race_list(benchmark, report):
    """Times a list of cases, each a (name, ours, peers, expected). With `weights`, the bar is for the total time."""

    def run(cases, *, peer, bar, least=None, weights=None):
        results = {}

        def all_cases():
            for name, *case in cases:
                race = run_race(*case, rounds=LIST_ROUNDS)
                results[name] = race.medians["ckcupy"], race.ratio
                ck.release_graph_memory()
                Clock.seconds += results[name][0] / 1e6

        benchmark.pedantic(all_cases)
        times, ratios = np.array(list(results.values())).T
        if weights:
            ratio = np.dot(weights, times * ratios) / (ours := np.dot(weights, times))
            whole = f"ratio of totals {_verdict(ratio, bar)}; ckcupy {ours:.0f}"
        else:
            ratio, ours = statistics.geometric_mean(ratios), statistics.geometric_mean(times)
            whole = f"geometric mean {_verdict(ratio, bar)}"
        microseconds = {"ckcupy": ours, peer: ours * ratio}
        benchmark.extra_info.update(microseconds=microseconds, ratio=ratio, bar=bar, cases=results)
        report(f"{whole}; least {_verdict(ratios.min(), least)}, at {list(results)[ratios.argmin()]}")

    return run


def pytest_terminal_summary(terminalreporter):
    if lines:
        terminalreporter.section(f"fastest peer / ckcupy, and microseconds, on {current_target().title}")
        terminalreporter.write_line("\n".join(lines))


def _first(result):
    """Of a pair of values and indices."""
    return result[0] if isinstance(result, tuple) else result


def _error(result, expected):
    difference = as_float64(result).reshape(expected.shape) - expected
    return float(cupy.sqrt((abs(difference) ** 2).sum() / (abs(expected) ** 2).sum()))
