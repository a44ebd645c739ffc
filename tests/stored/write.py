"""Writes one pickle of each kind with whichever irad is installed: `python write.py FILE`, in this folder.

The file is a dict of pickles, so that those which need PyTorch or JAX can be left closed. The functions travel by
value. Each rule differs from the true derivative, so that a lost one shows.
"""

import pickle
import sys

import numba
import numpy as np
from numba import njit, vectorize
from numba.core.serialize import dumps

import irad
from irad import Active, Const, Duplicated, Reverse, autodiff, leaves, make_zero, ravel, stop_gradient, tree_map


def things():
    @njit
    def quantise(x):
        return np.floor(x)

    irad.defvjp(quantise)(lambda x, result, cotangent: 3 * cotangent)
    irad.defjvp(quantise)(lambda x, result, dx: 3 * dx)

    @irad.grad_jit(wrt="x", tape_limit="1MB")
    def model(gain, x, offset=0.5):
        return gain * (quantise(x[0]) + offset) * x[1]

    def plain(x, gain=2.0):
        return gain * x

    irad.defvjp(plain, wrt="x")(lambda x, gain, result, cotangent: 7 * cotangent)

    @njit
    def fill(y, x):
        y[:] = x

    @irad.defvjp(fill, out="y", forward=lambda y, x: (fill(y, x), 5.0))
    def _(y, x, result, cotangent, saved):
        return None, saved * cotangent

    @vectorize
    def cube(x):
        return x**3

    weights = np.array([1.0, 2.0])

    def weighted(x):
        return (weights * x * stop_gradient(x)).sum()

    def regulariser(p):
        total = 0.0
        for leaf in leaves(p):
            total += (leaf**2).sum()
        return total

    def annotated(x):
        dx = make_zero(x)
        dgain, _, _ = autodiff(Reverse, model, Active(1.0), Duplicated(x, dx), Const(0.5))
        return dgain, ravel(tree_map(np.negative, dx))[0]

    return {
        "model": model,
        **{name: getattr(model, name) for name in ("grad", "value_and_grad", "vjp", "jvp", "hvp", "hessian")},
        "jacobian": irad.jacobian(irad.grad(model, 1), 1, mode="forward", sparse=True),
        "plain": plain,
        "caller": irad.grad(lambda x: quantise(x) ** 2),
        "in_place": irad.vjp(fill, "x", out="y"),
        "ufunc": irad.jacobian(cube),
        "captured": irad.grad(weighted, wrt=("x", "weights")),
        "tree": irad.grad(regulariser),
        "annotated": annotated,
        "public": [getattr(irad, name) for name in irad.__all__],
        "torch": irad.to_torch(model),
        "jax": irad.to_jax(model, result_shapes=lambda gain, x, offset: ()),
    }


if __name__ == "__main__":
    stored = {name: dumps(thing) for name, thing in things().items()}
    stored["versions"] = sys.version_info[:2], numba.version_info.short
    with open(sys.argv[1], "wb") as file:
        pickle.dump(stored, file)
