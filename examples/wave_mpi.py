"""The gradient of a wave simulation that is split across MPI ranks: `mpiexec -n 4 python -m mpi4py wave_mpi.py`.

Each rank steps a strip of the grid, and exchanges its edge rows with its neighbours. The solver is ordinary numba-mpi
code, and irad sends the derivatives back along the same messages. The result is checked against one process.
"""

from typing import TypeAlias

import numba_mpi as mpi
import numpy as np
from mpi4py import MPI
from numba import njit
from numpy.typing import NDArray

import irad

Array: TypeAlias = NDArray[np.float64]

DT = 0.4
NOBODY = MPI.PROC_NULL


@njit
def exchange_halos(u: Array, above: int, below: int) -> None:
    """The first and last row of a strip are copies of its neighbours' edges, or the plate's fixed boundary."""
    requests = (
        mpi.irecv(u[0], above)[1],
        mpi.irecv(u[-1], below)[1],
        mpi.isend(u[1], above)[1],
        mpi.isend(u[-2], below)[1],
    )
    mpi.waitall(requests)


@irad.grad_jit(wrt="speed")
def surface_energy(speed: Array, start: Array, steps: int, above: int, below: int) -> float:
    """This rank's part of what arrives at the left edge. The parts of all ranks add up to the objective."""
    rows, columns = speed.shape
    u, previous, total = start.copy(), start.copy(), 0.0
    for _ in range(steps):
        exchange_halos(u, above, below)
        for i in range(1, rows + 1):
            for j in range(1, columns - 1):
                laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
                previous[i, j] = 2 * u[i, j] - previous[i, j] + (DT * speed[i - 1, j]) ** 2 * laplacian
            total += previous[i, 1] ** 2
        u, previous = previous, u
    return total


def main(size: int = 64, steps: int = 200) -> None:
    world = MPI.COMM_WORLD
    y, x = np.indices((size + 2, size)) / size
    speed = (1 + 0.4 * np.exp(-40 * ((x - 0.4) ** 2 + (y - 0.6) ** 2)))[1:-1]
    start = np.pad(np.exp(-200 * ((x - 0.7) ** 2 + (y - 0.3) ** 2))[1:-1, 1:-1], 1)

    first, last = (size * rank // world.size for rank in (world.rank, world.rank + 1))
    above = world.rank - 1 if world.rank > 0 else NOBODY
    below = world.rank + 1 if world.rank < world.size - 1 else NOBODY
    part, strip = surface_energy.value_and_grad(speed[first:last], start[first : last + 2], steps, above, below)

    value, strips = world.reduce(part), world.gather(strip)
    if world.rank == 0:
        alone, expected = surface_energy.value_and_grad(speed, start, steps, NOBODY, NOBODY)
        error = np.abs(np.vstack(strips) - expected).max() / np.abs(expected).max()
        print(f"objective on {world.size} ranks {value:.15g}, in one process {alone:.15g}")
        print(f"largest difference between the two gradients, relative to their largest entry: {error:.1e}")


if __name__ == "__main__":
    main()
