"""What the package knows about a chip. A real card reports its own figures; these serve emulation and compiling."""

import re
from dataclasses import dataclass

KB = 1024
WORD = 4  # the bytes of a register, and of a bank of shared memory
LINE_BYTES = 128  # of a cache
SECTOR_BYTES = 32  # the least part of a cache line that is read or written
REGISTER_FILE = 65536  # of a unit with 32 lanes to a wave
MAX_REGISTERS = 256  # that one thread can name
_CHIPLET_UNITS = {"gfx940": 38, "gfx941": 38, "gfx942": 38, "gfx950": 32}


@dataclass(frozen=True)
class Chip:
    name: str  # as compilers spell it: "gfx90a", "sm_90"
    lanes: int  # in a wave
    compute_units: int  # NVIDIA's are streaming multiprocessors (SMs)
    shared_bytes: int  # the most that one block can have
    emulated: bool = False
    has_tensor_maps: bool = True  # whether TMA's descriptors can be encoded, which on a card needs cuda-bindings
    costs: tuple[object, ...] = ()  # cost models to use in place of the fitted ones, while fitting them anew

    def __hash__(self) -> int:
        return hash(self.name)  # which is quick, as every cache of the planner has a chip in its key

    @property
    def units(self) -> int:
        """Returns `compute_units` under its released name, which users see in `Tuning.chip`."""
        return self.compute_units

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    @property
    def generation(self) -> int:
        """Returns the chip's generation: 9 for gfx90a, 11 for gfx1100, and 80 for sm_80."""
        return int(self.name[len("gfx") : -2]) if self.is_amd else self.sm

    @property
    def chiplets(self) -> int:
        """Returns the number of dies (XCDs) that have an L2 cache each. Cards of one name differ in this."""
        return max(1, self.compute_units // _CHIPLET_UNITS.get(self.name, self.compute_units))

    @property
    def has_wide_loads_to_lds(self) -> bool:
        """Returns whether an AMD chip can load 16 bytes for each lane straight into LDS."""
        return self.name == "gfx950"

    @property
    def sm(self) -> int:
        """Returns NVIDIA's compute capability as one number, such as 90, and 0 for AMD's chips."""
        return 0 if self.is_amd else int(self.name.removeprefix("sm_"))


KNOWN_CHIPS = {
    chip.name: chip
    for chip in (
        Chip("gfx906", 64, 60, 64 * KB),
        Chip("gfx908", 64, 120, 64 * KB),
        Chip("gfx90a", 64, 104, 64 * KB),
        Chip("gfx942", 64, 304, 64 * KB),
        Chip("gfx950", 64, 256, 160 * KB),
        Chip("gfx1030", 32, 40, 64 * KB),
        Chip("gfx1100", 32, 48, 64 * KB),
        Chip("gfx1151", 32, 20, 64 * KB),
        Chip("gfx1201", 32, 32, 64 * KB),
        Chip("sm_75", 32, 40, 64 * KB),
        Chip("sm_80", 32, 108, 163 * KB),
        Chip("sm_86", 32, 82, 99 * KB),
        Chip("sm_89", 32, 128, 99 * KB),
        Chip("sm_90", 32, 132, 227 * KB),
        Chip("sm_100", 32, 148, 227 * KB),
        Chip("sm_120", 32, 170, 99 * KB),
    )
}


def named_chip(name: str) -> Chip:
    """Returns the chip of that name. An unknown chip gets figures that all its maker's chips can meet."""
    if known := KNOWN_CHIPS.get("sm_90" if name == "sm_90a" else name):
        return known
    if re.fullmatch(r"gfx[0-9]{1,2}[0-9a-f]{2}", name):
        return Chip(name, 64 if len(name) == len("gfx900") else 32, 32, 64 * KB)
    if re.fullmatch(r"sm_[0-9]{2,3}", name):
        return Chip(name, 32, 32, 48 * KB)
    raise ValueError(f"chip is {name!r}, which names no GPU; try one of {', '.join(KNOWN_CHIPS)}")


def infinity_cache_bytes(chip: Chip) -> int:
    """Returns a bound on the cache that lies behind an AMD chip's L2, which the runtime does not report."""
    if chip.name in _CHIPLET_UNITS:
        return 256 * KB * KB
    return 128 * KB * KB if chip.is_amd and chip.generation >= 10 else 0
