"""The data that commands fill their tensors with. It is the same in every run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckcupy.cli.command import Parameter
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16, F16, F32, I8, DType, is_float
from ckcupy.runtime.target import Array

DTYPES: dict[str, DType] = {"f32": F32, "f16": F16, "bf16": BF16, "int8": I8}  # in the order of their codes
INIT = Parameter("init", help="0: zeros; 1: integers from -5 to 4; any other: uniform fractions")

UNIT, CENTRED = (0.0, 1.0), (-0.5, 0.5)


def poison(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Returns what an output holds before a run, so that an element that is never written shows."""
    return np.full(shape, np.nan if is_float(dtype) else -99, dtype)


def image_on_device(values: NDArray[Any], is_channels_first: bool) -> Array:
    """Copies images to the device, in either layout. The array that is returned always has the channels' axis last."""
    if not is_channels_first:
        return current_target().asarray(values)
    return current_target().asarray(np.moveaxis(values, -1, 1).copy()).transpose(0, *range(2, values.ndim), 1)


class Filler:
    def __init__(self, init: int, seed: Any = 0) -> None:
        self._init = init
        self._random = np.random.default_rng(seed)

    def __call__(
        self, shape: int | tuple[int, ...], dtype: DType, interval: tuple[float, float] = UNIT
    ) -> NDArray[Any]:
        """Returns the data. An integer type gets integers even if fractions are asked for, which would round to 0."""
        if self._init == 0:
            return np.zeros(shape, dtype)
        if self._init == 1 or not is_float(dtype):
            return self._random.integers(-5, 5, shape, np.int8).astype(dtype)
        low, high = interval
        return (self._random.random(shape, np.float32) * (high - low) + low).astype(dtype)
