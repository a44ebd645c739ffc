"""What the call of a rule needs from the layers above, which compile derivatives and so calls of rules.

Those layers fill these in as irad is imported, so that imports run one way although the calls run in a circle.
"""

from collections.abc import Callable
from typing import Any

from .callee import Callee


class Providers:
    jvp: Callable[[Any, int, str], Any]
    """The forward derivative of a dispatcher in the argument at a position, for a `Level.owner`."""
    grad: Callable[[Any], Any]
    """The gradient of a dispatcher in its first argument, along the path that it takes."""
    write_root_call: Callable[[Callee], None]
    """Writes the stand-in for a function whose rule is a root."""


PROVIDERS = Providers()
