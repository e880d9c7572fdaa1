"""Turns a row of a list into the call that it describes."""

import argparse
import functools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import ckcupy as ck
from ckcupy.cli.data import DTYPES
from ckcupy.cli.gemm import LAYOUTS
from ckcupy.cli.lists.table import Row
from ckcupy.ops.reduce_ops import OPERATORS
from ckcupy.ops.windows import LAYOUTS as IMAGE_LAYOUTS
from ckcupy.ops.windows import Window, outputs_of
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, I32, DType
from ckcupy.runtime.tensors import Shape, packed_strides

DTYPE_NAMES = {
    **dict.fromkeys(("f16", "fp16", "float16", "half"), F16),
    **dict.fromkeys(("bf16", "bfp16", "bfloat16"), BF16),
    **dict.fromkeys(("f32", "fp32", "float32", "float", "single"), F32),
    **dict.fromkeys(("f64", "fp64", "float64", "double"), F64),
    **dict.fromkeys(("i8", "int8"), I8),
    **dict.fromkeys(("i32", "int32"), I32),
}

# The names under which tools write each column.
_DTYPE = "dtype", "datatype", "precision", "indtype", "inputdtype", "inputtype"
_OWN_DTYPE = {x: (f"{x}type", f"{x}dtype") for x in "ab"}
_RESULT_DTYPE = "outdtype", "outputdtype", "outtype", "outputtype", "otype"
_BIAS, _BIAS_DTYPE = ("bias", "biasvector", "hasbias", "usebias"), ("biastype", "biasdtype")
_BATCH = "b", "batch", "batches", "batchcount", "batchsize"
_TRANSPOSED = {x: (f"trans{x}", f"transpose{x}", f"{x}transpose", f"{x}t") for x in "ab"}
_GROUPS = "groups", "group", "g", "groupcount"
_WINDOW = {"stride": ("stride", "strides"), "padding": ("pad", "padding"), "dilation": ("dilation", "dilations", "dil")}


class Operand(NamedTuple):
    shape: Shape
    dtype: DType
    strides: Shape  # in elements

    @classmethod
    def packed(cls, shape: Shape, dtype: DType) -> "Operand":
        return cls(shape, dtype, packed_strides(shape))

    @property
    def span(self) -> int:
        return 1 + sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))


class Listed(NamedTuple):
    """A call, before its arrays are made."""

    function: Callable[..., Any]
    inputs: tuple[Operand, ...]
    options: tuple[tuple[str, Any], ...]
    work: int
    out: Operand | None = None
    bias: Operand | None = None


def _named_dtype(text: str) -> DType | None:
    """Reads names such as `f16`, `torch.bfloat16` and `bf16_r`."""
    return DTYPE_NAMES.get(text.lower().rpartition(".")[2].removesuffix("_r"))


def _dtype(row: Row, columns: tuple[str, ...], default: DType) -> DType:
    column = row.find(*columns)
    dtype = default if column is None else _named_dtype(row.cells[column])
    if dtype is None:
        raise row.error(column or "", "the types are f16, bf16, f32, f64, int8 and int32")
    return dtype


def _bias(row: Row, shape: Shape, result: DType) -> Operand | None:
    return Operand.packed(shape, _dtype(row, _BIAS_DTYPE, result)) if row.flag(*_BIAS) else None


def _product(row: Row, options: argparse.Namespace) -> Listed:
    """Returns a row's GEMM. BLAS is column-major, so the same call on row-major arrays has B first, and then A."""
    m, n, k = (row.number(side) for side in "mnk")
    element = _dtype(row, (*_DTYPE, *_OWN_DTYPE["a"], *_OWN_DTYPE["b"]), DTYPES[options.dtype])
    batch = row.number(*_BATCH, default=1)
    by_columns, is_blas = _orders(row, options.layout)
    first, second, rows, columns = ("b", "a", n, m) if is_blas else ("a", "b", m, n)

    def matrix(names: str, height: int, width: int, dtype: DType) -> Operand:
        pitches, steps = (("ld",), ("stride", "batchstride")) if is_blas else (("ld", "stride"), ("batchstride",))
        is_by_columns = by_columns.get(names, False)
        lines, length = (width, height) if is_by_columns else (height, width)
        pitch = row.number(*(x + name for name in names for x in pitches), least=length, default=length)
        strides = (1, pitch) if is_by_columns else (pitch, 1)
        if batch == 1:
            return Operand((height, width), dtype, strides)
        step = row.number(*(x + name for name in names for x in steps), least=0, default=lines * pitch)
        return Operand((batch, height, width), dtype, (step, *strides))

    a_type, b_type = (_dtype(row, _OWN_DTYPE[x], element) for x in (first, second))
    result = _dtype(row, (*_RESULT_DTYPE, "d_type", "ctype"), a_type)
    inputs = matrix(first, rows, k, a_type), matrix(second, k, columns, b_type)
    out, bias = matrix("dc", rows, columns, result), _bias(row, (columns,), result)
    return Listed(ck.matmul, inputs, (), batch * m * n * k, out, bias)


