"""A kernel's one parameter struct: described by field names with no addresses, and packed at each call."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ckcupy.runtime.dtypes import F64, U64
from ckcupy.runtime.tensor_map import MAP_ALIGNMENT, MAP_BYTES, TensorMap
from ckcupy.runtime.tensors import Buffer, Scalar, Tensor

FIELD_BYTES = 8  # of every field but a tensor map
UNUSED_MAP = bytes(MAP_BYTES)
WORKSPACE = -1  # the workspace's address is the last run-time argument
_PACKINGS_KEPT = 8


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> "Address":
        return cls(tensor.buffer, tensor.offset)


# A dictionary stands for a C++ struct, with its fields in their order, and a sequence for an array.
Fields: TypeAlias = "float | bytes | Address | Scalar | TensorMap | Struct | Sequence[Fields]"
Struct: TypeAlias = "Mapping[str, Fields]"
RuntimeArgs: TypeAlias = Sequence[Any]


class ParameterLayout:
    """The fields of a struct in one flat list, with the offsets that the kernel's source must assert.

    Attributes:
        offsets: The offset of each field, by its path in C++. Of an array, only the first element is listed.
    """

    def __init__(self, parameters: Struct) -> None:
        self.fields: list[Any] = []
        self.starts: list[int] = []
        self.offsets: dict[str, int] = {}
        self.size, self.format = 0, "="
        self._add(parameters, "")

    def _add(self, field: Fields, path: str | None) -> None:
        if isinstance(field, dict):
            maps = self.format.count("s")
            for name, member in field.items():
                self._add(member, None if path is None else f"{path}.{name}")
            if self.format.count("s") > maps:  # the struct has the alignment of the tensor map in it
                self._append(f"{-self.size % MAP_ALIGNMENT}x", -self.size % MAP_ALIGNMENT)
        elif isinstance(field, list | tuple):
            for index, element in enumerate(field):
                self._add(element, None if index or path is None else f"{path}[0]")
        else:
            self.fields.append(field)
            self.starts.append(self.size)
            if path:
                self.offsets[path.lstrip(".")] = self.size
            self._append(*_format_of(field))

    def _append(self, code: str, size: int) -> None:
        self.format += code
        self.size += size


class ParameterPacker:
    """Packs a kernel's parameter struct: `pack(*args)` returns its bytes.

    A memory pool's addresses recur, so the last few results are cached. Scalars are written into a copy of one.

    Args:
        workspace: The offset in the workspace of each of its named parts.
        map_encoder: Given a tensor map, it returns an object whose `at(address)` returns the encoded map.
    """

    def __init__(
        self, layout: ParameterLayout, workspace: Mapping[str, int], map_encoder: Callable[[TensorMap], Any]
    ) -> None:
        self._fields, self._struct = layout.fields, struct.Struct(layout.format)
        numbered = [(at, in_args(field, workspace)) for at, field in enumerate(self._fields)]
        self._scalars = [
            (struct.Struct(f"={_format_of(field)[0]}").pack_into, layout.starts[at], field.arg_index)
            for at, field in numbered
            if isinstance(field, Scalar)
        ]
        self._fields = [0 if isinstance(field, Scalar) else field for field in self._fields]
        self._addresses: list[Any] = [(at, x.buffer, x.offset) for at, x in numbered if isinstance(x, Address)]
        self._maps: list[Any] = [
            ([at for at, field in numbered if field == each], each.buffer, map_encoder(each))
            for each in {field for _, field in numbered if isinstance(field, TensorMap)}
        ]
        self._cached = functools.lru_cache(_PACKINGS_KEPT)(self._pack_addresses)
        self.pack = self._pack_scalars if self._scalars else self._cached

    def _pack_scalars(self, *args: Any) -> bytes:
        addresses = list(args)
        for _, _, index in self._scalars:
            addresses[index] = 0
        packed = bytearray(self._cached(*addresses))
        for pack_into, start, index in self._scalars:
            pack_into(packed, start, args[index])
        return bytes(packed)

    def _pack_addresses(self, *args: Any) -> bytes:
        fields = self._fields.copy()
        for at, index, offset in self._addresses:
            fields[at] = args[index] + offset
        for places, index, encoder in self._maps:
            encoded = encoder.at(args[index])
            for at in places:
                fields[at] = encoded
        return self._struct.pack(*fields)


def in_args(x: Any, workspace: Mapping[str, int]) -> Any:
    """Refers an address, tensor or tensor map in a named part of the workspace to the workspace's own address."""
    if isinstance(getattr(x, "buffer", None), str):
        return replace(x, buffer=WORKSPACE, offset=workspace[x.buffer] + x.offset)
    return x


def _format_of(field: Fields) -> tuple[str, int]:
    if isinstance(field, TensorMap | bytes):
        return f"{MAP_BYTES}s", MAP_BYTES
    if isinstance(field, Address) or (isinstance(field, Scalar) and field.dtype == U64):
        return "Q", FIELD_BYTES
    return "d" if isinstance(field, float) or (isinstance(field, Scalar) and field.dtype == F64) else "q", FIELD_BYTES
