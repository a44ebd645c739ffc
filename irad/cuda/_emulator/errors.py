"""What the emulator finds wrong with a kernel."""


class EmulationError(RuntimeError):
    """A kernel did something in the emulator whose outcome on a GPU is undefined."""

    __module__ = "irad.cuda"


class RaceError(EmulationError):
    """Two threads met at one address, and nothing put their accesses in order."""

    __module__ = "irad.cuda"
