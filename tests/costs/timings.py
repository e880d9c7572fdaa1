"""A card's timings, their CSV file, and the regret of the cost models' choices among them."""

import csv
import statistics
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import ckcupy as ck
from ckcupy.ops.problem import Problem
from ckcupy.ops.registry import fastest, ranked
from ckcupy.runtime.chips import named_chip
from tests.costs.cases import argument_of

FOLDER = Path(__file__).with_name("timings")
HELD_OUT_ONE_IN = 4


@dataclass
class Timed:
    """One case, and the microseconds that each instance took on it."""

    case: str
    problem: Problem
    microseconds: dict

    @property
    def family(self):
        return self.case.split()[0]

    @property
    def is_held_out(self):
        """Whether the case is kept from the fit. That depends on its text alone, so no later run can change it."""
        return zlib.crc32(self.case.encode()) % HELD_OUT_ONE_IN == 0

    def regret(self, chip):
        """Returns the time of the instance that the cost models choose, over the time of the fastest."""
        timed = list(self.microseconds)
        chosen = fastest(timed, self.problem.bucket, chip) or fastest(timed, self.problem, chip)
        return self.microseconds[chosen] / min(self.microseconds.values())


def problem_of(case):
    """NumPy's `empty` touches no memory, so the largest case costs no more than the smallest."""
    with ck.emulate("gfx90a"):
        return argument_of(case, np.empty).problem


def regrets(timings, chip):
    """Returns the geometric mean and the worst of the regret, for each family."""
    found = {}
    for timed in timings:
        found.setdefault(timed.family, []).append(timed.regret(chip))
    return {family: (statistics.geometric_mean(each), max(each)) for family, each in found.items()}


def append(path, chip, case, microseconds):
    """Adds one case's rows, so that a run that is cut short keeps what it has timed."""
    is_new = not path.exists()
    path.parent.mkdir(exist_ok=True)
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([["chip", "compute_units", "case", "instance", "microseconds"]] if is_new else [])
        writer.writerows([chip.name, chip.compute_units, case, op.name, f"{x:.4g}"] for op, x in microseconds.items())


def read(path):
    """Returns the file's chip and its timings. Rows of an instance that is no longer built in are left out."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    [(name, compute_units)] = {(row["chip"], int(row["compute_units"])) for row in rows}
    chip, cases = replace(named_chip(name), compute_units=compute_units), {}
    for row in rows:
        cases.setdefault(row["case"], {})[row["instance"]] = float(row["microseconds"])
    timings = []
    for case, times in cases.items():
        problem = problem_of(case)
        timings.append(Timed(case, problem, {op: times[op.name] for op in ranked(problem, chip) if op.name in times}))
    return chip, timings
