"""One call of a fused function: its arrays as kernels can use them, its key, and what it returns."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.guards import NoGuardError, guard
from ckcupy.fusion.arguments import Arguments, mapped, put
from ckcupy.fusion.buffers import Buffers
from ckcupy.fusion.results import Placeholder, Run
from ckcupy.fusion.trace import FunctionTrace, overlaps_of, trace
from ckcupy.ops.call import MAX_DIMENSIONS, WIDEST_ELEMENT
from ckcupy.runtime.current import target_if_array, wrong_array
from ckcupy.runtime.foreign import from_dlpack, is_foreign, sync_owner_stream
from ckcupy.runtime.host import is_masked, is_read_only
from ckcupy.runtime.target import Array, Target, element_alignment
from ckcupy.runtime.tensors import WIDEST_ACCESS


class FusedCall:
    """`given` are the arrays that the caller passed, and `arrays` the target's views or aligned copies of them."""

    __slots__ = "_copied", "addresses", "args", "arguments", "arrays", "function", "given", "kwargs", "target"

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, arguments: Arguments, target: Target
    ) -> None:
        self.function, self.args, self.kwargs, self.arguments, self.target = function, args, kwargs, arguments, target
        self.given = self.arrays = arguments.arrays
        self._copied: dict[int, Array] = {}
        if set(map(type, self.given)) != {target.xp.ndarray}:
            self.arrays = [self._viewed(number, x) for number, x in enumerate(self.given)]
        self.addresses = list(map(target.address, self.arrays))

    @classmethod
    def of(cls, function: Callable[..., Any], args: Any, kwargs: Any) -> "FusedCall | None":
        """Returns None if no argument is on a device, or if the call is part of another function's trace."""
        arguments = Arguments(args, kwargs)
        for x in () if arguments.has_stand_ins else arguments.arrays:
            if target := target_if_array(x) or (is_foreign(x) and target_if_array(from_dlpack(x))):
                return cls(function, args, kwargs, arguments, target)
        return None

    @classmethod
    def on_device(cls, function: Callable[..., Any], args: Any, kwargs: Any) -> "FusedCall":
        if call := cls.of(function, args, kwargs):
            return call
        raise TypeError("no argument is a CuPy array; move them to the GPU with ck.asarray, or use ck.emulate()")

    def key(self) -> Hashable:
        """Returns all that a trace depends on but the scalars' values and the arrays' overlaps, or None if unknown."""
        if not self.arguments.is_guarded or self._copied:
            return None
        try:
            key = [guard(self.function), self.target, *self.arguments.key]
        except NoGuardError:
            return None
        for x, address in zip(self.arrays, self.addresses, strict=True):
            key += x.shape, x.strides, x.dtype, address % WIDEST_ACCESS, address < 0
        if self.target.chip.emulated:
            key += map(is_read_only, self.arrays)
        return tuple(key)

    def trace(self, earlier: Iterable[FunctionTrace] = ()) -> FunctionTrace:
        """Traces the call. `earlier` holds the traces that have this call's key, but are not valid for it.

        If one of those fails only by how the arrays overlap, and writes to none, then this call only reads too.
        """
        only_reads = any(not x.written and x.scalars.evaluate(self.arguments.scalars) is not None for x in earlier)
        self.arrays = [self._checked(number, x) for number, x in enumerate(self.arrays)]
        self.addresses = list(map(self.target.address, self.arrays))
        scalars = self.arguments.scalars
        return trace(self.function, self.args, self.kwargs, self.arrays, scalars, self.target, only_reads=only_reads)

    def scalars_for(self, traced: FunctionTrace) -> list[Any] | None:
        """Returns the values of a trace's scalars in this call, or None if the trace is not valid for it."""
        if traced.overlaps is not None and traced.overlaps != overlaps_of(self.addresses, traced.spans):
            return None
        return traced.scalars.evaluate(self.arguments.scalars)

    def start(self, traced: FunctionTrace, buffers: Buffers, scalars: Sequence[Any]) -> Run:
        """Allocates the results."""
        target = self.target
        for constant in traced.constants:
            target.keep_for_graph(constant)
        if self.arrays is not self.given:
            for number in traced.written:
                from_dlpack(self.given[number], f"array {number}")  # which refuses one that must not be written
        results = [target.empty(shape, dtype) for shape, dtype in buffers.results]
        addresses = [*map(target.address, results), *self.addresses, *map(target.address, traced.constants)]
        return Run(target, self.given, self.arrays, results, addresses, scalars)

    def finish(self, traced: FunctionTrace, run: Run) -> Any:
        """Does what the function does after its kernels, and returns what it returns."""
        if self.arrays is not self.given:
            for number in self._copied.keys() & traced.written:
                self.target.copy(self._copied[number], self.arrays[number])
            written = [self.given[number] for number in traced.written]
            sync_owner_stream(self.target, list(filter(is_foreign, self.given)), list(filter(is_foreign, written)))
        if isinstance(traced.returned, Placeholder) and not traced.changes:
            return traced.returned.value_in(run)
        returned, changes = mapped((traced.returned, traced.changes), run.value_of, {})
        containers = list(self.arguments.containers.values())
        for number, key, value in changes:
            put(containers[number], key, value)
        return returned

    def _viewed(self, number: int, x: Any) -> Array:
        view = from_dlpack(x)
        if type(view) is np.ndarray and not view.ndim and not self.target.chip.emulated:
            return self.target.asarray(view)
        if not isinstance(view, self.target.xp.ndarray) or is_masked(type(view)):
            raise wrong_array(f"array {number} among the arguments", type(view), emulated=self.target.chip.emulated)
        return view

    def _checked(self, number: int, x: Array) -> Array:
        """Returns an array, or an aligned copy if its elements do not lie on multiples of their size."""
        name = f"array {number} among the arguments"
        if self.target.address(x) < 0:
            raise ValueError(f"{name} is on another device than the first; copy it there with cupy.asarray")
        if x.ndim > MAX_DIMENSIONS:
            raise ValueError(f"{name} has {x.ndim} dimensions; the limit is {MAX_DIMENSIONS}, so merge some")
        if element_alignment(self.target, x) >= min(x.itemsize // (1 + (x.dtype.kind == "c")), WIDEST_ELEMENT):
            return x
        self._copied[number] = x
        return self.target.scratch_copy(x)
