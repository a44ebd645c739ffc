# OLD SPELLING: this file goes
import sys

from .calculus.formula import *  # noqa: F403

sys.modules[__name__] = sys.modules[__package__ + ".calculus.formula"]
