import re

import numpy as np
import pytest

from tests.cli.support import BEST, run


def logged(output, name):
    return np.array(re.search(rf"^{name}: (.*)$", output, re.MULTILINE)[1].split(","), float)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "line",
    [
        "contraction_bilinear 2 0 2 1 1 1 0 1 0.5 2 3 8 2 8 4 4",
        "contraction_scale 1 1 2 2 1 2 0 1 -2 3 5 2 7 4 3",
        "contraction_scale 0 0 6 3 1 1 0 0 1 2 1 2 1 2 3 1 2 2 2 1 1 3 2 1 1 2 2",
    ],
)
def test_types_layouts_and_ranks(lean, capsys, line):
    output = run(capsys, line)
    assert BEST.search(output)
    assert "WRONG" not in output


def test_given_strides(lean, capsys):
    strides = "1 2 6 24  40 10 5 1  0 0 3 1  1 2 6 12"
    output = run(capsys, f"contraction_bilinear 0 0 2 0 1 1 1 0 2 3  2 3 2 3 2 4  {strides}")
    a, b = logged(output, "A").reshape(6, 8), logged(output, "B").reshape(6, 8)
    assert (logged(output, "E") == 2 * (a @ b.T).ravel() + 3 * logged(output, "D")).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("contraction_scale 0 2 2 0 1 1 0 0 1 2 2 2 2 2 2", "compute is f16, but f32 is multiplied in its own type"),
        ("contraction_scale 0 0 2 0 1 1 0 0 1 2 2 2 2 2", "give 6 positive lengths"),
        ("contraction_bilinear 0 0 1 0 1 1 0 0 1 1 2 2 2 2 1", "either no strides or 2 for each of A, B, D, E"),
        ("contraction_scale 0 0 1 0 1 1 0 0 1 2 2 2 2 1 2 1 0 1", "some of its elements share memory"),
    ],
)
def test_bad_arguments(either, capsys, line, message):
    assert message in run(capsys, line, status=2)
