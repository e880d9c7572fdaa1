"""Choosing a target, moving arrays, and timing."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16
from tests.support import ar, assert_equal, check_matmul, finish, sample, start_python


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.int8])
def test_there_and_back(either, dtype):
    array = ck.asarray(ar(2, 3, dtype=dtype))
    assert isinstance(array, either.xp.ndarray)
    assert ck.asnumpy(array).dtype == dtype
    assert_equal(array, ar(2, 3))


def test_emulation_nests():
    with ck.emulate():
        with ck.emulate("sm_80"):
            assert current_target().chip.lanes == 32
        assert current_target().chip.name == "gfx90a"


@pytest.mark.parametrize("chip", ["gfx1010", "gfx803", "sm_61"])
def test_a_chip_with_no_known_matrix_instruction_gets_the_plain_kernel(chip):
    with ck.emulate(chip):
        assert {op.method for op in ck.DeviceGemm.instances()} == {"fma", "direct"}
        check_matmul(sample((40, 50)), sample((50, 60)))


def test_a_name_that_is_no_chip_is_refused():
    with pytest.raises(ValueError, match=r"chip is 'mi250'.*gfx90a"), ck.emulate("mi250"):
        pass


def test_import_needs_no_cupy_and_its_absence_is_explained(emulator):
    script = "import sys; sys.modules['cupy'] = None; import ckcupy; ckcupy.asarray([1])"
    messages = finish(start_python("-c", script, CKCUPY_EMULATE=""), status=1)[1]
    assert "SetupError: CuPy cannot be imported; install ckcupy with the extra" in messages


def test_a_cupy_that_does_not_load_gives_its_reason(emulator, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libamdhip64.so.5: undefined symbol')")
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import ckcupy; ckcupy.asarray([1])"
    message = finish(start_python("-c", script, CKCUPY_EMULATE=""), status=1)[1].splitlines()[-1]
    assert all(text in message for text in ("SetupError", "undefined symbol", "ROCm 5.0 alone", "amd-cupy"))


@pytest.mark.parametrize("flush_cache", [False, True])
def test_time_repeats_as_told(either, flush_cache):
    calls = []
    config = ck.StreamConfig(warmup=2, repeat=3, flush_cache=flush_cache)
    assert ck.time(lambda x, y: calls.append((x, y)), 1, y=2, config=config) >= 0
    assert calls == [(1, 2)] * 5


def test_launch_and_time_kernel_calls_its_hook_before_each_launch(gpu):
    kernel = gpu.xp.RawKernel('extern "C" __global__ void add(int* x) { x[threadIdx.x] += 1; }', "add")
    x = ck.asarray(np.zeros(4, "i4"))
    assert ck.launch_and_time_kernel(ck.StreamConfig(), kernel, 1, 4, 0, (x,)) == 0.0
    timed = ck.StreamConfig(time_kernel=True, warmup=2, repeat=3)
    assert ck.launch_and_time_kernel(timed, kernel, (1,), (4,), 0, (x,)) > 0
    assert_equal(x, 6)
    ck.launch_and_time_kernel(timed, kernel, 1, 4, 0, (x,), preprocess=lambda: x.data.memset_async(0, x.nbytes))
    assert_equal(x, 1)


def test_stream_config_is_checked():
    with pytest.raises(ValueError, match="repeat is 0"):
        ck.StreamConfig(repeat=0)
    with pytest.raises(TypeError, match="stream is True"):
        ck.StreamConfig(True)
