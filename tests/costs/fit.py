"""Fits the cost models' coefficients to timings, by least squares on the logarithms.

A choice depends only on how a case's instances compare, so most of an error that they all share is forgiven. A weak
prior keeps each coefficient near its old value where the timings say nothing about it.
"""

import dataclasses
import functools
import statistics
from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.costs import Costs
from ckcupy.ops.gemm.planner import TiledPlan
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.registry import module_of_each_operation
from ckcupy.runtime.records import replace

SHARED_ERROR_WEIGHT = 0.3
PRIOR_WEIGHT = 0.1
OUTLIER = 0.15  # larger errors count linearly
LEAST_WEIGHT = 0.1  # of an instance that is fitted
LEAST_GAIN = 1.002  # in the regret, for which a model takes new coefficients
MOST_STEPS = 12


def all_models():
    """Returns the models' dataclasses in the order of fitting.

    Those of copies and reductions come first, since GEMMs have such steps. Then the largest comes first, since the
    small ones add to its time.
    """
    module_of_each_operation("samples")  # which import their operations
    return sorted(
        Costs.__subclasses__(), key=lambda model: (_package(model) == "gemm", -len(dataclasses.fields(model)))
    )


def fit(timings, chip):
    """Returns the chip with new coefficients. A model keeps its old ones unless the new ones choose better."""
    cases = [Case.of(timed, chip) for timed in timings]
    log_clock = np.median(np.concatenate([case.log_errors(chip) for case in cases]))  # cycles in a microsecond
    for model in all_models():
        own = [case for case in cases if _package(type(case.problem)) == _package(model)]
        fitted = _fit_model(model.of(chip), own, chip, log_clock)
        if own and _regret(own, fitted) * LEAST_GAIN < _regret(own, chip):
            chip = fitted
    return chip


class Case(NamedTuple):
    """One problem's instances. Each has a weight, which is high if it is fast or if it seems to be."""

    problem: Problem
    estimators: list[Callable]
    microseconds: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, timed, chip):
        estimators = [_estimator(op, timed.problem, chip) for op in timed.microseconds]
        times, cycles = np.array(list(timed.microseconds.values())), np.array([x(chip) for x in estimators])
        weights = np.maximum((times.min() / times) ** 2, (cycles.min() / cycles) ** 4)
        return cls(timed.problem, estimators, times, weights)

    def contenders(self):
        kept = self.weights >= LEAST_WEIGHT
        return Case(self.problem, list(compress(self.estimators, kept)), self.microseconds[kept], self.weights[kept])

    def cycles(self, chip):
        return np.array([estimate(chip) for estimate in self.estimators])

    def log_errors(self, chip):
        return np.log(self.cycles(chip) / self.microseconds)

    def residuals(self, chip, log_clock):
        errors = self.log_errors(chip) - log_clock
        return np.sqrt(self.weights) * (errors - (1 - SHARED_ERROR_WEIGHT) * np.average(errors, weights=self.weights))


def _regret(cases, chip):
    return statistics.geometric_mean(x.microseconds[x.cycles(chip).argmin()] / x.microseconds.min() for x in cases)


def _package(cls):
    """Returns the name of the operation's package. Convolutions count as GEMMs, whose kernels they share."""
    return cls.__module__.split(".")[2].replace("conv", "gemm")


def _fit_model(model, cases, chip, log_clock):
    old = np.array(dataclasses.astuple(model))

    def with_factors(log_factors):
        return dataclasses.replace(chip, costs=(type(model)(*(old * np.exp(log_factors)).tolist()), *chip.costs))

    def residuals(log_factors):
        trial = with_factors(log_factors)
        return np.concatenate([*(case.residuals(trial, log_clock) for case in cases), PRIOR_WEIGHT * log_factors])

    cases = [case.contenders() for case in cases]
    cases = [case for case in cases if any(case.cycles(chip) != case.cycles(with_factors(0.1)))]
    if not cases:
        return chip
    found = least_squares(residuals, np.zeros(len(old)), loss="soft_l1", f_scale=OUTLIER, max_nfev=MOST_STEPS)
    return with_factors(found.x)


def _estimator(op, problem, chip):
    """Returns the instance's cycles as a function of a chip with other coefficients.

    A GEMM keeps the plan that was timed. Other coefficients might have it split K, or repack, in another way.
    """
    if isinstance(problem, GemmProblem):
        plans = [op.gemm_plan(problem, chip)]
    else:
        plans = op.conv_plan(problem, chip).gemm_plans if isinstance(problem, ConvProblem) else []
    if not plans or not all(isinstance(plan, TiledPlan) for plan in plans):
        return functools.partial(op.estimate, problem)
    others = op.estimate(problem, chip) - sum(plan.cycles for plan in plans)
    return lambda trial: others + sum(replace(plan, chip=trial).cycles for plan in plans)