def _orders(row: Row, default_layout: int) -> tuple[dict[str, bool], bool]:
    """Returns whether A and B are transposed, and whether the row says so in BLAS's letters."""
    columns = {x: row.find(*_TRANSPOSED[x]) for x in "ab"}
    if any(columns.values()):
        if row.find("layout"):
            raise row.error("layout", "the row says which matrices are transposed too, so delete one of the two")
        letters = {x: row.cells.get(column or "", "N").upper() for x, column in columns.items()}
        if set(letters.values()) <= set("NTC"):
            return {x: letter != "N" for x, letter in letters.items()}, True
        return {x: row.flag(*_TRANSPOSED[x]) for x in "ab"}, False
    if (layout := row.number("layout", least=0, default=default_layout)) >= len(LAYOUTS):
        raise ValueError(f"layout is {layout}; the profiler's codes are 0 to {len(LAYOUTS) - 1}")
    return {x: order == "col" for x, order in zip("ab", list(LAYOUTS.values())[layout], strict=False)}, False


@functools.cache
def _window_columns(option: str, side: str) -> tuple[str, ...]:
    return tuple(spelling for name in _WINDOW[option] for spelling in (name + side, side + name))


def _window_option(row: Row, option: str) -> Any:
    least, both = int(option != "padding"), row.find(*_WINDOW[option])
    if both and option == "padding" and row.cells[both].lower() in ("same", "valid"):
        return row.cells[both].lower()
    pair = row.numbers(both, least) if both else (least,)
    if len(pair) > 2:
        raise row.error(both or "", "write one number, or one for the rows and one for the columns")
    return tuple(
        row.number(*_window_columns(option, side), least=least, default=default)
        for side, default in (("h", pair[0]), ("w", pair[-1]))
    )


def _convolution(row: Row, options: argparse.Namespace) -> Listed:
    n, c, h, w, k, r, s = (row.number(side) for side in "nchwkrs")
    groups, layout = row.number(*_GROUPS, default=1), row.cells.get("layout", "").upper() or "NHWC"
    if c % groups or k % groups:
        raise ValueError(f"there are {groups} groups, which must divide both c and k")
    if layout not in IMAGE_LAYOUTS:
        raise row.error("layout", f"write {' or '.join(IMAGE_LAYOUTS)}")
    geometry = {option: _window_option(row, option) for option in _WINDOW}
    window, element = Window.of((r, s), **geometry), _dtype(row, _DTYPE, DTYPES[options.dtype])
    pixels, result = math.prod(outputs_of(window.dims((h, w)))), _dtype(row, _RESULT_DTYPE, element)
    shapes = (n, h, w, c), (k, r, s, c // groups)
    inputs = tuple(Operand.packed(tuple(shape["NHWC".index(x)] for x in layout), element) for shape in shapes)
    keywords = *geometry.items(), ("groups", groups), ("layout", layout), ("dtype", result)
    bias = _bias(row, (k,) if layout == "NHWC" else (k, 1, 1), result)
    return Listed(ck.conv2d, inputs, keywords, n * c * max(pixels * k * r * s // groups, h * w), bias=bias)


def _reduction(row: Row, options: argparse.Namespace) -> Listed:
    shape, axes, op = row.numbers("shape", 1), row.numbers("axes", 0), row.cells.get("op", "").lower() or options.op
    if max(axes) >= len(shape) or len(set(axes)) < len(axes):
        raise ValueError(f"axes is {axes}; they must differ, and be below the shape's {len(shape)}")
    if op not in OPERATORS:
        raise row.error("op", f"the operations are {', '.join(OPERATORS)}")
    element = _dtype(row, _DTYPE, DTYPES[options.dtype])
    result = _dtype(row, _RESULT_DTYPE, OPERATORS[op].result_type(element))
    keywords = ("op", op), ("axis", axes), ("keepdims", row.flag("keepdims", "keepdim")), ("dtype", result)
    return Listed(ck.reduce, (Operand.packed(shape, element),), keywords, math.prod(shape))


class Kind(NamedTuple):
    read: Callable[[Row, argparse.Namespace], Listed]
    needed: Collection[str]
    columns: frozenset[str]  # all that it reads


def _kind(read: Callable[[Row, argparse.Namespace], Listed], needed: Collection[str], *optional: str) -> Kind:
    return Kind(read, needed, frozenset((*needed, *optional, *_DTYPE, *_RESULT_DTYPE)))


KINDS = {
    "convolutions": _kind(
        _convolution,
        list("nchwkrs"),
        *("layout", *_GROUPS, *_BIAS, *_BIAS_DTYPE),
        *(column for option in _WINDOW for side in ("h", "w", "") for column in _window_columns(option, side)),
    ),
    "products": _kind(
        _product,
        list("mnk"),
        *("layout", "ctype", "d_type", *_BATCH, *_BIAS, *_BIAS_DTYPE, *_TRANSPOSED["a"], *_TRANSPOSED["b"]),
        *(*_OWN_DTYPE["a"], *_OWN_DTYPE["b"]),
        *(start + x for x in "abcd" for start in ("ld", "stride", "batchstride")),
    ),
    "reductions": _kind(_reduction, ["shape", "axes"], "op", "keepdims", "keepdim"),
}
