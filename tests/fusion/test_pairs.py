"""Sums over all pairs of points, in the ways in which people write them, store nothing of the size of the pairs."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.fusion.tracing import recorder
from tests.fusion.support import check, kernels
from tests.support import sample


def gravity(position, mass):
    offsets = position - position[:, None]
    return (offsets * (mass * ((offsets * offsets).sum(-1) + 0.1) ** -1.5)[..., None]).sum(1)


def descent_step(position, mass):
    offsets = position[None] - position[:, None]
    distances = np.linalg.norm(offsets, axis=2, keepdims=True) + 0.1
    position -= 0.01 * (mass[:, None, None] * offsets / distances**3).mean(0)


def gravity_by_einsum(position, mass):
    offsets = position - position[:, None]
    squares = np.einsum("ijk,ijk->ij", offsets, offsets) + 0.1
    np.fill_diagonal(squares, np.inf)
    return np.einsum("ijk,ij,j->ik", offsets, squares**-1.5, mass)


def gravity_by_products(position, mass):
    offsets = [x - x[:, None] for x in position.T]
    pull = sum(x**2 for x in offsets)
    pull[pull > 0] = (pull[pull > 0] + 0.1) ** -1.5
    return np.hstack([(x * pull) @ mass[:, None] for x in offsets])


def forces_and_energy(position, mass):
    offsets = position[:, None] - position
    energies = np.exp(-(offsets * offsets).sum(-1)) * mass
    return (energies[..., None] * offsets).sum(1), energies.sum()


def mean_shift(position, mass):
    weights = np.exp(-((position[:, None] - position) ** 2).sum(-1)) * abs(mass)
    return weights @ position / weights.sum(1, keepdims=True)


PROGRAMS = [gravity, descent_step, gravity_by_einsum, gravity_by_products, forces_and_energy, mean_shift]


@pytest.mark.parametrize("components", [2, 3, 4])
@pytest.mark.parametrize("function", PROGRAMS)
def test_memory_grows_with_the_points(emulator, function, components):
    position, mass = np.zeros((5000, components), "f4"), np.zeros(5000, "f4")
    explanation = ck.explain(ck.fuse(function), position, mass)
    assert len(explanation.kernels) <= 2
    assert explanation.workspace_bytes < 2 * position.nbytes


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("count", "components", "dtype"), [(37, 3, "f4"), (64, 2, "f8")])
@pytest.mark.parametrize("function", PROGRAMS)
def test_their_results(either, monkeypatch, function, count, components, dtype):
    monkeypatch.setattr(recorder, "PAIRWISE_GROWTH", 4)
    check(function, sample((count, components), dtype), sample(count, dtype, 1))


@pytest.mark.parametrize("function", PROGRAMS)
def test_their_results_for_many_points(gpu, function):
    check(function, sample((2001, 3), "f4"), sample(2001, "f4", 1))


def test_a_small_batch_is_not_taken_for_components(emulator):
    assert kernels(lambda x: np.exp(x[:, None] - x[..., None]).sum(2), np.zeros((3, 5000), "f4")) == ["reduce"]
