"""Source locations, read on demand from a module's debug metadata."""

import os
import re

from .ops import Location
from .values import unquote

_NAMED = re.compile(r"at\.([0-9a-f]+)\.(\d+)\.([0-9a-f]+)\.")
_FIELD = re.compile(r'(\w+): ("[^"]*"|[!\w]+)')


class NamedLocation(Location):
    """The line of a comparison in the source, which its name carries through LLVM and on to outer derivatives."""


def name_for(location: Location, suffix: str) -> str:
    """A name for a value that tells its line. LLVM keeps names, but drops the line of what it moves out of a loop."""
    return f"at.{os.fsencode(location.file).hex()}.{location.line}.{location.function.encode().hex()}.{suffix}"


def location_in(name: str) -> NamedLocation | None:
    if not (match := _NAMED.match(name)):
        return None
    return NamedLocation(os.fsdecode(bytes.fromhex(match[1])), int(match[2]), bytes.fromhex(match[3]).decode())


class Locations:
    def __init__(self, nodes: dict[str, str]) -> None:
        self._nodes = nodes
        self._resolved: dict[str, Location | None] = {}

    def __getitem__(self, node: str) -> Location | None:
        if node not in self._resolved:
            self._resolved[node] = None
            self._resolved[node] = self._resolve(node)
        return self._resolved[node]

    def _fields(self, node: str) -> dict[str, str]:
        return dict(_FIELD.findall(self._nodes.get(node, "")))

    def _resolve(self, node: str) -> Location | None:
        fields = self._fields(node)
        caller = self[fields["inlinedAt"]] if "inlinedAt" in fields else None
        line = fields.get("line", "0")
        if not line.isdigit() or line == "0":  # LLVM's mark for code merged from several lines
            return caller
        scope = self._fields(fields.get("scope", ""))
        file = self._fields(scope.get("file", ""))
        path = os.path.join(unquote(file.get("directory", "")), unquote(file.get("filename", "")))
        return Location(path, int(line), unquote(scope.get("name", "")), caller)
