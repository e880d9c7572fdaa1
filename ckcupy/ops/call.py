"""A function's call, and its first two steps: splitting off a key, and lowering that key to a problem."""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from ckcupy.formula.binding import BoundFormula
from ckcupy.formula.index import Index
from ckcupy.ops.formulas import CallTracer, IndexOperand, UntypedFormula
from ckcupy.ops.problem import Problem
from ckcupy.runtime.current import target_of, wrong_array
from ckcupy.runtime.dtypes import BOOL, CPP_NAMES, F64, I64, U64, DType, as_dtype, is_float, require_kernel_type
from ckcupy.runtime.host import is_masked, is_read_only
from ckcupy.runtime.records import record
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, Shape, Tensor

MAX_DIMENSIONS = 32
WIDEST_ELEMENT = 8  # bytes; a complex128 is two such elements
COMPLEX = "no kernel has complex numbers"  # the reason for most fallbacks
SCALAR_TYPES: dict[type, DType] = {  # as they reach a kernel
    bool: BOOL,
    int: I64,
    float: F64,
    **{dtype.type: F64 if is_float(dtype) else U64 if dtype == U64 else I64 for dtype in CPP_NAMES},
    np.longlong: I64,
    np.ulonglong: U64,
}


class MisalignedError(ValueError):
    """An array's elements do not lie on multiples of their size, so no kernel can touch them."""


class CompoundArgument:
    """The base of an argument that holds an array, and options that go with it. `parts` lists them, array first."""

    @property
    def parts(self) -> tuple[Any, ...]:
        raise NotImplementedError


class StandIn:
    """The base of the values on which `ck.fuse` traces a function. A call that is given one is recorded, not run."""

    tape: Any


@record
class CallSpec:
    """A call's arrays without their addresses."""

    inputs: tuple[Tensor, ...]
    formulas: tuple[UntypedFormula | None, ...]
    outs: tuple[Tensor, ...]  # empty if the results are to be allocated
    first_out_index: int
    has_shared_start: bool = False  # whether there are two inputs, which start at the same address

    def result_type(self, dtype: Any, default: DType) -> DType:
        """Returns the result's type, which comes from `dtype=`, from `out`, or else from the operation."""
        wanted = None if dtype is None else as_dtype(dtype)
        if not self.outs:
            return default if wanted is None else wanted
        out = self.outs[0]
        if wanted is not None and wanted != out.dtype:
            raise TypeError(f"dtype is {wanted}, but {out.name} is {out.dtype}; give one of them, or make them agree")
        return out.dtype

    def is_type_given(self, dtype: Any) -> bool:
        """Tells whether the caller chose the result's type, by `dtype=` or by `out`."""
        return dtype is not None or bool(self.outs)

    def output(self, shape: Shape, dtype: DType, index: int = 0) -> Tensor:
        """Returns the caller's array after checking it, or else the array that will be allocated."""
        if not self.outs:
            return Tensor.packed("the result", self.first_out_index + index, dtype, shape)
        out = self.outs[index]
        _check_shape(out.name, out.shape, shape)
        if out.overlaps_itself():
            raise ValueError(
                f"{out.name} has strides {out.strides}, so some of its elements share memory; pass a copy of it"
            )
        return out

    def index_output(self, shape: Shape, index: int, dtype: DType = I64, *, largest: int) -> Tensor:
        out = self.output(shape, dtype, index)
        if out.dtype.kind not in "iu" or np.iinfo(out.dtype).max < largest:
            raise TypeError(f"{out.name} would be {out.dtype}, which cannot hold indices up to {largest}; use int64")
        return out


class Lowered(NamedTuple):
    """A problem, and its results in the shapes that the user sees."""

    problem: Problem
    results: tuple[Tensor, ...]


class Fallback(NamedTuple):
    """A call that no kernel serves, and that goes to CuPy's own function of this name."""

    function: str
    reason: str
    keywords: dict[str, Any]
    arrange: Callable[..., tuple[Any, ...]] | None = None  # makes the positional arguments from the call's values
    copies_to_out: bool = False  # whether the result is to be copied to `out`, which CuPy's function lacks

    def run(self, target: Target, call: "Call") -> Any:
        function = operator.attrgetter(self.function)(target.xp)
        if self.copies_to_out and call.outs:
            out, result = call.outs[0], self.run(target, call._replace(outs=()))
            _check_shape(call.out_names[0], out.shape, result.shape)
            target.xp.copyto(out, result)
            return out
        if self.arrange:
            return function(*self.arrange(*call.values()), **self.keywords)
        return function(*call.inputs, **({"out": call.outs[0]} if call.outs else {}), **self.keywords)


class Options(Hashable, Protocol):
    """The arguments of a call that are neither arrays nor formulas. Each operation has a hashable class of them."""

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        """Checks the call, and returns the problem that it comes to."""


class Signature(NamedTuple):
    """A signature holds all of a call that its plan depends on, except what its formulas do."""

    kind: type  # of the options, since tuples of different classes may be equal
    options: Options
    names: tuple[str, ...]
    input_count: int
    operand_counts: tuple[int | None, ...]  # of each formula; None where there is no formula
    layouts: tuple[Any, ...]
    has_shared_start: bool

    def lower(self, target: Target, tracer: CallTracer) -> Lowered | Fallback:
        """Checks the arguments, and has the options lower them to a problem."""
        out_index = self.input_count + sum(filter(None, self.operand_counts))
        values = iter(
            _read_layout(target, name, arg_index, layout, is_operand=self.input_count <= arg_index < out_index)
            for arg_index, (name, layout) in enumerate(zip(self.names, self.layouts, strict=False))
        )
        inputs: Any = tuple(islice(values, self.input_count))
        formulas = tuple(
            None if count is None else UntypedFormula(partial(tracer.trace, index), tuple(islice(values, count)))
            for index, count in enumerate(self.operand_counts)
        )
        outs: Any = tuple(values)
        return self.options.lower(CallSpec(inputs, formulas, outs, out_index, self.has_shared_start))


