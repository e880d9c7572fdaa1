"""What every device operation offers: instances, a support check with reasons, a timed run, and its source."""

import difflib
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

from ckcupy.ops import names
from ckcupy.ops.call import Call, Fallback
from ckcupy.ops.plan import Plan, PlanBuilder
from ckcupy.ops.problem import Hazards, Problem
from ckcupy.ops.registry import default_instance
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
    """This value is true if an instance can run an argument. If it cannot, `reason` says why."""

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
        target, lowered = call.target(), call.lower()
        if isinstance(lowered, Fallback):
            raise TypeError(f"{lowered.reason}; the function passes such a call to CuPy, but an instance cannot")
        return Argument(target, lowered.problem, call, call.split(target)[1])

    @property
    def words(self) -> list[Any]:
        """Returns `args` under its released name."""
        return self.args

    def reused_outputs(self) -> list[Array]:
        """Returns the outputs whose old contents are read."""
        problem: Any = self.problem
        addresses = {self.args[x.buffer] for x in problem.elementwise_reads}
        return [self.call.values()[out.buffer] for out in problem.writes if self.args[out.buffer] in addresses]


class DeviceOperation(ABC, Generic[P]):
    """Each object is one instance: a choice of the kernels' tuning parameters. Its name rebuilds it anywhere."""

    problem_type: ClassVar[type]
    name_format: ClassVar[names.NameFormat]  # of the tuning parameters, which are attributes
    is_repeatable = True  # if not, its last bits may vary from run to run, and it runs only when named
    margin = 1.0  # the factor on its estimate when instances are compared, which allows for the risk in that

    @functools.cached_property
    def name(self) -> str:
        """Spells out the tuning parameters. Any function's `instance=` takes this name."""
        return names.format_name(type(self).__name__, self.name_format, vars(self))

    @property
    def is_switched_off(self) -> bool:
        """Tells whether a setting rules this instance out, unless a caller names it."""
        return False

    @classmethod
    @abstractmethod
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]: ...

    def unsupported_reason(self, problem: P, chip: Chip) -> str | None:
        """Returns why this instance cannot run the problem, or None if it can."""
        return None

    @abstractmethod
    def estimate(self, problem: P, chip: Chip) -> float:
        """Returns the cost model's clock cycles, by which instances are ranked, even those that decline."""

    def least_cycles(self, problem: P, chip: Chip) -> float:
        """Returns a lower bound on the estimate that is quick to compute. It may be infinite if this one declines."""
        return 0

    def penalty(self, problem: P) -> float:
        """Returns the cycles that it must save to be chosen, because its kernel is unlikely to be compiled already."""
        return 0

    @abstractmethod
    def build(self, problem: P, plan: PlanBuilder) -> None:
        """Adds the problem's launches to a plan."""

    @classmethod
    def is_candidate_for(cls, problem: P) -> bool:
        """Returns whether a function may choose this operation's instances. If not, a caller may still name one."""
        return True

    def launches(self, problem: P, chip: Chip) -> list[Launch]:
        self.build(problem, plan := PlanBuilder(chip))
        return plan.launches

    def notes(self, problem: P, chip: Chip) -> list[str]:
        """Returns what `ck.explain` should add about how this instance runs the problem."""
        return []

    def retuned(self: Self, **changes: Any) -> Self:
        """Returns an instance with some of this one's tuning parameters changed."""
        return type(self)(**{key: getattr(self, key) for key in self.name_format} | changes)

    @classmethod
    def instances(cls: type[Self]) -> list[Self]:
        """Returns the built-in instances for the current device."""
        return list(cls.instances_for(current_target().chip))

    @classmethod
    def choose(cls: type[Self], problem: P, chip: Chip) -> Self:
        """Returns this operation's fastest instance that does not decline the problem."""
        return cast(Self, default_instance(problem, chip, cls))

    @classmethod
    def named(cls: type[Self], name: Any, chip: Chip) -> Self:
        """Reads an `instance=` argument: a name, or an instance itself."""
        if isinstance(name, cls):
            return name
        if not isinstance(name, str):
            raise TypeError(f"instance is {name!r}; pass a {cls.__name__}, or the name of one")
        keywords = names.read(cls.__name__, cls.name_format, name)
        try:
            if keywords is not None and (instance := cls(**keywords)).name == name:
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
        return _plan(self, problem, target)

    def require_support(self, problem: P, chip: Chip) -> None:
        self._require(self.unsupported_reason(problem, chip))

    def _require(self, unsupported_reason: str | None) -> None:
        if unsupported_reason:
            raise UnsupportedArgumentError(f"{self.name} does not support this problem: {unsupported_reason}")

    def __getstate__(self) -> dict[str, Any]:
        """Returns the constructor's keywords, as plain values, which are all that a pickle holds."""
        keywords = {key: getattr(self, key) for key in self.name_format}
        return {key: tuple(value) if isinstance(value, tuple) else value for key, value in keywords.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **{key: state[key] for key in self.name_format})

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceOperation) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


@functools.lru_cache(PLANS_KEPT)
def _plan(instance: DeviceOperation[Any], problem: Problem, target: Target) -> Plan:
    instance.require_support(problem, target.chip)
    target.check_size(problem.work)
    plan = PlanBuilder(target.chip)
    if problem.has_results:
        instance.build(problem, plan)
    return Plan(target, problem, plan)
