"""Kernels, each with a twin in NumPy."""

import math

import numpy as np
from kernel_oracle import Case
from numba import cuda, float32, float64, int32, njit
from numba.cuda import libdevice

CASES = {}
ALL = 0xFFFFFFFF
TABLE = np.array([0.5, -1.5, 2.0, 0.25])


def case(launch, build, twin, constant=(), **options):
    def register(function):
        CASES[function.__name__] = Case(cuda.jit(**options)(function), launch, build, twin, constant)
        return CASES[function.__name__].kernel

    return register


def put(target, values):
    target[...] = values


def pair(size, dtype=np.float64):
    return lambda random: (random.random(size).astype(dtype), random.uniform(0.5, 1.5, size).astype(dtype))


# Grids and loops


@case((3, 32), lambda r: (*pair(70)(r), 0.7), lambda y, x, a: put(y, a * np.exp(x) + y * x))
def elementwise(y, x, a):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = a * math.exp(x[i]) + y[i] * x[i]


@cuda.jit(device=True)
def squashed(v, a):
    return a * math.tanh(v) / math.sqrt(1 + v * v)


@njit
def cube(v):
    return v * v * v


@case((2, 40), lambda r: (*pair(200)(r), 0.7), lambda y, x, a: put(y, (a * np.tanh(x) / np.sqrt(1 + x * x)) ** 3))
def grid_stride(y, x, a):
    for i in range(cuda.grid(1), y.size, cuda.gridsize(1)):
        y[i] = cube(squashed(x[i], a))


@case((2, 32), lambda r: (r.random(300), r.random(1)), lambda x, k: put(x, k[0] * np.sin(x) * x))
def grid_stride_in_place(x, k):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        x[i] = k[0] * math.sin(x[i]) * x[i]


@case((1, 1), lambda r: (np.zeros(1), np.array([2.0, 3.0, 5.0])), lambda y, x: put(y, x.prod()))
def loop_product(y, x):
    product = 1.0
    for i in range(x.size):
        product *= x[i]
    y[0] = product


def grow(x):
    while (x < 3).any():
        x[...] = np.where(x < 3, 1.1 * x + 0.05 * np.sin(x), x)


@case((2, 32), lambda r: (r.uniform(0.1, 4, 50),), grow)
def data_dependent_loop(x):
    i = cuda.grid(1)
    while i < x.size and x[i] < 3:
        x[i] = 1.1 * x[i] + 0.05 * math.sin(x[i])


def relax(x, rounds):
    for outer in range(rounds):
        for _ in range(outer + 1):
            x[...] = np.cos(x)
        x *= x + 1


@case((1, 8), lambda r: (r.random(8, np.float32), 3), relax)
def nested_loops(x, rounds):
    v = x[cuda.grid(1)]
    for outer in range(rounds):
        for _ in range(outer + 1):
            v = math.cos(v)
        v *= v + float32(1)
    x[cuda.grid(1)] = v


@case(((2, 2, 2), (2, 3, 2)), pair((4, 5, 3)), lambda y, x: put(y[1:], x[1:] * x[:-1] + x[1:, :, :1]))
def three_dimensions(y, x):
    i, j, k = cuda.grid(3)
    if 0 < i < y.shape[0] and j < y.shape[1] and k < y.shape[2]:
        y[i, j, k] = x[i, j, k] * x[i - 1, j, k] + x[i, j, 0]


@case(((1, 2), (8, 2)), lambda r: (np.zeros((8, 4)), r.random(8)), lambda y, x: put(y, x[:, None] ** 2))
def one_index_in_two_dimensions(y, x):
    i, j = cuda.grid(2)
    y[i, j] = x[i] ** 2


@case((2, 16), lambda r: (np.zeros(32), r.random(96)), lambda y, x: put(y, x.reshape(32, 3).prod(axis=1)))
def triples(y, x):
    i = cuda.grid(1)
    y[i] = x[3 * i] * x[3 * i + 1] * x[3 * i + 2]


@case((2, 16), lambda r: (np.zeros(32), r.random(65)), lambda y, x: put(y, x[:-1:2] * x[1::2] * x[2::2]))
def overlapping_triples(y, x):
    i = cuda.grid(1)
    y[i] = x[2 * i] * x[2 * i + 1] * x[2 * i + 2]


