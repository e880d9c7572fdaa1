"""The figures that `ckcupy compile` reads from a kernel's machine code, and the faults on which it fails."""

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.disassembly import FLAT_ACCESS, MATRIX, SCALAR_SPILL, SCRATCH_ACCESS, SPLIT_ACCESS, Disassembly
from ckcupy.runtime.occupancy import resident_blocks, waves_per_simd
from ckcupy.runtime.program import Program
from ckcupy.runtime.toolchains import Build


class Inspection:
    """What can be said of a kernel for any chip."""

    columns: tuple[str, ...] = "registers", "LDS", "spills", "scratch", "matrix"

    def __init__(self, program: Program, build: Build, chip: Chip) -> None:
        self.program, self.build, self.chip = program, build, chip

    def figures(self) -> list[object]:
        build = self.build
        return [build.registers, build.shared_bytes, build.spills, build.scratch_bytes, build.matrix_instructions]

    def faults(self, allowed_spills: int = 0) -> list[str]:
        return [fault for fault, is_found in self._checks(allowed_spills).items() if is_found]

    @property
    def _scratch_bytes(self) -> int:
        return self.build.scratch_bytes

    def _checks(self, allowed_spills: int) -> dict[str, bool]:
        return {
            "SPILLS": self.build.spills > allowed_spills,
            "USES SCRATCH MEMORY": self._scratch_bytes > 4 * allowed_spills,
            "TOO MUCH LDS": self.build.shared_bytes > self.chip.shared_bytes,
            "NO MATRIX INSTRUCTION": self.program.uses_matrix_instructions and not self.build.matrix_instructions,
        }


class AmdInspection(Inspection):
    """Adds what the disassembly of an AMD kernel shows."""

    columns = *Inspection.columns, "waves", "promised", "loop", "others", "SGPR spills"

    def __init__(self, program: Program, build: Build, chip: Chip) -> None:
        super().__init__(program, build, chip)
        self.code = Disassembly(build.listing)
        blocks = resident_blocks(chip, program.threads, build.registers, build.shared_bytes)
        self.waves = waves_per_simd(chip, program.threads, blocks)
        self.promised_waves = waves_per_simd(chip, program.threads, program.promised_blocks(chip))

    def figures(self) -> list[object]:
        loop = self.code.steady_loop
        others = f"{loop.others_per_matrix_instruction:.2f}" if loop.number(MATRIX) else "-"
        return [*super().figures(), self.waves, self.promised_waves, len(loop), others, loop.number(SCALAR_SPILL)]

    @property
    def _scratch_bytes(self) -> int:
        """Returns 0 if no instruction touches scratch memory. Clang keeps the room for spills that it has undone."""
        return self.build.scratch_bytes if self.code.instructions.number(SCRATCH_ACCESS) else 0

    def _checks(self, allowed_spills: int) -> dict[str, bool]:
        return {
            **super()._checks(allowed_spills),
            "SCALAR SPILLS IN THE LOOP": self.code.steady_loop.number(SCALAR_SPILL) > allowed_spills,
            "TOO FEW WAVES": self.waves < self.promised_waves,
            "NO WAIT BEFORE A BARRIER": not self.code.waits_before_barriers,
            "SPLIT ACCESS": self.code.instructions.number(SPLIT_ACCESS) > 0,
            "FLAT ACCESS": self.code.instructions.number(FLAT_ACCESS) > 0,
        }


def inspection_for(chip: Chip) -> type[Inspection]:
    return AmdInspection if chip.is_amd else Inspection
