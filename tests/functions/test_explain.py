import numpy as np
import pytest

import ckcupy as ck
from tests.support import Layout, Placed, check_matmul, place, sample


def test_names_an_instance_that_runs_and_runs_nothing(target):
    a, b, out = sample((40, 32)), sample((32, 48)), Placed.blank((40, 48), np.float16)
    explanation = ck.explain(ck.matmul, place(a), place(b), out.array)
    assert out.is_blank()
    assert explanation.instance in [op.name for op in ck.DeviceGemm.instances() + ck.DeviceGemmStreamK.instances()]
    check_matmul(a, b, instance=explanation.instance)


def test_says_why_faster_instances_declined(either):
    a = place(sample((512, 512), np.int16))
    assert "mma" in str(ck.explain(ck.matmul, a, a))
    assert "no matrix instruction that accumulates int16" in str(ck.explain(ck.matmul, a, a))


def test_says_what_is_copied_and_what_is_split(either):
    a = sample((2048, 2048))
    assert "copied" not in str(ck.explain(ck.matmul, place(a), place(a).T))
    assert "b is first copied" in str(ck.explain(ck.matmul, place(a), place(a, Layout(offset=1))))
    long = place(sample((64, 65536)))
    assert "cut along K" in str(ck.explain(ck.matmul, long, long.T))


def test_takes_only_our_functions():
    with pytest.raises(TypeError, match="pass one of ckcupy's functions"):
        ck.explain(np.matmul, 1, 2)
