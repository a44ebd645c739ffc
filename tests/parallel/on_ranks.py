"""Runs under mpiexec: `on_ranks.py CHECK...`. The oracle is the complex step, on NumPy code for all ranks at once."""

import ctypes
import sys

import numba_mpi as mpi
import numpy as np
from mpi4py import MPI
from numba import njit, objmode
from numba_mpi import Operator
from support import close, refused

import irad
from irad import BatchDuplicated, Const, Duplicated, Forward, Reverse, autodiff

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def random(seed, *shape):
    return np.random.default_rng(seed).uniform(0.5, 1.5, (RANKS, *shape))


def slopes(oracle, xs):
    """Of every rank's result, with respect to this rank's input."""
    columns = []
    for index in range(xs.shape[1]):
        stepped = xs.astype(complex)
        stepped[RANK, index] += 1e-30j
        columns.append(oracle(stepped).imag / 1e-30)
    return np.stack(columns, -1)


def check(function, oracle, size, modes):
    """`function(out, x)` on each rank, against `oracle(xs)` with a row for each."""
    xs, directions = random(0, size), random(1, size)
    want = oracle(xs)
    seeds = random(2, want.shape[1])
    seeds[RANKS - 1] = 0
    if "reverse" in modes:
        out, dx = np.zeros(want.shape[1]), np.zeros(size)
        autodiff(Reverse, function, Duplicated(out, seeds[RANK].copy()), Duplicated(xs[RANK].copy(), dx))
        close(out, want[RANK])
        close(dx, np.einsum("ro,roi->i", seeds, slopes(oracle, xs)))
    if "forward" in modes:
        out, dout = np.zeros((2, want.shape[1]))
        autodiff(Forward, function, Duplicated(out, dout), Duplicated(xs[RANK].copy(), directions[RANK].copy()))
        close(out, want[RANK])
        close(dout, oracle(xs + 1e-30j * directions)[RANK].imag / 1e-30)


@njit
def messages(out, x):
    rank, ranks = mpi.rank(), mpi.size()
    left, right = (rank - 1) % ranks, (rank + 1) % ranks
    # Two messages under one tag, completed in the other order, from a buffer that is then overwritten.
    first, second, squares = np.empty(2), np.empty(2), x**2
    requests = np.empty(2, mpi.RequestType)
    _, early = mpi.irecv(first, left, 7)
    _, late = mpi.irecv(second, source=left, tag=7)
    requests[0:1] = mpi.isend(squares[:2], right, 7)[1]
    requests[1:2] = mpi.isend(squares[2:], dest=right, tag=7)[1]
    mpi.wait(late)
    out[0] = second[0] * second[1]
    mpi.waitall(requests)
    mpi.wait(early)
    out[1] = first[0] / first[1] + x[0]
    squares[:] = np.sin(x)
    mpi.barrier()
    # Wildcards, with the sender's rank as an integer message, into strided memory.
    if rank:
        mpi.send(squares[:2] * rank, 0)
    else:
        for _ in range(1, ranks):
            mpi.recv(squares[::2])
            out[2] += squares[0] * squares[2] * x[1]
    mpi.barrier()
    place = np.full(1, rank)
    mpi.sendrecv(place, right, place, left)
    out[3] = x[place[0] % 4]


def messages_oracle(xs):
    squares, ranks = np.roll(xs**2, 1, 0), np.arange(RANKS)
    gathered = (ranks**2 * np.sin(xs[:, 0]) * np.sin(xs[:, 1])).sum() * xs[0, 1] * (ranks == 0)
    picked = xs[ranks, np.roll(ranks, 1) % 4]
    return np.stack([squares[:, 2] * squares[:, 3], squares[:, 0] / squares[:, 1] + xs[:, 0], gathered, picked], 1)


