"""Assembles a kernel's source, as one text, from the files in kernels/ and the few parts that Python generates."""

import functools
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ckcupy.runtime.chips import MAX_REGISTERS, REGISTER_FILE, Chip
from ckcupy.runtime.dtypes import CPP_NAMES, INDEX, DType
from ckcupy.runtime.occupancy import resident_blocks
from ckcupy.runtime.parameters import ParameterLayout, Struct
from ckcupy.runtime.records import record

_PACKAGE = Path(__file__).parent.parent
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"  # wheel, checkout

LEAST_AMD_REGISTERS = 128  # of a thread
TEMPLATES_KEPT = 1024

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_STRUCT = re.compile(r"^struct (\w+) {", re.MULTILINE)  # generated ones, which a definition may name

Definition = int | bool | str | DType


class Part(NamedTuple):
    """A part of a kernel, such as a loader: its C++ type, its parameters, and the header that defines it."""

    definition: str
    fields: Struct
    header: str = ""


@record
class Program:
    """One kernel. Its file defines `ck::Params` and `ck::run`, in terms of the names in `definitions` and `code`."""

    entry: str  # the name that profilers show
    file: str
    threads: int
    definitions: Mapping[str, Definition]  # a number becomes a constant; a dtype or a string, a type
    headers: Sequence[str] = ()  # what the types and the code need; they see the constants
    code: Sequence[str] = ()
    blocks_per_unit: int = 1  # that the compiler must leave registers for
    cluster: int = 1  # the number of blocks in a cluster
    uses_matrix_instructions: bool = False
    has_short_offsets: bool = False  # whether every array spans less than 2^31 bytes

    @property
    def key(self) -> Hashable:
        options = self.entry, self.file, self.threads, self.blocks_per_unit, self.cluster, self.has_short_offsets
        return options, tuple(self.definitions), tuple(self.definitions.values()), tuple(self.headers), tuple(self.code)

    def promised_blocks(self, chip: Chip) -> int:
        """Returns `blocks_per_unit`, or fewer if an AMD chip would leave a thread fewer registers than NVIDIA's do."""
        if not chip.is_amd:
            return self.blocks_per_unit
        registers = max(LEAST_AMD_REGISTERS, min(MAX_REGISTERS, REGISTER_FILE // (self.threads * self.blocks_per_unit)))
        return max(1, min(self.blocks_per_unit, resident_blocks(chip, self.threads, registers, 0)))

    def source(self, chip: Chip, parameters: ParameterLayout) -> str:
        constants = {name: value for name, value in self.definitions.items() if isinstance(value, int)}
        constants["SHORT_OFFSETS"] = self.has_short_offsets
        lines = [
            f"#define CK_LANES {chip.lanes}",
            f"#define CK_GENERATION {chip.generation}",
            *(["#define CK_EMULATOR"] if chip.emulated else []),
            "namespace ck {",
            *(_define(name, value) for name, value in constants.items()),
            "}  // namespace ck",
            *(f'#include "{header}"' for header in ("arch/arch.h", *self.headers)),
            "// Generated for this kernel.",
            "namespace ck {",
            *(f"struct {name};" for name in _STRUCT.findall("\n".join(self.code))),
            *(_define(name, value) for name, value in self.definitions.items() if name not in constants),
            *self.code,
            "}  // namespace ck",
            f'#include "{self.file}"',
            f'static_assert(sizeof(ck::Params) == {parameters.size}, "Python packs other parameters");',
            *(f"CK_ASSERT_OFFSET({path}, {offset});" for path, offset in parameters.offsets.items()),
            f"CK_KERNEL({self.threads}, {self.promised_blocks(chip)})",
            *([f"CK_CLUSTER({self.cluster})"] if self.cluster > 1 else []),
            f"{self.entry}(CK_PARAMETER(ck::Params) params) {{ ck::run(params); }}\n",
        ]
        return inline_includes("\n".join(lines))


def cpp(value: Definition) -> str:
    """Spells a number, a truth value or an element type in C++."""
    if isinstance(value, np.dtype):
        is_untyped = value.type is np.void
        return "IndexElement" if value == INDEX else f"Bits<{value.itemsize}>" if is_untyped else CPP_NAMES[value]
    return str(value).lower() if isinstance(value, bool) else str(value)


def float_literal(number: float) -> str:
    """Spells a float in C++, infinities and NaN included."""
    return "math::not_a_number()" if math.isnan(number) else repr(number).replace("inf", "math::infinity()")


@functools.lru_cache(TEMPLATES_KEPT, typed=True)
def template(name: str, *arguments: Definition) -> str:
    return f"{name}<{', '.join(map(cpp, arguments))}>"


@functools.lru_cache(TEMPLATES_KEPT, typed=True)
def constants_struct(name: str, **constants: int) -> str:
    """Returns a C++ struct of constants, by which a template takes many parameters by name."""
    return f"struct {name} {{\n" + "".join(f"  static {_define(*each)}\n" for each in constants.items()) + "};"


def inline_includes(text: str) -> str:
    """Replaces each file's first `#include` by the file, so that the text alone says what is compiled."""
    seen: set[str] = set()

    def expand(match: re.Match[str]) -> str:
        name = match[1]
        if name in seen:
            return ""
        seen.add(name)
        return f"// ---- {name}\n{_INCLUDE.sub(expand, _read(name))}"

    return _INCLUDE.sub(expand, text)


@functools.cache
def _read(name: str) -> str:
    return (KERNELS / name).read_text(encoding="utf-8").replace("#pragma once\n", "")


def _define(name: str, value: Definition) -> str:
    if isinstance(value, int):
        return f"constexpr {'bool' if isinstance(value, bool) else 'int'} {name} = {cpp(value)};"
    return f"using {name} = {cpp(value)};"
