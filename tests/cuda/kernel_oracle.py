"""Checks the derivatives of a kernel against finite differences of a twin written in NumPy, run in double precision."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import irad


def is_float(value):
    return np.asarray(value).dtype.kind in "fc"


@dataclass(frozen=True)
class Case:
    kernel: object
    launch: tuple
    build: Callable
    """Makes the arguments from a random generator."""
    twin: Callable
    """Does to its arguments what the kernel does."""
    constant: tuple[int, ...] = ()
    """The float arguments to pass as `Const`."""

    def arguments(self):
        return list(self.build(np.random.default_rng(0)))

    @property
    def active(self):
        return [place for place, arg in enumerate(self.arguments()) if is_float(arg) and place not in self.constant]

    @property
    def tolerance(self):
        return 2e-4 if any(np.asarray(arg).dtype == np.float32 for arg in self.arguments()) else 2e-7

    def run_twin(self, changes=()):
        args = [np.asarray(a, np.result_type(a, np.float64)) + 0 if is_float(a) else a for a in self.arguments()]
        for place, change in changes:
            args[place] = args[place] + change
        self.twin(*args)
        return args


def noise_like(value, random):
    noise = random.uniform(0.5, 1.5, np.shape(value)) * random.choice((-1, 1), np.shape(value))
    noise = noise + 1j * random.standard_normal(np.shape(value)) if np.iscomplexobj(value) else noise
    return noise.astype(np.asarray(value).dtype)


def dot(left, right):
    return np.vdot(np.asarray(left, complex), np.asarray(right, complex)).real


def check_adjoint(case):
    """Every shadow starts with noise, so inputs have to accumulate and outputs to be cleared."""
    random, args = np.random.default_rng(1), case.arguments()
    tolerance = case.tolerance
    weights = {place: noise_like(args[place], random) for place in case.active if isinstance(args[place], np.ndarray)}
    shadows = {place: weight.copy() for place, weight in weights.items()}
    annotated = [
        irad.Duplicated(arg, shadows[place]) if place in shadows else irad.Active(arg) if place in case.active else arg
        for place, arg in enumerate(args)
    ]
    returned = irad.autodiff(irad.Reverse, case.kernel[case.launch], *annotated)
    for got, expected in zip(args, case.run_twin(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)

    def loss(place, change):
        finals = case.run_twin([(place, change)])
        return sum(dot(weight, finals[output]) for output, weight in weights.items())

    for place in case.active * 2:
        direction, step = noise_like(args[place], random) * np.float64(1), 1e-6
        slope = (loss(place, step * direction) - loss(place, -step * direction)) / (2 * step)
        got = dot(direction, shadows.get(place, returned[place]))
        np.testing.assert_allclose(got, slope, rtol=tolerance, atol=tolerance, err_msg=f"argument {place}")


def check_tangents(case):
    random, args, step = np.random.default_rng(1), case.arguments(), 1e-6
    directions = {place: noise_like(args[place], random)[()] for place in case.active}
    shadows = {place: direction.copy() for place, direction in directions.items()}
    annotated = [irad.Duplicated(arg, shadows[place]) if place in shadows else arg for place, arg in enumerate(args)]
    assert irad.autodiff(irad.Forward, case.kernel[case.launch], *annotated) is None
    for got, expected in zip(args, case.run_twin(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=case.tolerance, atol=case.tolerance)
    ahead, behind = (case.run_twin([(n, np.float64(h) * d) for n, d in directions.items()]) for h in (step, -step))
    for place, shadow in shadows.items():
        slope = (ahead[place] - behind[place]) / (2 * step)
        np.testing.assert_allclose(shadow, slope, rtol=case.tolerance, atol=case.tolerance, err_msg=f"argument {place}")
