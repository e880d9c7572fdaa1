"""Remakes the cost models for a card.

python -m tests.costs time tests/costs/timings/my-card.csv    # needs the card
python -m tests.costs fit tests/costs/timings/my-card.csv --save
"""

import argparse
import dataclasses
import json
from pathlib import Path

from ckcupy.ops import costs
from ckcupy.tuning.trial import progress
from tests.costs import timings
from tests.costs.cases import KINDS, random_cases
from tests.costs.fit import all_models, fit

CASES = {kind: count for kind, (_, _, count) in KINDS.items()}


def time_cases(options):
    """Times every instance on random cases, and adds them to the file. Cases that it already holds are passed over."""
    from tests.costs.measure import time_case  # which imports CuPy

    done = {timed.case for timed in timings.read(options.file)[1]} if options.file.exists() else set()
    cases = [case for kind in options.only for case in random_cases(kind, CASES[kind], options.seed)]
    for case in progress([case for case in cases if case not in done], "timing"):
        chip, microseconds = time_case(case)
        timings.append(options.file, chip, case, microseconds)


def fit_models(options):
    """Fits the coefficients to three quarters of the file's cases, and reports the regret on the rest."""
    chip, all_timings = timings.read(options.file)
    fitted = fit([timed for timed in all_timings if not timed.is_held_out], chip)
    held_out = [timed for timed in all_timings if timed.is_held_out]
    before, after = timings.regrets(held_out, chip), timings.regrets(held_out, fitted)
    print(f"The chosen instance's time over the fastest one's, on {len(held_out)} cases that the fit did not see:")
    for family, (mean, worst) in before.items():
        new_mean, new_worst = after[family]
        print(f"{family:8} mean {mean:.3f} (worst {worst:.2f}) before, {new_mean:.3f} ({new_worst:.2f}) after")
    if options.save:
        print(f"Saved to {save(fitted)}")


def save(chip):
    models = {model.__name__: dataclasses.asdict(model.of(chip)) for model in all_models()}
    rounded = {name: {key: float(f"{x:.4g}") for key, x in fields.items()} for name, fields in models.items()}
    costs.FITTED.mkdir(exist_ok=True)
    path = costs.FITTED / f"{chip.name}.json"
    path.write_text(json.dumps(rounded, indent=2, sort_keys=True) + "\n", encoding="utf-8")
    return path


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.costs", description="Remakes the cost models for a card.")
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("time", help=time_cases.__doc__)
    fitting = commands.add_parser("fit", help=fit_models.__doc__)
    for command, run in (timing, time_cases), (fitting, fit_models):
        command.set_defaults(run=run)
        command.add_argument("file", type=Path, help="the CSV file of timings")
    timing.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS), help="kinds of cases")
    timing.add_argument("--seed", type=int, default=0, help="another seed gives other cases")
    fitting.add_argument("--save", action="store_true", help="have the package use the coefficients for this chip")
    options = parser.parse_args(arguments)
    options.run(options)


if __name__ == "__main__":
    main()
