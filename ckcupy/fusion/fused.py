"""The decorator, and its cache of traces."""

import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, overload

from ckcupy.formula.guards import Decorator
from ckcupy.functions.dispatch import on_forgetting_choices
from ckcupy.functions.fast_path import MISSED, evict_oldest
from ckcupy.fusion import fast_path
from ckcupy.fusion.call import FusedCall
from ckcupy.fusion.explain import FusedExplanation, explain_call
from ckcupy.fusion.operations import devices  # noqa: F401  (which registers them)
from ckcupy.fusion.program import Program, program_for
from ckcupy.fusion.trace import FunctionTrace

SIGNATURES_KEPT = 256  # over all functions
TRACES_KEPT = 16  # for one signature, which differ in their scalars' values or in how their arrays overlap

_traces: dict[Hashable, list[tuple[FunctionTrace, Program]]] = {}
on_forgetting_choices += [_traces.clear, program_for.cache_clear]


class Fused(Decorator):
    """What `@ck.fuse` makes. `__wrapped__` is the function itself."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], kernel_name: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"ck.fuse is given {function!r}; put it on a function, or name kernel_name= as a keyword")
        functools.update_wrapper(self, function, updated=())
        self.name = kernel_name or getattr(function, "__name__", "function")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (result := fast_path.run(self.__wrapped__, args)) is not MISSED:
            return result
        call = FusedCall.of(self.__wrapped__, args, kwargs)
        if call is None:
            return self.__wrapped__(*args, **kwargs)
        if call.target.is_active():
            return _run(call)
        with call.target.activate():
            return _run(call)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Pickles it by its name, as a function is, if that name means it."""
        with contextlib.suppress(AttributeError, KeyError):
            if (
                self.__module__ != "__main__"
                and operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self
            ):
                return self.__qualname__
        return Fused, (self.__wrapped__, self.name)

    def __repr__(self) -> str:
        return f"<ckcupy fused function {self.name}>"

    def explain(self, /, *args: Any, **kwargs: Any) -> FusedExplanation:
        """Says which kernels a call would run. `ck.explain` calls this."""
        return explain_call(self.name, FusedCall.on_device(self.__wrapped__, args, kwargs))

    def clear_cache(self) -> None:
        """Forgets the traces of all fused functions."""
        _traces.clear()
        fast_path.forget_fast_paths()


@overload
def fuse(function: Callable[..., Any], /, *, kernel_name: str | None = None) -> Fused: ...
@overload
def fuse(*, kernel_name: str | None = None) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Any = None, /, *, kernel_name: str | None = None) -> Any:
    """Makes a function of arrays, written in plain NumPy or CuPy, run as a few fused kernels.

    It is a drop-in for `cupy.fuse` that also takes products, views, reductions, assignments and loops. The function
    gives what it would give undecorated, and writes to its arguments as it would. It is traced once for each set of
    shapes and types, and anything that cannot be traced raises `TraceError` before anything is written.

        @ck.fuse
        def layer(x, w, b):
            h = np.maximum(x @ w + b, 0)
            return h / h.sum(axis=1, keepdims=True)

    Args:
        kernel_name: The name under which `ck.explain` shows the function.
    """
    return functools.partial(Fused, kernel_name=kernel_name) if function is None else Fused(function, kernel_name)


def _run(call: FusedCall) -> Any:
    key = call.key()
    for traced, program in _traces.get(key, ()):  # noqa: B007
        if (scalars := call.scalars_for(traced)) is not None:
            break
    else:
        traced = call.trace(earlier for earlier, _ in _traces.get(key, ()))
        program, scalars = program_for(traced.graph, call.target), traced.scalars.values
        if key is not None and key == call.key():  # the function may change what it reads
            _remember(key, traced, program)
            if not call.kwargs:
                fast_path.remember(call.function, call.args, call.target, traced, program)
    run = call.start(traced, program.compilation.buffers, scalars)
    program.run(call.target, (*run.addresses, *run.scalars))
    return call.finish(traced, run)


def _remember(key: Hashable, traced: FunctionTrace, program: Program) -> None:
    if key not in _traces:
        evict_oldest(_traces, SIGNATURES_KEPT)
    _traces[key] = [(traced, program), *_traces.get(key, [])[: TRACES_KEPT - 1]]
