import pytest

from tests.cli.support import BEST, PERF, run


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "head",
    [
        "conv_fwd 3 0 0 0 1 1",
        "conv_fwd_bias_relu 0 1 1 1 1 2",
        "conv_fwd_bias_relu_add 0 1 0 0 1 2",
        "conv_fwd_bias_relu_atomic_add 1 1 1 1 1 1",
        "conv_bwd 0 0 1 1 1 2",
    ],
)
def test_every_instance_is_verified(lean, capsys, head):
    output = run(capsys, f"{head} 0 2  2 16 8 3 2 9 7 2 1 1 2 1 0 1 2")
    lines = PERF.findall(output)
    assert output.count("max_diff") == len(lines) > 2
    assert all(("atomic" in line[3]) == ("atomic" in head) for line in lines)
    [(milliseconds, tflops, _, _)] = BEST.findall(output)
    assert float(tflops) == pytest.approx(2 * 2 * 16 * 8 * 3 * 2 * 5 * 7 / 1e9 / float(milliseconds), 1e-4)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [("1 8 8 5 5 3 3 1 1 1 1 0 0 0 0", "the window spans 5 rows"), ("1 8 8 1 1 3 3 0 1 1 1 0 0 0 0", "argument Sy")],
)
def test_bad_arguments(emulator, capsys, sizes, message):
    assert message in run(capsys, f"conv_fwd 1 1 1 1 1 1 0 1 {sizes}", status=2)
