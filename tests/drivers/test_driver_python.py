"""The language: every way for data to travel that a driver has to follow."""

import asyncio
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import io
import itertools
import logging
import math
import operator
import sys
import threading
import typing

import numpy as np
import pytest
from driven import X, cases, check

import irad


@dataclasses.dataclass(frozen=True)
class Vector:
    a: float
    b: float
    length: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "length", math.hypot(self.a, self.b))

    def __add__(self, other):
        return Vector(self.a + other.a, self.b + other.b)

    def __rmul__(self, factor):
        return Vector(factor * self.a, factor * self.b)

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return self.length

    def __iter__(self):
        yield from (self.a, 2 * self.b)


def follows_operators_of_classes(x):
    total = sum((x[n] * Vector(*x[:2]) for n in range(3)), Vector(1.0, x[5]))
    total += -dataclasses.replace(total, a=x[4])
    first, second = total + Vector(x[0], x[3])
    return abs(total) * first * second


class Squared:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return getattr(instance, self.name) ** 2

    def __set__(self, instance, value):
        setattr(instance, self.name, value + 1)


class Base:
    __slots__ = ("__dict__", "slot")
    squared = Squared()

    def __init__(self, x):
        self.slot, self.squared = x[0] * x[1], x[2]

    @property
    def size(self):
        return self.slot * self.squared

    @classmethod
    def doubled(cls, x):
        return cls(2 * x)


class Derived(Base):
    def __new__(cls, x):
        instance = super().__new__(cls)
        instance.made = x[3] ** 2
        return instance

    def __init__(self, x):
        super().__init__(x * x)

    @property
    def size(self):
        return super().size * self.made

    @functools.cached_property
    def lazy(self):
        return np.sin(self.size)

    def __getattr__(self, name):
        return len(name) * self.made

    def __getitem__(self, n):
        return [self.slot, self.made][n] * 2

    def __call__(self, t):
        return t * self.lazy

    def __len__(self):
        return 2

    def __repr__(self):
        return f"Derived({self.lazy:.2f})"


def follows_the_data_model(x):
    model = Derived.doubled(x / 2)
    print(model, file=io.StringIO())
    return model(x[4]) + model.missing + sum(model) * next(reversed(model)) + operator.attrgetter("size")(model)


class Pair(typing.NamedTuple):
    first: float
    second: float


class Kind(enum.Enum):
    SOFT = 1


def follows_containers(x):
    heap, queue, totals = [], collections.deque(x, 4), collections.defaultdict(float)
    for n, value in enumerate(x):
        heapq.heappush(heap, (value * value, n))
        totals[Kind.SOFT, n % 2] += value**3
    items = [0.0] * 3
    items[1:] = x[:2]
    items.extend(x[2:4])
    first, *rest = x
    table = dict(zip("ab", x, strict=False)) | dict(np.array([[1.0, x[5]]]))
    match Pair(*x[4:]):
        case Pair(a, b):
            product = a * b
    deep = copy.deepcopy({"x": x, "n": x[0]})
    picked = heapq.heappop(heap)[0] + queue.popleft() + sum(totals.values()) + math.prod(items[1:])
    return picked * first * rest[1] + table["b"] * table[1.0] + product + deep["x"][1] * deep["n"]


def follows_callbacks(x):
    scale = functools.partial(operator.mul, x[0])
    best = max(x, key=lambda value: -abs(value - 0.6))
    rows = itertools.chain.from_iterable(x.reshape(2, 3))
    pairs = itertools.starmap(pow, itertools.pairwise(filter(lambda value: value > 0.4, x)))
    folded = functools.reduce(lambda a, b: a * b + 1, map(scale, rows))
    return folded + best + sum(pairs) + list(itertools.accumulate(x))[3] + eval("x[1] ** 2")


def follows_generators_and_exceptions(x):
    def averages():
        total = 0.0
        while True:
            total = total / 2 + (yield total) ** 2

    @contextlib.contextmanager
    def scaled(box):
        box.append(x[0] * 3)
        try:
            yield box[0] * x[1]
        finally:
            box[0] = box[0] * x[2]

    stream, box = averages(), []
    next(stream)
    try:
        with scaled(box) as inner:
            raise ValueError([stream.send(value) for value in x][-1] * inner)
    except ValueError as error:
        return error.args[0] * box[0]


