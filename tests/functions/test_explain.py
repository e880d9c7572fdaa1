import numpy as np
import pytest

import ckcupy as ck
from tests.support import Layout, Placed, check_matmul, place, sample


def test_names_an_instance_that_runs_and_runs_nothing(target):
    a, b, out = sample((40, 32)), sample((32, 48)), Placed.blank((40, 48), np.float16)
    explanation = ck.explain(ck.matmul, place(a), place(b), out.array)
    assert out.is_blank()
    assert explanation.instance in [op.name for op in ck.DeviceGemm.instances()]
    check_matmul(a, b, instance=explanation.instance)


def test_says_why_faster_instances_declined(either):
    a = place(sample((512, 512), np.float32))
    assert "mma" in str(ck.explain(ck.matmul, a, a))
    assert "declined: it sums" in str(ck.explain(ck.matmul, a, a))


def test_says_what_keeps_hopper_from_its_kernel(hopper):
    a = sample((512, 512))
    assert "mma" not in ck.explain(ck.matmul, place(a), place(a)).instance
    assert "b starts on a multiple of 2 bytes" in str(ck.explain(ck.matmul, place(a), place(a, Layout(offset=1))))


def test_takes_only_our_functions():
    with pytest.raises(TypeError, match="pass one of ckcupy's functions"):
        ck.explain(np.matmul, 1, 2)
