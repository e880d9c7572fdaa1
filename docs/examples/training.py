"""Trains a network of three layers with Adam, in plain NumPy under `ck.fuse`. The gradients are written out.

    python training.py

Each bias, activation and mask is the epilogue of a product, and each parameter's update is one kernel.
"""

import itertools
from typing import Any

import numpy as np

import ckcupy as ck


def adam(parameter: Any, mean: Any, square: Any, gradient: Any, rate: float, step: int) -> None:
    mean *= 0.9
    mean += 0.1 * gradient
    square *= 0.999
    square += 0.001 * gradient * gradient
    parameter -= rate * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)


@ck.fuse
def training(x: Any, y: Any, layers: list[Any], rate: float, step: int) -> Any:
    """Takes one step, and returns the mean squared error before it.

    A layer is a weight and a bias, and each of those is three arrays: its value, and Adam's two moments.
    """
    inputs = [x]
    for (weight, _, _), (bias, _, _) in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ weight + bias, 0))
    (weight, _, _), (bias, _, _) = layers[-1]
    gradient = (inputs[-1] @ weight + bias - y) * (2 / y.size)
    loss = (gradient * gradient).sum() * (y.size / 4)

    for (weight, bias), h in zip(layers[::-1], inputs[::-1], strict=True):
        of_weight, of_bias = h.T @ gradient, gradient.sum(axis=0)
        gradient = (gradient @ weight[0].T) * (h > 0)
        adam(*weight, of_weight, rate, step)
        adam(*bias, of_bias, rate, step)
    return loss


def new_layers(widths: list[int], random: np.random.Generator) -> list[Any]:
    def with_moments(value: Any) -> list[Any]:
        return [ck.asarray(each, np.float32) for each in (value, 0 * value, 0 * value)]

    sizes = itertools.pairwise(widths)
    return [(with_moments(random.normal(0, m**-0.5, (m, n))), with_moments(np.zeros(n))) for m, n in sizes]


def main() -> None:
    random = np.random.default_rng(0)
    points = random.standard_normal((128, 8))
    x, y, layers = ck.asarray(points, "f4"), ck.asarray(np.sin(points), "f4"), new_layers([8, 32, 32, 8], random)
    losses = [training(x, y, layers, 0.01, step) for step in range(1, 61)]
    print(f"The loss falls from {float(losses[0]):.2f} to {float(losses[-1]):.2f}")


if __name__ == "__main__":
    main()
