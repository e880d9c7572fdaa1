"""A kernel launch, described without addresses, and the packing of its one parameter struct at each call."""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F64, U64
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensor_map import MAP_ALIGNMENT, MAP_BYTES, TensorMap
from ckcupy.runtime.tensors import Scalar, Tensor


@dataclass(frozen=True)
class Address:
    arg_index: int
    offset: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> "Address":
        return cls(tensor.arg_index, tensor.offset)


# Nested tuples mirror the kernel's nested structs. Every field but a tensor map is 8 bytes wide.
Fields: TypeAlias = "float | bytes | Address | Scalar | TensorMap | tuple[Fields, ...]"
RuntimeArgs: TypeAlias = Sequence[Any]

_PACKINGS_KEPT = 8
UNUSED_MAP = bytes(MAP_BYTES)

SHORT_LAUNCH = 12000  # cycles, up to which starting early always pays


@dataclass(frozen=True)
class Launch:
    program: Program
    blocks: int
    shared_bytes: int
    parameters: Fields
    workspace: tuple[Tensor, ...] = ()  # which it writes for a later launch, in negative slots
    # Blocks that start while another kernel drains crowd onto the units that it left, which costs a long launch of
    # few blocks more than it gains (H200, 1024³ in float32: 103 us, not 59).
    use_pdl: bool = True
    preprocess: Callable[[Any, RuntimeArgs], None] | None = None  # given the target and the words, before every launch

    @property
    def parameter_bytes(self) -> int:
        return _struct(self.parameters).size

    def source(self, chip: Chip) -> str:
        return self.program.source(chip, self.parameter_bytes)


class ParameterPacker:
    """`pack(*args)` gives the struct. A pool's addresses recur, so with no scalars the last few are remembered."""

    def __init__(self, parameters: Fields, map_encoder: Callable[[TensorMap], Any]) -> None:
        self._fields = list(_flatten(parameters))
        self._struct = _struct(parameters)
        numbered = list(enumerate(self._fields))
        self._scalars = [(at, field.arg_index) for at, field in numbered if isinstance(field, Scalar)]
        self._addresses = [(at, field.arg_index, field.offset) for at, field in numbered if isinstance(field, Address)]
        self._maps = [
            ([at for at, field in numbered if field == each], each.arg_index, map_encoder(each))
            for each in {field for field in self._fields if isinstance(field, TensorMap)}
        ]
        self.pack = self._pack if self._scalars else functools.lru_cache(_PACKINGS_KEPT)(self._pack)

    def _pack(self, *args: Any) -> bytes:
        fields = self._fields.copy()
        for at, arg_index in self._scalars:
            fields[at] = args[arg_index]
        for at, arg_index, offset in self._addresses:
            fields[at] = args[arg_index] + offset
        for places, arg_index, encoder in self._maps:
            encoded = encoder.at(args[arg_index])
            for at in places:
                fields[at] = encoded
        return self._struct.pack(*fields)


def _flatten(fields: Fields) -> Iterator[Fields]:
    if isinstance(fields, tuple):
        for field in fields:
            yield from _flatten(field)
    else:
        yield fields


def _struct(parameters: Fields) -> struct.Struct:
    return struct.Struct("=" + _codes(parameters))


def _codes(fields: Fields) -> str:
    """A struct that holds a map is padded to the map's alignment. Such members must come before all others."""
    if not isinstance(fields, tuple):
        return _code(fields)
    codes = "".join(map(_codes, fields))
    return f"{codes}{-struct.calcsize('=' + codes) % MAP_ALIGNMENT}x" if "s" in codes else codes


def _code(field: Fields) -> str:
    if isinstance(field, TensorMap | bytes):
        return f"{MAP_BYTES}s"
    if isinstance(field, Address) or (isinstance(field, Scalar) and field.dtype == U64):
        return "Q"
    return "d" if isinstance(field, float) or (isinstance(field, Scalar) and field.dtype == F64) else "q"
