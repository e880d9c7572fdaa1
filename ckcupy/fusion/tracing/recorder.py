"""Builds the graph, one operation at a time, as the function works on its stand-ins."""

import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.operations import COMPARISONS, TraceError
from ckcupy.formula.promotion import ValueType, common_type
from ckcupy.formula.tracer import constant_of, typed_step
from ckcupy.fusion.graph import RANGE, Argument, Elementwise, Node, Operand, Parameter, View, views_among
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import Storage, TracedArray, TracedComplex, TracedSelection
from ckcupy.fusion.tracing.scalars import NUMBER_TYPES, ScalarProgram, TracedScalar, is_number, plain, sample
from ckcupy.fusion.tracing.source import Line, is_users, users_frame
from ckcupy.ops.call import StandIn
from ckcupy.runtime.dtypes import F64, I64, DType, is_float, require_kernel_type
from ckcupy.runtime.foreign import from_dlpack
from ckcupy.runtime.host import is_cupy_array, refuse_masked
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import Shape

MAX_OPERATIONS = 10_000
MAX_SEARCHED_STEPS = 256  # the most steps of a formula that are searched for the arrays that it reads
PAIRWISE_GROWTH = 256  # a formula is pairwise if it has at least this many times the elements of its largest operand
ALWAYS_COMPILED_IN = 0, 1, -1, 2, 0.5, math.inf, -math.inf

Apply = Callable[["Recorder", str, Sequence[Any], dict[str, Any]], Any]

# The powers that are quicker as roots and products.
_POWERS: dict[float, Callable[[Any], Any]] = {
    0.5: np.sqrt,
    1.5: lambda x: x * np.sqrt(x),
    -0.5: lambda x: x.tape.record("reciprocal_sqrt", x),
    -1: lambda x: 1 / x,
    -1.5: lambda x: (x**-0.5) ** 3,
    -2: lambda x: 1 / x**2,
    -3: lambda x: 1 / x**3,
}


