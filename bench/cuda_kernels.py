# mypy: disable-error-code="untyped-decorator"
"""Five kernels in single precision, each with an adjoint written by hand.

A kernel takes its output, then its inputs. Its hand-written adjoint takes the shadows in that order, then the inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda, float32
from numba.cuda import libdevice

TILE, PADDED, BLOCK = 16, 17, 256
RATE, SOFTENING = np.float32(0.1), np.float32(0.01)


@dataclass(frozen=True)
class Workload:
    kernel: Any
    by_hand: Any
    shapes: Callable[[int], list[tuple[int, ...]]]
    grid: Callable[[int], int | tuple[int, int]]
    block: int | tuple[int, int]
    size: int
    """For a GPU."""

    def arguments(self, size: int) -> list[Any]:
        random = np.random.default_rng(0)
        output, *inputs = self.shapes(size)
        return [np.zeros(output, np.float32), *(random.random(shape, np.float32) for shape in inputs)]


@cuda.jit
def stencil(v: Any, u: Any, k: Any) -> None:
    j, i = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        bend = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - float32(4) * u[i, j]
        v[i, j] = u[i, j] + RATE * k[i, j] * bend


@cuda.jit(device=True)
def _stencil_weight(dv: Any, k: Any, i: int, j: int) -> Any:
    return RATE * k[i, j] * dv[i, j] if 0 < i < k.shape[0] - 1 and 0 < j < k.shape[1] - 1 else float32(0)


@cuda.jit
def stencil_by_hand(dv: Any, du: Any, dk: Any, u: Any, k: Any) -> None:
    j, i = cuda.grid(2)
    if i < u.shape[0] and j < u.shape[1]:
        total = _stencil_weight(dv, k, i - 1, j) + _stencil_weight(dv, k, i + 1, j)
        total += _stencil_weight(dv, k, i, j - 1) + _stencil_weight(dv, k, i, j + 1)
        if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
            bend = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - float32(4) * u[i, j]
            dk[i, j] += RATE * bend * dv[i, j]
            total += dv[i, j] * (float32(1) - float32(4) * RATE * k[i, j])
        du[i, j] += total


@cuda.jit
def nbody(force: Any, position: Any) -> None:
    i = cuda.grid(1)
    if i < position.shape[0]:
        fx = fy = fz = float32(0)
        for j in range(position.shape[0]):
            x, y, z = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1], position[j, 2] - position[i, 2]
            inverse = libdevice.rsqrtf(x * x + y * y + z * z + SOFTENING)
            cubed = inverse * inverse * inverse
            fx, fy, fz = fx + x * cubed, fy + y * cubed, fz + z * cubed
        force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz


@cuda.jit
def nbody_by_hand(dforce: Any, dposition: Any, position: Any) -> None:
    """The pair's Jacobian is symmetric, so each body can gather."""
    i = cuda.grid(1)
    if i < position.shape[0]:
        gx = gy = gz = float32(0)
        for j in range(position.shape[0]):
            x, y, z = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1], position[j, 2] - position[i, 2]
            a, b, c = dforce[j, 0] - dforce[i, 0], dforce[j, 1] - dforce[i, 1], dforce[j, 2] - dforce[i, 2]
            inverse = libdevice.rsqrtf(x * x + y * y + z * z + SOFTENING)
            cubed, along = inverse * inverse * inverse, float32(3) * (a * x + b * y + c * z) * inverse * inverse
            gx, gy, gz = gx + cubed * (a - along * x), gy + cubed * (b - along * y), gz + cubed * (c - along * z)
        dposition[i, 0] += gx
        dposition[i, 1] += gy
        dposition[i, 2] += gz


@cuda.jit
def product(c: Any, a: Any, b: Any) -> None:
    left, right = cuda.shared.array((TILE, TILE), float32), cuda.shared.array((TILE, TILE), float32)
    (j, i), x, y, total = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
    for start in range(0, a.shape[1], TILE):
        left[y, x], right[y, x] = a[i, start + x], b[start + y, j]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[i, j] = total


@cuda.jit
def product_by_hand(dc: Any, da: Any, db: Any, a: Any, b: Any) -> None:
    """Two more tiled products, of square matrices."""
    tiles = cuda.shared.array((4, TILE, PADDED), float32)
    (j, i), x, y, for_a, for_b = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, float32(0), float32(0)
    for start in range(0, a.shape[1], TILE):
        tiles[0, y, x], tiles[1, y, x] = dc[i, start + x], b[j - x + y, start + x]
        tiles[2, y, x], tiles[3, y, x] = a[start + y, i - y + x], dc[start + y, j]
        cuda.syncthreads()
        for k in range(TILE):
            for_a += tiles[0, y, k] * tiles[1, x, k]
            for_b += tiles[2, k, y] * tiles[3, k, x]
        cuda.syncthreads()
    da[i, j] += for_a
    db[i, j] += for_b


@cuda.jit
def reduction(total: Any, x: Any) -> None:
    part = float32(0)
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        part += x[i] * x[i]
    for step in range(5):
        part += cuda.shfl_down_sync(0xFFFFFFFF, part, 16 >> step)
    if cuda.laneid == 0:
        cuda.atomic.add(total, 0, part)


@cuda.jit
def reduction_by_hand(dtotal: Any, dx: Any, x: Any) -> None:
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        dx[i] += float32(2) * x[i] * dtotal[0]


@cuda.jit
def lookup(y: Any, x: Any, table: Any) -> None:
    i = cuda.grid(1)
    if i < x.size:
        place = x[i] * float32(table.size - 2)
        below = int(place)
        y[i] = table[below] + (place - float32(below)) * (table[below + 1] - table[below])


@cuda.jit
def lookup_by_hand(dy: Any, dx: Any, dtable: Any, x: Any, table: Any) -> None:
    i = cuda.grid(1)
    if i < x.size:
        place = x[i] * float32(table.size - 2)
        below = int(place)
        share = place - float32(below)
        dx[i] += dy[i] * float32(table.size - 2) * (table[below + 1] - table[below])
        cuda.atomic.add(dtable, below, dy[i] * (float32(1) - share))
        cuda.atomic.add(dtable, below + 1, dy[i] * share)


def _tiles(size: int) -> tuple[int, int]:
    return size // TILE, size // TILE


def _blocks(size: int) -> int:
    return -(-size // BLOCK)


WORKLOADS = {
    "stencil": Workload(stencil, stencil_by_hand, lambda n: [(n, n)] * 3, _tiles, (TILE, TILE), 8192),
    "nbody": Workload(nbody, nbody_by_hand, lambda n: [(n, 3)] * 2, _blocks, BLOCK, 32768),
    "product": Workload(product, product_by_hand, lambda n: [(n, n)] * 3, _tiles, (TILE, TILE), 1024),
    "reduction": Workload(
        reduction, reduction_by_hand, lambda n: [(1,), (n,)], lambda n: _blocks(n // 64 + 1), BLOCK, 1 << 27
    ),
    "lookup": Workload(lookup, lookup_by_hand, lambda n: [(n,), (n,), (4096,)], _blocks, BLOCK, 1 << 26),
}
