"""The coefficients of the cost models, which estimate an instance's time in clock cycles.

Each model has one dataclass, whose defaults come from times on an H200. `python -m tests.costs` times and fits them
for one card. If it has saved a file for a chip in `fitted/`, that chip uses the coefficients there.
"""

import functools
import json
import math
from pathlib import Path
from typing import TypeVar

from ckcupy.runtime.chips import Chip

UNCOMMON_CYCLES = 2500  # that an instance must save on a small problem, unless it is a common one
FITTED = Path(__file__).with_name("fitted")

Self = TypeVar("Self", bound="Costs")


class Costs:
    """The base of the dataclasses. All their fields are positive floats."""

    @classmethod
    def of(cls: type[Self], chip: Chip) -> Self:
        for costs in chip.costs:
            if isinstance(costs, cls):
                return costs
        fitted: Self = saved_costs(cls, chip.name)  # type: ignore[arg-type, assignment]
        return fitted


def soft_maximum(first: float, second: float, third: float = 0.0, *, power: float = 6.0) -> float:
    """Returns the time of things that overlap, but never perfectly. A higher power means a closer overlap."""
    return math.pow(first**power + second**power + third**power, 1 / power)


@functools.cache
def saved_costs(model: type[Costs], chip_name: str) -> Costs:
    path = FITTED / f"{chip_name}.json"
    return model(**(json.loads(path.read_bytes()).get(model.__name__, {}) if path.exists() else {}))
