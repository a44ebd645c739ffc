"""Structured arrays, jitclass instances, struct references and optional values."""

import numpy as np
import pytest
from numba import float64, int64, njit, optional, types
from numba.experimental import jitclass, structref
from support import close, leaks, matches_differences, refused, vector

import irad
from irad import Active, Duplicated, Reverse, ReverseWithPrimal, autodiff, grad

long = pytest.mark.long
BODY = np.dtype([("id", np.int32), ("mass", np.float32), ("x", np.float64), ("v", np.float64, 2)])


def bodies():
    return np.array([(1, 2.0, 3.0, (4.0, 5.0)), (2, 6.0, 7.0, (8.0, 9.0))], BODY)


@njit
def energy(bodies):
    s = 0.0
    for body in bodies:
        s += body.id * body.x + body.mass * body.v[1] ** 2
    return s


@njit
def drift(bodies, dt):
    for body in bodies:
        body.x += dt * body.v[0]
    bodies[0] = bodies[1]


def test_structured_array_as_input():
    gradient = grad(energy)(bodies())
    assert gradient.dtype == BODY and not gradient["id"].any()
    close(gradient["x"], [1, 2])
    close(gradient["mass"], [25, 81])
    close(gradient["v"], [[0, 20], [0, 108]])


def test_duplicated_structured_array():
    shadow = irad.make_zero(state := bodies())
    shadow["x"] = 1.0, 10.0
    assert autodiff(Reverse, drift, Duplicated(state, shadow), Active(0.5)) == (None, 88.0)
    close(state["x"], [11, 11])
    close(shadow["x"], [0, 11])
    close(shadow["v"], [[0, 0], [5.5, 0]])


@long
def test_pullback_of_a_structured_array():
    _, pullback = irad.vjp(drift, ("bodies", "dt"), out="bodies")(bodies(), 0.5)
    cotangent = np.zeros(2, BODY)
    cotangent["x"] = 1.0, 10.0
    for _ in range(2):
        gradient, slope = pullback(cotangent)
        assert slope == 88.0 and not gradient["id"].any()
        close(gradient["v"], [[0, 0], [5.5, 0]])


@long
def test_structured_array_made_inside_and_returned():
    @njit
    def build(x):
        made = np.zeros(2, BODY)
        for i in range(2):
            made[i].id, made[i].x = 7, x * x * (i + 1)
            made[i].v[:] = x
        return made[::-1].copy()

    close(autodiff(Reverse, build, Active(3.0), seed=bodies())[0], 3 * 12 + 7 * 6 + 4 + 5 + 8 + 9)


@long
def test_field_of_a_structured_array_as_input():
    close(grad(lambda x: x[0] * x[1])(bodies()["x"]), [7, 3])


def test_single_record_may_be_constant_only():
    f = njit(lambda k, body: k * body.x)
    assert grad(f)(2.0, bodies()[1]) == 7.0
    with refused("`body` is a single record", "structured array"):
        grad(f, "body")(2.0, bodies()[1])


@long
def test_constant_record_as_scratch_space():
    def f(k, body):
        body.x *= k
        return body.x**2

    state = bodies()
    assert grad(f)(2.0, state[0]) == 36.0
    assert state[0]["x"] == 6.0


@jitclass([("position", float64[:]), ("energy", float64), ("pushes", int64)])
class Particle:
    def __init__(self, position):
        self.position = position
        self.energy = 2.0
        self.pushes = 0

    def push(self, force):
        self.position = self.position * force
        self.energy *= self.position[0]
        self.pushes += 1

    @property
    def score(self):
        return self.energy * self.position[1]


@njit
def pushed(particle, force):
    particle.push(force)
    return particle.score


def particle():
    return Particle(np.array([3.0, 5.0]))


def test_instance_made_inside():
    def f(x, force):
        inner = Particle(x)
        for _ in range(3):
            inner.push(force)
        return inner.score, inner.position

    matches_differences(f, vector(3), 1.2, wrt=(0, 1))


