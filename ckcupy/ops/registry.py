"""Finds the operations that serve a problem, and chooses among their instances by the cost models."""

import functools
import importlib
import itertools
import math
import pkgutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ckcupy.ops.problem import Problem
from ckcupy.runtime.chips import Chip

if TYPE_CHECKING:
    from ckcupy.ops.base import DeviceOperation

Instance: TypeAlias = "DeviceOperation[Any]"
Operation = TypeVar("Operation", bound="type[Instance]")

CHOICES_KEPT = 1024

_operations: dict[type, list[type[Instance]]] = defaultdict(list)


def register(operation: Operation) -> Operation:
    """Lets functions choose this operation's instances, and callers name them, for problems of its `problem_type`."""
    _operations[operation.problem_type].append(operation)
    return operation


def ranked(problem: Problem, chip: Chip, only: type[Instance] | None = None) -> list[Instance]:
    """Returns the instances that may be chosen, fastest first by the cost model, even those that would decline."""
    instances = _candidates(problem, chip, only)
    return sorted(instances, key=lambda op: op.estimate(problem, chip) if problem.has_results else 0)


@functools.lru_cache(64)
def default_instance(problem: Problem, chip: Chip, only: type[Instance] | None = None) -> Instance:
    """Returns the fastest instance that does not decline the problem, of any operation or of `only` one.

    Problems of nearly the same size share one choice. It is made for their bucket, so it does not depend on which of
    them came first.
    """
    shared = _choice_for(problem.bucket, chip, only)
    return _choice_for(problem, chip, only) if shared.unsupported_reason(problem, chip) else shared


def fastest(instances: Sequence[Instance], problem: Problem, chip: Chip) -> "Instance | None":
    """Returns the fastest that does not decline, by branch and bound: few instances need a full estimate."""
    best, least = None, math.inf
    bounds = [op.least_cycles(problem, chip) * op.margin + op.penalty(problem) for op in instances]
    for bound, number in sorted(zip(bounds, itertools.count())):
        if bound >= least:
            break
        op = instances[number]
        cycles = op.estimate(problem, chip) * op.margin + op.penalty(problem)
        if cycles < least and not op.unsupported_reason(problem, chip):
            best, least = op, cycles
    return best


@functools.lru_cache(CHOICES_KEPT)
def _choice_for(problem: Problem, chip: Chip, only: type[Instance] | None) -> Instance:
    instances = _candidates(problem, chip, only)
    if not problem.has_results:
        return next((op for op in instances if not op.unsupported_reason(problem, chip)), instances[-1])
    return fastest(instances, problem, chip) or ranked(problem, chip, only)[-1]


def _candidates(problem: Problem, chip: Chip, only: type[Instance] | None) -> list[Instance]:
    operations = [only] if only else [x for x in _operations[type(problem)] if x.is_candidate_for(problem)]
    instances = (op for operation in operations for op in operation.instances_for(chip))
    return [op for op in instances if op.is_repeatable and not op.is_switched_off]


def named_instance(problem: Problem, chip: Chip, instance: Any) -> Instance:
    """Reads an `instance=` argument, which is an instance or the name of one."""
    name = instance.partition("_")[0] if isinstance(instance, str) else type(instance).__name__
    operations = _operations[type(problem)]
    usual = next(x for x in operations if x.is_candidate_for(problem))
    return next((x for x in operations if x.__name__ == name), usual).named(instance, chip)


def module_of_each_operation(name: str) -> list[ModuleType]:
    """Imports the module of that name, such as "samples", from the package of every operation."""
    packages = (x.name for x in pkgutil.iter_modules([str(Path(__file__).parent)]) if x.ispkg)
    return [importlib.import_module(f"{__package__}.{package}.{name}") for package in packages]
