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
    x, y, z = rotate(camera[:3], (point[0] - camera[3], point[1] - camera[4], point[2] - camera[5]))
    u, v = x / z, y / z
    square = u * u + v * v
    zoom = camera[6] * (1 + square * (camera[9] + square * camera[10]))
    return weight * (zoom * u + camera[7] - feature[0]), weight * (zoom * v + camera[8] - feature[1])


@njit
def weight_error(weight: float) -> float:
    return 1 - weight * weight


@njit
def observation(scene: Scene, i: int) -> tuple[Any, ...]:
    """As tuples, whose gradients need no allocation."""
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
def error_along(axis: int, camera: Any, point: Any, weight: float, feature: Any) -> float:
    return float(reprojection_error(camera, point, weight, feature)[axis])


_row, _weight_slope = irad.grad(error_along, ("camera", "point", "weight")), irad.grad(weight_error)


@njit
def jacobian(scene: Scene) -> tuple[Any, Any, Array]:
    """In compressed rows: the errors of the features, then those of the weights."""
    count, first_point = scene.weights.size, scene.cameras.size
    first_weight, end = first_point + scene.points.size, 2 * count * ROW
    columns, values = np.empty(end + count, np.int32), np.empty(end + count)
    for i in range(count):
        observed = observation(scene, i)
        camera, point = scene.seen[i, 0] * CAMERA, first_point + scene.seen[i, 1] * POINT
        for axis in range(2):
            start = (2 * i + axis) * ROW
            by_camera, by_point, by_weight = _row(axis, *observed)
            for j, slope in enumerate(by_camera):
                columns[start + j], values[start + j] = camera + j, slope
            start += CAMERA
            for j, slope in enumerate(by_point):
                columns[start + j], values[start + j] = point + j, slope
            columns[start + POINT], values[start + POINT] = first_weight + i, by_weight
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
