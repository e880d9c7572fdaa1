"""Index arithmetic that decides speed, not answers, and that no other test would see go wrong."""

import numpy as np
import pytest

from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.runtime.chips import KNOWN_CHIPS
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import Tensor

BANKS, BANK_BYTES = 32, 4


def tabulate(emulator, header, expressions, count):
    """The values of C++ expressions, for each `i` below `count`."""
    stores = "".join(f"params.table[{row} * {count} + i] = {x};" for row, x in enumerate(expressions))
    loop = f"for (u32 i = 0; i < {count}; ++i) {{ {stores} }}"
    code = f"struct Params {{ u32* table; }};\nvoid run(const Params& params) {{ {loop} }}"
    program = Program("tabulate", header, 64, {}, [header], [code])
    table = np.zeros((len(expressions), count), "u4")
    tensor = Tensor.packed("table", 0, table.dtype, table.shape)
    emulator.load(Launch(program, 1, 0, {"table": Address(0)}), [tensor], {})([emulator.address(table)])
    return table


def worst_conflict(offsets, size):
    """LDS serves neighbouring lanes together, 128 bytes' worth or 32 of them, and a bank gives one word at a time."""
    groups = np.reshape(offsets, (-1, min(32, BANKS * BANK_BYTES // size)))
    words = [{(x + byte) // BANK_BYTES for x in group for byte in range(size)} for group in groups.tolist()]
    return max(np.bincount([word % BANKS for word in group]).max() for group in words)


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942"])
def test_tiles_in_lds_have_no_bank_conflicts(emulator, chip):
    """For each type, with lines of 32 to 128 bytes along K. The same tile with no swizzle shows that they would."""
    rows, cases, expressions = 64, [], []
    for instruction in matrix_instructions(KNOWN_CHIPS[chip]).values():
        size, swizzle = instruction.a.dtype.itemsize, instruction.swizzle(instruction.a, k_major=True)
        for depth in {max(line // size, 2 * instruction.k) for line in (32, 64, 128)}:
            tile = template("SharedTile", instruction.a.dtype, rows, depth, True, *swizzle)
            cases.append((instruction, depth, swizzle.unit))
            expressions.append(f"{tile}::offset(i / {depth}, i % {depth})")
    tables = tabulate(emulator, "tile/shared_tile.h", expressions, rows * 128)
    for (instruction, depth, unit), table in zip(cases, tables, strict=True):
        side, size, offsets = instruction.a, instruction.a.dtype.itemsize, table[: rows * depth].reshape(rows, depth)
        row, k = (eval(x, {"lane": np.arange(64), "i": 0}) for x in (side.row, side.k))
        reads = [offsets[top + row, left + k] for top in range(0, rows, 16) for left in range(0, depth, instruction.k)]
        writes = [offsets[:, first :: 16 // size] for first in range(0, 16 // size, unit // size)]
        assert worst_conflict(reads, side.k_vector * size) == worst_conflict(writes, unit) == 1, (
            instruction.name,
            depth,
        )
        assert worst_conflict((row * depth + k) * size, side.k_vector * size) > 1


def test_each_chiplet_gets_runs_of_neighbouring_tiles(emulator):
    blocks, chiplets = 304, KNOWN_CHIPS["gfx942"].chiplets
    workers, unchanged = tabulate(
        emulator, "tile/scheduler.h", [f"xcd_remap<{n}>(i, {blocks})" for n in (chiplets, 1)], blocks
    )
    assert chiplets == 8
    assert sorted(workers) == list(unchanged) == list(range(blocks))
    assert list(workers[3::chiplets][:16]) == list(range(48, 64))
