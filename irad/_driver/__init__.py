"""`irad.driver`: differentiates ordinary Python around compiled kernels, by running it once and following its data.

The parts, from the top:

    transforms/   `grad` and the others, over one `Recording`
    code/         rewrites a function's bytecode, so that its operations call hooks
    python/       those hooks: operators, attributes, iteration, builtins
    calls.py      what runs in place of each callable; `opaque.py` and `watch.py` cover all that is not followed
    libraries/    SciPy and pandas
    arrays/       NumPy and `math`
    kernels/      compiled functions
    tape/         what all of these record
"""

from .._core.front_ends import front_end_of
from . import arrays, libraries, python, roots
from .function import Driver, driver
from .kernels import dispatchers, parallel_ufuncs, vectorized
from .transforms import DriverFrontEnd

front_end_of.register(Driver, lambda f: DriverFrontEnd())

__all__ = ["Driver", "arrays", "dispatchers", "driver", "libraries", "parallel_ufuncs", "python", "roots", "vectorized"]
