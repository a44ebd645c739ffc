# mypy: ignore-errors
"""The workloads in NVIDIA Warp, written as its users would. Its annotations are calls, which mypy cannot read."""

import warp as wp

from .cuda_kernels import RATE, SOFTENING, TILE

_RATE, _SOFTENING, _TILE = wp.constant(float(RATE)), wp.constant(float(SOFTENING)), wp.constant(TILE)


@wp.kernel
def stencil(v: wp.array2d(dtype=float), u: wp.array2d(dtype=float), k: wp.array2d(dtype=float)):
    i, j = wp.tid()
    if i > 0 and i < u.shape[0] - 1 and j > 0 and j < u.shape[1] - 1:
        bend = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4.0 * u[i, j]
        v[i, j] = u[i, j] + _RATE * k[i, j] * bend


@wp.kernel
def nbody(force: wp.array(dtype=wp.vec3), position: wp.array(dtype=wp.vec3)):
    i = wp.tid()
    total = wp.vec3()
    for j in range(position.shape[0]):
        apart = position[j] - position[i]
        inverse = 1.0 / wp.sqrt(wp.dot(apart, apart) + _SOFTENING)
        total += apart * (inverse * inverse * inverse)
    force[i] = total


@wp.kernel
def product(c: wp.array2d(dtype=float), a: wp.array2d(dtype=float), b: wp.array2d(dtype=float)):
    i, j = wp.tid()
    total = wp.tile_zeros(shape=(_TILE, _TILE), dtype=float)
    for k in range(a.shape[1] // _TILE):
        left = wp.tile_load(a, shape=(_TILE, _TILE), offset=(i * _TILE, k * _TILE))
        right = wp.tile_load(b, shape=(_TILE, _TILE), offset=(k * _TILE, j * _TILE))
        wp.tile_matmul(left, right, total)
    wp.tile_store(c, total, offset=(i * _TILE, j * _TILE))


@wp.kernel
def reduction(total: wp.array(dtype=float), x: wp.array(dtype=float)):
    i = wp.tid()
    wp.tile_atomic_add(total, wp.tile_sum(wp.tile(x[i] * x[i])))


@wp.kernel
def lookup(y: wp.array(dtype=float), x: wp.array(dtype=float), table: wp.array(dtype=float)):
    i = wp.tid()
    place = x[i] * float(table.shape[0] - 2)
    below = int(place)
    y[i] = table[below] + (place - float(below)) * (table[below + 1] - table[below])


def adjoint(name, hosts, seed):
    """A function that runs the kernel and its adjoint, and the shadows of the inputs."""
    arrays = [wp.array(host, dtype=wp.vec3 if name == "nbody" else float, requires_grad=True) for host in hosts]
    arrays[0].grad.assign(seed)
    shadows, kernel, shape = [array.grad for array in arrays], globals()[name], arrays[1].shape

    def run():
        with wp.Tape() as tape:
            if name == "product":
                wp.launch_tiled(kernel, dim=[length // TILE for length in shape], inputs=arrays, block_dim=64)
            else:
                wp.launch(kernel, dim=shape, inputs=arrays)
        tape.backward()

    return run, shadows[1:]
