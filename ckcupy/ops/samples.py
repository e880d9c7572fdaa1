"""The small problems that `ckcupy compile` and `ckcupy selftest` work through.

The package of each operation has a module `samples`, whose `SAMPLES` cover each of its instructions, loaders and
schedulers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.registry import module_of_each_operation
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F16, F64, I8, DType, is_float
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape


class Sample(NamedTuple):
    """One problem of an operation.

    Attributes:
        argument: A function that makes the argument, on the current target.
        first: The sample's own instance is the first that supports it and has this text in its name.
        is_for_all: Whether every instance runs it. If not, only those do that no earlier sample has covered.
        is_extra: Whether it only combines parts that other samples cover, so that `--sample` leaves it out.
    """

    name: str
    operation: type[DeviceOperation[Any]]
    argument: Callable[[], Argument[Any]]
    first: str = ""
    is_for_all: bool = False
    is_extra: bool = False


def all_samples() -> list[Sample]:
    return [sample for module in module_of_each_operation("samples") for sample in module.SAMPLES]


def in_three_types(
    name: str, operation: type[DeviceOperation[Any]], argument: Callable[[DType], Argument[Any]], first: str = ""
) -> list[Sample]:
    """Returns a sample in float16, and extra ones in int8 and float64."""
    return [Sample(f"{name} {x}", operation, partial(argument, x), first, is_extra=x != F16) for x in (F16, I8, F64)]


def sample_array(shape: Shape, dtype: DType = F16) -> Array:
    """Returns an array of fractions around 0, or of small integers. Its values depend only on its shape and type."""
    random = np.random.default_rng(shape)
    values = random.random(shape, np.float32) - 0.5 if is_float(dtype) else random.integers(-5, 5, shape, np.int8)
    return current_target().asarray(values.astype(dtype))
