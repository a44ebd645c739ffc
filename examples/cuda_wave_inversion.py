# mypy: disable-error-code="untyped-decorator"
"""Find a hidden change of wave speed from what receivers record, by differentiating a simulation of many kernels.

Each time step launches three kernels, which update two fields in place. It is a plain numba.cuda program, and
`irad.driver` gives the gradient of its misfit with respect to the speed of every cell.
Without a GPU, pass --emulate.

The wave crosses in one direction only, so the change comes back smeared along it.
"""

import argparse
import contextlib
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numba import cuda
from tqdm import trange

import irad

DT = 0.45  # on a grid of unit cells, stable for speeds below 1.5
TILE = 8


@cuda.jit
def leapfrog(older: Any, newer: Any, speed: Any) -> None:
    """Overwrites the older field with the next one."""
    j, i = cuda.grid(2)
    if 0 < i < newer.shape[0] - 1 and 0 < j < newer.shape[1] - 1:
        bend = newer[i - 1, j] + newer[i + 1, j] + newer[i, j - 1] + newer[i, j + 1] - 4 * newer[i, j]
        older[i, j] = 2 * newer[i, j] - older[i, j] + (DT * speed[i, j]) ** 2 * bend


@cuda.jit
def excite(field: Any, time: float) -> None:
    """A Ricker pulse all along the second row."""
    j, phase = cuda.grid(1), 0.5 * (time - 4)
    if 0 < j < field.shape[1] - 1:
        field[1, j] += (1 - 2 * phase * phase) * math.exp(-phase * phase)


@cuda.jit
def listen(misfit: Any, heard: Any, field: Any, recorded: Any) -> None:
    """The receivers lie along the last row but one."""
    j = cuda.grid(1)
    if j < field.shape[1]:
        heard[j] = field[-2, j]
        cuda.atomic.add(misfit, 0, (field[-2, j] - recorded[j]) ** 2)


def simulate(speed: Any, recorded: Any) -> tuple[float, Any]:
    """The misfit, and on the device what the receivers hear."""
    steps, size = recorded.shape
    tiles, speeds = -(-size // TILE), cuda.to_device(speed)
    older, newer = cuda.to_device(np.zeros(speed.shape)), cuda.to_device(np.zeros(speed.shape))
    misfit, heard = cuda.to_device(np.zeros(1)), cuda.device_array(recorded.shape)
    for step in range(steps):
        leapfrog[(tiles, tiles), (TILE, TILE)](older, newer, speeds)
        excite[tiles, TILE](older, step * DT)
        listen[tiles, TILE](misfit, heard[step], older, recorded[step])
        older, newer = newer, older
    return misfit[0], heard


def plot(speeds: dict[str, Any], misfits: list[float], path: str) -> None:
    figure = Figure(figsize=(10.5, 3.2), layout="constrained")
    panels = figure.subplots(1, 3)
    for axes, (title, speed) in zip(panels, speeds.items(), strict=False):
        figure.colorbar(axes.imshow(speed, vmin=0.98, vmax=1.1))
        axes.set_title(title)
    panels[2].semilogy(misfits)
    panels[2].set(title="Misfit at the receivers", xlabel="iterations")
    figure.savefig(path)
    print(f"Saved {path}")


def main(size: int = 64, iterations: int = 40) -> list[float]:
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    truth = 1 + 0.1 * np.exp(-6 * (x * x + y * y))
    _, recorded = simulate(truth, cuda.to_device(np.zeros((int((size + 8) / DT), size))))
    misfit_and_gradient = irad.value_and_grad(irad.driver(simulate), has_aux=True)
    speed, direction, misfits = np.ones_like(truth), np.zeros_like(truth), []
    for _ in (progress := trange(iterations)):
        (misfit, _), gradient = misfit_and_gradient(speed, recorded)
        misfits.append(float(misfit))
        progress.set_postfix_str(f"misfit {misfits[-1]:.5f}, error of the speed {np.linalg.norm(speed - truth):.4f}")
        direction = 0.4 * direction - gradient * misfits[-1] / (gradient**2).sum()  # Polyak's step, with momentum
        speed = np.clip(speed + direction, 0.7, 1.4)
    plot({"True speed": truth, "Recovered speed": speed}, misfits, "cuda_wave_inversion.png")
    return misfits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", action="store_true", help="run a small problem on the host")
    emulate = parser.parse_args().emulate
    with irad.cuda.emulator() if emulate else contextlib.nullcontext():
        main(16, 10) if emulate else main()