def test_instance_as_input():
    gradient, slope = grad(pushed, (0, 1))(given := particle(), 2.0)
    assert (given.energy, given.pushes) == (12.0, 1)
    assert (gradient.energy, slope) == (60.0, 120.0)
    close(gradient.position, [40, 24])
    assert leaks(lambda: grad(pushed, (0, 1))(particle(), 2.0)) == leaks(lambda: pushed(particle(), 2.0))


@long
def test_gradient_of_an_instance_keeps_its_integers():
    given = particle()
    given.pushes = 5
    assert irad.make_zero(given).pushes == grad(pushed, (0, 1))(given, 2.0)[0].pushes == 5


@long
def test_constant_instance_as_scratch_space():
    assert grad(pushed, "force")(particle(), 2.0) == 120.0


@long
def test_duplicated_instance():
    shadow = irad.make_zero(given := particle())
    shadow.energy = 1.0
    assert autodiff(Reverse, pushed, Duplicated(given, shadow), Active(2.0), seed=0) == (None, 6.0)
    assert shadow.energy == 6.0
    close(shadow.position, [4, 0])


@long
def test_instance_as_result():
    @njit
    def launch(x):
        made = Particle(x)
        made.push(2.0)
        return made

    result, pullback = irad.vjp(launch)(np.array([3.0, 5.0]))
    assert result.energy == 12.0
    close(pullback(Particle(np.array([0.0, 1.0]))), [8, 2])


@long
def test_instance_that_holds_a_written_argument_is_refused():
    def f(x, particle):
        x[0] *= 2.0
        return particle.position[0]

    given = particle()
    with refused("`x`", "`particle`", "alias"):
        grad(f)(given.position, given)


@long
def test_linked_list_is_right_or_refused():
    link = types.deferred_type()

    @jitclass([("value", float64), ("rest", optional(link))])
    class Node:
        def __init__(self, value, rest):
            self.value, self.rest = value, rest

    link.define(Node.class_type.instance_type)

    @njit
    def made_inside(x):
        head = Node(x, Node(x * x, None))
        return head.value * head.rest.value

    @njit
    def through(x, head):
        return x * head.rest.value**2

    assert grad(made_inside)(2.0) == 12.0
    with refused("`head`", "recursive"):
        grad(through, "head")(2.0, Node(1.0, Node(3.0, None)))
    assert grad(through)(2.0, Node(1.0, Node(3.0, None))) == 9.0


@structref.register
class SpringType(types.StructRef):
    pass


class Spring(structref.StructRefProxy):
    pass


structref.define_proxy(Spring, SpringType, ["stiffness", "stretch"])


@long
def test_struct_reference():
    def stored(spring, x):
        spring.stretch[0] *= x
        return spring.stiffness * spring.stretch[0] ** 2

    gradient, slope = grad(stored, (0, 1))(Spring(2.0, np.array([3.0])), 5.0)
    assert slope == 180.0
    assert njit(lambda s: (s.stiffness, s.stretch[0]))(gradient) == (225.0, 300.0)


def test_optional_result():
    f = njit(lambda x: x * x if x > 0 else None)
    assert autodiff(ReverseWithPrimal, f, Active(3.0), seed=2.0) == ((12.0,), 9.0)
    assert autodiff(ReverseWithPrimal, f, Active(-3.0), seed=0) == ((0.0,), None)
    assert irad.vjp(f)(3.0)[1](2.0) == 12.0
    assert irad.vjp(f)(-3.0)[1](None) == 0.0


@long
def test_optional_argument():
    @njit(float64(float64, optional(float64[::1])))
    def f(x, weights):
        return x * x if weights is None else x * weights[0] ** 2

    assert grad(f)(3.0, None) == 6.0
    slope, gradient = grad(f, (0, 1))(3.0, np.array([2.0]))
    assert (slope, gradient[0]) == (4.0, 12.0)


@long
def test_optional_local_array():
    def f(x):
        best = None
        for i in range(3):
            if best is None or x[i] > best[0]:
                best = x[i:] * x[i]
        return best[1]

    matches_differences(f, vector())
