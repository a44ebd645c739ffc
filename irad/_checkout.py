"""Lets irad be imported from the root of a checkout, where `passes` lies beside the package and not yet inside it."""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent

if not (_PACKAGE / "passes").is_dir():
    sys.modules[__package__ or ""].__path__.append(str(_PACKAGE.parent))
