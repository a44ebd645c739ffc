"""The less common ways in which Python's data model hands a number on."""

import collections
import contextvars
import itertools
import math
import operator
import typing

import numpy as np
from driven import cases, check, weighed

Item = typing.TypeVar("Item")
Metres = typing.NewType("Metres", float)


class Gauge(typing.Generic[Item]):
    def __init__(self, reading):
        self.reading = reading**2

    def __round__(self, digits=None):
        return Gauge(self.reading)

    def __floor__(self):
        return 2 * self.reading

    def __complex__(self):
        return complex(self.reading, 1)

    def scaled(self, factor, shift=0):
        return factor * self.reading + shift


def through_generic_classes(x):
    return Gauge[float](x).reading * Metres(x[0])


def through_rounding_and_conversion(x):
    return [round(Gauge(x[0]), ndigits=1).reading, math.floor(Gauge(x[1])), complex(Gauge(x[2]))]


def through_method_callers(x):
    return operator.methodcaller("scaled", x[0], shift=x[1])(Gauge(x)) + operator.methodcaller("sum", 0)(x)


def through_a_subclass_of_float(x):
    class Length(float):
        def __new__(cls, value, error):
            length = super().__new__(cls, value)
            length.error = error
            return length

    length = Length(x[0], x[1])
    return np.array([length * length.error, math.sin(length)]) * length


def through_other_sequences(x):
    class Doubled(collections.abc.Sequence):
        def __len__(self):
            return len(x)

        def __getitem__(self, index):
            return 2 * x[index]

    return np.asarray(Doubled()) * np.mean(collections.deque(x, maxlen=3))


def through_methods_that_compute_from_a_closure(x):
    class Rotor:
        def __float__(self):
            return float(x[0] * x[1])

        def __invert__(self):
            return x[~(x < 0.6)] ** 2

    return np.array([Rotor()], float) * ~Rotor()


def through_a_counter(x):
    return list(itertools.islice(itertools.count(x[0], x[1]), 3))


def through_a_context_variable(x):
    setting = contextvars.ContextVar("setting")
    setting.set(x * x)
    return setting.get()


@cases(globals(), "through_")
def test_protocol(f):
    check(weighed(f))