class Call(NamedTuple):
    """A call holds a function's options and arrays. The run-time arguments are its inputs, operands and outs."""

    options: Options
    input_names: tuple[str, ...]
    inputs: tuple[Array, ...]
    formulas: tuple[BoundFormula | None, ...]
    outs: tuple[Array, ...]
    out_names: tuple[str, ...] = ("out",)
    returns_outs: bool = True

    def target(self) -> Target:
        return target_of(self.input_names[0], self.inputs[0])

    def values(self) -> tuple[Any, ...]:
        return (*self.inputs, *(x for formula in self.formulas if formula for x in formula.operands), *self.outs)

    def map(self, change: Callable[[Any], Any]) -> "Call":
        """Returns the call with `change(x)` in place of each of its values."""
        formulas = tuple(x and x._replace(operands=tuple(map(change, x.operands))) for x in self.formulas)
        return self._replace(
            inputs=tuple(map(change, self.inputs)), formulas=formulas, outs=tuple(map(change, self.outs))
        )

    def lower(self) -> Lowered | Fallback:
        """Checks the arguments, and has the options lower them to a problem."""
        target = self.target()
        return self.split(target)[0].lower(target, CallTracer(self.formulas))

    def split(self, target: Target) -> tuple[Signature, list[Any]]:
        """Returns the signature and the run-time arguments. It runs at every call, so it leaves checks to `lower`."""
        names, values = self.input_names, self.inputs
        counts: list[int | None] = []
        for formula in self.formulas:
            if formula is None:
                counts.append(None)
            else:
                counts.append(len(formula.operands))
                names, values = names + formula.names, values + formula.operands
        array_type, address_of = target.xp.ndarray, target.address
        layouts: list[Any] = []
        args = []
        for x in values + self.outs:
            if type(x) is array_type or (isinstance(x, array_type) and not is_masked(type(x))):
                address = address_of(x)
                layouts.append((x.shape, x.strides, x.dtype, address % WIDEST_ACCESS if address >= 0 else None))
                args.append(address)
            elif type(x) is Index:
                layouts.append(x)
                args.append(0)
            else:
                layouts.append(type(x))
                args.append(x)
        if target.chip.emulated:
            _check_writable(self.out_names, self.outs)
        arrays = names + self.out_names, len(self.inputs), tuple(counts), tuple(layouts)
        has_shared_start = len(self.inputs) == 2 and type(args[0]) is type(args[1]) is int and args[0] == args[1]
        return Signature._make((type(self.options), self.options, *arrays, has_shared_start)), args


def outputs(out: Any, *, is_pair: bool, second: str | None = "indices") -> tuple[tuple[Array, ...], tuple[str, ...]]:
    """Reads `out=` as a call's `outs` and `out_names`. Where a second array is returned too, it is a pair.

    `second` is that array's name in the `return_` keyword that asks for it, or None if it is always returned.
    """
    if not is_pair:
        return (() if out is None else (out,)), ("out",)
    if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
        why = "two arrays are returned, so" if second is None else f"with return_{second}"
        raise TypeError(f"out is a {type(out).__name__}, but {why} it must be a pair: (values, {second or 'indices'})")
    return tuple(out or ()), ("out[0]", "out[1]")


def _check_shape(name: str, shape: Shape, result_shape: Shape) -> None:
    if shape != result_shape:
        raise ValueError(f"{name} has shape {shape}, but the result has shape {result_shape}; pass such an array")


def _check_writable(names: Sequence[str], outs: Sequence[Array]) -> None:
    for name, out in zip(names, outs, strict=False):
        if is_read_only(out):
            raise ValueError(f"{name} is read-only; pass an array that can be written")


def _read_layout(target: Target, name: str, arg_index: int, layout: Any, *, is_operand: bool) -> Tensor | Scalar:
    if isinstance(layout, Index):
        if is_operand:
            return IndexOperand.of(name, arg_index, layout)
        raise TypeError(f"{name} is {layout}, which can only be a formula's operand; pass an array")
    if isinstance(layout, type):
        if is_operand and layout in SCALAR_TYPES:
            return Scalar(name, arg_index, SCALAR_TYPES[layout])
        raise wrong_array(name, layout, emulated=target.chip.emulated)
    shape, byte_strides, dtype, misalignment = layout
    if misalignment is None:
        raise ValueError(f"{name} is on another device than the call's first array; copy it there with cupy.asarray")
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"{name} has {len(shape)} dimensions; the limit is {MAX_DIMENSIONS}, so merge some")
    if dtype.kind != "c":  # lowering decides what becomes of a call with a complex array
        require_kernel_type(name, dtype)
    byte_strides = [0 if length == 1 else stride for length, stride in zip(shape, byte_strides, strict=True)]
    if misalignment % min(dtype.itemsize, WIDEST_ELEMENT) or any(stride % dtype.itemsize for stride in byte_strides):
        raise MisalignedError(f"{name}'s elements do not start at multiples of their size; pass a copy of it")
    strides = tuple(stride // dtype.itemsize for stride in byte_strides)
    return Tensor(name, arg_index, dtype, shape, strides, misalignment & -misalignment or WIDEST_ACCESS)
