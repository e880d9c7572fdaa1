"""The records' lane layouts, against sources that share nothing with them."""

import json
import os
from pathlib import Path

import pytest

from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.runtime.chips import KNOWN_CHIPS
from tests.support import ROOT

# The output of AMD's matrix instruction calculator, which is not part of this repository.
AMD_LAYOUTS = Path(os.environ.get("AMD_MATRIX_LAYOUTS", ROOT.parent / "shared/data/amd_matrix_layouts.json"))


def held(instruction, row, column, count):
    slots = [[{"lane": lane, "i": i} for i in range(count)] for lane in range(instruction.lanes)]
    return [[[eval(row, slot), eval(column, slot)] for slot in lane] for lane in slots]


def tables(instruction):
    a, b = instruction.a, instruction.b
    return {
        "A": held(instruction, a.row, a.k, a.elements),
        "B": held(instruction, b.k, b.row, b.elements),
        "D": held(instruction, instruction.acc_row, instruction.acc_column, instruction.acc_count),
    }


@pytest.mark.parametrize("chip", KNOWN_CHIPS.values(), ids=KNOWN_CHIPS)
def test_every_element_is_held_equally_often(chip):
    for instruction in matrix_instructions(chip).values():
        m, n, k = instruction.m, instruction.n, instruction.k
        for table, (rows, columns) in zip(tables(instruction).values(), [(m, k), (k, n), (m, n)], strict=True):
            slots = sorted(slot for lane in table for slot in lane)
            assert slots[:: len(slots) // (rows * columns)] == [[i, j] for i in range(rows) for j in range(columns)]


@pytest.mark.skipif(not AMD_LAYOUTS.exists(), reason="set AMD_MATRIX_LAYOUTS to the calculator's tables")
@pytest.mark.parametrize("chip", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_layouts_are_as_amd_says(chip):
    """The calculator does not know gfx950, which has gfx942's instructions. Mnemonics differ a little from builtins."""
    amd = json.loads(AMD_LAYOUTS.read_text(encoding="utf-8"))
    [family] = [name for name, chips in amd["families"].items() if chip.replace("950", "942") in chips]
    entries = {mnemonic.replace("_", ""): entry for mnemonic, entry in amd["instructions"][family].items()}
    for instruction in matrix_instructions(KNOWN_CHIPS[chip]).values():
        name = "v" + instruction.name.partition("_w32")[0].replace("_", "")
        entry = entries.get(name) or entries[name.removesuffix("1k")]
        assert tables(instruction) == {side: amd["layouts"][entry[side]]["lanes"] for side in "ABD"}
