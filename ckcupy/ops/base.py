"""What every device operation offers: instances, a support check with reasons, a timed run, and its source."""

import difflib
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from ckcupy.ops import names
from ckcupy.ops.call import Call
from ckcupy.ops.plan import Hazards, Plan, Problem, has_results
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.current import current_target
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.timing import StreamConfig, run_and_time

PLANS_KEPT = 1024

P = TypeVar("P", bound=Problem)
Self = TypeVar("Self", bound="DeviceOperation[Any]")


class UnsupportedArgumentError(ValueError):
    """An instance was told to run a problem that it declines. The message gives its reason."""


@dataclass(frozen=True)
class Support:
    """True if an instance can run an argument. If it cannot, `reason` says why."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason


@dataclass(frozen=True, eq=False)
class Argument(Generic[P]):
    """A problem bound to its arrays, as `make_argument` returns it."""

    target: Target
    problem: P
    call: Call  # which keeps the arrays alive
    args: list[Any]

    @classmethod
    def of(cls, call: Call) -> "Argument[Any]":
        target = call.target()
        return cls(target, call.lowered(target), call, call.split(target)[1])

    @property
    def words(self) -> list[Any]:
        """The released name of `args`."""
        return self.args

    def reused_outputs(self) -> list[Array]:
        """The outputs whose old contents are read."""
        addresses = {self.args[operand.arg_index] for operand in self.problem.operands}
        return [
            self.call.values()[out.arg_index] for out in self.problem.writes if self.args[out.arg_index] in addresses
        ]


class DeviceOperation(ABC, Generic[P]):
    """An object is one instance: one tuning of the operation's kernels. Its name rebuilds it in any process."""

    problem_type: ClassVar[type]
    name_format: ClassVar[names.NameFormat]  # of the tuning, whose parts are attributes
    is_repeatable = True  # if not, its last bits may vary from run to run, and it runs only when named

    @functools.cached_property
    def name(self) -> str:
        """Spells out the tuning. Any function's `instance=` takes it."""
        return names.format_name(type(self).__name__, self.name_format, vars(self))

    @classmethod
    @abstractmethod
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]: ...

    @abstractmethod
    def unsupported_reason(self, problem: P, chip: Chip) -> str | None:
        """Why it cannot run the problem, if it cannot."""

    @abstractmethod
    def estimate(self, problem: P, chip: Chip) -> float:
        """The cost model: clock cycles, good for comparing instances. It is asked of those that decline, too."""

    @abstractmethod
    def launches(self, problem: P, chip: Chip) -> Sequence[Launch]: ...

    def notes(self, problem: P, chip: Chip) -> list[str]:
        """What `ck.explain` should add about how it runs the problem."""
        return []

    def retuned(self: Self, **changes: Any) -> Self:
        """An instance with some of this one's tuning changed."""
        return type(self)(**{key: getattr(self, key) for key in self.name_format} | changes)

    @classmethod
    def instances(cls: type[Self]) -> list[Self]:
        """Returns the built-in instances for the current device."""
        return list(cls.instances_for(current_target().chip))

    @classmethod
    def choose(cls: type[Self], problem: P, chip: Chip) -> Self:
        """The fastest instance that does not decline."""
        return cast(Self, Candidates((cls,)).choose(problem, chip))

    @classmethod
    def named(cls: type[Self], name: Any, chip: Chip) -> Self:
        """Reads an `instance=` argument: a name, or an instance itself."""
        if isinstance(name, cls):
            return name
        if not isinstance(name, str):
            raise TypeError(f"instance is {name!r}; pass a {cls.__name__}, or the name of one")
        tuning = names.read(cls.__name__, cls.name_format, name)
        try:
            if tuning is not None and (instance := cls(**tuning)).name == name:
                return instance
            fault = ""
        except (TypeError, ValueError) as error:
            fault = f" ({error})"
        nearest = difflib.get_close_matches(name, [known.name for known in cls.instances_for(chip)], cutoff=0)
        raise ValueError(
            f"instance is {name!r}, which names no {cls.__name__}{fault}; the nearest are {', '.join(nearest)}"
        )

    def is_supported_argument(self, argument: Argument[P]) -> Support:
        """Returns a true value if this instance can run the argument, and otherwise a false one that has a `reason`."""
        if not isinstance(argument, Argument) or not isinstance(argument.problem, self.problem_type):
            raise TypeError(f"the argument is a {type(argument).__name__}; use {type(self).__name__}.make_argument")
        if hazard := Hazards(argument.problem).first(argument.args):
            written, read = hazard
            return Support(f"{written.name} may overlap {read.name}; use another array, or the function, which copies")
        return Support(self.unsupported_reason(argument.problem, argument.target.chip) or "")

    def run(self, argument: Argument[P], config: StreamConfig | None = None) -> float:
        """Launches the kernels, and returns their mean milliseconds if `config` asks for timing.

        Without timing, it returns 0.0 and does not wait. However often timing repeats the launch, the output ends up as
        one launch would leave it.
        """
        config, target = config or StreamConfig(), argument.target
        self._require(self.is_supported_argument(argument).reason)
        launch = functools.partial(self.plan(argument.problem, target).run, argument.args)
        with target.activate(config.stream):
            reused = argument.reused_outputs() if config.time_kernel else []
            originals = [target.scratch_copy(out) for out in reused]
            milliseconds = run_and_time(target, config, launch)
            for out, original in zip(reused, originals, strict=True):
                target.copy(out, original)
            if reused:
                launch()
        return milliseconds

    def source(self, argument: Argument[P]) -> str:
        """Returns the C++ that this instance compiles for the argument, with every header in place."""
        self._require(self.is_supported_argument(argument).reason)
        chip = argument.target.chip
        return "\n".join(launch.source(chip) for launch in self.launches(argument.problem, chip))

    def plan(self, problem: P, target: Target) -> Plan:
        """Compiles and loads its kernels for the problem, unless that has been done."""
        return _plan(self, problem, target)  # type: ignore[arg-type]

    def require_support(self, problem: P, chip: Chip) -> None:
        self._require(self.unsupported_reason(problem, chip))

    def _require(self, unsupported_reason: str | None) -> None:
        if unsupported_reason:
            raise UnsupportedArgumentError(f"{self.name} does not support this problem: {unsupported_reason}")

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceOperation) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