@case((2, 16), lambda r: (*pair(32)(r), 0), lambda y, x, step: put(y, x[0] ** 2))
def stride_of_zero(y, x, step):
    y[cuda.grid(1)] = x[cuda.grid(1) * step] ** 2


@case((2, 16), pair(32), lambda y, x: put(y, np.tile(x[:16] ** 2, 2)))
def same_index_in_every_block(y, x):
    y[cuda.grid(1)] = x[cuda.threadIdx.x] ** 2


@case((2, 32), pair(1), lambda y, x: put(y, x**3))
def all_threads_store_one_value(y, x):
    y[0] = x[0] ** 3


def through_scratch(y, scratch, x):
    scratch[...] = x * x
    y[...] = np.sin(scratch[::-1])


@case((1, 16), lambda r: (np.zeros(16), *pair(16)(r)), through_scratch, constant=(1,))
def constant_scratch(y, scratch, x):
    t = cuda.threadIdx.x
    scratch[t] = x[t] * x[t]
    cuda.syncthreads()
    y[t] = math.sin(scratch[15 - t])


@case((1, 8), pair(8), lambda y, x: put(y, sum(c * x ** (k + 1) for k, c in enumerate(TABLE))))
def local_and_constant_arrays(y, x):
    i, table, powers = cuda.grid(1), cuda.const.array_like(TABLE), cuda.local.array(4, float64)
    powers[0] = x[i]
    for k in range(1, 4):
        powers[k] = powers[k - 1] * x[i]
    y[i] = 0.0
    for k in range(4):
        y[i] += table[k] * powers[k]


@case((1, 8), pair(8), lambda y, x: put(y, x * x))
def copies_to_a_local_array(y, x):
    copy = cuda.local.array(8, float64)
    for k in range(x.size):
        copy[k] = x[k]
    y[cuda.grid(1)] = copy[cuda.grid(1)] ** 2


@case(
    (1, 8), lambda r: (np.zeros(8, complex), r.random(8) + 1j * r.random(8), 1 - 2j), lambda y, z, c: put(y, c * z * z)
)
def complex_numbers(y, z, c):
    i = cuda.grid(1)
    y[i] = c * z[i] * z[i]


@case((1, 8), pair(8), lambda y, x: put(y, np.where(np.arange(8) < 4, x**3, x * x)))
def raises_midway(y, x):
    i = cuda.grid(1)
    y[i] = x[i] * x[i]
    if i >= 4:
        raise ValueError("without debug=True, this only ends the thread")
    y[i] *= x[i]


# Mathematics


