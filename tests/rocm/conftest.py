import os

import pytest

from ckcupy.runtime.chips import named_chip
from tests.rocm.runtime import Runtime

if "STAND_IN_LIBRARY" not in os.environ:
    pytest.exit("run these tests with `python -m tests.rocm`, in an environment that has a cupy-rocm wheel")

_runtime = Runtime(
    os.environ["STAND_IN_LIBRARY"], named_chip(os.environ["STAND_IN_CHIP"]), os.environ["STAND_IN_HIPRTC"] or None
)
del os.environ["LD_LIBRARY_PATH"]  # this process has read it, and hipRTC's must find the real runtime


@pytest.fixture
def runtime():
    _runtime.launched.clear()
    return _runtime
