"""The loss of stacked LSTM layers with diagonal weights, as they predict a text."""

from typing import Any

import numpy as np

import irad

from ..numba_versions import lstm
from .task import Json, floats, sharing


def _arguments(given: Json) -> tuple[Any, ...]:
    def joined(*names: str) -> Any:
        return np.concatenate([floats(given[name]).ravel() for name in names])

    sizes = len(given["state"]) // 2, *np.shape(given["sequence"])
    return joined("main_params", "extra_params"), joined("state", "sequence"), sizes


FUNCTIONS = sharing(_arguments, objective=lstm, jacobian=irad.grad(lstm))
