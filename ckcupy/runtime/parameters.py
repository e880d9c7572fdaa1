"""A kernel's one parameter struct: described by field names with no addresses, and packed at each call."""

import functools
import operator
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ckcupy.runtime.dtypes import F64, U64
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensor_map import MAP_ALIGNMENT, MAP_BYTES, TensorMap
from ckcupy.runtime.tensors import Buffer, Scalar, Tensor

UNUSED_MAP = bytes(MAP_BYTES)
WORKSPACE = -1  # the workspace's address is the last run-time argument
_PACKINGS_KEPT = 64  # one for each layer of a deep network


@record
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

_VARIABLES, _MAPS, _MAP_FORMAT = (Address, Scalar, TensorMap), (TensorMap, bytes), f"{MAP_BYTES}s"
_compiled_format = functools.lru_cache(256)(struct.Struct)


class ParameterLayout:
    """The fields of a struct in one flat list, and their format for the `struct` module.

    Attributes:
        variables: The fields that change from call to call, each with its place in that list.
    """

    def __init__(self, parameters: Struct) -> None:
        self._parameters = parameters
        self.fields: list[Any] = []
        self.variables: list[tuple[int, Address | Scalar | TensorMap]] = []
        self._codes: list[str] = []  # one for each field, with any padding after it
        self._add([parameters])
        self.format = "=" + "".join(self._codes)

    @property
    def size(self) -> int:
        return struct.calcsize(self.format)

    @property
    def offsets(self) -> dict[str, int]:
        """Returns the offsets that the kernel's source asserts, by their paths. An array lists its first element."""
        paths = enumerate(_paths(self._parameters, ""))
        return {path.lstrip("."): self.offset(at) for at, path in paths if path}

    def offset(self, at: int) -> int:
        return struct.calcsize("=" + "".join(self._codes[:at]))

    def _add(self, members: Iterable[Any]) -> bool:
        """Adds the members of a struct or an array, and returns whether there is a tensor map among them."""
        fields, codes, has_map = self.fields, self._codes, False
        for member in members:
            kind = type(member)
            if kind is int:
                fields.append(member)
                codes.append("q")
            elif kind is dict:
                if self._add(member.values()):  # the struct has the alignment of the tensor map in it
                    codes[-1] += f"{-self.offset(len(codes)) % MAP_ALIGNMENT}x"
                    has_map = True
            elif kind is list or isinstance(member, tuple):
                has_map |= self._add(member)
            else:
                is_variable = isinstance(member, _VARIABLES)
                self.variables += [(len(fields), member)] if is_variable else []
                fields.append(member)
                codes.append(code := _format_of(member))
                has_map |= code == _MAP_FORMAT
        return has_map


class ParameterPacker:
    """Packs a kernel's parameter struct: `pack(args)` returns its bytes.

    A memory pool's addresses recur, so the last few results are cached. Scalars are written into a copy of one.

    Args:
        workspace: The offset in the workspace of each of its named parts.
        map_encoder: Given a tensor map, it returns an object whose `at(address)` returns the encoded map.
    """

    def __init__(
        self, layout: ParameterLayout, workspace: Mapping[str, int], map_encoder: Callable[[TensorMap], Any]
    ) -> None:
        self._fields, self._struct = layout.fields.copy(), _compiled_format(layout.format)
        self._scalars: list[Any] = []
        self._addresses: list[Any] = []
        places: dict[TensorMap, list[int]] = {}
        for at, field in layout.variables:
            if isinstance(field, Scalar):
                self._fields[at] = 0
                self._scalars.append(
                    (_compiled_format(f"={_format_of(field)}").pack_into, layout.offset(at), field.arg_index)
                )
            elif isinstance(field := in_args(field, workspace), Address):
                self._addresses.append((at, field.buffer, field.offset))
            else:
                places.setdefault(field, []).append(at)
        self._maps: list[Any] = [(ats, each.buffer, map_encoder(each)) for each, ats in places.items()]
        self._packed: dict[Hashable, bytes] = {}
        indices = {index for _, index, _ in (*self._addresses, *self._maps)}
        self._key = operator.itemgetter(*indices) if indices else len  # with no address, all calls share a key

    def pack(self, args: RuntimeArgs) -> bytes:
        if not (packed := self._packed.get(key := self._key(args))):
            if len(self._packed) >= _PACKINGS_KEPT:
                self._packed = {}
            packed = self._packed[key] = self._pack_addresses(args)
        if not self._scalars:
            return packed
        with_scalars = bytearray(packed)
        for pack_into, start, index in self._scalars:
            pack_into(with_scalars, start, args[index])
        return bytes(with_scalars)

    def _pack_addresses(self, args: RuntimeArgs) -> bytes:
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
    if isinstance(x.buffer, str):
        return replace(x, buffer=WORKSPACE, offset=workspace[x.buffer] + x.offset)
    return x


def _format_of(field: Fields) -> str:
    if isinstance(field, Address):
        return "Q"
    if isinstance(field, Scalar):
        return "Q" if field.dtype == U64 else "d" if field.dtype == F64 else "q"
    return "d" if isinstance(field, float) else _MAP_FORMAT if isinstance(field, _MAPS) else "q"


def _paths(field: Fields, path: str | None) -> Iterator[str | None]:
    """Yields each field's path in C++, or None for those after the first element of an array."""
    if isinstance(field, dict):
        for name, member in field.items():
            yield from _paths(member, None if path is None else f"{path}.{name}")
    elif isinstance(field, list | tuple):
        for index, element in enumerate(field):
            yield from _paths(element, None if index or path is None else f"{path}[0]")
    else:
        yield path
