"""The records' lane layouts, against sources that share nothing with them."""

import json
import os
from pathlib import Path

import pytest

from ckcupy.ops.gemm.instructions import MFMA_16X16X16, MMA_16X8X16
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
        "D": held(instruction, instruction.sum_row, instruction.sum_column, instruction.sum_count),
    }


@pytest.mark.parametrize("instruction", [MFMA_16X16X16, MMA_16X8X16], ids=["mfma", "mma.sync"])
def test_every_element_is_held_once(instruction):
    m, n, k = instruction.m, instruction.n, instruction.k
    for table, (rows, columns) in zip(tables(instruction).values(), [(m, k), (k, n), (m, n)], strict=True):
        assert sorted(slot for lane in table for slot in lane) == [[i, j] for i in range(rows) for j in range(columns)]


@pytest.mark.skipif(not AMD_LAYOUTS.exists(), reason="set AMD_MATRIX_LAYOUTS to the calculator's tables")
@pytest.mark.parametrize(
    ("family", "mnemonic"),
    [
        ("cdna2", "v_mfma_f32_16x16x16f16"),
        ("cdna2", "v_mfma_f32_16x16x16bf16_1k"),
        ("cdna3", "v_mfma_f32_16x16x16_f16"),
        ("cdna3", "v_mfma_f32_16x16x16_bf16"),
    ],
)
def test_mfma_is_as_amd_says(family, mnemonic):
    amd = json.loads(AMD_LAYOUTS.read_text(encoding="utf-8"))
    entry = amd["instructions"][family][mnemonic]
    assert tables(MFMA_16X16X16) == {name: amd["layouts"][entry[name]]["lanes"] for name in "ABD"}