class Recorder:
    """The tape of a fused function. A stand-in's operators call `record`, and NumPy's functions reach `apply`.

    Attributes:
        lines: The line of the user's code at which each node was first recorded.
        captured: The arrays that the function used but was not given, each with a copy of what it held then. The copies
            follow the function's own arguments.
    """

    def __init__(self, target: Target, array_count: int, scalars: Sequence[Any], apply: Apply) -> None:
        self.target, self.scalars = target, ScalarProgram(scalars)
        self.nodes: list[Node] = [Node(I64, Layout((), ()))]
        self.lines: list[Line | None] = [None]
        self.replaced: set[int] = set()  # the nodes that a write has replaced
        self.captured: list[tuple[Array, Array]] = []
        self.frame, self.is_closed = sys._getframe(1), False
        self._array_count, self._apply, self._operations = array_count, apply, 0
        self._numbers: dict[Node, int] = {}
        self._copies: dict[Hashable, int] = {}

    def apply(self, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """Records a call of one of NumPy's functions."""
        return self._apply(self, name, arguments, options)

    def count_operation(self) -> None:
        if self.is_closed:
            raise TraceError("a value that was kept from inside a fused function is used after it; return it instead")
        self._operations += 1
        if self._operations > MAX_OPERATIONS:
            raise TraceError(
                f"the function has more than {MAX_OPERATIONS:,} operations; fuse the body of its loop, and loop outside"
            )

    def add(self, node: Node, *, is_unique: bool = False) -> View:
        """Adds a node, unless the graph has an equal one, and returns the elements that it computes."""
        number = len(self.nodes) if is_unique else self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
            self.lines.append(Line.of(frame) if is_users(frame := users_frame(self.frame)) else None)
        return View(number, node.dtype, node.layout)

    def new_array(self, view: View, *, is_private: bool = False) -> TracedArray:
        """Returns a stand-in for a new array, which holds all that a node computes."""
        return TracedArray(self, Storage(view.node, view.layout, is_private), view.dtype, view.layout)

    def empty(self, layout: Layout, dtype: DType) -> TracedArray:
        require_kernel_type("a new array", dtype)
        return self.new_array(self.add(Node(dtype, layout), is_unique=True), is_private=True)

    def range(self, layout: Layout) -> TracedArray:
        """Returns the int64 array whose elements are the offsets of that layout, none of which may be negative."""
        return TracedArray(self, Storage(RANGE, None), I64, layout, is_writable=False)

    def positions(self, shape: Shape, axis: int) -> Any:
        """Returns each element's position along an axis, as an array that broadcasts to the shape."""
        return self.range(Layout.packed((shape[axis], *[1] * (len(shape) - 1 - axis))))

    def is_formula(self, x: Any) -> bool:
        """Tells whether an array is an elementwise result, which need not be stored."""
        return isinstance(self.nodes[x.real.storage.node], Elementwise)

    def views_within(self, view: View) -> list[View]:
        """Returns a view and, if it is a formula, the views that its steps read. The nearest come first."""
        found, seen = [view], set[int]()
        for each in found:
            node = self.nodes[each.node]
            if isinstance(node, Elementwise) and each.node not in seen and len(seen) < MAX_SEARCHED_STEPS:
                seen.add(each.node)
                found += views_among(node.arguments)
        return found

    def is_pairwise(self, x: TracedArray) -> bool:
        """Tells whether an array is a formula that is far larger than all that it reads, as `a - a[:, None]` is."""
        read = (each for each in self.views_within(x.elements) if not isinstance(self.nodes[each.node], Elementwise))
        return PAIRWISE_GROWTH * max((each.layout.distinct for each in read), default=math.inf) <= x.layout.size

    def as_array(self, x: Any) -> Any:
        """Returns a stand-in for anything that NumPy would take as an array."""
        if is_number(x) and not is_complex(x):
            return self.convert(x, self._type_of(x).dtype)
        if type(x) in (TracedArray, TracedComplex):
            return self._own(x)
        if type(x) is TracedSelection:
            x.refuse()
        if type(x) is TracedScalar:
            return TracedComplex(self.as_array(x.real), self.as_array(x.imag))
        if isinstance(x, list | tuple) and any(isinstance(each, StandIn) for each in x):
            return self.apply("stack", (x,), {})
        return self._capture(x)

    def place_of(self, number: Any) -> int:
        return self._own(number).place if type(number) is TracedScalar else self.scalars.constant(number)

    def record(self, operation: str, *arguments: Any, is_operator: bool = False) -> Any:
        """Records one of a formula's operations."""
        if any(is_complex(x) or type(x) is TracedSelection for x in arguments):
            return self.apply(operation, arguments, {})
        values = list(map(self._as_value, arguments))
        types = tuple(map(self._type_of, values))
        step, result = typed_step(operation, tuple((0, each) for each in types), F64, False)
        if operation == "power" and is_number(exponent := values[1]) and not is_number(values[0]):
            is_run_time = type(exponent) is TracedScalar and is_float(types[1].dtype)
            if not is_run_time:
                return self._power(values[0], plain(exponent), step.dtype, is_operator)
        fitting = None if operation in COMPARISONS else step.dtype
        return self.elementwise(operation, values, step.dtype, result.dtype, fitting)

    def where(self, condition: Any, *choices: Any) -> Any:
        if len(choices) != 2:
            raise TraceError(
                "the function asks np.where for positions, whose number only the device knows; give it both choices"
            )
        values = list(map(self._as_value, (condition, *choices)))
        dtype = common_type(tuple(map(self._type_of, values[1:])), F64)
        chosen = self.elementwise("where", values, dtype, dtype)
        chosen.is_scalar = False
        return chosen

    def convert(self, value: Any, dtype: Any) -> TracedArray:
        require_kernel_type("the result of astype", dtype := np.dtype(dtype))
        return self.elementwise("astype", [self._as_value(value)], dtype, dtype)

    def elementwise(
        self, operation: str, values: Sequence[Any], argument_type: DType, dtype: DType, fitting: DType | None = None
    ) -> TracedArray:
        """Records a step whose types are known. Python's integers among the values must fit the type `fitting`."""
        self.count_operation()
        operands = [self.operand(x, fitting) for x in values]
        layouts = [x.layout for x in operands if type(x) is View]
        shape = _common_shape([x.shape for x in layouts])
        result = self.computed(operation, operands, argument_type, dtype, Layout.packed(shape, _order(shape, layouts)))
        result.is_scalar = not shape
        return result

    def computed(
        self, operation: str, operands: Iterable[Operand], argument_type: DType, dtype: DType, layout: Layout
    ) -> TracedArray:
        """Returns a new array of that layout, to whose shape the operands broadcast."""
        if not layout.size:
            return self.empty(layout, dtype)
        arguments = tuple(x.at(x.layout.broadcast_to(layout.shape)) if type(x) is View else x for x in operands)
        return self.new_array(self.add(Elementwise(dtype, layout, operation, arguments, argument_type)))

    def copied(self, view: View, layout: Layout, dtype: DType | None = None) -> TracedArray:
        dtype = view.dtype if dtype is None else dtype
        return self.computed("copy" if dtype == view.dtype else "astype", [view], dtype, dtype, layout)

    def operand(self, x: Any, fitting: DType | None = None) -> Operand:
        """Returns how a node refers to a value.

        A number is compiled in if the user's code spells it out. Any other, such as a length or a global, is passed at
        run time, so that a change of it compiles nothing.
        """
        if type(x) is TracedArray:
            return x.elements
        if not is_number(x):
            return x  # type: ignore[no-any-return]
        value_type = self._type_of(x)
        is_literal = type(x) is not TracedScalar and (
            x in ALWAYS_COMPILED_IN or x != x or any(type(y) is type(x) and y == x for y in self._literals())
        )
        place = 0 if is_literal and is_float(value_type.dtype) else self.place_of(x)
        if value_type == ValueType(I64, is_weak=True):
            limits = np.iinfo(fitting if fitting is not None and fitting.kind in "iu" else I64)
            if fitting is not None and is_float(fitting) and not is_literal:
                return Parameter(self.scalars.step(float, place), ValueType(F64, is_weak=True))
            place = self.scalars.step(_fitted, place, self.scalars.constant(limits.dtype))
            value_type = ValueType(limits.dtype) if limits.max > np.iinfo(I64).max else value_type
        elif value_type.dtype.kind == "b":
            place = self.scalars.step(bool, place)
        return constant_of(x) if is_literal else Parameter(place, value_type)

    def _power(self, x: TracedArray, exponent: Any, dtype: DType, is_operator: bool) -> Any:
        """Records a power whose exponent is compiled in."""
        if not is_float(dtype) and exponent < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
        if is_float(dtype) and exponent in _POWERS:
            return _POWERS[exponent](self.convert(x, dtype))
        if is_operator and not x.is_scalar and x.dtype.kind == "b" and type(exponent) is int and exponent == 2:
            return self.record("square", x)  # as NumPy's operator does, which gives a narrower type
        return self.elementwise("power", [x, constant_of(exponent)], dtype, dtype)

    def _literals(self) -> tuple[Any, ...]:
        return users_frame(self.frame).f_code.co_consts

    def _as_value(self, x: Any) -> Any:
        if type(x) is np.ndarray and not x.ndim:  # NumPy hands its scalars to a comparison in this form
            x = x[()]
        return x if is_number(x) else self.as_array(x)

    @staticmethod
    def _type_of(x: Any) -> ValueType:
        value_type: ValueType = x.type if isinstance(x, StandIn) else constant_of(x).type  # type: ignore[attr-defined]
        return value_type

    def _own(self, x: Any) -> Any:
        if x.tape is not self:
            raise TraceError("the function uses a value that it kept from another call; pass it in as an argument")
        return x

    def _capture(self, x: Any) -> Any:
        refuse_masked("an array in the function", type(x))
        array = from_dlpack(x)
        array = array if is_cupy_array(array) else np.asarray(array)
        if array.dtype.kind == "c":
            return TracedComplex(self._capture(array.real), self._capture(array.imag))
        if array.dtype.kind in "OUS":
            raise TraceError(f"the function computes with {x!r:.60}, but it can only compute with numbers and arrays")
        require_kernel_type("an array in the function", array.dtype)
        number = self._array_count + self._number_of_copy(array)
        captured = self.new_array(self.add(Argument(array.dtype, Layout.packed(array.shape), number)))
        captured.is_writable = False
        return captured

    def _number_of_copy(self, array: Array) -> int:
        """Returns the place in `captured` of a copy. An array on the host is copied again only if it has changed."""
        key = len(self.captured) if is_cupy_array(array) else (id(array), array.shape, array.dtype, array.tobytes())
        if (number := self._copies.setdefault(key, len(self.captured))) == len(self.captured):
            copy = self.target.empty(array.shape, array.dtype)
            self.target.copy(copy, self.target.asarray(array))
            self.captured.append((array, copy))
        return number


def is_complex(x: Any) -> bool:
    x = sample(x)
    if type(x) in NUMBER_TYPES:
        return isinstance(x, complex | np.complexfloating)
    return getattr(getattr(x, "dtype", None), "kind", None) == "c"


def _fitted(number: int, dtype: DType) -> int:
    limits = np.iinfo(dtype)
    if not limits.min <= number <= limits.max:
        raise OverflowError(f"Python integer {number} out of bounds for {dtype}")
    return number


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(str, shapes))}") from None


def _order(shape: Shape, layouts: Sequence[Layout]) -> Shape | None:
    """Returns the memory order of a result, as NumPy does: that of its full-size operands, if they agree."""
    orders = {x.memory_order for x in layouts if x.shape == shape and x.distinct == x.size} if len(shape) > 1 else set()
    return orders.pop() if len(orders) == 1 else None
