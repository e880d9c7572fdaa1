"""Fixtures that say where a test runs. `pytest -m gpu` runs the GPU's share alone."""

import os

import pytest
from hypothesis import HealthCheck, settings

import ckcupy as ck
from ckcupy.functions import store as winners
from ckcupy.functions.dispatch import forget_choices
from ckcupy.runtime.cache import cached_kernels
from ckcupy.runtime.current import current_target

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
os.environ.pop("CKCUPY_EMULATE", None)
os.environ["CKCUPY_TUNED"] = "0"  # the user's own winners are no part of a test, or of a benchmark

GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def enter(name):
    if name != "gpu":
        with ck.emulate(name):
            yield current_target()
        return
    try:
        target = current_target()
    except ck.SetupError:
        pytest.skip("no GPU")
    yield target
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


@pytest.fixture(params=["gfx1030", GPU])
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
def hopper(request):
    """Hopper's kernels, on the emulator and on such a GPU."""
    for target in enter(request.param):
        if target.chip.sm != 90:
            pytest.skip("no Hopper GPU")
        yield target
