"""ckProfiler's eleven operations, run as a script would run them: a process each, and its output parsed."""

import re

import pytest

from tests.cli.support import NUMBER, PERF
from tests.support import finish, start_python

GEMM, CONV = "1 1 0 1 48 40 64 -1 -1 -1", "1 1 1 1 1 1 0 1 2 16 8 3 3 7 7 2 2 1 1 1 1 1 1"
GEMM_FLOP, CONV_FLOP = 2 * 48 * 40 * 64, 2 * 2 * 16 * 8 * 3 * 3 * 4 * 4
LINES = {
    f"gemm 0 1 {GEMM}": GEMM_FLOP,
    f"gemm_bias_2d 0 1 {GEMM} 0.5 0.5": GEMM_FLOP,
    f"gemm_bias_relu 0 1 {GEMM}": GEMM_FLOP,
    f"gemm_bias_relu_add 0 1 {GEMM} -1": GEMM_FLOP,
    f"batched_gemm 0 1 {GEMM} 3": 3 * GEMM_FLOP,
    f"conv_fwd {CONV}": CONV_FLOP,
    f"conv_fwd_bias_relu {CONV}": CONV_FLOP,
    f"conv_fwd_bias_relu_add {CONV}": CONV_FLOP,
    f"conv_fwd_bias_relu_atomic_add {CONV}": CONV_FLOP,
    f"conv_bwd {CONV}": CONV_FLOP,
    "reduce -D 8,4,28,82 -R 0 -O 7 -v 1 1 1": 0,
}
BEST = re.compile(rf"^Best Perf: {NUMBER} ms, (?:{NUMBER} TFlops, )?{NUMBER} GB/s", re.MULTILINE)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("line", LINES, ids=lambda line: line.split()[0])
def test_a_script_finds_the_best_time(lean, line):
    output, messages = finish(start_python("-m", "ckcupy", *line.split()))
    times = [float(found[0]) for found in PERF.findall(output)]
    [(milliseconds, tflops, gb_per_s)] = BEST.findall(output)
    assert messages == ""
    assert output.count("max_diff: ") == len(times)
    assert float(milliseconds) == min(times) > 0
    assert float(gb_per_s) > 0
    assert float(tflops or 0) * float(milliseconds) * 1e9 == pytest.approx(LINES[line], 1e-4)
