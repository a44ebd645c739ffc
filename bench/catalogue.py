"""The workloads and their inputs. The files in enzyme/ describe the layouts."""

import numpy as np
from numpy.random import Generator

from . import linalg, numba_versions, simulations
from .workload import Arguments, Workload

NO_DATA = np.zeros(1)


def long_vector(rng: Generator, scale: int = 1) -> Arguments:
    return rng.normal(size=scale * 10**6), NO_DATA, (scale * 10**6,)


def mixture(rng: Generator, scale: int = 1) -> Arguments:
    n = D, K, N = 20, 25, scale * 1000
    x = np.r_[rng.normal(size=K), rng.random(K * D), rng.normal(size=K * D * (D + 1) // 2)]
    return x, rng.normal(size=N * D), n


def network(rng: Generator, scale: int = 1) -> Arguments:
    n = L, C, B = 2, scale * 1024, 14
    return rng.random(8 * L * B + 3 * B), np.r_[rng.random(2 * L * B), rng.integers(2, size=C * B)], n


def plate(rng: Generator, scale: int = 1) -> Arguments:
    return rng.random(128 * 128), NO_DATA, (128, scale * 200)


def bodies(rng: Generator, scale: int = 1) -> Arguments:
    n = N, _ = scale * 256, 20
    return np.r_[rng.normal(size=3 * N), 0.1 * rng.normal(size=3 * N), (0.5 + rng.random(N)) / N], NO_DATA, n


def populations(rng: Generator, scale: int = 1) -> Arguments:
    return np.array([1.0, 1.0, 1.5, 1.0, 1.0, 3.0]), NO_DATA, (scale * 10**5,)


WITH_PEERS = {
    "lse": Workload(numba_versions.lse, long_vector),
    "rosen": Workload(numba_versions.rosen, long_vector),
    "gmm": Workload(numba_versions.gmm, mixture),
    "lstm": Workload(numba_versions.lstm, network),
    "heat": Workload(numba_versions.heat, plate),
    "nbody": Workload(numba_versions.nbody, bodies),
    "rk4": Workload(numba_versions.rk4, populations),
}
"""Those that Enzyme and JAX have versions of. Their inputs also come in larger sizes."""

WORKLOADS = WITH_PEERS | {
    "alignment": Workload(simulations.alignment, simulations.two_series),
    "jacobi": Workload(simulations.jacobi, simulations.sparse_matrix),
    "option": Workload(simulations.option, simulations.market),
    "paths": Workload(simulations.paths, simulations.drawn_market),
    "wave": Workload(simulations.wave, simulations.medium),
    "cutoff": Workload(simulations.cutoff, simulations.lattice),
    "cholesky": Workload(simulations.cholesky, simulations.small_matrices),
    "burgers": Workload(simulations.burgers, simulations.wave_profile),
    "matmul": Workload(linalg.chain, linalg.square_matrices),
    "kalman": Workload(linalg.kalman, linalg.state_space_model),
}
