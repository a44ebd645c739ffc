"""The ways in which one function can be differentiated. Each compiles to code of its own.

With `lanes`, the caller provides one flat buffer for all inputs, with that many numbers for each float. Without, it
deals in values that have the structure of the arguments.
"""

from dataclasses import dataclass

from ..passes.interface import Structure


@dataclass(frozen=True)
class UnitSeed:
    """Both sweeps in one call, with 1 as the cotangent of every output."""

    keeps_result: bool = True
    lanes = None


@dataclass(frozen=True)
class GivenSeeds:
    """Both sweeps in one call, with the cotangents and their extents in a flat buffer."""

    lanes: int | None = None


@dataclass(frozen=True)
class ReplayMode:
    """Both sweeps in one call, after a plain call has had the function's effects. The seeds come without extents."""

    lanes: int | None = None


@dataclass(frozen=True)
class SplitMode:
    """The forward sweep returns an empty buffer for the seeds, and the reverse sweep is a call of its own."""

    lanes: int | None = None


@dataclass(frozen=True)
class InPlaceMode:
    """As `SplitMode`, but the arguments are lent to the tape, and only numbers pass through buffers.

    Duplicated arrays use the caller's shadows, and the caller those of the arrays that are returned.
    """

    lanes = None


@dataclass(frozen=True)
class TangentMode:
    """Forward mode. It returns a flat buffer of the outputs' tangents."""

    lanes: int | None = None
    drops_result: bool = False
    structure: Structure | None = None
    """What takes the place of numbers, to find a sparsity pattern."""


SweepMode = UnitSeed | GivenSeeds | ReplayMode | SplitMode | InPlaceMode | TangentMode
GRADIENT = UnitSeed()
