from xml.etree import ElementTree

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.launch import Launch
from tests.support import COLUMNS, PACKED, Layout, Placed, assert_equal, place, sample

TUNINGS = [
    {},
    {"warp_id": 1, "vector": (2, 4)},
    {"block_waves": (1, 4), "block_tile": (32, 64), "wave_tile": (16, 16), "vector": (1, 2), "warp_id": 1},
]


@pytest.mark.parametrize("layout", [PACKED, Layout(pitch=16), COLUMNS], ids=["packed", "padded", "columns"])
@pytest.mark.parametrize("tuning", TUNINGS, ids=range(len(TUNINGS)))
def test_copies_tails_too(target, tuning, layout):
    x, out = sample((131, 70)), Placed.blank((131, 70), "f2", layout)
    ck.DeviceTileCopy(**tuning).run(ck.DeviceTileCopy.make_argument(place(x, layout), out.array))
    assert_equal(out.get(), x)


@pytest.mark.parametrize("chip", ["gfx90a", "sm_80"])
@pytest.mark.parametrize("tuning", TUNINGS, ids=range(len(TUNINGS)))
def test_the_distribution_is_what_the_kernel_does(chip, tuning, monkeypatch):
    """The kernel is made to stamp each element with who moves it."""
    source, read = Launch.source, "read_vector(params, top + at.row, left + at.column)"
    stamp = "repeat<VECTOR_N>(Element(thread_index() * 1000 + access))"
    monkeypatch.setattr(Launch, "source", lambda *arguments: source(*arguments).replace(read, stamp))
    with ck.emulate(chip):
        op, lanes = ck.DeviceTileCopy(**tuning), 64 if chip == "gfx90a" else 32
        x, out, shown = np.zeros(op.block_tile, "u4"), np.zeros(op.block_tile, "u4"), op.distribution()
        op.run(op.make_argument(x, out))
    assert_equal(out, (shown.wave * lanes + shown.lane) * 1000 + shown.access)


def test_composable_kernels_own_distribution():
    shown = ck.DeviceTileCopy(warp_id=1).distribution(lanes=64)
    assert [line.split()[1::4] for line in str(shown).splitlines()[2:5]] == [["1:0", "1:1"]] * 2 + [["1:2", "1:3"]]
    assert len(ElementTree.fromstring(shown.svg())) == 2 * 64 * 8


@pytest.mark.parametrize(
    ("tuning", "reason"),
    [
        ({"warp_id": 2}, "groups are 0 and 1"),
        ({"block_waves": (2, 2)}, "1 and an even number"),
        ({"block_tile": (96, 8)}, "no multiple of"),
        ({"vector": (1, 3)}, "vector must be"),
        ({"wave_tile": (16, 8)}, "32 lanes cannot share"),
        ({"block_tile": (1024, 64)}, "shared memory"),
    ],
)
def test_impossible_shapes_are_declined(emulator, tuning, reason):
    op = ck.DeviceTileCopy(**tuning)
    assert reason in op.is_supported_argument(op.make_argument(sample((8, 8)), sample((8, 8)))).reason
