"""The logarithm of a sum of exponentials."""

import irad

from ..numba_versions import logsumexp
from .task import floats, sharing

FUNCTIONS = sharing(lambda given: (floats(given["x"]),), primal=logsumexp, gradient=irad.grad(logsumexp))
