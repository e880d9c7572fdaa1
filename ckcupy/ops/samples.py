"""The small problems that `ckcupy compile`, `ckcupy selftest` and `ckcupy report` work through.

The package of each operation has a module `samples`, whose `SAMPLES` cover each of its instructions, loaders and
schedulers. A sample only describes its arrays, so it can be sent to another process, made smaller, or printed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ckcupy.formula.binding import BoundFormula
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.registry import module_of_each_operation
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F16, F64, I8, DType, is_float
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape


def sample_values(shape: Shape, dtype: DType) -> NDArray[Any]:
    """Returns fractions around 0, or small integers. They depend only on the shape and the type."""
    if dtype.kind == "c":
        return sample_values((*shape, 2), np.finfo(dtype).dtype).view(dtype).reshape(shape)
    random = np.random.default_rng(shape)
    values = random.random(shape, np.float32) - 0.5 if is_float(dtype) else random.integers(-5, 5, shape, np.int8)
    return values.astype(dtype)


def sample_array(shape: Shape, dtype: DTypeLike = F16) -> Array:
    return current_target().asarray(sample_values(shape, np.dtype(dtype)))


@dataclass(frozen=True)
class SampleArray:
    """Stands for `sample_array(shape, dtype)`, or for a view of it with the last two axes swapped."""

    shape: Shape
    dtype: DType = F16
    is_transposed: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "SampleArray":
        return replace(self, is_transposed=not self.is_transposed)

    def make(self) -> Array:
        array = sample_array(self.shape, self.dtype)
        return array.swapaxes(-1, -2) if self.is_transposed else array

    def __repr__(self) -> str:
        return f"sample_array({self.shape}, '{self.dtype}')" + ".swapaxes(-1, -2)" * self.is_transposed


class Arguments(NamedTuple):
    """The arguments of an operation's `make_argument`, with a SampleArray for each array."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def map(self, change: Callable[[SampleArray], Any]) -> "Arguments":
        def changed(x: Any) -> Any:
            if isinstance(x, BoundFormula):
                return x._replace(operands=changed(x.operands))
            return tuple(map(changed, x)) if isinstance(x, tuple) else change(x) if isinstance(x, SampleArray) else x

        return Arguments(changed(self.args), {name: changed(x) for name, x in self.kwargs.items()})


def arguments(*args: Any, **kwargs: Any) -> Arguments:
    return Arguments(args, kwargs)


class Sample(NamedTuple):
    """One problem of an operation.

    Attributes:
        first: The sample's own instance is the first that supports it and has this text in its name.
        is_for_all: Whether every instance runs it. If not, only those do that no earlier sample has covered.
        is_extra: Whether it only combines parts that other samples cover, so that `--sample` leaves it out.
    """

    name: str
    operation: type[DeviceOperation[Any]]
    arguments: Arguments
    first: str = ""
    is_for_all: bool = False
    is_extra: bool = False

    def argument(self) -> Argument[Any]:
        """Returns the operation's argument, with its arrays on the current target."""
        operation: Any = self.operation
        args, kwargs = self.arguments.map(lambda array: array.make())
        argument: Argument[Any] = operation.make_argument(*args, **kwargs)
        return argument


def all_samples() -> list[Sample]:
    return [sample for module in module_of_each_operation("samples") for sample in module.SAMPLES]


def in_three_types(
    name: str, operation: type[DeviceOperation[Any]], arguments_in: Callable[[DType], Arguments], first: str = ""
) -> list[Sample]:
    """Returns a sample in float16, and extra ones in int8 and float64."""
    return [Sample(f"{name} {x}", operation, arguments_in(x), first, is_extra=x != F16) for x in (F16, I8, F64)]
