"""Parameter trees as arguments, and the helpers that work on them."""

import array
import enum
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from numba import njit, types
from numba.core.errors import TypingError
from numba.experimental import structref
from numba.typed import List
from support import close, leaks, refused

import irad
from irad import Active, Duplicated, Reverse, autodiff, grad, grad_jit, leaves, make_zero, ravel, tree_map

long = pytest.mark.long
Dense = namedtuple("Dense", "weight bias size")


@dataclass(frozen=True)
class Settings:
    gain: float
    name: str = "plain"

    def __post_init__(self):
        assert self.gain > 0


def parameters():
    layers = [Dense(np.array([[2.0, 3.0]], np.float32), 5.0, 1), Dense(np.array([7.0]), 11.0, 2)]
    return {"layers": layers, "settings": Settings(0.5), "steps": 3}


@grad_jit
def loss(p):
    first, second = p["layers"][0], p["layers"][1]
    return -p["settings"].gain * (first.weight[0, 1] * first.bias + second.weight[0] ** 2) * p["steps"]


def assert_is_the_gradient(gradient):
    assert list(gradient) == ["layers", "settings", "steps"] and gradient["steps"] is None
    assert isinstance(gradient["layers"], list) and isinstance(gradient["settings"], Settings)
    assert (gradient["settings"].gain, gradient["settings"].name) == (-192.0, None)
    first, second = gradient["layers"]
    assert isinstance(first, Dense) and first.weight.dtype == np.float32 and first.size is None
    close(first.weight, [[0, -7.5]])
    close([first.bias, second.weight[0], second.bias], [-4.5, -21, 0])


def test_gradient_has_the_structure_of_the_tree():
    assert loss(parameters()) == -96.0
    assert_is_the_gradient(loss.grad(parameters()))
    assert leaks(lambda: assert_is_the_gradient(loss.grad(p=parameters()))) == 0


@long
def test_tree_in_vjp_and_autodiff():
    assert_is_the_gradient(loss.vjp(parameters())[1](1.0))
    assert_is_the_gradient(autodiff(Reverse, loss, Active(parameters()))[0])


def test_duplicated_tree_accumulates():
    shadow = make_zero(parameters())
    weight = shadow["layers"][0].weight
    for _ in range(2):
        autodiff(Reverse, loss, Duplicated(parameters(), shadow), seed=0.5)
    assert_is_the_gradient(shadow)
    assert shadow["layers"][0].weight is weight


@long
def test_shadow_is_matched_by_key():
    shadow = {"b": np.array([100.0]), "k": 10.0, "a": np.zeros(1)}
    tree = {"a": np.array([2.0]), "b": np.array([3.0]), "k": 5.0}
    autodiff(Reverse, lambda p: p["a"][0] * p["b"][0] * p["k"], Duplicated(tree, shadow))
    assert (shadow["a"][0], shadow["b"][0], shadow["k"]) == (15.0, 110.0, 16.0)


@long
def test_tree_of_an_existing_dispatcher_that_it_writes():
    @njit
    def step(state):
        state["u"][0] *= state["k"]

    state = {"u": np.array([2.0]), "k": 3.0}
    result, pullback = irad.vjp(step, out=0)(state)
    assert result["u"][0] == state["u"][0] == 6.0
    gradient = pullback({"k": 0.0, "u": np.ones(1)})
    assert (gradient["u"][0], gradient["k"]) == (3.0, 2.0)


@long
def test_tree_as_the_result_and_as_a_constant():
    (value, same), slope = irad.value_and_grad(lambda x, p: (x * p["k"], p), has_aux=True)(2.0, {"k": 3.0})
    assert (value, same, slope) == (6.0, {"k": 3.0}, 3.0)


@long
def test_dict_methods_and_odd_keys():
    def f(p):
        s = p["a\"'); {0}"] * len(p) * ("b" in p)
        for key, value in p.items():
            s += value * p[key]
        for key in p:
            s += p[key]
        return s

    assert grad(f)({"a\"'); {0}": 2.0, "b": 3.0}) == {"a\"'); {0}": 7.0, "b": 7.0}


@long
@pytest.mark.parametrize("kind", [OrderedDict, lambda **items: defaultdict(float, items)])
def test_kinds_of_dict(kind):
    gradient = grad(lambda p: p["a"] ** 2)(kind(a=3.0))
    assert type(gradient) is type(kind()) and gradient == {"a": 6.0}


