"""The emulator catches the faults that a GPU hides."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.current import current_target
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import Tensor
from tests.support import finish, start_python


def run(emulator, body, blocks=1, *, waits=True, cluster=1, first=0):
    """Runs 128 threads, numbered `t`, on `float shared[128]` and on `float out[128]`, which starts with `first`."""
    code = f"""struct Params {{ float* out; }};
        void run(const Params& params) {{
          float *out = params.out, *shared = (float*)shared_memory<512>();
          const int t = thread_index();
          {"grid_dependency_wait();" if waits else ""}
          {body}
        }}"""
    headers = ["core/memory.h", *(["arch/hopper.h"] if cluster > 1 else [])]
    program = Program("probe", "core/memory.h", 128, {}, headers, [code], cluster=cluster)
    out = np.array([first] + [0] * 127, "f4")
    launcher = emulator.load(
        Launch(program, blocks, 512, {"out": Address(0)}), [Tensor.packed("out", 0, out.dtype, (128,))], {}
    )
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


def test_a_global_access_must_follow_the_wait_for_the_previous_grid(emulator):
    with pytest.raises(ck.EmulationError, match="before the wait for the previous grid"):
        run(emulator, "store_global(out + t, 1.f);", waits=False)


def test_parameters_in_the_wrong_order_do_not_compile(emulator):
    code = "struct Params { i64 rows, columns; }; void run(const Params&) {}"
    right, program = (Program(entry, "core/memory.h", 64, {}, code=[code]) for entry in ("right", "wrong"))
    emulator.load(Launch(right, 1, 0, {"rows": 1, "columns": 2}), [], {})
    with pytest.raises(ck.CompileError, match=r"static.assert.*columns"):
        emulator.load(Launch(program, 1, 0, {"columns": 2, "rows": 1}), [], {})


# `out[0]` chooses the fault, so that one kernel has them all.
CLUSTER_FAULTS = """
    Mbarrier& barrier = *(Mbarrier*)shared;
    const int fault = out[0], rank = block_index();
    if (t == 0 && fault != 1) barrier.init(fault == 2 ? 2 : 1);
    cluster_sync();
    if (t == 0 && (fault != 3 || rank == 0)) barrier.arrive_remote(1 - rank);
    if (fault != 3 || rank == 1) barrier.wait(0);
    if (fault == 3 && rank == 1 && t == 0) barrier.arrive_remote(0);
    if (fault == 4) order_barrier_wait(1);
    if (fault != 3) cluster_sync();
    out[1 + rank] = 1;"""


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "mbarrier that is not initialised"),
        (2, "deadlock.*waits for an mbarrier"),
        (3, "a block that has exited"),
        (4, "deadlock.*waits for a named barrier"),
    ],
)
def test_faults_of_a_cluster_are_errors(fault, message):
    with ck.emulate("sm_90"):
        assert run(current_target(), CLUSTER_FAULTS, blocks=2, cluster=2)[:3].tolist() == [0, 1, 1]
        with pytest.raises(ck.EmulationError, match=message):
            run(current_target(), CLUSTER_FAULTS, blocks=2, cluster=2, first=fault)
