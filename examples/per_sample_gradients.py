"""One gradient per column of a batch, as clipping each sample's influence needs.

`vmap` runs the gradient of one sample over the whole batch, in a compiled loop on all threads.
"""

import math
from typing import TypeAlias

import numpy as np
from numba import njit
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


per_sample_gradients = irad.vmap(irad.grad(sample_loss, "weights"), in_axes=(None, 1, 0), out_axes=1, parallel=True)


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
