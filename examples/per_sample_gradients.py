"""One gradient per column of a batch, as clipping each sample's influence needs.

A derivative is a native function, so compiled code can call it in a parallel loop.
"""

import math
from typing import TypeAlias

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

import irad

Array: TypeAlias = NDArray[np.float64]


@njit
def sample_loss(weights: Array, sample: Array, label: float) -> float:
    """The logistic loss of one sample."""
    score = 0.0
    for i in range(weights.size):
        score += weights[i] * sample[i]
    return math.log1p(math.exp(-label * score))


sample_gradient = irad.grad(sample_loss, "weights")


@njit(parallel=True)
def per_sample_gradients(weights: Array, batch: Array, labels: Array) -> Array:
    gradients = np.empty_like(batch)
    for k in prange(batch.shape[1]):
        gradient = sample_gradient(weights, batch[:, k], labels[k])
        for i in range(gradient.size):
            gradients[i, k] = gradient[i]
    return gradients


def main() -> tuple[Array, Array, Array, Array]:
    random = np.random.default_rng(0)
    weights, batch = random.standard_normal(5), random.standard_normal((5, 1000))
    labels = np.sign(batch[0] - batch[1])
    gradients = per_sample_gradients(weights, batch, labels)
    norms = np.linalg.norm(gradients, axis=0)
    print(f"Sample {norms.argmax()} pulls hardest, with a gradient of norm {norms.max():.2f}.")
    print("Mean gradient:          ", gradients.mean(axis=1).round(3))
    print("With each clipped to 1: ", (gradients / np.maximum(norms, 1)).mean(axis=1).round(3))
    return weights, batch, labels, gradients


if __name__ == "__main__":
    main()
