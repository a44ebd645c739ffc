"""`np.fft`, `scipy.fft` and `np.roll`, which rocket-fft hands to foreign code. This loads only once that has."""

from . import helpers, transforms  # noqa: F401
