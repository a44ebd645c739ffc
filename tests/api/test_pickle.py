"""Derivatives in other processes. The functions are local, so that they travel by value, as a script's would."""

import copy
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import support
from numba import njit
from support import close, vector

import irad

long = pytest.mark.long


def rounded_model():
    """Its true derivative is zero, so a lost rule shows."""

    @njit
    def quantise(x):
        return np.floor(x)

    irad.defvjp(quantise)(lambda x, result, cotangent: 3 * cotangent)
    irad.defjvp(quantise)(lambda x, result, dx: 3 * dx)

    @irad.grad_jit(wrt="x")
    def model(gain, x, offset=0.5):
        return gain * (quantise(x[0]) + offset) * x[1]

    return model, quantise


X = np.array([2.5, 4.0])
SLOPES = np.array([3 * X[1], 2.5])


def test_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    model, _ = rounded_model()
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        gains = [1.0, 2.0, 3.0]
        close(client.gather(client.map(model.grad, gains, [X] * 3)), np.outer(gains, SLOPES))
        # It is the derivative that the worker has compiled already.
        assert client.submit(lambda f: len(f.grad.signatures), model).result() == 1


def test_in_the_same_process():
    model, quantise = rounded_model()
    old = pickle.dumps(model.grad)
    assert pickle.loads(old) is copy.deepcopy(model.grad) is model.grad
    for name in ("value_and_grad", "vjp", "jvp", "hvp", "jacobian", "hessian"):
        assert repr(pickle.loads(pickle.dumps(getattr(model, name)))) == repr(getattr(model, name))
    assert repr(model.vjp) == "irad.vjp(model, wrt='x')" and model.vjp.__name__ == "model"
    irad.defvjp(quantise)(lambda x, result, cotangent: 5 * cotangent)
    close(pickle.loads(old)(1.0, X), [5 * X[1], 2.5])


def apply_pullback(vjp, *args):
    return vjp(*args)[1](1.0)


@long
def test_every_transform_on_a_multiprocessing_worker():
    model, quantise = rounded_model()
    hessian = np.array([[0.0, 3.0], [3.0, 0.0]])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def run(*call):
            return pool.submit(*call).result()

        close(run(model, 1.0, X), 10.0)
        close(run(model.value_and_grad, 1.0, X)[1], SLOPES)
        close(run(apply_pullback, model.vjp, 1.0, X), SLOPES)
        close(run(model.jvp, 1.0, X, X)[1], SLOPES @ X)
        close(run(model.hvp, 1.0, X, X), hessian @ X)
        close(run(irad.hessian(model, "x", sparse=True), 1.0, X).toarray(), hessian)
        close(run(irad.jacobian(irad.grad(model, 1), 1, mode="forward"), 1.0, X), hessian)
        close(run(irad.grad(lambda x, power=3: x**power), 2.0), 12.0)
        irad.defvjp(quantise)(lambda x, result, cotangent: 5 * cotangent)
        close(run(model.grad, 1.0, X), [5 * X[1], 2.5])


@long
def test_rules_of_plain_and_imported_functions_on_joblib_workers(monkeypatch):
    joblib = pytest.importorskip("joblib")

    def plain(x, gain=2.0):
        return gain * x

    irad.defvjp(plain)(lambda x, gain, result, cotangent: (7 * cotangent, None))
    imported = njit(support.product.py_func)  # a stand-in, so that other tests see no rule
    monkeypatch.setattr(support, "product", imported)
    irad.defvjp(imported)(lambda x, result, cotangent: np.full(x.size, cotangent))
    jobs = [
        (irad.grad(plain), 1.0),
        (lambda x: irad.grad(plain)(x), 1.0),
        (irad.grad(lambda x: 2 * support.product(x)), vector(3)),
    ]
    found = joblib.Parallel(2)(joblib.delayed(operator.call)(*job) for job in jobs)
    close(np.hstack(found), [7, 7, 2, 2, 2])
