"""What `to_torch` and `to_jax` add to a forward and backward pair: `python -m bench.bridges`.

It needs the `torch` and `jax` extras.

The function does next to nothing, and is compared with the framework's own operation for the same arithmetic.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from numba import njit

import irad

from .measure import best_times
from .workload import Array

SIZE = 8
REPEATS = 50


@njit
def square_into(out: Array, x: Array) -> None:
    for i in range(x.size):
        out[i] = x[i] * x[i]


def torch_pairs() -> tuple[Callable[[], object], Callable[[], object]]:
    x = torch.rand(SIZE, dtype=torch.float64, requires_grad=True)
    out, seed, square = torch.empty_like(x), torch.ones_like(x), irad.to_torch(square_into, out="out")
    torch.testing.assert_close(torch.autograd.grad(square(out, x), x, seed)[0], 2 * x)
    return lambda: torch.autograd.grad(x.square(), x, seed), lambda: torch.autograd.grad(square(out, x), x, seed)


def jax_pairs() -> tuple[Callable[[], object], Callable[[], object]]:
    jax.config.update("jax_enable_x64", True)
    x, square = jax.numpy.linspace(0, 1, SIZE), irad.to_jax(square_into, out="out")
    own = jax.jit(jax.value_and_grad(lambda x: (x * x).sum()))
    bridged = jax.jit(jax.value_and_grad(lambda x: square(jax.numpy.empty_like(x), x).sum()))
    np.testing.assert_allclose(bridged(x)[1], own(x)[1])
    return lambda: own(x)[1].block_until_ready(), lambda: bridged(x)[1].block_until_ready()


def repeat(call: Callable[[], object]) -> Any:
    for _ in range(REPEATS):
        call()


def main() -> None:
    print(f"{'microseconds a pair':<20}{'its own':>10}{'bridged':>10}{'added':>10}")
    for name, pairs in (("PyTorch, eager", torch_pairs), ("JAX, under jit", jax_pairs)):
        calls = dict(zip(("own", "bridged"), pairs(), strict=True))
        seconds = best_times({kind: partial(repeat, call) for kind, call in calls.items()})
        own, bridged = (seconds[kind] / REPEATS * 1e6 for kind in calls)
        print(f"{name:<20}{own:>10.1f}{bridged:>10.1f}{bridged - own:>10.1f}")


if __name__ == "__main__":
    main()
