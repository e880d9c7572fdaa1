"""The samples of the elementwise kernel and of the row kernel that the command line compiles and checks."""

from typing import Any

import numpy as np

from ckcupy.fusion.operations.devices import DeviceElementwise, DeviceRows
from ckcupy.ops.samples import Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import F32, I8


def two_results(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + y, x > y


def transposed(x: Any, y: Any) -> Any:
    return two_results(x, y.T)


def laplacian(u: Any) -> Any:
    return u[1:-1, :-4] + u[1:-1, 4:] + u[:-2, 2:-2] + u[2:, 2:-2] - 4 * u[1:-1, 2:-2]


def looked_up(table: Any, rows: Any) -> Any:
    return 2 * table[rows]


def standardised(x: Any) -> Any:
    mean = x.mean(-1, keepdims=True)
    squares = ((x - mean) * (x - mean)).sum(-1, keepdims=True)
    return (x - mean) / np.sqrt(squares), mean


def column_statistics(x: Any) -> Any:
    return x.sum(0), x.var(0), x.argmax(0)


def pairs(sources: Any, targets: Any) -> Any:
    offsets = [sources[:, axis] - targets[:, axis, None] for axis in range(3)]
    pull = 1 / (sum(x * x for x in offsets) + 1)
    return tuple((x * pull).sum(1) for x in offsets)


_MATRIX, _WIDE = SampleArray((264, 200)), SampleArray((264, 200), F32)
_SOURCES, _TARGETS = SampleArray((8000, 3), F32), SampleArray((5, 3), F32)

SAMPLES = [
    Sample("fused formula", DeviceElementwise, arguments(two_results, _MATRIX, _MATRIX), "direct"),
    Sample("fused transpose", DeviceElementwise, arguments(transposed, _MATRIX, SampleArray((200, 264))), "registers"),
    Sample("fused stencil", DeviceElementwise, arguments(laplacian, _WIDE), "rows4"),
    Sample("fused gather", DeviceElementwise, arguments(looked_up, _MATRIX, SampleArray((50,), I8)), "direct"),
    Sample("fused rows", DeviceRows, arguments(standardised, SampleArray((5, 1000)))),
    Sample("fused rows, odd", DeviceRows, arguments(standardised, SampleArray((5, 9001), F32))),
    Sample("fused pairs", DeviceRows, arguments(pairs, _SOURCES, _TARGETS), "block_threads512"),
    Sample("fused columns", DeviceRows, arguments(column_statistics, _WIDE), "two_pass"),
]
