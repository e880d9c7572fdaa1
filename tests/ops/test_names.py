import pickle
from pathlib import Path

import pytest

import ckcupy as ck
from ckcupy.runtime.chips import KNOWN_CHIPS

OPERATIONS = [getattr(ck, name) for name in ck.__all__ if name.startswith("Device")]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_names_rebuild_their_instances(operation):
    for chip in KNOWN_CHIPS.values():
        instances = list(operation.instances_for(chip))
        assert len(set(instances)) == len(instances) > 0
        assert (
            [operation.named(op.name, chip) for op in instances] == pickle.loads(pickle.dumps(instances)) == instances
        )


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_unknown_name_lists_the_nearest(operation):
    chip = KNOWN_CHIPS["gfx90a"]
    name = operation.instances_for(chip)[-1].name
    for wrong in (name + "s", name.lower(), name.replace("_", "_x", 1) if "_" in name else f"{name}_x"):
        with pytest.raises(ValueError, match=f"instance is '{wrong}'.*the nearest are .*{name}"):
            operation.named(wrong, chip)


def test_pickles_of_the_released_version_still_load():
    *instances, built_in, bound, own = pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())
    assert instances[:2] == [
        ck.DeviceGemm(tile=(64, 64, 32), k_batch=2),
        ck.DeviceGemmStreamK(method="pingpong", cluster=2),
    ]
    assert all(op.name == op.retuned().name for op in instances)
    assert built_in is ck.epilogues.bias_relu
    assert (bound.evaluate(5, *bound.operands), own().evaluate(0)) == (13, 0)
    assert pickle.loads(pickle.dumps(instances)) == instances