@njit
def collectives(out, x):
    ranks, root = mpi.size(), 1
    shared = x[:2] ** 2
    mpi.bcast(shared, root)
    everyone, part = np.empty((ranks, 2)), np.empty(2)
    mpi.gather(shared * x[2:], everyone, 2, root)
    mpi.scatter(everyone[::-1].copy(), part, 2, root)
    mpi.allgather(part * x[:2], everyone, 2)
    out[0] = everyone[0, 0] * everyone[-1, 1]
    mpi.allreduce(np.sin(part), out[1:3])
    mpi.allreduce(x[:2] * x[3], out[3:5], Operator.MAX)


def collectives_oracle(xs):
    parts = (xs[1, :2] ** 2 * xs[:, 2:])[::-1]
    everyone, products = parts * xs[:, :2], xs[:, :2] * xs[:, 3:]
    largest = products[products.real.argmax(0), [0, 1]]
    return np.tile([everyone[0, 0] * everyone[-1, 1], *np.sin(parts).sum(0), *largest], (RANKS, 1))


@njit
def both(out, x):
    messages(out[:4], x)
    collectives(out[4:], x)


def both_oracle(xs):
    return np.hstack([messages_oracle(xs), collectives_oracle(xs)])


def reverse():
    check(both, both_oracle, 4, ["reverse"])


def forward():
    check(both, both_oracle, 4, ["forward"])


@njit
def ring(out, x):
    ranks, arrived = mpi.size(), np.empty_like(x)
    _, receiving = mpi.irecv(arrived, (mpi.rank() - 1) % ranks)
    _, sending = mpi.isend(x, (mpi.rank() + 1) % ranks)
    mpi.waitall((sending, receiving))
    mpi.allreduce(arrived * x, out)


def inactive_ranks_and_large_batches():
    """Messages of this size are not buffered. Only rank 0 wants a derivative, and only rank 1 has a seed."""
    xs, seeds, directions = random(0, 50_000), random(1, 50_000), random(2, 50_000)
    neighbours, out = xs[1] + xs[-1], np.zeros(50_000)
    seeded, dxs = (seeds[0].copy(), seeds[1].copy()), tuple(np.zeros((2, 50_000)))
    unwanted = BatchDuplicated(np.zeros(50_000), tuple(np.zeros((2, 50_000))))
    given = BatchDuplicated(out, seeded) if RANK == 1 else unwanted
    autodiff(Reverse, ring, given, BatchDuplicated(xs[0], dxs) if RANK == 0 else Const(xs[RANK]))
    if RANK == 0:
        close(dxs, seeds[:2] * neighbours)
    douts = tuple(np.zeros((2, 50_000)))
    given = BatchDuplicated(xs[0], tuple(directions[:2])) if RANK == 0 else Const(xs[RANK])
    autodiff(Forward, ring, BatchDuplicated(out, douts), given)
    close(douts, directions[:2] * neighbours)


def complex_numbers_and_repeated_pullbacks():
    zs = (random(0, 3) + 1j * random(1, 3)).astype(np.complex64)
    result, pullback = irad.vjp(ring, "x", out="out")(np.zeros_like(zs[0]), zs[RANK])
    close(result, (zs * np.roll(zs, 1, 0)).sum(0), 1e-5)
    for seed in (1, 2j):
        want = RANKS * seed * (zs[RANK - 1] + zs[(RANK + 1) % RANKS]).conj()
        close(pullback(np.full_like(result, seed)), want, 1e-5)


@njit
def polled(out, x):
    rank, arrived = mpi.rank(), np.zeros((2, 2))
    requests = np.empty(4, mpi.RequestType)
    for side, peer in enumerate((rank - 1, rank + 1)):  # neither end has a neighbour, and MPI ignores both calls
        peer = peer if 0 <= peer < mpi.size() else MPI.PROC_NULL
        requests[side : side + 1] = mpi.irecv(arrived[side], peer)[1]
        requests[2 + side : 3 + side] = mpi.isend(x[side:][:1] ** 2, peer)[1]
    mpi.waitany(requests)
    while not mpi.testall(requests)[1]:
        pass
    out[0] = (1 + arrived[0, 0]) * (2 + arrived[1, 0])
    mpi.reduce(x[0] * x[1], out[1:], Operator.SUM, 0)


