"""The private names that pickles hold. Stored files ask for them here, so none may be dropped or renamed.

Any other name in a pickle is a public one, such as `irad.grad`. A new field of `Rule` needs a default.
"""

from .._annotations import Mode
from .._functions.pickling import rebuild
from .._functions.plain import Plain
from .._functions.rule import Home, Root, Rule
from .._functions.tree_dispatch import TreeDispatcher

__all__ = ["Home", "Mode", "Plain", "Root", "Rule", "TreeDispatcher", "rebuild"]

for _name in __all__:
    globals()[_name].__module__ = __name__
