# OLD SPELLING: this file goes
import sys

from .codegen.shortage import *  # noqa: F403

sys.modules[__name__] = sys.modules[__package__ + ".codegen.shortage"]
