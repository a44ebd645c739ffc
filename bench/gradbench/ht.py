"""Hand tracking: how far measured points lie from a posed and skinned mesh, and the Jacobian of that."""

from math import cos, sin
from typing import Any, NamedTuple

import numpy as np
from numba import njit

import irad

from ..workload import Array
from .rotation import rotate
from .task import Json, floats, sharing

POSE = 26  # a rotation, a translation, and four angles for each of five fingers


class Hand(NamedTuple):
    parents: Any
    joints: Array
    """Each bone's frame at rest, within its parent's."""
    to_bones: Array
    """From the hand at rest into each bone's frame."""
    vertices: Array
    weights: Array
    handedness: float


class Measurements(NamedTuple):
    points: Array
    corners: Any
    """For each point a triangle of the mesh, or a single vertex."""
    coordinates: Array
    """Barycentric, for all corners but the last."""


@njit
def compose(outer: Array, inner: Array) -> Array:
    product = np.zeros((4, 4))
    for i in range(4):
        for k in range(4):
            for j in range(4):
                product[i, j] += outer[i, k] * inner[k, j]
    return product


@njit
def turn(frame: Array, first: int, second: int, angle: float) -> None:
    """Turns one axis of a frame towards another."""
    c, s = cos(angle), sin(angle)
    for i in range(4):
        a, b = frame[i, first], frame[i, second]
        frame[i, first], frame[i, second] = c * a + s * b, c * b - s * a


@njit
def skin(pose: Array, hand: Hand) -> Array:
    """After the wrist come four bones a finger. The last three bend, and the first of those also spreads."""
    frames, mesh = [hand.joints[bone].copy() for bone in range(len(hand.joints))], np.zeros((len(hand.vertices), 3))
    for bone in range(len(frames)):
        finger, link = divmod(bone - 1, 4)
        if 0 <= finger < 5 and link > 0:
            angles = pose[6 + 4 * finger :]
            if link == 1:
                turn(frames[bone], 0, 1, angles[1])
            turn(frames[bone], 1, 2, angles[0 if link == 1 else link])
        if hand.parents[bone] >= 0:
            frames[bone] = compose(frames[hand.parents[bone]], frames[bone])
        motion = compose(frames[bone], hand.to_bones[bone])
        for v in range(len(mesh)):
            if hand.weights[v, bone] != 0:
                for i in range(3):
                    for j in range(4):
                        mesh[v, i] += hand.weights[v, bone] * motion[i, j] * hand.vertices[v, j]
    for v in range(len(mesh)):
        x, y, z = rotate((pose[0], pose[1], pose[2]), (hand.handedness * mesh[v, 0], mesh[v, 1], mesh[v, 2]))
        mesh[v, 0], mesh[v, 1], mesh[v, 2] = x + pose[3], y + pose[4], z + pose[5]
    return mesh


@njit
def residuals(unknowns: Array, hand: Hand, measured: Measurements) -> Array:
    """Ahead of the pose come shifts, at zero, of all points' coordinates: no residual depends on another point's."""
    free = unknowns.size - POSE
    mesh, gaps = skin(unknowns[free:], hand), measured.points.copy()
    for p in range(len(gaps)):
        rest = 1.0
        for corner in range(free + 1):
            share = measured.coordinates[p, corner] + unknowns[corner] if corner < free else rest
            rest -= share
            for i in range(3):
                gaps[p, i] -= share * mesh[measured.corners[p, corner], i]
    return gaps.ravel()


def _arguments(given: Json) -> tuple[Any, ...]:
    data, model = given["data"], given["data"]["model"]
    arrays = (floats(model[name]) for name in ("base_relatives", "inverse_base_absolutes", "base_positions", "weights"))
    hand = Hand._make((np.array(model["parents"]), *arrays, -1.0 if model["is_mirrored"] else 1.0))
    targets = np.array(data["correspondences"])
    coordinates = floats(given["us"]).reshape(len(targets), 2 if given["us"] else 0)
    corners = np.array(model["triangles"])[targets] if given["us"] else targets.reshape(-1, 1)
    unknowns = np.concatenate((np.zeros(coordinates.shape[1]), given["theta"]))
    return unknowns, hand, Measurements(floats(data["points"]), corners, coordinates)


FUNCTIONS = sharing(_arguments, objective=residuals, jacobian=irad.jacobian(residuals))
