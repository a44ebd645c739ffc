"""A test case: source text, inputs, and the derivative to ask for."""

from dataclasses import dataclass

import numpy as np

from . import prelude

PARAMETERS = ("x", "y", "m", "a", "b", "idx", "k")
FLOAT_PARAMETERS = PARAMETERS[:5]
FLOAT_ARRAYS = PARAMETERS[:3]
HEADER = "from fuzz.prelude import *\n\n\n"


class Unsuitable(Exception):
    """The program has no single right answer to within the tolerance, so it says nothing about irad."""


@dataclass(frozen=True)
class Packing:
    """Two parameters that travel as one, `pack`. Derivatives and shadows come in the same shape."""

    members: tuple[str, str]
    build: str
    parts: str


PACKINGS = (
    Packing(("x", "a"), "(x, a)", "pack"),
    Packing(("m", "y"), "Pair(m, y)", "pack.first, pack.second"),
    Packing(("x", "b"), "{'u': [x], 'v': {'w': b}}", "pack['u'][0], pack['v']['w']"),
    Packing(("x", "y"), "List([x.copy(), y.copy()])", "pack[0], pack[1]"),
    Packing(("a", "y"), "Box(a, y)", "pack.value, pack.items"),
    Packing(("a", "b"), "complex(a, b)", "pack.real, pack.imag"),
    Packing(("x", "y"), "x + 1j * y", "pack.real, pack.imag"),
    Packing(("x", "y"), "records(x, y)", "pack['u'], pack['v']"),
)


@dataclass(frozen=True)
class Program:
    source: str  # defines f(*PARAMETERS) and its helpers, without imports
    inputs: tuple[str, ...]  # one expression per parameter; that of y may be a view of x
    activity: dict[str, str]  # "Active" or "Duplicated" by parameter; the rest are Const
    entry: str = "autodiff"  # a key of `entries.ENTRIES` or of `modes.MODES`
    seed: float | None = None  # the result's cotangent
    packing: Packing | None = None
    checkpointed: bool = False
    rival: str | None = None  # one of `entries.RIVALS`, with which the gradient has to agree

    @property
    def is_single(self):
        return "float32" in self.inputs[0]

    @property
    def is_exact(self):
        """Whether irad promises a plain call's values bit for bit."""
        return "fastmath" not in self.source and "parallel" not in self.source

    @property
    def follows_alias(self):
        """Whether y and its shadow are views of x and its shadow."""
        return self.inputs[1] in ("x", "x[::-1]") and self.activity.get("y") == "Duplicated"

    def with_alias(self, values):
        return values | {"y": eval(self.inputs[1], {"x": values["x"]})} if self.follows_alias else values

    def arguments(self):
        """Fresh arguments by name, since every run may overwrite them."""
        values = {}
        for name, text in zip(PARAMETERS, self.inputs, strict=True):
            values[name] = eval(text, {"np": np}, values)
        return values

    def shadows(self):
        """Fresh starting shadows. They are non-zero, so that a missed clear or accumulation shows."""
        shadows = {}
        for position, (name, value) in enumerate(self.arguments().items()):
            if self.activity.get(name) == "Duplicated":
                shadows[name] = np.empty_like(value)
                shadows[name].flat = np.cos(position + np.arange(value.size))
        return self.with_alias(shadows)

    def packed(self, values, build=None):
        """By the parameters of the compiled function."""
        if not self.packing or self.packing.members[0] not in values:
            return values
        pack = build(values[self.packing.members[0]]) if build else eval(self.packing.build, vars(prelude) | values)
        return {"pack": pack} | {name: value for name, value in values.items() if name not in self.packing.members}

    def unpacked(self, values):
        if "pack" not in values:
            return values
        parts = dict(zip(self.packing.members, eval(self.packing.parts, dict(values)), strict=True))
        return parts | {name: value for name, value in values.items() if name != "pack"}

    def __str__(self):
        source = self.source
        if self.packing:
            names = ", ".join(self.packed(dict.fromkeys(PARAMETERS), build=str))
            head = f"def f({names}):\n    {', '.join(self.packing.members)} = {self.packing.parts}"
            source = source.replace(f"def f({', '.join(PARAMETERS)}):", head).replace("@njit", "@grad_jit")
        inputs = "".join(f"{name} = {text}\n" for name, text in zip(PARAMETERS, self.inputs, strict=True))
        notes = f"{self.entry}, {self.activity}, seed={self.seed}, checkpointed={self.checkpointed}, {self.packing}"
        notes += f", against {self.rival}" if self.rival else ""
        return f"{HEADER}{source}\n\n\n{inputs}# {notes}\n"
