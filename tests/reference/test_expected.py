"""The verifier passes right answers, and fails answers that are only a little wrong."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy import reference
from tests.support import sample

A, B, BIAS = sample((20, 500)), sample((500, 30)), sample(30)


def test_passes_float32_sums():
    assert reference.gemm.matmul(A, B, "f4").compare(A.astype("f4") @ B.astype("f4")).wrong == 0


def test_fails_a_missing_term_and_float16_sums():
    expected = reference.gemm.matmul(A, B, "f2")
    assert expected.compare((A[:, 1:].astype("f4") @ B[1:]).astype("f2")).wrong > 400
    assert expected.compare(np.cumsum(A[:, :, None] * B, axis=1, dtype="f2")[:, -1]).wrong > 100


@pytest.mark.parametrize("fault", [np.nan, np.inf, 0.25])
def test_finds_one_wrong_element_behind_a_formula(fault):
    expected = reference.gemm.matmul(A, B, "f2", ck.epilogues.add_add_fastgelu.__wrapped__, [BIAS, BIAS])
    result = expected.value.copy()
    result[3, 4] += fault
    found = expected.compare(result)
    assert (found.wrong, found.position) == (1, (3, 4))


def test_integers_have_no_tolerance():
    a = sample((4, 4), "i4")
    expected = reference.gemm.matmul(a, a, "i4")
    assert (expected.compare(a @ a).wrong, expected.compare(a @ a + 1).wrong) == (0, 16)
