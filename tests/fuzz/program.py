"""A test case: source text, inputs, and the derivative to ask for."""

from dataclasses import dataclass

import numpy as np

PARAMETERS = ("x", "y", "m", "a", "b", "idx", "k")
FLOAT_PARAMETERS = PARAMETERS[:5]
FLOAT_ARRAYS = PARAMETERS[:3]
HEADER = "import math\n\nimport numpy as np\nfrom numba import njit\n\n\n"


class Unsuitable(Exception):
    """The program has no single right answer to 1e-10, so it says nothing about irad."""


@dataclass(frozen=True)
class Program:
    source: str  # defines f(*PARAMETERS) and its helpers, without imports
    inputs: tuple[str, ...]  # one expression per parameter
    activity: dict[str, str]  # "Active" or "Duplicated" by parameter; the rest are Const
    entry: str = "autodiff"  # or "value_and_grad", or a key of `modes.MODES`
    seed: float | None = None  # the result's cotangent

    def arguments(self):
        """Fresh arguments by name, since every run may overwrite them."""
        return {name: eval(text, {"np": np}) for name, text in zip(PARAMETERS, self.inputs, strict=True)}

    def shadows(self):
        """Fresh starting shadows. They are non-zero, so that a missed clear or accumulation shows."""
        shadows = {}
        for position, (name, value) in enumerate(self.arguments().items()):
            if self.activity.get(name) == "Duplicated":
                shadows[name] = np.empty_like(value)
                shadows[name].flat = np.cos(position + np.arange(value.size))
        return shadows

    def __str__(self):
        inputs = "".join(f"{name} = {text}\n" for name, text in zip(PARAMETERS, self.inputs, strict=True))
        return f"{HEADER}{self.source}\n\n\n{inputs}# {self.entry}, {self.activity}, seed={self.seed}\n"
