"""Says what a call would run, and why."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ckcupy.functions.dispatch import Delegated, described, posed
from ckcupy.functions.winners import winner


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


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Says which instance `fn(*args, **kwargs)` would use, and why faster ones declined. Nothing is compiled or run."""
    call, instance = described(fn, args, kwargs)
    target, task = call.target(), posed(call)
    if isinstance(task, Delegated):
        return Explanation(f"{target.xp.__name__}.{task.function}", task.reason, {})

    chip = target.chip
    stored = winner(task.menu, task.problem, chip) if instance is None else None
    chosen = stored or task.menu.choose(task.problem, chip, instance)
    chosen.require_support(task.problem, chip)
    why = "the tuned winner" if stored else "the cost model's choice" if instance is None else "named by the caller"
    ranked = task.menu.ranked(task.problem, chip) if instance is None and not stored else []
    faster = itertools.takewhile(lambda other: other is not chosen, ranked)
    declined = {other.name: str(other.objection(task.problem, chip)) for other in faster}
    return Explanation(
        chosen.name, "; ".join([f"{why}, on {target.title}", *chosen.remarks(task.problem, chip)]), declined
    )
