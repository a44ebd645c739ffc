# mypy: disable-error-code="untyped-decorator"
"""Train a small network in single precision to tell a disc from its surroundings, with every array on the device.

The loss is a plain numba.cuda program over a dict of device arrays, and `irad.driver` gives its gradient as another
such dict. Without a GPU, pass --emulate.
"""

import argparse
import contextlib
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numba import cuda, float32
from tqdm import trange

import irad

BLOCK = 32
DECAY = np.float32(1e-4)


@cuda.jit
def dense(out: Any, inputs: Any, weights: Any, bias: Any, squash: bool) -> None:
    sample = cuda.grid(1)
    if sample < out.shape[0]:
        for unit in range(out.shape[1]):
            total = bias[unit]
            for k in range(inputs.shape[1]):
                total += inputs[sample, k] * weights[k, unit]
            out[sample, unit] = math.tanh(total) if squash else total


@cuda.jit
def add_logistic_loss(loss: Any, scores: Any, labels: Any) -> None:
    sample = cuda.grid(1)
    if sample < labels.size:
        cuda.atomic.add(loss, 0, math.log1p(math.exp(-labels[sample] * scores[sample, 0])) / float32(labels.size))


@cuda.jit
def add_penalty(loss: Any, values: Any) -> None:
    i = cuda.grid(1)
    if i < values.size:
        cuda.atomic.add(loss, 0, DECAY * values[i] * values[i])


@cuda.jit
def descend(values: Any, velocity: Any, gradient: Any) -> None:
    i = cuda.grid(1)
    if i < values.size:
        velocity[i] = float32(0.9) * velocity[i] - float32(0.4) * gradient[i]
        values[i] += velocity[i]


def predict(network: dict[str, Any], points: Any) -> Any:
    values = points
    for name, layer in network.items():
        out = cuda.device_array((len(points), layer["bias"].size), np.float32)
        dense.forall(len(points), BLOCK)(out, values, layer["weights"], layer["bias"], name == "hidden")
        values = out
    return values


def loss(network: dict[str, Any], points: Any, labels: Any) -> Any:
    total = cuda.to_device(np.zeros(1, np.float32))
    add_logistic_loss.forall(labels.size, BLOCK)(total, predict(network, points), labels)
    for leaf in irad.leaves(network):
        add_penalty.forall(leaf.size, BLOCK)(total, leaf)
    return total[0]


def update(values: Any, velocity: Any, gradient: Any) -> None:
    descend.forall(values.size, BLOCK)(values.ravel(), velocity.ravel(), gradient.ravel())


def plot(points: Any, scores: Any, path: str) -> None:
    figure = Figure(figsize=(4.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(*points.T, c=np.sign(scores), cmap="coolwarm", s=max(2, 2000 // len(points)))
    angles = np.linspace(0, 2 * np.pi, 200)
    axes.plot(math.sqrt(0.6) * np.cos(angles), math.sqrt(0.6) * np.sin(angles), "k")
    axes.set(title="The network's verdicts, and the true disc", aspect=1)
    figure.savefig(path)
    print(f"Saved {path}")


def main(samples: int = 16384, width: int = 32, epochs: int = 400) -> float:
    """Returns the share of the samples that it classifies rightly."""
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, (samples, 2)).astype(np.float32)
    truth = np.where((points**2).sum(axis=1) < 0.6, 1, -1).astype(np.float32)
    inputs, labels = cuda.to_device(points), cuda.to_device(truth)
    network = {
        "hidden": {"weights": random.normal(0, 0.8, (2, width)), "bias": random.normal(0, 0.8, width)},
        "output": {"weights": random.normal(0, 0.8, (width, 1)), "bias": np.zeros(1)},
    }
    network = irad.tree_map(lambda leaf: cuda.to_device(leaf.astype(np.float32)), network)
    velocities, loss_and_gradient = irad.make_zero(network), irad.value_and_grad(irad.driver(loss))
    for _ in (progress := trange(epochs)):
        value, gradient = loss_and_gradient(network, inputs, labels)
        irad.tree_map(update, network, velocities, gradient)
        progress.set_postfix_str(f"loss {value:.4f}", refresh=False)
    scores = predict(network, inputs).copy_to_host()[:, 0]
    accuracy = float(np.mean(np.sign(scores) == truth))
    print(f"accuracy {accuracy:.1%}")
    plot(points, scores, "cuda_network.png")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", action="store_true", help="run a small problem on the host")
    emulate = parser.parse_args().emulate
    with irad.cuda.emulator() if emulate else contextlib.nullcontext():
        main(64, 6, 80) if emulate else main()