@long
def test_lists_of_trees_and_of_lists():
    def f(layers, grid):
        s = grid[0][1] * grid[1][0]
        for layer in layers:
            s *= layer["k"]
        return s

    gradient = grad(f, (0, 1))([{"k": 2.0}, {"k": 3.0}], [[1.0, 5.0], [7.0, 1.0]])
    assert gradient == ([{"k": 105.0}, {"k": 70.0}], [[0.0, 42.0], [30.0, 0.0]])


@long
def test_tree_among_star_arguments():
    assert grad(lambda x, *rest: x * rest[0]["k"] * rest[1], (0, 1))(2.0, {"k": 3.0}, 5.0) == (15.0, ({"k": 10.0}, 6.0))


def test_mistakes_in_trees():
    with pytest.raises(TypingError, match="no key 'b'"):
        grad(lambda p: p["b"])({"a": 1.0, "count": 1})
    with pytest.raises(KeyError, match="b"):  # with values of one type, keys are also looked up as the code runs
        grad(lambda p: p["b"])({"a": 1.0})
    with refused("keys", "strings"):
        grad(lambda p: p[0])({0: 1.0})
    with pytest.raises(TypingError):
        njit(lambda p: p["a"])({"a": 1.0})


def test_leaves_in_compiled_code():
    def penalty(p):
        total = 0.0
        for leaf in irad.leaves(p):
            for v in leaf:
                total += v * v
        return total

    close(ravel(grad(penalty)(parameters()))[0], [4, 6, 10, 14, 22, 1])


@long
def test_leaves_agree_with_python():
    tree = (np.arange(6.0).reshape(2, 3).T, 1, List([np.ones(2, np.float32)]), [2j])
    for got, want in zip(njit(lambda tree: leaves(tree))(tree), leaves(tree), strict=True):
        close(got, want)


def test_tree_map_and_ravel():
    p = parameters()
    flat, unravel = ravel(p)
    close(flat, [2, 3, 5, 7, 11, 0.5])
    close(np.concatenate(leaves(p)), flat)
    for doubled in (unravel(2 * flat), tree_map(lambda a, b, zero: a + b + zero, p, p, make_zero(p))):
        close(ravel(doubled)[0], 2 * flat)
        assert doubled["layers"][0].weight.dtype == np.float32
        assert (doubled["steps"], doubled["settings"].name, doubled["layers"][1].size) == (3, "plain", 2)
    close(ravel(p)[0], flat)
    with pytest.raises(ValueError, match=r"shape \(6,\)"):
        unravel(np.ones(5))
    with pytest.raises(ValueError, match="differ in structure"):
        tree_map(min, {"a": 1.0}, {"b": 1.0})


def test_ravel_of_complex_numbers_and_records():
    tree = (1 + 2j, np.array([(7, 3.0)], [("id", int), ("x", float)]), np.float32(4))
    flat, unravel = ravel(tree)
    close(flat, [1, 2, 3, 4])
    z, records, single = unravel(-flat)
    assert (z, records.tolist(), single, type(single)) == (-1 - 2j, [(7, -3.0)], -4, np.float32)


def test_stop_gradient():
    def f(x, k):
        held, same = irad.stop_gradient((x, k))
        return x[0] * held[1] * same * k

    dx, dk = grad(f, (0, 1))(np.array([2.0, 3.0]), 5.0)
    close(dx, [75, 0])
    assert dk == 30.0 and irad.stop_gradient(5.0) == 5.0


@long
def test_stop_gradient_of_containers():
    def f(x):
        items = List([x, x * x])
        return irad.stop_gradient(items)[1] * irad.stop_gradient([x])[0] * irad.stop_gradient({1: x})[1] * items[0]

    assert grad(f)(2.0) == 16.0


def test_leaves_are_read_only():
    tree = (np.ones(2), np.ones((2, 2)).T, 1.0)
    for leaf in leaves(tree):
        with pytest.raises(ValueError, match="read-only"):
            leaf -= 1
    assert tree[0].flags.writeable

    def update(tree):
        for leaf in irad.leaves(tree):
            leaf[0] = 0.0

    with pytest.raises(TypingError, match="readonly"):
        njit(update)(tree)


@pytest.mark.parametrize(
    "library, dtype",
    [("torch", "float32"), ("torch", "bfloat16"), ("torch", "complex64"), ("jax.numpy", "bfloat16")],
)
def test_arrays_of_other_libraries_are_leaves(library, dtype):
    module = pytest.importorskip(library)
    w, count = module.asarray([[1.0, 2.0]], dtype=getattr(module, dtype)), module.asarray([3])
    tree = {"w": w, "count": count, "k": 5.0}
    flat, unravel = ravel(tree)
    close(np.concatenate(leaves(tree)), [1, 2, 5])
    close(flat[flat != 0], [1, 2, 5])
    results = {
        0: make_zero(tree),
        1: irad.stop_gradient(tree),
        2: unravel(2 * flat),
        3: tree_map(lambda a: 3 * a, tree),
    }
    for factor, result in results.items():
        assert type(result["w"]) is type(w) and result["w"].dtype == w.dtype and result["w"] is not w
        assert result["w"].tolist() == [[factor, 2 * factor]] and result["count"] is (count if factor else None)


