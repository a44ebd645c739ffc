"""Bundle adjustment: the weighted errors of points as cameras see them, and the sparse Jacobian of those."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.np.unsafe.ndarray import to_fixed_tuple

import irad

from ..workload import Array
from .rotation import rotate
from .task import Functions, Json, Task, floats

CAMERA, POINT = 11, 3
ROW = CAMERA + POINT + 1
BLOCK = 128  # observations, whose rows stay in the cache


class Scene(NamedTuple):
    cameras: Array
    """Rotation, centre, focal length, principal point and two coefficients of radial distortion."""
    points: Array
    weights: Array
    features: Array
    seen: Any
    """The camera and the point of each observation."""


@njit
def reprojection_error(camera: Any, point: Any, weight: float, feature: Any) -> tuple[float, float]:
    x, y, z = rotate(
        (camera[0], camera[1], camera[2]), (point[0] - camera[3], point[1] - camera[4], point[2] - camera[5])
    )
    u, v = x / z, y / z
    square = u * u + v * v
    zoom = camera[6] * (1 + square * (camera[9] + square * camera[10]))
    return weight * (zoom * u + camera[7] - feature[0]), weight * (zoom * v + camera[8] - feature[1])


@njit
def weight_error(weight: float) -> float:
    return 1 - weight * weight


@njit
def observation(scene: Scene, i: int) -> tuple[Any, ...]:
    """As tuples, which need no reference counts."""
    camera, point = scene.cameras[scene.seen[i, 0]], scene.points[scene.seen[i, 1]]
    feature = scene.features[i, 0], scene.features[i, 1]
    return to_fixed_tuple(camera, CAMERA), to_fixed_tuple(point, POINT), scene.weights[i], feature


@njit
def errors(scene: Scene) -> tuple[Array, Array]:
    of_features, of_weights = np.empty_like(scene.features), np.empty_like(scene.weights)
    for i in range(scene.weights.size):
        of_features[i, 0], of_features[i, 1] = reprojection_error(*observation(scene, i))
        of_weights[i] = weight_error(scene.weights[i])
    return of_features, of_weights


@njit
def shifted_errors(shift: Array, scene: Scene, start: int, stop: int) -> Array:
    """With one shift of every camera, point and weight. No error depends on those of another observation."""
    of_features, camera, point = np.empty((stop - start, 2)), np.empty(CAMERA), np.empty(POINT)
    for i in range(start, stop):
        for j in range(CAMERA):
            camera[j] = scene.cameras[scene.seen[i, 0], j] + shift[j]
        for j in range(POINT):
            point[j] = scene.points[scene.seen[i, 1], j] + shift[CAMERA + j]
        weight, feature = scene.weights[i] + shift[CAMERA + POINT], scene.features[i]
        of_features[i - start, 0], of_features[i - start, 1] = reprojection_error(camera, point, weight, feature)
    return of_features


_rows, _weight_slope = irad.jacobian(shifted_errors), irad.grad(weight_error)


@njit
def jacobian(scene: Scene) -> tuple[Any, Any, Array]:
    """In compressed rows: the errors of the features, then those of the weights."""
    count, first_point = scene.weights.size, scene.cameras.size
    first_weight, end = first_point + scene.points.size, 2 * count * ROW
    columns, values, no_shift = np.empty(end + count, np.int32), np.empty(end + count), np.zeros(ROW)
    for start in range(0, count, BLOCK):
        block = _rows(no_shift, scene, start, min(start + BLOCK, count)).ravel()
        entries = values[2 * start * ROW :]
        for j in range(block.size):
            entries[j] = block[j]
    for i in range(count):
        camera, point = scene.seen[i, 0] * CAMERA, first_point + scene.seen[i, 1] * POINT
        for axis in range(2):
            row = columns[(2 * i + axis) * ROW :]
            for j in range(CAMERA):
                row[j] = camera + j
            for j in range(POINT):
                row[CAMERA + j] = point + j
            row[CAMERA + POINT] = first_weight + i
        columns[end + i], values[end + i] = first_weight + i, _weight_slope(scene.weights[i])
    return np.concatenate((np.arange(0, end, ROW), np.arange(end, end + count + 1))), columns, values


def _scene(given: Json) -> Scene:
    """A message holds one of each, to be repeated."""
    n, m, p = given["n"], given["m"], given["p"]
    cameras, points, features = (np.tile(floats(given[k]), (r, 1)) for k, r in [("cam", n), ("x", m), ("feat", p)])
    return Scene(cameras, points, np.full(p, float(given["w"])), features, np.arange(p)[:, None] % (n, m))


def _report_errors(result: tuple[Array, Array]) -> Json:
    of_features, of_weights = result
    return {
        "reproj_error": {"elements": of_features[0].tolist(), "repeated": len(of_features)},
        "w_err": {"element": of_weights[0], "repeated": len(of_weights)},
    }


def _report_jacobian(result: tuple[Any, ...]) -> Json:
    """The start and the last entry of each array."""
    named = zip(("rows", "cols", "vals"), result, strict=True)
    return {name: np.append(array[: 2 * ROW], array[-1]).tolist() for name, array in named}


FUNCTIONS: Functions = {
    "objective": lambda given: Task(errors, (_scene(given),), _report_errors),
    "jacobian": lambda given: Task(jacobian, (_scene(given),), _report_jacobian),
}
