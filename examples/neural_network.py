"""Train a small network to tell a ring from its centre.

The parameters are a tree: a dict of namedtuples of arrays. The loss is loops that write into scratch arrays, plus a
penalty over every leaf of the tree. The gradient comes back as the same tree, so the update is one `tree_map`.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from numba import njit
from numpy.typing import NDArray
from tqdm import trange

import irad

Array: TypeAlias = NDArray[np.float64]


class Dense(NamedTuple):
    weight: Array
    bias: Array


@njit
def apply(layer: Dense, x: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = layer.bias[i]
        for j in range(x.size):
            out[i] += layer.weight[i, j] * x[j]


@njit
def penalty(params: dict[str, Dense]) -> float:
    """Quadratic near zero and linear far from it, whatever the structure of the tree."""
    total = 0.0
    for leaf in irad.leaves(params):
        for value in leaf:
            total += math.sqrt(1 + value * value) - 1
    return total


@irad.grad_jit(has_aux=True)
def loss(params: dict[str, Dense], points: Array, labels: Array, decay: float) -> tuple[float, float]:
    """The cross-entropy with its penalty, and the share of points on the right side."""
    hidden, score = np.empty(params["hidden"].bias.size), np.empty(1)
    total, right = 0.0, 0
    for n in range(len(points)):
        apply(params["hidden"], points[n], hidden)
        for i in range(hidden.size):
            hidden[i] = math.tanh(hidden[i])
        apply(params["output"], hidden, score)
        total += math.log1p(math.exp(-labels[n] * score[0]))
        right += labels[n] * score[0] > 0
    return total / len(points) + decay * penalty(params), right / len(points)


def plot(params: dict[str, Dense], points: Array, labels: Array, losses: list[float], path: str) -> None:
    hidden, output = params["hidden"], params["output"]
    x, y = np.mgrid[-3:3:200j, -3:3:200j]
    scores = np.tanh(np.stack([x, y], -1) @ hidden.weight.T + hidden.bias) @ output.weight[0] + output.bias[0]
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    plane, curve = figure.subplots(1, 2)
    plane.contourf(x, y, np.tanh(scores / 2), 20, cmap="coolwarm", alpha=0.5)
    plane.contour(x, y, scores, [0], colors="black")
    plane.scatter(*points.T, c=labels, cmap="coolwarm", s=14)
    plane.set(title="The points, and the learnt boundary", aspect=1, xlim=(-3, 3), ylim=(-3, 3))
    curve.plot(losses)
    curve.set(title="Loss", xlabel="gradient steps", ylim=(0, None))
    figure.savefig(path)
    print(f"Saved {path}")


def main(steps: int = 500) -> tuple[float, float]:
    random = np.random.default_rng(0)
    points = random.standard_normal((200, 2))
    labels = np.sign(np.hypot(*points.T) - 1.2)
    params = {
        "hidden": Dense(random.standard_normal((12, 2)), random.standard_normal(12)),
        "output": Dense(0.1 * random.standard_normal((1, 12)), np.zeros(1)),
    }
    losses = []
    for _ in (progress := trange(steps)):
        (value, accuracy), gradient = loss.value_and_grad(params, points, labels, 1e-3)
        params = irad.tree_map(lambda p, g: p - 0.5 * g, params, gradient)
        losses.append(value)
        progress.set_postfix_str(f"loss {value:.3f}, accuracy {accuracy:.0%}", refresh=False)
    plot(params, points, labels, losses, "neural_network.png")
    return value, accuracy


if __name__ == "__main__":
    main()
