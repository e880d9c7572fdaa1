"""Replays real timings against the cost models, and tries the fitting on timings made from known coefficients."""

import dataclasses

import pytest

from ckcupy.ops import costs
from ckcupy.ops.copy.cost import PermuteCosts
from ckcupy.ops.registry import ranked
from ckcupy.runtime.chips import KNOWN_CHIPS, named_chip
from tests.costs import __main__ as script
from tests.costs import timings
from tests.costs.cases import FAMILIES, random_cases

MEAN_REGRET = 1.1


@pytest.mark.parametrize("path", sorted(timings.FOLDER.glob("*.csv")), ids=lambda path: path.stem)
def test_regret_on_held_out_timings(path):
    chip, all_timings = timings.read(path)
    means = {family: x for family, (x, _) in timings.regrets([x for x in all_timings if x.is_held_out], chip).items()}
    assert means.keys() == FAMILIES.keys()
    assert max(means.values()) <= MEAN_REGRET, means


@pytest.mark.parametrize("family", FAMILIES)
def test_every_case_lowers_to_a_problem_that_has_a_choice(family):
    for case in random_cases(family, 10, seed=0):
        assert len(ranked(timings.problem_of(case), KNOWN_CHIPS["sm_90"])) > 1


def test_fitting_learns_a_card_that_differs(tmp_path, monkeypatch, capsys):
    chip, path = named_chip("gfx90c"), tmp_path / "card.csv"
    card = dataclasses.replace(chip, costs=(PermuteCosts(tile_bytes=12.0, element_bytes=12.0, scattered_bytes=8.0),))
    for case in random_cases("permute", 40, seed=1):
        problem = timings.problem_of(case)
        able = [op for op in ranked(problem, chip) if not op.unsupported_reason(problem, chip)]
        timings.append(path, chip, case, {op: op.estimate(problem, card) / 1700 for op in able})
    held_out = [timed for timed in timings.read(path)[1] if timed.is_held_out]
    before, _ = timings.regrets(held_out, chip)["permute"]

    monkeypatch.setattr(costs, "FITTED", tmp_path / "fitted")
    script.main(["fit", str(path), "--save"])
    assert f"mean {before:.3f}" in capsys.readouterr().out
    costs.saved_costs.cache_clear()
    after, _ = timings.regrets(held_out, dataclasses.replace(chip, costs=(PermuteCosts.of(chip),)))["permute"]
    assert after < 1.005 < 1.03 < before


@pytest.mark.gpu
def test_timing_resumes_where_it_stopped(tmp_path, monkeypatch):
    for count in 1, 2:
        monkeypatch.setitem(script.CASES, "permute", count)
        script.main(["time", str(tmp_path / "card.csv"), "--only", "permute"])
    _, found = timings.read(tmp_path / "card.csv")
    assert [timed.case for timed in found] == random_cases("permute", 2, seed=0)
    assert all(0 < x < 1e5 for timed in found for x in timed.microseconds.values())
