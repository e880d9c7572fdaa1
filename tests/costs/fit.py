"""Fits the cost models' coefficients to timings, by least squares on the logarithms.

A choice depends only on how a case's instances compare, so most of an error that they all share is forgiven. A weak
prior keeps each coefficient near its old value where the timings say nothing about it.
"""

import dataclasses

import numpy as np
from scipy.optimize import least_squares

from ckcupy.ops.costs import Costs
from ckcupy.ops.registry import module_of_each_operation

CONTENDING = 2.0  # an instance is fitted if its time or its estimate is within this factor of the case's least
MOST_CONTENDERS = 6  # by each of those two
SHARED_ERROR_WEIGHT = 0.2
PRIOR_WEIGHT = 0.1
OUTLIER = 0.1  # larger errors count linearly
MOST_STEPS = 6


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
    """Returns the chip with new coefficients."""
    cases = [_contenders(timed, chip) for timed in timings]
    log_clock = np.median(np.concatenate([_log_errors(case, chip) for case in cases]))  # cycles in a microsecond
    for model in all_models():
        chip = _fit_model(model.of(chip), cases, chip, log_clock)
    return chip


def _package(cls):
    """Returns the name of the operation's package. Convolutions count as GEMMs, whose kernels they share."""
    return cls.__module__.split(".")[2].replace("conv", "gemm")


def _fit_model(model, cases, chip, log_clock):
    old = np.array(dataclasses.astuple(model))

    def with_factors(log_factors):
        return dataclasses.replace(chip, costs=(type(model)(*(old * np.exp(log_factors)).tolist()), *chip.costs))

    def residuals(log_factors):
        trial = with_factors(log_factors)
        errors = [_log_errors(case, trial) - log_clock for case in cases]
        return np.concatenate([*(x - (1 - SHARED_ERROR_WEIGHT) * x.mean() for x in errors), PRIOR_WEIGHT * log_factors])

    cases = [case for case in cases if _package(type(case[0])) == _package(type(model))]
    cases = [case for case in cases if any(_log_errors(case, chip) != _log_errors(case, with_factors(0.1)))]
    if not cases:
        return chip
    found = least_squares(residuals, np.zeros(len(old)), loss="soft_l1", f_scale=OUTLIER, max_nfev=MOST_STEPS)
    return with_factors(found.x)


def _contenders(timed, chip):
    estimates = {op: op.estimate(timed.problem, chip) for op in timed.microseconds}
    near = [
        x
        for by in (timed.microseconds, estimates)
        for x in sorted(by, key=by.get)[:MOST_CONTENDERS]
        if by[x] <= CONTENDING * min(by.values())
    ]
    return timed.problem, {op: timed.microseconds[op] for op in near}


def _log_errors(case, chip):
    problem, microseconds = case
    return np.log([op.estimate(problem, chip) / time for op, time in microseconds.items()])
