"""Opens the pickles of irad 0.1, which ask for each name in the module that then defined it."""

import sys
from types import ModuleType

from . import Home, Rule, TreeDispatcher, rebuild

_PUBLIC = {
    "_annotations": "Active BatchDuplicated Const Duplicated",
    "_autodiff": "autodiff",
    "_check": "check_grad",
    "_explain": "explain",
    "_helpers": "leaves make_zero stop_gradient",
    "_memory": "release_tapes",
    "_rules": "defjvp defvjp",
    "_transforms": "grad grad_jit hessian hvp jacobian jvp value_and_grad",
    "_trees": "ravel tree_map",
    "_vjp": "vjp",
}
_PRIVATE: dict[str, dict[str, object]] = {
    "_numba": {},
    "_numba.pickling": {"_rebuild": rebuild},
    "_numba.rule": {"Home": Home, "Rule": Rule},
    "_numba.tree_dispatch": {"TreeDispatcher": TreeDispatcher},
}


def provide_modules(package: ModuleType) -> None:
    """`pickle` imports the package ahead of the module that it wants, and then finds that one loaded."""
    public = {module: {name: getattr(package, name) for name in names.split()} for module, names in _PUBLIC.items()}
    for module, contents in (public | _PRIVATE).items():
        name = f"{package.__name__}.{module}"
        vars(sys.modules.setdefault(name, ModuleType(name))).update(contents)