class Candidates(NamedTuple):
    """The operations that a function chooses from, and any others whose instances a caller may name."""

    offered: tuple[type[DeviceOperation[Any]], ...]
    others: tuple[type[DeviceOperation[Any]], ...] = ()

    def ranked(self, problem: Problem, chip: Chip) -> list[DeviceOperation[Any]]:
        """The instances that may be chosen, fastest first by the cost model, whether or not they decline."""
        instances = (op for operation in self.offered for op in operation.instances_for(chip) if op.is_repeatable)
        return sorted(instances, key=lambda op: op.estimate(problem, chip) if has_results(problem) else 0)

    def choose(self, problem: Problem, chip: Chip, instance: Any = None) -> DeviceOperation[Any]:
        """The instance that the caller named, or else the fastest that does not decline."""
        if instance is not None:
            name = instance.partition("_")[0] if isinstance(instance, str) else type(instance).__name__
            operation = next((x for x in (*self.offered, *self.others) if x.__name__ == name), self.offered[0])
            return operation.named(instance, chip)
        ranked = self.ranked(problem, chip)
        return next((op for op in ranked if not op.unsupported_reason(problem, chip)), ranked[-1])


@functools.lru_cache(PLANS_KEPT)
def _plan(instance: DeviceOperation[Any], problem: Problem, target: Target) -> Plan:
    instance.require_support(problem, target.chip)
    target.check_size(problem.work)
    return Plan(target, problem, instance.launches(problem, target.chip) if has_results(problem) else [])
