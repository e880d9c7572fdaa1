"""Recognises CuPy's arrays and copies them to the host, without importing CuPy for a user who has none."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckcupy.runtime.dtypes import BF16


def is_cupy_array(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and issubclass(type(value), cupy.ndarray)


def is_read_only(array: object) -> bool:
    return isinstance(array, np.ndarray) and not array.flags.writeable


def is_masked(kind: type) -> bool:
    return issubclass(kind, np.ma.MaskedArray)


def refuse_masked(name: str, kind: type) -> None:
    """Raises an error for a masked array, whose hidden elements a kernel would take for data."""
    if is_masked(kind):
        raise TypeError(
            f"{name} is a masked array, and ckcupy would not see its mask; pass its .filled(value), "
            "or give a reduction its .data with where=~mask"
        )


def asnumpy(x: Any) -> NDArray[Any]:
    """Returns the array in host memory, waiting for the work that writes it. A NumPy array is returned as it is."""
    if not is_cupy_array(x):
        refuse_masked("x", type(x))
        return np.asarray(x)
    host: NDArray[Any] = x.view(np.uint16).get().view(BF16) if x.dtype == BF16 else x.get()  # CuPy 13 cannot copy bf16
    return host


def host_copy(x: Any) -> NDArray[Any]:
    """Returns a CuPy array on the host, in its own order in memory. CuPy would need its compiler to transpose it."""
    axes = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    return asnumpy(x.transpose(axes)).transpose(np.argsort(axes))


def erfc(x: Any) -> Any:
    """Returns the complementary error function of a float array, which NumPy lacks."""
    if is_cupy_array(x):
        from cupyx.scipy import special

        return special.erfc(x)
    return np.vectorize(math.erfc, otypes=[x.dtype])(x)
