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


SIGNALS, IMAGES = "1 2 2 8 8  3 9 2 1 1 0", "2 2 2 8 4  3 2  7 5  2 1  1 2  1 0  0 2"
VOLUMES = "3 1 2 8 8  2 2 3  4 5 6  1 2 1  1 1 1  0 1 1  1 0 1"


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "line",
    [
        f"grouped_conv_bwd_weight 2 0 1 2 0 1 {IMAGES} -1",
        f"grouped_conv_fwd 1 3 0 1 2 0 1 {VOLUMES}",
        f"grouped_conv_fwd 3 0 1 1 1 0 1 {SIGNALS}",
        f"grouped_conv_bwd_data 0 2 1 2 0 1 {IMAGES} 0",
        f"grouped_conv_bwd_data 1 1 1 2 0 1 {VOLUMES} 2",
        f"grouped_conv_bwd_weight 1 2 1 2 0 1 {SIGNALS} 2",
    ],
)
def test_the_grouped_commands_verify_every_instance(lean, capsys, line):
    output = run(capsys, line)
    lines = PERF.findall(output)
    assert output.count("max_diff") == len(lines) > 1
    assert all(("kbatch2" in each[3]) == line.endswith(" 2") for each in lines)
    assert len(BEST.findall(output)) == 1


def test_all_splits_are_listed_and_one_can_be_run(lean, capsys):
    line = f"grouped_conv_bwd_weight 1 2 1 2 0 1 {IMAGES} all"
    names = [text.split()[1] for text in run(capsys, f"{line} --list-instances").splitlines() if text[0] == "["]
    assert {name.rpartition("kbatch")[2] for name in names} == {"1", "2", "4", "8", "16", "32"}
    assert [each[3] for each in PERF.findall(run(capsys, f"{line} --instance 2"))] == [names[2]]
    assert "see --list-instances" in run(capsys, f"{line} --instance {len(names)}", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"grouped_conv_fwd 4 1 0 1 1 0 1 {IMAGES}", "4 stands for f8, which ckcupy lacks; it takes 0: f32"),
        (f"grouped_conv_bwd_data 3 1 1 1 0 1 {IMAGES} 0", "3 stands for TF32"),
        (f"grouped_conv_bwd_weight 9 1 1 1 0 1 {IMAGES} 0", "9 has no meaning"),
        (f"grouped_conv_bwd_weight 1 1 1 1 0 1 {IMAGES}", "ndim is 2, and 11 sizes follow C; give 2 each for filter"),
    ],
)
def test_other_types_and_forms_are_refused_by_name(emulator, capsys, line, message):
    assert message in run(capsys, line, status=2)
