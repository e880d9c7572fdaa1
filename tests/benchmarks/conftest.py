"""The `race` fixture, and the table that a run ends with."""

import pytest

cupy = pytest.importorskip("cupy")

from tests.benchmarks.peers import as_float64  # noqa: E402
from tests.benchmarks.racing import ROUNDS, Race  # noqa: E402

TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5, "float64": 1e-13}  # norm-wise; integers are exact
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


@pytest.fixture
def report(request):
    return lambda text: lines.append(f"{request.node.name.removeprefix('test_')}: {text}")


@pytest.fixture
def race(benchmark, report):
    """Checks ckcupy's result on the first set of inputs, then times it against the peers, and returns the ratio."""

    def run(ours, peers, *, expected, bar=None, unchecked=()):
        peers = {name: peer for name, peer in peers.items() if peer}
        result = ours.calls[0]()
        assert _error(result, expected) <= TOLERANCES.get(result.dtype.name, 0)
        for name in peers.keys() - set(unchecked):
            assert _error(peers[name].calls[0](), expected) <= PEER_TOLERANCE, name

        rounds = Race({"ckcupy": ours, **peers})

        def one_round():
            Clock.seconds += rounds.round()

        benchmark.pedantic(one_round, rounds=ROUNDS)
        times = {name: contender.median for name, contender in rounds.contenders.items()}
        ratio = min(peer.median for peer in peers.values()) / ours.median
        benchmark.extra_info.update(microseconds=times, ratio=ratio, bar=bar)
        verdict = "" if bar is None else f" (bar {bar}{'' if ratio >= bar else ', MISSED'})"
        report(f"ratio {ratio:.3f}{verdict}; " + ", ".join(f"{name} {time:.1f}" for name, time in times.items()))
        return ratio

    yield run
    cupy.get_default_memory_pool().free_all_blocks()


def pytest_terminal_summary(terminalreporter):
    if lines:
        card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        terminalreporter.section(f"fastest peer / ckcupy, and microseconds, on {card}")
        terminalreporter.write_line("\n".join(lines))


def _error(result, expected):
    difference = as_float64(result).reshape(expected.shape) - expected
    return float(cupy.sqrt((difference * difference).sum() / (expected * expected).sum()))
