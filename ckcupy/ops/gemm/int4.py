"""Handles 4-bit integers, two to a byte. A GEMM first unpacks them to int8 in a workspace."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ckcupy.formula.codegen import TypedFormula
from ckcupy.ops.call import CompoundArgument
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.epilogue import Epilogue
from ckcupy.runtime.dtypes import BYTE, I8
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor, ceil_div, round_up

_PAIR = np.dtype("uint16")
_SPREAD = TypedFormula(
    (BYTE,), _PAIR, False, 4, ("const u32 x = (x0 | x0 << 4) & 0x0F0F;", "return x | (x & 0x0808) * 30;  // the signs")
)


class Packing(NamedTuple):
    """This says which axis of a byte array holds pairs, and how many values lie along it. The low bits come first."""

    axis: int
    length: int

    def unpacked(self, packed: Tensor) -> tuple[CopyProblem, Tensor]:
        """Returns the copy that unpacks the values into a workspace, and the int8 tensor there."""
        order = (*(axis for axis in range(packed.ndim) if axis != self.axis), self.axis)
        source = packed.permuted(order)
        padded = *source.shape[:-1], round_up(source.shape[-1], WIDEST_ACCESS // _PAIR.itemsize)
        pairs = replace(Tensor.packed(packed.name, f"{packed.name}, unpacked", _PAIR, padded), shape=source.shape)
        strides = *(2 * stride for stride in pairs.strides[:-1]), 1
        values = Tensor(packed.name, pairs.buffer, I8, (*source.shape[:-1], self.length), strides)
        copy = CopyProblem(source, Epilogue(_SPREAD, (), pairs))
        return copy, values.permuted(tuple(map(order.index, range(packed.ndim))))


@dataclass(frozen=True, eq=False)
class PackedInt4(CompoundArgument):
    """Values from -8 to 7, as `ck.pack_int4` returns them. `data` holds their bytes."""

    data: Array
    packing: Packing

    @property
    def parts(self) -> tuple[Array, ...]:
        return self.data, *self.packing

    def __post_init__(self) -> None:
        if self.data.dtype != BYTE or self.data.shape[self.packing.axis] != ceil_div(self.packing.length, 2):
            raise ValueError(f"{self.data.dtype} of shape {self.data.shape} does not hold {self.packing}")

    @property
    def shape(self) -> Shape:
        return tuple(self.packing.length if axis == self.packing.axis else n for axis, n in enumerate(self.data.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes)

    @property
    def T(self) -> "PackedInt4":
        """Returns a view of the same memory, with the axes reversed."""
        return PackedInt4(self.data.T, self.packing._replace(axis=self.ndim - 1 - self.packing.axis))

    def unpack(self) -> Array:
        """Returns the values as a new int8 array."""
        signed = self.data.astype(I8)
        pairs = np.stack([signed << 4 >> 4, signed >> 4], self.packing.axis + 1)
        whole = pairs.reshape([2 * n if axis == self.packing.axis else n for axis, n in enumerate(self.data.shape)])
        return whole[tuple(map(slice, self.shape))].copy()
