"""The public transforms of a driver, each a thin layer over a recording."""

from .front_end import DriverFrontEnd

__all__ = ["DriverFrontEnd"]
