"""Trees with so many leaves that they are pooled. Each gradient is worked out by hand."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest
from numba import njit
from support import close, leaks, refused

import irad
from irad import grad, grad_jit, make_zero, ravel, tree_map

long = pytest.mark.long


def arrays(count):
    return {f"k{n}": np.array([n + 1.0, 0.5]) for n in range(count)}


def network(depth):
    layers = [{"w": np.full((2, 2), 0.5 + n / 100), "b": np.full(2, 0.01 * n), "size": n} for n in range(depth)]
    return {"name": "net", "layers": layers, "gain": 3.0}


def is_pooled(derivative):
    return all("entries" in str(signature) for signature in derivative.signatures)


@njit
def penalty(p):
    total = 0.0
    for leaf in irad.leaves(p):
        for v in leaf:
            total += v**3
    return total


def assert_same(got, want):
    assert irad._tree.treedef.flatten(got)[1] == irad._tree.treedef.flatten(want)[1]
    close(ravel(got)[0], ravel(want)[0])


def cubes_gradient(p):
    return tree_map(lambda zero, leaf: zero + 3 * leaf**2, make_zero(p), p)


def test_a_thousand_arrays():
    p = arrays(1000)
    assert_same(grad(penalty)(p), cubes_gradient(p))
    assert is_pooled(grad(penalty))
    assert leaks(lambda: grad(penalty)(p)) == 0


def test_leaves_of_many_kinds_at_several_depths():
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    odd = [frozen, np.ones(2, np.float32), 2.0, None, np.arange(3), [1.0, 2.0], {"n": 1}, np.eye(2, 3).T, penalty]
    p = {f"block{n}": {**arrays(30 + n), "odd": [*odd[:5], [1.0, 2.0], *odd[6:]]} for n in range(6)}
    gradient = grad(penalty)(p)
    assert_same(gradient, cubes_gradient(p))
    first = gradient["block0"]["odd"]
    assert first[0].flags.writeable and first[1].dtype == np.float32 and first[4] is first[6] is first[8] is None
    assert is_pooled(grad(penalty))


@long
def test_keys_constant_and_not():
    @grad_jit
    def f(p, name):
        total = p["k7"][0] * p["k99"][1] * len(p) * ("k5" in p) + p[name][1]
        for key in p:
            total += p[key][0]
        for key, value in p.items():
            total += value[1] * len(key)
        for value in p.values():
            total += value[0] ** 2
        return total

    p = arrays(100)
    want = {key: np.array([1 + 2 * value[0], len(key)]) for key, value in p.items()}
    want["k7"][0] += 50
    want["k99"][1] += 800
    want["k42"][1] += 1
    assert_same(f.grad(p, "k42"), want)
    assert f(p, "k42") == f.py_func(p, "k42") and is_pooled(f) and is_pooled(f.grad)
    with pytest.raises(KeyError, match="k100"):
        f.grad(p, "k100")


def test_a_list_of_layers():
    @njit
    def f(p):
        total, layers = 0.0, p["layers"]
        for layer in layers[:-1]:
            total += layer["w"][0, 1] * layer["size"]
        for n in range(len(layers)):
            total += layers[-1 - n]["b"][1] * n
        for layer in layers:
            total += layer["b"][0] ** 2
        return total + p["gain"] * layers[-1]["w"][1, 1]

    p = network(60)
    want = make_zero(p)
    for n, layer in enumerate(want["layers"]):
        layer["w"][0, 1], layer["b"][:] = n if n < 59 else 0, [0.02 * n, 59 - n]
    want["layers"][-1]["w"][1, 1], want["gain"] = 3.0, 1.09
    assert_same(grad(f)(p), want)
    assert is_pooled(grad(f)) and leaks(lambda: grad(f)(p)) == 0


@njit
def overwrite(p):
    p["k0"][0] *= p["k1"][0]
    return p["k0"][0] * p["k2"][0] + p["k3"][1]


def test_a_written_leaf():
    p = arrays(40)
    gradient = grad(overwrite)(p)
    close([gradient[key][0] for key in ("k0", "k1", "k2")], [6, 3, 2])
    assert p["k0"][0] == 2.0 and is_pooled(grad(overwrite))


@long
def test_shared_leaves_are_refused_only_if_they_are_written():
    p = arrays(26)
    p["k3"] = p["k2"]
    gradient = grad(overwrite)(p)
    close([gradient["k2"], gradient["k3"]], [[2, 0], [0, 1]])
    p["k3"] = p["k0"]
    with refused("k0", "shares memory", "k3"):
        grad(overwrite)(p)
    assert p["k0"][0] == 2.0


@long
def test_second_derivatives_match_tangents_by_key():
    p = {**arrays(26), "steps": 3}
    tangent = tree_map(lambda zero, leaf: zero + 1 / (1 + leaf), make_zero(p), p)
    want = tree_map(lambda direction, leaf: 6 * leaf * direction, tangent, p)
    assert_same(irad.hvp(penalty)(p, tangent), want)
    assert is_pooled(irad.hvp(penalty))
    backwards = dict(reversed(tangent.items()))
    close(irad.jvp(lambda p: p["k0"][0] * p["k25"][1])(p, backwards)[1], 0.5 / 2 + 1 / 1.5)


@long
@pytest.mark.parametrize("make", [namedtuple, dataclasses.make_dataclass])
def test_many_fields(make):
    p = {"all": make("Many", list(arrays(50)))(**arrays(50))}
    gradient = grad(lambda p: p["all"].k3[0] * p["all"].k49[1])(p)["all"]
    assert type(gradient) is type(p["all"])
    close([gradient.k3, gradient.k49, gradient.k0], [[0.5, 0], [0, 4], [0, 0]])


@long
def test_a_few_dozen_large_arrays_stay_spread():
    f = njit(lambda p: p["k3"][9] ** 2)
    close(grad(f)({key: np.ones(5000) for key in arrays(25)})["k3"][8:11], [0, 2, 0])
    assert not is_pooled(grad(f))


@long
def test_what_only_a_spread_tree_can_do():
    def f(p):
        return np.concatenate(p["all"])[3]

    close(ravel(grad(f)({"all": tuple(arrays(25).values())}))[0], np.arange(50) == 3)


@long
def test_as_a_constant_and_as_a_result():
    p = network(30)
    (value, same), slope = irad.value_and_grad(lambda x, p: (x * p["layers"][29]["b"][0], p), has_aux=True)(2.0, p)
    close([value, slope], [0.58, 0.29])
    assert same["layers"][7]["w"] is p["layers"][7]["w"] and (same["name"], same["layers"][7]["size"]) == ("net", 7)
