import subprocess
import sys
from functools import partial
from pathlib import Path

import bridged
import numpy as np
import pytest
from bridged import accumulate, accumulate_in, diffuse, diffuse_in, two_results, two_results_in
from numba import njit
from support import close, refused, vector

import irad

jax = pytest.importorskip("jax")
check_grads = pytest.importorskip("jax.test_util").check_grads
jnp, long = jax.numpy, pytest.mark.long

in_place = irad.to_jax(accumulate, out="out")
time_loop = irad.to_jax(diffuse, result_shapes=lambda u, k, steps: u.shape)
pair = irad.to_jax(two_results, result_shapes=lambda x, y: ((), x.shape))

CASES = {
    "in place": (in_place, accumulate_in, (vector(3), vector(3, 1), 1.5)),
    "time loop": (partial(time_loop, steps=3), partial(diffuse_in, steps=3), (vector(4), 0.3)),
    "two results": (pair, two_results_in, (vector(3), vector(3, 1))),
}


@pytest.fixture(autouse=True)
def doubles():
    with jax.enable_x64():
        yield


def same(got, want, rtol=1e-12):
    jax.tree.map(partial(close, rtol=rtol), got, want)


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=long)])
@pytest.mark.parametrize("case", CASES)
def test_jaxs_own_checks(case, order):
    operation, reference, args = CASES[case]
    given = jax.tree.map(jnp.asarray, args)
    same(jax.jit(operation)(*given), reference(np, *args))
    check_grads(jax.jit(operation), given, order, modes=("fwd", "rev"))
    same(given, args, 0)


@long
def test_several_devices():
    subprocess.run([sys.executable, Path(__file__).with_name("on_devices.py")], check=True)


def test_random_draws_are_not_merged():
    draw = irad.to_jax(bridged.noisy)
    assert jax.jit(lambda x: draw(x) - draw(x))(np.ones(1)) != 0


def test_jit_vmap_scan_and_grad_together():
    def simulate(step, out, xs, gain):
        final, history = jax.lax.scan(lambda out, x: (step(out, x, gain), out), out, xs)
        return (final**2).sum() + history.sum()

    def batched(step):
        return jax.jit(jax.vmap(jax.value_and_grad(partial(simulate, step), (0, 1, 2)), (None, 2, 0)))

    args = vector(3), vector(24, 1).reshape(4, 3, 2), vector(2, 2)
    same(batched(in_place)(*args), batched(partial(accumulate_in, jnp))(*args))
    assert "callback" not in batched(in_place).lower(*args).as_text()


@long
def test_shapes_are_needed_only_for_tracing():
    operation, x = irad.to_jax(two_results), vector(3)
    operation._plans = pair._plans
    rows = jax.vmap(jax.grad(lambda x, y: sum(map(jnp.sum, operation(x, y))), (0, 1)), (None, 0))
    want = jax.vmap(jax.grad(lambda x, y: sum(map(jnp.sum, two_results_in(jnp, x, y))), (0, 1)), (None, 0))
    same(rows(x, np.eye(3)), want(x, np.eye(3)))
    with refused("shapes of the arrays that two_results returns", "result_shapes="):
        jax.jit(operation)(x, x)
    operation._result_shapes = lambda x, y: (4,)
    with pytest.raises(Exception, match="another shape than result_shapes"):
        jax.block_until_ready(jax.jit(lambda x: operation(x, x))(x))


def test_exceptions_arrive():
    root = irad.to_jax(bridged.checked_root)
    with pytest.raises(ValueError, match="negative input"):
        root(-1.0)
    with pytest.raises(Exception, match="ValueError: negative input"):
        jax.jit(root)(-1.0).block_until_ready()
    assert jax.jit(root)(4.0) == 2.0
    with refused("cannot transpose", "jax.vjp"):
        jax.linear_transpose(root, 1.0)(1.0)


@long
def test_single_precision():
    with jax.enable_x64(False):
        x = jnp.asarray(vector(3))
        got, want = (jax.value_and_grad(lambda x, f=f: f(x, x)[0]) for f in (pair, partial(two_results_in, jnp)))
        assert {each.dtype for each in jax.jit(got)(x)} == {np.dtype("float32")}
        same(jax.jit(got)(x), want(x), 1e-5)


@long
def test_trees_constants_and_complex_numbers():
    operation, z = irad.to_jax(bridged.mixed), vector(3) + 1j * vector(3, 1)
    args = {"layer": bridged.Layer(vector(3, 2), 0.5), "gains": [np.ones(2), 3.0]}, z
    ours, theirs = (lambda p, z: operation(p, "scaled", z)[0].weight), bridged.mixed_in
    same(*(jax.jit(jax.grad(lambda *a, f=f: (f(*a) * (1 + 2j)).real, (0, 1)))(*args) for f in (ours, theirs)))
    same(*(jax.jvp(f, args, args) for f in (ours, theirs)))


@long
def test_random_draws_are_refused_unless_seeded():
    with refused("draws random numbers"):
        jax.grad(irad.to_jax(bridged.noisy))(vector(1))

    def seeded(x, seed):
        if seed >= 0:
            np.random.seed(seed)
        return bridged.noisy(x)

    both = jax.value_and_grad(irad.to_jax(njit(seeded)))
    value, slope = both(np.array([2.0]), 7)
    close(slope, [value / 2])
    with pytest.raises(jax.errors.JaxRuntimeError, match="gave other results"):
        jax.block_until_ready(jax.jit(both)(np.array([2.0]), -1))


def test_foreign_code_has_to_give_the_same_again(monkeypatch):
    operation = irad.to_jax(bridged.fetching)
    assert jax.jit(jax.grad(operation))(2.0) == 24
    _, pullback = jax.vjp(operation, 2.0)
    monkeypatch.setattr(bridged, "GAIN", [3.0])
    with refused("fetching draws random numbers or calls foreign code", "pass them in"):
        pullback(1.0)


@long
def test_global_array_has_to_stay_even_where_the_result_hides_it():
    table = np.full(200_000, 2.0)
    operation = irad.to_jax(njit(lambda x: table[7] * x * (1 + x) * bridged.fetching(1.0)))
    assert jax.jit(jax.vmap(jax.hessian(operation)))(np.zeros(2)).tolist() == [8, 8]
    _, pullback = jax.vjp(operation, 0.0)
    table[7] = 3.0
    with refused("global array that has changed"):
        pullback(1.0)
