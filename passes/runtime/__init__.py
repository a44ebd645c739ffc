"""The runtimes that generated code calls. Each is a folder of LLVM IR whose files make one module."""

import re
from importlib import resources
from types import ModuleType

from .layout import RECORDS

_FIELDS = {f"${record.__name__}.{field.name.lower()}": int(field) for record in RECORDS for field in record}
_FIELDS |= {f"${record.__name__}.words": len(record) for record in RECORDS}


def read_runtime(package: ModuleType) -> str:
    """The text in a package's `runtime` folder. `records.ll` leads, as LLVM has to know a type before its use."""
    files = [file for file in resources.files(package).joinpath("runtime").iterdir() if file.name.endswith(".ll")]
    files.sort(key=lambda file: (file.name != "records.ll", file.name))
    text = "\n".join(file.read_text() for file in files)
    return re.sub(r"\$\w+\.\w+", lambda field: str(_FIELDS[field[0]]), text)