def test_stop_gradient_detaches_a_tensor():
    w = pytest.importorskip("torch").ones(2, requires_grad=True)
    assert not irad.stop_gradient([w])[0].requires_grad
    close(leaves(w)[0], [1, 1])


def test_an_array_that_cannot_be_made_is_still_a_leaf():
    matrix = pytest.importorskip("scipy.sparse").eye_array(2)
    assert tree_map(lambda a: 3 * a, [matrix])[0].sum() == 6
    for helper in (make_zero, leaves, ravel):
        with refused("dia_array", "NumPy"):
            helper([matrix])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: SimpleNamespace(a=x),
        lambda x: UserDict(a=x),
        lambda x: MappingProxyType({"a": x}),
        lambda x: deque([x]),
    ],
)
def test_containers_of_the_standard_library(make):
    tree = make(2.0)
    assert tree_map(lambda a, b: a * b, tree, make(3.0)) == make(6.0) and tree == make(2.0)
    assert make_zero(tree) == make(0.0)


class Layer:
    def __init__(self, weight):
        self.parts, self.itself = [{"weight": weight}], self


@pytest.mark.parametrize("part", [Layer(np.ones(2)), {1.5}, np.array([1.5], object), array.array("d", [1.5])])
def test_floats_in_an_unknown_object_are_refused(part):
    for helper in (lambda tree: tree_map(abs, tree), make_zero, leaves, ravel):
        with refused(type(part).__name__, "dataclass"):
            helper({"k": 1.0, "part": part})


def test_unknown_objects_without_parameters_stay():
    rate = enum.Enum("Rate", {"SLOW": 0.5}).SLOW
    rest = (
        Layer(3),
        "name",
        range(10**12),
        {1},
        rate,
        np.tanh,
        loss,
        parameters,
        np.random.default_rng(),
        np.dtype(float),
    )
    assert tree_map(abs, (-1.0, *rest)) == (1.0, *rest)


@structref.register
class SpringType(types.StructRef):
    pass


class Spring(structref.StructRefProxy):
    pass


structref.define_proxy(Spring, SpringType, ["stiffness", "count", "stretch"])


@long
def test_struct_reference_is_a_tree():
    spring = Spring(2.0, 1, np.array([3.0]))
    shadow = make_zero(spring)
    autodiff(Reverse, lambda s: s.stiffness * s.stretch[0] ** 2, Duplicated(spring, shadow))
    stepped = tree_map(lambda value, slope: value - slope, spring, shadow)
    fields = njit(lambda s: (s.stiffness, s.count, s.stretch[0]))
    assert (fields(spring), fields(shadow), fields(stepped)) == ((2, 1, 3), (9, 1, 12), (-7, 1, -9))


@long
def test_shadow_that_starts_as_an_integer_zero():
    shadow = {"k": 0}
    autodiff(Reverse, lambda p: p["k"] ** 2, Duplicated({"k": 3.0}, shadow))
    assert shadow == {"k": 6.0}


def test_a_tree_that_differs_from_the_last_is_not_taken_for_it():
    @grad_jit
    def f(p):
        return p["a"][0][1] / p["n"]

    x = np.array([1.0, 3.0, 5.0, 7.0])
    trees = [
        {"a": [x, 2.0], "n": 2},
        {"a": [x[::2], 2.0], "n": 2},
        {"a": [x.astype(np.float32), 2.0], "n": 2},
        {"a": [x, x], "n": 0.5},
        {"a": [(2.0, 4.0), x], "n": 2},
        {"n": 2, "a": [x, 2.0]},
    ]
    for tree in [*trees[:4], *trees[:4], *trees[4:], *trees[4:]]:
        assert f(tree) == f.py_func(tree)
    assert f(trees[0]) == 1.5
    with refused("byte order"):
        f({"a": [x.astype(x.dtype.newbyteorder()), 2.0], "n": 2})


def test_a_namedtuple_beside_a_tuple_of_the_same_types():
    tree = {"named": Dense(np.ones(1), 2.0, 1), "plain": (np.ones(1), 3.0, 1)}
    assert grad_jit(lambda p: p["named"].bias * p["plain"][1])(tree) == 6.0
