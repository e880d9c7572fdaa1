"""Reads matrices as Composable Kernel's API gives them: as a flat buffer, a layout and a leading stride."""

from collections.abc import Sequence

import numpy as np

from ckcupy.formula.binding import BoundFormula
from ckcupy.formula.index import Index
from ckcupy.ops.checks import integer, integers
from ckcupy.runtime.current import checked_target
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape

LAYOUTS = "row", "col"


def leading_stride(name: str, shape: Sequence[int], layout: str, stride: int, *, may_repeat: bool = False) -> int:
    """Checks a stride. A negative one means packed; 0 repeats one line, where that may be."""
    length = shape[layout == "row"]
    if stride < 0:
        return length
    if stride < length and not (may_repeat and stride == 0):
        raise ValueError(
            f"{name}'s stride is {stride}, but its {layout}s have {length} elements; give that, or more, or -1"
        )
    return stride


def elements_spanned(shape: Sequence[int], layout: str, stride: int) -> int:
    lines, length = shape if layout == "row" else shape[::-1]
    return (lines - 1) * stride + length if lines and length else 0


def matrix_in(name: str, buffer: Array, shape: Shape, layout: str, stride: int, batch_stride: int = -1) -> Array:
    """Returns a view of the buffer, after checking its bounds. `shape` may start with a number of matrices."""
    target, (*count, rows, columns) = checked_target(name, buffer), shape
    if not (buffer.flags.c_contiguous or buffer.flags.f_contiguous):
        raise ValueError(f"{name} has strides {buffer.strides}, but with shape= it must be a contiguous buffer")
    batch_stride = stride * (rows if layout == "row" else columns) if batch_stride < 0 else batch_stride
    needed = elements_spanned((rows, columns), layout, stride) + sum((n - 1) * batch_stride for n in count)
    if needed > buffer.size and all(shape):
        raise ValueError(
            f"{name} has {buffer.size} elements, but {'x'.join(map(str, shape))} with a {layout} stride of {stride} "
            f"needs {needed}; pass a larger buffer, or a smaller stride"
        )
    strides = *[batch_stride] * len(count), *((stride, 1) if layout == "row" else (1, stride))
    return target.view(buffer, shape, tuple(step * buffer.itemsize for step in strides), buffer.dtype)


def from_flat_buffers(
    buffers: Sequence[Array],
    formula: BoundFormula | None,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    layouts: Sequence[str] | None = None,
    operand_strides: Sequence[int] | None = None,
    batch_count: int | None = None,
    batch_strides: Sequence[int] | None = None,
) -> tuple[list[Array], BoundFormula | None]:
    """Reads `make_argument`'s description of a, b, e and the epilogue's arrays."""
    m, n, k = integers("shape", shape, 3)
    count, layouts = () if batch_count is None else (integer("batch_count", batch_count),), layouts or ["row"] * 3
    if min(m, n, k, *count) < 0 or len(layouts) != 3 or not set(layouts) <= set(LAYOUTS):
        raise ValueError(f"shape is {shape} and layouts is {layouts}; give 3 sizes, and 3 of 'row' or 'col'")
    leading = integers("strides", (-1, -1, -1) if strides is None else strides, 3)
    apart = integers("batch_strides", (-1, -1, -1) if batch_strides is None else batch_strides, 3)
    matrices = [
        matrix_in(name, buffer, (*count, *size), layout, leading_stride(name, size, layout, stride), step)
        for name, buffer, size, layout, stride, step in zip(
            "abe", buffers, ((m, k), (k, n), (m, n)), layouts, leading, apart, strict=True
        )
    ]
    if operand_strides is not None:
        names, operands = (formula.names, list(formula.operands)) if formula else ((), [])
        arrays = [
            place for place, operand in enumerate(operands) if not isinstance(operand, int | float | np.generic | Index)
        ]
        for place, stride in zip(arrays, integers("operand_strides", operand_strides, len(arrays)), strict=True):
            checked = leading_stride(names[place], (m, n), layouts[2], stride, may_repeat=True)
            operands[place] = matrix_in(names[place], operands[place], (m, n), layouts[2], checked)
        formula = formula and formula._replace(operands=tuple(operands))
    return matrices, formula
