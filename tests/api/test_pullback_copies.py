"""A pullback that runs the function again does so on a copy of all that the arguments hold."""

import numpy as np
import pytest
from numba import carray, float64, njit, types
from numba.core import cgutils
from numba.experimental import jitclass, structref
from numba.extending import (
    NativeValue,
    intrinsic,
    make_attribute_wrapper,
    models,
    register_model,
    typeof_impl,
    unbox,
)
from numba.typed import Dict, List
from support import close, leaks, refused

import irad

long = pytest.mark.long
VECTOR = float64[::1]
X, W = np.array([1.0, 2.0, 3.0]), np.array([0.5, -2.0, 4.0])


@jitclass([("rows", types.ListType(VECTOR))])
class Layer:
    def __init__(self, w):
        self.rows = List([w])


@structref.register
class HolderType(types.StructRef):
    pass


class Holder(structref.StructRefProxy):
    pass


structref.define_proxy(Holder, HolderType, ["w"])


class Box:
    def __init__(self, w):
        self.w = w


class BoxType(types.Type):
    pass


BOX = BoxType("Box")
typeof_impl.register(Box)(lambda value, context: BOX)
register_model(BoxType)(lambda manager, type: models.StructModel(manager, type, [("w", VECTOR)]))
make_attribute_wrapper(BoxType, "w", "w")


@unbox(BoxType)
def unbox_box(type, box, c):
    fields, w = cgutils.create_struct_proxy(type)(c.context, c.builder), c.pyapi.object_getattr_string(box, "w")
    fields.w = c.unbox(VECTOR, w).value
    c.pyapi.decref(w)
    return NativeValue(fields._getvalue())


def named(w):
    entries = Dict()
    entries["w"] = w
    return entries


def by_any_key(entries):
    found = entries["w"]
    for key in ("v", "u"):
        if key in entries:
            found = entries[key]
    return found


HOLDERS = {
    "list": (lambda w: List([w]), lambda held: held[0]),
    "dict": (named, by_any_key),
    "nested lists": (lambda w: List([List([w])]), lambda held: held[-1][0]),
    "reflected list": (lambda w: [w], lambda held: held[0]),
    "jitclass": (Layer, lambda held: held.rows[0]),
    "structref": (Holder, lambda held: held.w),
    "tuple": (lambda w: (List([w]), named(w), Layer(w)), lambda held: held[0][0] + held[1]["w"] - held[2].rows[0]),
    "extension type": (Box, lambda held: held.w),
}
KINDS = [pytest.param(kind, marks=[] if kind in ("list", "extension type") else long) for kind in HOLDERS]
pytestmark = pytest.mark.filterwarnings("ignore::numba.core.errors.NumbaPendingDeprecationWarning")


def weighted_squares(kind):
    make, fetch = HOLDERS[kind]
    fetch = njit(fetch)
    return make, fetch, njit(lambda x, held: np.sum(x * x * fetch(held)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_constant_argument_that_changes_before_the_pullback(kind):
    make, _, f = weighted_squares(kind)
    forward = irad.vjp(f, tape_limit="1MB")
    held = make(w := W.copy())
    _, pullback = forward(X, held)
    w[:] = 9.0
    if hasattr(held, "clear"):
        held.clear()
    for seed in (1.0, 3.0):
        close(pullback(seed), seed * 2 * X * W)
    held = make(w)
    assert leaks(lambda: forward(X, held)[1](1.0)) == 0


@long
@pytest.mark.parametrize("kind", ["list", "dict", "nested lists", "reflected list", "jitclass", "structref"])
def test_a_differentiated_argument_that_changes_before_the_pullback(kind):
    make, _, f = weighted_squares(kind)
    _, pullback = irad.vjp(f, wrt=(0, 1), tape_limit="1MB")(X, make(w := W.copy()))
    w[:] = 9.0
    dx, gradient = pullback(1.0)
    close(dx, 2 * X * W)
    close(irad.leaves(gradient)[0], X * X)


@long
@pytest.mark.parametrize("kind", HOLDERS)
def test_a_change_before_a_pullback_inside_a_derivative(kind):
    make, fetch, f = weighted_squares(kind)
    forward = irad.vjp(f)
    first = njit(lambda held: held[0][0]) if kind == "tuple" else fetch

    @njit
    def slope_sum(x, held):
        _, pullback = forward(x, held)
        first(held)[:] = 9.0
        return np.sum(pullback(1.0) * x)

    held = (List([W.copy()]), named(W.copy()), Layer(W.copy())) if kind == "tuple" else make(W.copy())
    close(irad.grad(slope_sum)(X, held), 4 * X * W)


@long
def test_containers_that_the_function_changes():
    @njit
    def grow(x, rows, entries):
        rows.append(x * rows[-1])
        entries["product"] = rows[-1] * entries["w"]
        return entries["product"].sum() * len(rows)

    rows, entries = List([W.copy()]), named(W.copy())
    _, pullback = irad.vjp(grow, tape_limit="1MB")(X, rows, entries)
    for _ in range(2):
        close(pullback(1.0), 2 * W * W)
    assert len(rows) == len(entries) == 2


@intrinsic
def as_pointer(typing_context, address):
    return types.voidptr(address), lambda context, builder, sig, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@long
def test_an_address_in_a_list_is_refused():
    f = njit(lambda x, addresses: carray(as_pointer(addresses[0]), 1, np.float64)[0] * x)
    with refused("no copy of the memory read here", "tape_limit"):
        irad.vjp(f, tape_limit="1MB")(1.0, List([W.ctypes.data]))


@long
def test_an_extension_type_in_a_container_is_refused():
    f = njit(lambda x, boxes: x * boxes[0].w[0])
    with refused("no copy of the memory behind", "Box"):
        irad.vjp(f, tape_limit="1MB")(1.0, njit(lambda box: List([box]))(Box(W)))
