"""Compares the instructions' lane layouts with a source that shares nothing with them.

`amd_layouts.csv` holds the layouts that AMD's Matrix Instruction Calculator 1.3.2 prints
(https://github.com/ROCm/amd_matrix_instruction_calculator). It says what each bit of a lane's number, and of an
element's number within the lane, adds to the position in the matrix, lowest bit first: `r4` adds four rows, `c1` adds
one column, and `-` adds nothing.
"""

import csv
from pathlib import Path

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.ops.gemm.instructions import matrix_instructions, matrix_instructions_for
from ckcupy.runtime.chips import KNOWN_CHIPS
from ckcupy.runtime.dtypes import BF16, F16, I8
from tests.support import COLUMNS, PACKED, check_matmul, sample

FAMILIES = {
    "gfx908": "cdna1",
    "gfx90a": "cdna2",
    "gfx942": "cdna3",
    "gfx1151": "rdna3",
    "gfx1100": "rdna3",
    "gfx1201": "rdna4",
}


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


def positions(bits):
    """Returns the row and column that each number adds, given what each of its bits adds."""
    found = [(0, 0)]
    for bit in bits.split():
        rows, columns = (int(bit[1:]) if bit[0] == axis else 0 for axis in "rc")
        found += [(row + rows, column + columns) for row, column in found]
    return found


def published(entry, side):
    lanes, elements = positions(entry[f"{side} lane"]), positions(entry[f"{side} element"])
    return [[[lane[0] + element[0], lane[1] + element[1]] for element in elements] for lane in lanes]


@pytest.mark.parametrize("chip", FAMILIES)
def test_layouts_are_as_amd_says(chip):
    """The calculator's mnemonics differ from the compiler's builtins in underscores and suffixes."""
    with Path(__file__).with_name("amd_layouts.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if FAMILIES[chip] in row["families"]]
    entries = {row["instruction"].replace("_", ""): row for row in rows}
    assert matrix_instructions(KNOWN_CHIPS[chip])
    for instruction in matrix_instructions(KNOWN_CHIPS[chip]).values():
        name = instruction.name.partition("_w32")[0].replace("_", "")
        entry = entries.get(name) or entries[name.removesuffix("1k")]
        assert tables(instruction) == {side: published(entry, side) for side in "ABD"}


@pytest.mark.parametrize("dtype", [F16, BF16, I8], ids=str)
def test_a_wide_instruction_of_gfx950_is_two_of_gfx942s(dtype):
    """The calculator does not know gfx950. A product is the same in any order of K that A and B share."""
    wide, narrow = map(tables, matrix_instructions_for(KNOWN_CHIPS["gfx950"], (dtype, dtype)))
    assert narrow == tables(matrix_instructions(KNOWN_CHIPS["gfx942"])[dtype, dtype])
    assert wide["D"] == narrow["D"]
    assert [[row for row, _ in lane] for lane in wide["A"]] == [[row for row, _ in lane] * 2 for lane in narrow["A"]]
    assert wide["B"] == [[slot[::-1] for slot in lane] for lane in wide["A"]]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dtype", ["f2", "i1"])
@pytest.mark.parametrize("target", ["gfx1030", "gfx906", "gfx940", "gfx950", "gfx1103", "sm_75"], indirect=True)
def test_a_chips_instruction_is_its_default_and_multiplies(target, dtype):
    a, b = sample((150, 272), dtype), sample((272, 144), dtype)
    assert "_mma_" in ck.explain(ck.matmul, np.empty((2048, 2048), dtype), np.empty((2048, 2048), dtype)).instance
    op = ck.DeviceGemm(method="mma", tile=(64, 64, 128 if dtype == "i1" else 64))
    for layouts in ([PACKED, COLUMNS], [COLUMNS, PACKED]):
        check_matmul(a, b, dtype="i4" if dtype == "i1" else None, layouts=layouts, instance=op)