def polled_oracle(xs):
    below, above = np.append(0, xs[:-1, 1] ** 2), np.append(xs[1:, 0] ** 2, 0)
    return np.stack([(1 + below) * (2 + above), xs.prod(1).sum() * (np.arange(RANKS) == 0)], 1)


def polling():
    check(polled, polled_oracle, 2, ["reverse", "forward"])


@njit
def sends_first(out, x):
    """It relies on MPI to buffer a small message."""
    mpi.send(x * x, (mpi.rank() + 1) % mpi.size())
    mpi.recv(out, (mpi.rank() - 1) % mpi.size())


def buffered_sends():
    """With 32 directions, the derivatives are far too long to be buffered."""
    xs, directions = random(0, 400), random(1, 32, 400)
    before, after = RANK - 1, (RANK + 1) % RANKS
    for mode, want in ((Forward, 2 * xs[before] * directions[before]), (Reverse, 2 * xs[RANK] * directions[after])):
        given, found = tuple(directions[RANK].copy()), tuple(np.zeros((32, 400)))
        douts, dxs = (found, given) if mode is Forward else (given, found)
        autodiff(mode, sends_first, BatchDuplicated(np.zeros(400), douts), BatchDuplicated(xs[RANK], dxs))
        close(found, want)


@njit
def total(x):
    out = np.empty(1)
    mpi.allreduce((x**2).sum(), out)
    return out[0]


@njit
def weighted_by_the_largest_byte(x, own):
    largest = np.empty(1, np.uint8)
    mpi.allreduce(own, largest, Operator.MAX)
    return x * largest[0]


def reductions_of_bytes():
    """numba-mpi calls them characters, which may be signed."""
    own = np.array([200 if RANK else 100], np.uint8)
    close(irad.grad(weighted_by_the_largest_byte)(1.0, own), weighted_by_the_largest_byte(1.0, own))


def refusals():
    x = np.ones(2)
    with refused("tape_limit", "communicates through MPI"):
        irad.grad(total, tape_limit="1MB")(x)
    with refused("communicates", "differentiated again"):
        irad.hvp(total)(x, x)

    with refused("communicates through MPI", "jacobian would choose"):
        irad.jacobian(lambda x: x * total(x))(x)
    with refused("communicates through MPI", "check_grad would choose"):
        irad.check_grad(total, x)

    def forgetful(x):
        mpi.isend(x, mpi.rank())
        mpi.recv(x, mpi.rank())
        return x[0]

    with refused("pending", "Wait for every request"):
        irad.grad(forgetful)(x)

    def waits(x, request):
        mpi.wait(request)
        return x[0]

    with refused("not started in this call", r"mpi.wait\(request\)"):
        irad.grad(waits)(x, np.ones(1, mpi.RequestType))
    close(irad.grad(total)(x), 2 * RANKS * x)


def calls_that_bypass_numba_mpi():
    world = MPI.COMM_WORLD
    send = ctypes.CDLL(MPI.__file__).MPI_Send
    send.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_void_p]
    double, nobody, handle = MPI.DOUBLE.handle, MPI.PROC_NULL, world.handle

    def by_ctypes(x, c):
        message = 2 * c
        send(message.ctypes.data, message.size, double, nobody, 0, handle)
        return x * message.size

    def by_mpi4py(x, c):
        with objmode():
            world.send(c[0] * 2, nobody)
        return x * c.size

    for function in (by_ctypes, by_mpi4py):
        assert irad.grad(function)(1.0, np.ones(2)) == 2.0
        with refused("on_ranks.py", r"send\(|objmode"):
            irad.grad(function, (0, 1))(1.0, np.ones(2))


for name in sys.argv[1:]:
    globals()[name]()
    if RANK == 0:
        print(name, "passed", flush=True)
