"""How many directions one sweep of a Jacobian takes."""

from ..._tree.flat import lanes_for

MOST_LANES = 8


def lanes_covering(count: int) -> int:
    return min(lanes_for(count), MOST_LANES)
