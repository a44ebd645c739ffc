"""A driver refuses an exact zero that decides, in every spelling, and only where it moves with the inputs."""

import math

import numpy as np
import pytest
from support import close, refused

import irad

W, X = np.array([0.0, 2.0, 0.0, 1.0]), np.array([1.0, 2.0, 3.0, 4.0])


def rotated(w):
    angle = math.sqrt(w[0] ** 2 + w[2] ** 2)
    return 1.0 if angle == 0 else math.cos(angle) + math.sin(angle) / angle * w[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda w: w[w != 0].sum(),
        lambda w: w[np.flatnonzero(w)].sum(),
        lambda w: w[np.abs(w) > 0].sum(),
        lambda w: w[np.sqrt(w * w) != 0].sum(),
        lambda w: w[np.linalg.norm(w[:, None], axis=1) > 0].sum(),
        lambda w: sum(v for v in w if abs(v) > 0),
        lambda w: 0.0 if np.linalg.norm(w[::2]) == 0 else w[0],
        lambda w: 0.0 if np.abs(w[::2]).max() == 0 else w[0],
        lambda w: 0.0 if math.hypot(w[0], w[2]) == 0 else w[0],
        rotated,
        lambda w: w[w.astype(bool)].sum(),
        lambda w: w[~np.logical_not(w)].sum(),
        lambda w: w[~np.isin(w, [0.0])].sum(),
        lambda w: w[0] if w[::2].any() else 0.0,
        lambda w: np.compress(w, w).sum(),
        lambda w: sum(filter(None, w)),
        lambda w: w[np.sign(w) != 0].sum(),
        lambda w: sum(v for v, sign in ((v, np.sign(v)) for v in w) if sign != 0),
        lambda w: w[(w > 0) | (w < 0)].sum(),
        lambda w: sum(v for v in w if v > 0 or v < 0),
        lambda w: sum(v for v in w if not (v >= 0 and v <= 0)),
    ],
)
def test_a_zero_that_moves_is_refused_in_both_modes(f):
    with refused("exactly equal", "test_driver_masks.py"):
        irad.grad(irad.driver(f))(W)
    with refused("exactly equal"):
        irad.jvp(irad.driver(f))(W, X)


def test_thresholds_and_zeros_that_stay_are_not():
    def f(w):
        points = w.reshape(2, 2) + np.array([[1.0, -2.0], [0.0, 0.0]])
        distances = np.linalg.norm(points[:, None] - points, axis=-1)
        is_acute = points[0] @ points[1] > 0  # they are orthogonal
        return w[w > 0].sum() + distances[distances > 0].sum() + (np.abs(w) * W > 0).sum() + is_acute + w.any()

    close(irad.grad(irad.driver(f))(W), np.array([0, 1, 0, 1]) + 2**0.5 * np.array([1, -1, -1, 1]))


def test_signs_and_pairs_of_thresholds_are_not():
    def f(w):
        kinked = sum(v if v > 0 else 2 * v if v < 0 else 0.0 for v in w)
        return kinked + w[np.sign(w) > 0].sum() + w[np.sign(w) == 1].sum() + sum(v for v in w if v > 0 or v < -1)

    close(irad.grad(irad.driver(f))(W), np.array([0, 4, 0, 4]))
