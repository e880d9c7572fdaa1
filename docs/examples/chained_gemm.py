"""Launches chained_gemm.hip, a kernel of two chained products that is built from kernels/tile/ alone.

CKCUPY_EMULATE=gfx90a python docs/examples/chained_gemm.py
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

import ckcupy as ck
from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.runtime.chips import KB, Chip
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F16, F32
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import Tensor

WAVES, TILE_M, HIDDEN, OUT, SHARED_BYTES = 4, 64, 64, 32, 16 * KB


def describe(chip: Chip, x: Tensor, w1: Tensor, w2: Tensor, out: Tensor) -> Launch:
    """Returns the launch. The dictionaries mirror the kernel's `Params`, and the compiler checks that they do."""

    def loader(matrix: Tensor) -> Struct:
        rows, k = matrix.shape
        strides = {"batches": {"strides": [0]}, "row_stride": k, "k_stride": 1}
        return {"data": Address.of(matrix), **strides, "rows": rows, "k_length": k}

    threads = WAVES * chip.lanes
    program = Program(
        entry="chained_gemm",
        file=str(Path(__file__).with_suffix(".hip").resolve()),
        threads=threads,
        definitions={"THREADS": threads, "TILE_M": TILE_M, "HIDDEN": HIDDEN, "OUT": OUT, "SHARED_BYTES": SHARED_BYTES},
        headers=["core/convert.h"],
        code=[matrix_instructions(chip)[F16, F16].definition(chip)],
        uses_matrix_instructions=True,
    )
    parameters = {"x": loader(x), "w1": loader(w1), "w2": loader(w2), "out": Address.of(out)}
    return Launch(program, math.ceil(x.shape[0] / TILE_M), SHARED_BYTES, parameters)


def chained_gemm(x: Any, w1: Any, w2: Any) -> Any:
    """Takes C-contiguous float16 arrays of shapes (M, K), (HIDDEN, K) and (OUT, HIDDEN), with K a multiple of 8."""
    target = current_target()
    arrays = {"x": x, "w1": w1, "w2": w2, "out": target.empty((len(x), OUT), F32)}
    tensors = [Tensor.packed(name, index, a.dtype, a.shape) for index, (name, a) in enumerate(arrays.items())]
    launcher = target.load(describe(target.chip, *tensors), tensors, {})
    launcher([target.address(array) for array in arrays.values()])
    return arrays["out"]


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, w1, w2 = (random.normal(0, 0.3, shape).astype(F16) for shape in [(100, 200), (HIDDEN, 200), (OUT, HIDDEN)])
    result = ck.asnumpy(chained_gemm(*map(ck.asarray, (x, w1, w2))))
    expected = np.maximum(x.astype(float) @ w1.T, 0) @ w2.T
    print(f"The largest error is {abs(result - expected).max():.1e}, in values up to {abs(expected).max():.1f}.")