def library_twin(y, x):
    y[...] = np.log1p(x) * np.arctan2(x, 2) + x**x + np.hypot(x, 3) + np.vectorize(math.erf)(x) + x**-0.5 + np.cbrt(x)
    y += (
        np.sin(x) * np.cos(x)
        + x**5
        + np.modf(3 * x)[0]
        + np.fmod(7 * x, 2)
        + x % 0.3
        + x * (x // 0.3)
        + x * np.round(x)
    )
    y += np.maximum(x, 1) + np.minimum(np.minimum(x, 1.2), x * x) + np.abs(x - 1) + x * x + 1 + np.frexp(x)[0]


@case((1, 32), pair(32), library_twin)
def math_library(y, x):
    i = cuda.grid(1)
    v = x[i]
    sine, cosine = libdevice.sincos(v)
    total = math.log1p(v) * math.atan2(v, 2.0) + v**v + math.hypot(v, 3.0) + math.erf(v) + libdevice.rsqrt(v)
    total += cuda.cbrt(v) + sine * cosine + math.pow(v, int32(5)) + math.modf(3 * v)[0] + math.fmod(7 * v, 2.0)
    total += v % 0.3 + v * (v // 0.3) + v * round(v) + max(v, 1) + min(v, 1.2, v * v) + abs(v - 1) + cuda.fma(v, v, 1.0)
    y[i] = total + math.frexp(v)[0] + math.isnan(v) + math.isinf(v)


def special_twin(y, x):
    normal = np.vectorize(lambda v: 0.5 * math.erfc(-v / math.sqrt(2)))(x)
    y[...] = normal + 1 / np.cbrt(x) + 7 * x - np.round(7 * x / (x + 1)) * (x + 1)


@case((1, 8), pair(8), special_twin)
def special_functions(y, x):
    v = x[cuda.grid(1)]
    y[cuda.grid(1)] = libdevice.normcdf(v) + libdevice.rcbrt(v) + math.remainder(7 * v, v + 1)


@case((1, 8), lambda r: (np.zeros(8), r.uniform(-2, -1, 8)), lambda y, x: put(y, x ** np.arange(-3, 5)))
def integer_powers(y, x):
    i = cuda.grid(1)
    y[i] = x[i] ** (i - 3)


@case((1, 32), pair(32, np.float32), lambda y, x: put(y, np.tanh(x) / np.exp(x) + np.sin(x) ** x), fastmath=True)
def fast_math(y, x):
    i = cuda.grid(1)
    y[i] = math.tanh(x[i]) / math.exp(x[i]) + math.pow(math.sin(x[i]), x[i])


# Shared memory and barriers


@case(
    ((2, 2), (4, 4)),
    lambda r: (np.zeros((8, 8), np.float32), r.random((8, 12), np.float32), r.random((12, 8), np.float32)),
    lambda c, a, b: put(c, a @ b),
)
def tiled_product(c, a, b):
    tile_a, tile_b = cuda.shared.array((4, 4), float32), cuda.shared.array((4, 4), float32)
    i, j = cuda.grid(2)
    x, y, total = cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
    for start in range(0, a.shape[1], 4):
        tile_a[x, y], tile_b[x, y] = a[i, start + y], b[start + x, j]
        cuda.syncthreads()
        for k in range(4):
            total += tile_a[x, k] * tile_b[k, y]
        cuda.syncthreads()
    c[i, j] = total


@case(
    ((2, 2), (2, 2)),
    lambda r: (np.zeros((4, 4)), r.random((4, 6)), r.random((6, 4))),
    lambda c, a, b: put(c, np.sin(a @ b)),
)
def tiled_layer(c, a, b):
    """The cotangent of the sum depends on the sum, so this one scatters, through the shadows of its tiles."""
    tile_a, tile_b = cuda.shared.array((2, 2), float64), cuda.shared.array((2, 2), float64)
    (i, j), x, y, total = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, 0.0
    for start in range(0, a.shape[1], 2):
        tile_a[x, y], tile_b[x, y] = a[i, start + y], b[start + x, j]
        cuda.syncthreads()
        total += tile_a[x, 0] * tile_b[0, y] + tile_a[x, 1] * tile_b[1, y]
        cuda.syncthreads()
    c[i, j] = math.sin(total)


def ring_steps(x, rounds):
    for _ in range(rounds):
        x[...] = np.sin(x * np.roll(x, -1)) + 0.5


@case((1, 40), lambda r: (r.random(40), 5), ring_steps)
def value_crosses_a_barrier(x, rounds):
    ring, t = cuda.shared.array(40, float64), cuda.threadIdx.x
    ring[t] = x[t]
    for _ in range(rounds):
        cuda.syncthreads()
        neighbour = ring[(t + 1) % 40]
        cuda.syncthreads()
        ring[t] = math.sin(ring[t] * neighbour) + 0.5
    x[t] = ring[t]


@case((1, 16), lambda r: (r.random(16), 4), ring_steps)
def swapped_shared_buffers(x, rounds):
    old, new, t = cuda.shared.array(16, float64), cuda.shared.array(16, float64), cuda.threadIdx.x
    old[t] = x[t]
    for _ in range(rounds):
        cuda.syncthreads()
        new[t] = math.sin(old[t] * old[(t + 1) % 16]) + 0.5
        old, new = new, old
    x[t] = old[t]


@case(
    (3, 16, 0, 128),
    lambda r: (r.random(1), r.uniform(0.8, 1.2, 48)),
    lambda y, x: put(y, y + 16 * x.reshape(3, 16).prod(1).sum()),
)
def dynamic_shared_memory(y, x):
    part, t = cuda.shared.array(0, float64), cuda.threadIdx.x
    part[t] = x[cuda.grid(1)]
    half = cuda.blockDim.x // 2
    while half:
        cuda.syncthreads()
        if t < half:
            part[t] *= part[t + half]
        half //= 2
    if t == 0:
        cuda.atomic.add(y, 0, part[0] * part.size)


@case((1, 8, 0, 96), pair(8), lambda y, x: put(y, x[::-1] ** 2 * np.arange(8)[::-1] * x))
def floats_and_integers_in_dynamic_memory(y, x):
    t, scale = cuda.threadIdx.x, cuda.shared.array(8, float64)
    squares, places = cuda.shared.array(0, float64)[:8], cuda.shared.array(0, int32)[16:]
    squares[t], places[t], scale[t] = x[t] ** 2, 7 - t, x[t]
    cuda.syncthreads()
    y[t] = squares[places[t]] * places[t] * scale[t]


@case((1, 32), pair(32), lambda y, x: put(y, x[::-1] ** 2))
def shadow_beyond_48_kilobytes(y, x):
    tile, t = cuda.shared.array(4096, float64), cuda.threadIdx.x
    tile[128 * t] = x[t]
    cuda.syncthreads()
    y[t] = tile[128 * (31 - t)] ** 2


@case((1, 64), pair(64), lambda y, x: put(y[:20], x[:20] * x[:43:-1] ** 2))
def contributes_then_returns(y, x):
    squares, t = cuda.shared.array(64, float64), cuda.threadIdx.x
    squares[t] = x[t] ** 2
    if t >= 20:
        return
    cuda.syncthreads()
    y[t] = x[t] * squares[63 - t]


@case((2, 16), lambda r: (np.zeros(2), r.uniform(0.8, 1.2, 32)), lambda y, x: put(y, x.reshape(2, 16).prod(1)))
def threads_leave_round_by_round(y, x):
    part, t = cuda.shared.array(16, float64), cuda.threadIdx.x
    part[t] = x[cuda.grid(1)]
    half = cuda.blockDim.x // 2
    while t < half:
        cuda.syncthreads()
        part[t] *= part[t + half]
        half //= 2
    if t == 0:
        y[cuda.blockIdx.x] = part[0]


@case((1, 16), pair(12), lambda y, x: put(y, x[::-1] ** 2 * ((x > 1).sum() + 1)))
def voting_barriers(y, x):
    squares, t = cuda.shared.array(16, float64), cuda.threadIdx.x
    if t >= x.size:
        return
    squares[t] = x[t] ** 2
    count = cuda.syncthreads_count(int32(x[t] > 1)) + cuda.syncthreads_and(int32(x[t] > 0))
    y[t] = squares[11 - t] * (count + cuda.syncthreads_or(int32(x[t] < 0)))


@case((1, 64), pair(64), lambda y, x: put(y, x * x.reshape(32, 2)[:, ::-1].ravel() ** 2))
def warp_barrier(y, x):
    squares, t = cuda.shared.array(64, float64), cuda.threadIdx.x
    squares[t] = x[t] ** 2
    cuda.syncwarp()
    y[t] = x[t] * squares[t ^ 1]


# Shuffles


def shuffled(y, x):
    lane = np.arange(32)
    up, down = np.where(lane < 3, lane, lane - 3), np.where(lane > 26, lane, lane + 5)
    y[...] = x[up] * x[down] + x[lane ^ 6] * x[7] + x[lane // 2] ** 2 * x[lane - lane % 3] + x * (lane ^ 1)


@case((1, 32), pair(32, np.float32), shuffled)
def every_shuffle(y, x):
    lane = cuda.laneid
    v = x[lane]
    total = cuda.shfl_up_sync(ALL, v, 3) * cuda.shfl_down_sync(ALL, v, 5)
    total += cuda.shfl_xor_sync(ALL, v, 6) * cuda.shfl_sync(ALL, v, 7)
    total += cuda.shfl_sync(ALL, v * v, lane // 2) * cuda.shfl_up_sync(ALL, v, lane % 3)
    y[lane] = total + v * cuda.shfl_xor_sync(ALL, lane, 1)


@cuda.jit(device=True)
def warp_product(v):
    offset = 16
    while offset:
        v *= cuda.shfl_down_sync(ALL, v, offset)
        offset //= 2
    return v


@case((2, 64), lambda r: (np.zeros(2), r.uniform(0.9, 1.1, 128)), lambda y, x: put(y, x.reshape(2, 64).prod(1)))
def block_reduction_by_shuffles(y, x):
    partial, t = cuda.shared.array(2, float64), cuda.threadIdx.x
    v = warp_product(x[cuda.grid(1)])
    if cuda.laneid == 0:
        partial[t // 32] = v
    cuda.syncthreads()
    if t < 32:
        v = warp_product(partial[t] if t < 2 else 1.0)
        if t == 0:
            y[cuda.blockIdx.x] = v


def neighbours_then_scan(y, x):
    y[...] = x * x.reshape(16, 2)[:, ::-1].ravel()
    y[:20] *= np.r_[y[0], y[:19]]


@case((1, 32), pair(32), neighbours_then_scan)
def lanes_leave_between_shuffles(y, x):
    lane = cuda.laneid
    y[lane] = v = x[lane] * cuda.shfl_xor_sync(ALL, x[lane], 1)
    if lane >= 20:
        return
    cuda.syncthreads()
    y[lane] = v * cuda.shfl_up_sync(ALL, v, 1)


@case((1, 32), pair(32), lambda y, x: put(y, np.where(x > 1, x * x[np.argmax(x > 1)] * 3, y)))
def masks_from_votes(y, x):
    lane = cuda.laneid
    large = cuda.ballot_sync(ALL, x[lane] > 1)
    agreed = cuda.any_sync(ALL, x[lane] > 1) + cuda.all_sync(ALL, x[lane] > 1) + cuda.eq_sync(ALL, x[lane] > 0)
    agreed += cuda.match_all_sync(ALL, int32(4))[1]
    if x[lane] > 1:
        y[lane] = x[lane] * cuda.shfl_sync(large, x[lane], cuda.ffs(large) - 1) * agreed


# Atomics


def scatter(bins, w, source, target):
    np.add.at(bins, target, w[source] ** 3)
    np.subtract.at(bins, source % 5, w[source])


@case((3, 32), lambda r: (r.random(5), r.random(6), r.integers(0, 6, 96), r.integers(0, 5, 96)), scatter)
def gather_and_scatter(bins, w, source, target):
    i = cuda.grid(1)
    cuda.atomic.add(bins, target[i], w[source[i]] ** 3)
    cuda.atomic.sub(bins, source[i] % 5, w[source[i]])


def extremes_twin(ends, total, x):
    ends[...] = max(ends[0], np.sin(3 * x).max()), min(ends[1], (x * x).min()), ends[2]
    total += x.sum()


@case((3, 16), lambda r: (np.array([-1.0, 9.0, 9.0]), r.random(1), r.random(48)), extremes_twin)
def atomic_extremes(ends, total, x):
    i = cuda.grid(1)
    cuda.atomic.max(ends, 0, math.sin(3 * x[i]))
    cuda.atomic.nanmin(ends, 1, x[i] * x[i])
    cuda.atomic.max(ends, 2, x[i])  # the initial contents win
    cuda.atomic.add(total, 0, x[i])


def softmax_twin(y, x):
    shifted = np.exp(x - x.max(axis=1, keepdims=True))
    y[...] = shifted / shifted.sum(axis=1, keepdims=True) + x.max(axis=1, keepdims=True)


@case((2, 16), pair((2, 16), np.float32), softmax_twin)
def atomics_in_shared_memory(y, x):
    top, total = cuda.shared.array(1, float32), cuda.shared.array(1, float32)
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    if t == 0:
        top[0], total[0] = -math.inf, 0
    cuda.syncthreads()
    cuda.atomic.max(top, 0, x[row, t])
    cuda.syncthreads()
    shifted = math.exp(x[row, t] - top[0])
    cuda.atomic.add(total, 0, shifted)
    cuda.syncthreads()
    y[row, t] = shifted / total[0] + top[0]


def queue_twin(y, x, counter):
    y[...] = x * x
    counter += 48


@case((2, 8), lambda r: (*pair(32)(r), np.zeros(1, np.int32)), queue_twin)
def work_queue(y, x, counter):
    i = cuda.atomic.add(counter, 0, 1)
    while i < y.size:
        y[i] = x[i] * x[i]
        i = cuda.atomic.add(counter, 0, 1)