def follows_coroutines(x):
    async def square(value):
        await asyncio.sleep(0)
        return value * value

    coroutine = square(x[0] + x[1])
    try:
        while True:
            coroutine.send(None)
    except StopIteration as stop:
        return stop.value


@functools.lru_cache
def cached_cube(value):
    return value**3


@functools.singledispatch
def dispatched(value):
    return value * value


def follows_caches(x):
    return cached_cube(float(x[0])) + dispatched(x[1]) + cached_cube(2.0)


def follows_validation_and_logging(x):
    x = np.asarray(x, dtype=float)
    assert type(x) is np.ndarray and type(float(x[0])) is float and type(x[0]) is np.float64
    if not np.all(np.isfinite(x)) or np.any(x < 0) or x.sum() == 0 or not np.isclose((x / x.sum()).sum(), 1):
        raise ValueError("not a distribution")
    logging.getLogger("driver").warning("sum %.3f of %s", x.sum(), x)
    text = f"{x[0]:.2f} {x!r} {x[1]!s:>9}" + "%g" % x[2] + "{}".format(x.tolist())  # noqa: UP031, UP032
    return float(x[0]) * x[1] * float("2.5") * bool(text) + int(10 * x[0]) + round(x[2], 1)


class Units(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        plain = [each.view(np.ndarray) if isinstance(each, Units) else each for each in inputs]
        return np.asarray(super().__array_ufunc__(ufunc, method, *plain, **keywords)).view(Units)


class Wrapper:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values * 2

    def __float__(self):
        return float(self.values[0] ** 2)


def follows_array_protocols(x):
    return float((np.sin(x.view(Units)) * x).sum()) + np.dot(Wrapper(x), x) + np.sum(x * Wrapper(x)) + float(Wrapper(x))


def follows_class_bodies_and_odd_iterations(x):
    class Constants:
        square = x[0] ** 2

    with np.errstate(divide="ignore"):
        cubes = np.fromiter((value**3 for value in dict.fromkeys(x)), float)
    return Constants.square * cubes.sum() + x[1][None][0] + sum(value * value for value in x.reshape(2, 3).T.flat)


def follows_a_constant_that_is_the_input(x):
    return np.sum((x - 0.5 * X) ** 2)


@cases(globals(), "follows_")
def test_python(f):
    check(f)


def test_the_input_is_told_from_the_same_object_as_a_constant():
    start = 1.5
    assert irad.grad(irad.driver(lambda t: t * start))(start) == 1.5
    assert irad.grad(irad.driver(lambda x: x @ X))(X).tolist() == X.tolist()
    parameters = {"x": X}
    assert irad.grad(irad.driver(lambda p: p["x"] @ parameters["x"]))(parameters)["x"].tolist() == X.tolist()


def test_what_stays_behind_is_plain_and_constant():
    kept = []

    def f(x):
        kept.append((x[0] * 2, x * 2, lambda: x[0] * 3, (value * 2 for value in x)))
        return kept[0][0] * x[1]

    gradient = irad.grad(irad.driver(f))
    assert gradient(X)[0] == 2 * X[1]
    assert gradient(X)[0] == 0
    number, array, closure, generator = kept[0]
    assert (type(number), type(array), closure(), next(generator)) == (np.float64, np.ndarray, 3 * X[0], 2 * X[0])


def test_nothing_is_changed_for_other_threads_or_afterwards():
    seen, code, tracer = [], Vector.__add__.__code__, sys.gettrace()

    def look():
        seen.append((sys.gettrace(), Vector.__add__.__code__, irad.grad(irad.driver(lambda t: t * t))(3.0)))

    def f(x):
        total = Vector(x[0], x[1]) + Vector(1.0, 2.0)
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return total.a * total.b

    assert irad.grad(irad.driver(f))(X)[0] == X[1] + 2
    assert seen == [(None, code, 6.0)] and sys.gettrace() is tracer


def test_exceptions_and_output_are_those_of_one_plain_call(capsys, caplog):
    def f(x):
        print("at", x[0])
        logging.getLogger("driver").warning("at %s", x[0])
        return {}[x[0] > 0]

    with pytest.raises(KeyError) as caught:
        irad.grad(irad.driver(f))(X)
    assert any("x[0] > 0" in str(entry.statement) for entry in caught.traceback if entry.name == "f")
    assert capsys.readouterr().out == "at 0.31\n"
    assert [(record.funcName, record.getMessage()) for record in caplog.records] == [("f", "at 0.31")]
