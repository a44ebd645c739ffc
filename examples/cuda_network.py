# mypy: disable-error-code="untyped-decorator"
"""Train a small network in single precision to tell a disc from its surroundings, with every array on the device.

The layers are ordinary kernels, and irad supplies their backward passes. Without a GPU, pass --emulate.
"""

import argparse
import contextlib
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numba import cuda, float32
from tqdm import trange

import irad.cuda
from irad.cuda import Tape, launch, to_device, to_host

BLOCK = 32


@cuda.jit
def dense(out: Any, inputs: Any, weights: Any, squash: bool) -> None:
    """The last row of the weights is the bias."""
    sample = cuda.grid(1)
    if sample < out.shape[0]:
        for unit in range(out.shape[1]):
            total = weights[-1, unit]
            for k in range(inputs.shape[1]):
                total += inputs[sample, k] * weights[k, unit]
            out[sample, unit] = math.tanh(total) if squash else total


@cuda.jit
def logistic_loss(loss: Any, scores: Any, labels: Any) -> None:
    sample = cuda.grid(1)
    if sample < labels.size:
        cuda.atomic.add(loss, 0, math.log1p(math.exp(-labels[sample] * scores[sample, 0])) / float32(labels.size))


@cuda.jit
def descend(weights: Any, velocity: Any, gradient: Any) -> None:
    row, unit = cuda.blockIdx.x, cuda.threadIdx.x
    velocity[row, unit] = float32(0.9) * velocity[row, unit] - float32(0.4) * gradient[row, unit]
    weights[row, unit] += velocity[row, unit]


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
    random, grid = np.random.default_rng(0), -(-samples // BLOCK)
    points = random.uniform(-1, 1, (samples, 2)).astype(np.float32)
    truth = np.where((points**2).sum(axis=1) < 0.6, 1, -1).astype(np.float32)
    inputs, labels = to_device(points), to_device(truth)
    layers = [to_device(random.normal(0, 0.8, shape).astype(np.float32)) for shape in ((3, width), (width + 1, 1))]
    velocities = [to_device(np.zeros(layer.shape, np.float32)) for layer in layers]
    hidden, scores, loss = (to_device(np.zeros(shape, np.float32)) for shape in ((samples, width), (samples, 1), 1))
    for epoch in (progress := trange(epochs)):
        tape = Tape(check=False)
        tape.fill(loss, 0)
        tape.launch(dense[grid, BLOCK], hidden, inputs, layers[0], True)
        tape.launch(dense[grid, BLOCK], scores, hidden, layers[1], False)
        tape.launch(logistic_loss[grid, BLOCK], loss, scores, labels)
        for layer, velocity, gradient in zip(layers, velocities, tape.gradient(of=loss, wrt=layers), strict=True):
            launch(descend[layer.shape], layer, velocity, gradient)
        if epoch % 20 == 0:
            progress.set_postfix_str(f"loss {to_host(loss)[0]:.4f}")
    accuracy = float(np.mean(np.sign(to_host(scores)[:, 0]) == truth))
    print(f"accuracy {accuracy:.1%}")
    plot(points, to_host(scores)[:, 0], "cuda_network.png")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", action="store_true", help="run a small problem on the host")
    emulate = parser.parse_args().emulate
    with irad.cuda.emulator() if emulate else contextlib.nullcontext():
        main(64, 6, 80) if emulate else main()
