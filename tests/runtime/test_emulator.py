"""The emulator catches the faults that a GPU hides."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.launch import Address, Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import Tensor
from tests.support import finish, start_python


def run(emulator, body, blocks=1, *, waits=True):
    """Runs 128 threads on `float out[128]`, with `float shared[128]` and the thread's number `t`."""
    code = f"""struct Params {{ float* out; }};
        void run(const Params& params) {{
          float *out = params.out, *shared = (float*)shared_memory<512>();
          const int t = thread_index();
          {"grid_dependency_wait();" if waits else ""}
          {body}
        }}"""
    program = Program("probe", "core/memory.h", 128, {}, headers=["core/memory.h"], code=[code])
    out = np.zeros(128, "f4")
    launcher = emulator.load(Launch(program, blocks, 512, (Address(0),)), [Tensor.packed("out", 0, out.dtype, (128,))])
    launcher([emulator.address(out)])
    return out


def test_a_missing_barrier_shows(emulator):
    assert run(emulator, "shared[t] = t; sync_block(); out[t] = shared[127 - t];").tolist() == list(range(128))[::-1]
    assert np.isnan(run(emulator, "shared[t] = t; out[t] = shared[127 - t];")).sum() == 64


def test_blocks_run_last_to_first(emulator):
    assert run(emulator, "if (t == 0) out[0] = out[0] * 10 + block_index() + 1;", blocks=3)[0] == 321


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (t < 64) sync_block();", "not all waves reach"),
        ("if (t % 2) sync_block();", "not all lanes reach"),
        ("store_global(out + t + 1, 1.f);", "outside the call's arrays"),
        ("if (t == 1) load_global<Bits<16>>(out + t);", "misaligned"),
    ],
)
def test_undefined_behaviour_is_an_error(emulator, body, message):
    with pytest.raises(ck.EmulationError, match=message):
        run(emulator, body)


def test_a_kernel_that_does_not_compile_gives_the_log(emulator):
    with pytest.raises(ck.CompileError, match="nonsense"):
        run(emulator, "nonsense;")


INTERRUPTED = """
import signal, threading, ckcupy.runtime.current
from tests.runtime.test_emulator import run
emulator, endless = ckcupy.runtime.current.current_target(), "while (load_global<float>(out) == 0) sync_block();"
run(emulator, endless, blocks=0)  # only compiles it
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
try:
    run(emulator, endless)
except KeyboardInterrupt:
    print(run(emulator, "out[t] = t;").sum())
"""


def test_ctrl_c_stops_a_kernel_that_never_ends_and_the_next_one_runs(emulator):
    assert finish(start_python("-c", INTERRUPTED))[0] == "8128.0\n"
