"""Fixtures that say where a test runs, and the choice of which tests do.

With no GPU, the tests that need one are left out. `pytest` then runs every kind of check on a sample of its cases,
because most of the time goes to compiling emulated kernels. `pytest --full` runs all the cases, as a machine with a GPU
always does.
"""

import collections
import os
import sys
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

import ckcupy as ck
from ckcupy.functions import store as winners
from ckcupy.functions.dispatch import forget_choices
from ckcupy.runtime import current
from ckcupy.runtime.cache import cached_kernels
from ckcupy.runtime.chips import KNOWN_CHIPS
from ckcupy.runtime.current import current_target
from ckcupy.runtime.emulator import Emulator
from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
os.environ.pop("CKCUPY_EMULATE", None)
os.environ["CKCUPY_TUNED"] = "0"  # the user's own winners are no part of a test, or of a benchmark
if sys.platform == "linux":  # most emulated kernels run for less time than they compile
    os.environ.setdefault("CXXFLAGS", "-Og -nostdlib -pipe")

SMALL_HOPPER = Emulator(replace(KNOWN_CHIPS["sm_90"], compute_units=6))
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every case, and not a sample")
    parser.addoption("--sweep-seed", type=int, default=0, help="the seed of the benchmarks' random problems")


def pytest_configure(config):
    support.runs_every_case = config.getoption("full") or support.gpu_chip() is not None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases_so_far = collections.Counter()

    def is_wanted(item):
        if item.get_closest_marker("gpu") and not support.gpu_chip():
            return False
        if support.runs_every_case:
            return True
        cases_so_far[item.function] += 1
        sampled = item.get_closest_marker("sampled")
        return not item.get_closest_marker("full") and (
            not sampled or cases_so_far[item.function] % sampled.args[0] == 1
        )

    items[:] = filter(is_wanted, items)


def enter(name):
    if name != "gpu":
        with ck.emulate(name):
            yield current_target()
        return
    yield (target := current_target())
    target.xp.cuda.Device().synchronize()
    target.xp.get_default_memory_pool().free_all_blocks()


@pytest.fixture(params=["gfx90a", "sm_80", GPU])
def target(request):
    """Both wave sizes and both makers' matrix instructions on the emulator, and the GPU."""
    yield from enter(request.param)


@pytest.fixture(params=["gfx90a", GPU])
def either(request):
    """The emulator and the GPU, for what does not depend on the chip."""
    yield from enter(request.param)


@pytest.fixture(params=["gfx1010", GPU])
def lean(request):
    """As `either`, for what compiles every instance: this chip has the fewest."""
    yield from enter(request.param)


@pytest.fixture
def emulator():
    yield from enter("gfx90a")


@pytest.fixture(params=[GPU])
def gpu(request):
    yield from enter(request.param)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The folder of an empty tuning store. The kernels that are compiled already stay at hand."""
    for kernel in cached_kernels():
        (tmp_path / kernel.name).symlink_to(kernel)
    monkeypatch.setenv("CKCUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("CKCUPY_TUNED")
    forget_choices()
    yield winners.store_folder()
    forget_choices()


@pytest.fixture(params=["sm_90", GPU])
def hopper(request, monkeypatch):
    """Hopper's kernels, on such a GPU, and on an emulated one so small that each block takes several tiles."""
    monkeypatch.setitem(current._targets, "sm_90", SMALL_HOPPER)
    for target in enter(request.param):
        if target.chip.sm != 90:
            pytest.skip("no Hopper GPU")
        yield target


@pytest.fixture
def as_if_large(monkeypatch):
    """Gives small problems the kernels of large ones, which are specialised to more alignments and lengths."""
    for module in "gemm.problem", "row_kernel":
        monkeypatch.setattr(f"ckcupy.ops.{module}.SMALL_WORK", 0)
    support.forget_shapes()
    yield
    support.forget_shapes()


@pytest.fixture(params=["gfx90a", "sm_90", GPU])
def both_kernels(request, monkeypatch):
    """The portable kernels and Hopper's on the emulator, and the GPU."""
    monkeypatch.setitem(current._targets, "sm_90", SMALL_HOPPER)
    yield from enter(request.param)
