"""Generated programs give what they give undecorated, and leave the same in their arguments."""

import numpy as np
import pytest

import ckcupy as ck
from tests.fusion.programs import Program

pytestmark = pytest.mark.skipif(np.__version__ < "2", reason="the reference needs NumPy 2's promotion")


def check(program):
    (host, on_host), (arrays, arguments) = program.arguments(), program.arguments(lambda x: ck.asarray(x.copy()))
    expected, results = program.function(*on_host), ck.fuse(program.function)(*arguments)
    for result, wanted in zip([*results, *arrays], [*expected, *host], strict=True):
        np.testing.assert_array_equal(ck.asnumpy(result), np.asarray(wanted), str(program), strict=True)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(30))
def test_a_program(either, seed):
    check(Program(seed, statements=8))


@pytest.mark.parametrize("first_seed", range(1000, 1400, 25))
def test_long_programs(gpu, first_seed):
    for seed in range(first_seed, first_seed + 25):
        check(Program(seed, statements=16))
