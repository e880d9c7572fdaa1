"""Says what a call would run, and why."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from ckcupy.functions.dispatch import COST_MODEL, call_of, choose
from ckcupy.ops.call import Fallback
from ckcupy.ops.registry import ranked


@dataclass(frozen=True)
class Explanation:
    """`instance` is the name of what would run. `declined` maps each that would have been faster to its reason."""

    instance: str
    why: str
    declined: dict[str, str]

    def __str__(self) -> str:
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.declined.items():
            names_by_reason.setdefault(reason, []).append(name)
        lines = [
            f"  {first}{f' and {len(more)} more' if more else ''} declined: {reason}"
            for reason, (first, *more) in names_by_reason.items()
        ]
        return "\n".join([f"{self.instance}: {self.why}", *lines])


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Says which instance `fn(*args, **kwargs)` would use, and why faster ones declined. Nothing is compiled or run.

    For a function under `ck.fuse`, it lists the kernels, with each one's source lines and the bytes that it moves.
    """
    if isinstance(fn, MethodType):
        return explain(fn.__func__, fn.__self__, *args, **kwargs)
    if hasattr(fn, "explain"):
        return fn.explain(*args, **kwargs)
    call, instance = call_of(fn, args, kwargs)
    target, lowered = call.target(), call.lower()
    if isinstance(lowered, Fallback):
        return Explanation(f"{target.xp.__name__}.{lowered.function}", lowered.reason, {})

    chip = target.chip
    chosen, why = choose(lowered.problem, chip, instance)
    chosen.require_support(lowered.problem, chip)
    faster = itertools.takewhile(lambda x: x != chosen, ranked(lowered.problem, chip) if why == COST_MODEL else [])
    declined = {other.name: reason for other in faster if (reason := other.unsupported_reason(lowered.problem, chip))}
    return Explanation(
        chosen.name, "; ".join([f"{why}, on {target.title}", *chosen.notes(lowered.problem, chip)]), declined
    )
