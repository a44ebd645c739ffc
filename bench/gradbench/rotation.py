"""Rotates a point about an axis, for `ba` and `ht`."""

from math import cos, sin, sqrt

from numba import njit

Point = tuple[float, float, float]


@njit
def rotate(turn: Point, point: Point) -> Point:
    """By Rodrigues' formula. `turn` lies along the axis, and its length is the angle."""
    (a, b, c), (x, y, z) = turn, point
    square, kept, across, along = a * a + b * b + c * c, 1.0, 1.0, 0.0
    if square != 0:
        angle = sqrt(square)
        kept, across = cos(angle), sin(angle) / angle
        along = (1 - kept) * (a * x + b * y + c * z) / square
    return (
        kept * x + across * (b * z - c * y) + along * a,
        kept * y + across * (c * x - a * z) + along * b,
        kept * z + across * (a * y - b * x) + along * c,
    )
