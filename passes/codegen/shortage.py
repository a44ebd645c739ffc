"""How a derivative that ran out of memory says where, and by how much.

It leaves that in the runtime's `irad_shortage`, a `Shortage` of one word a field, and returns `OUT_OF_MEMORY`.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ..ir.ops import Global, Location, Module
from ..ir.types import I8, array
from ..ir.values import Value, symbol

DIVERGED = -1
"""In place of the limit, if a replay did not end where the first pass did."""


class Shortage(NamedTuple):
    site: int
    """The address of a `Site`'s text, if a loop was running."""
    limit: int
    enough: int
    """A limit that would do, or minus the bytes stored when the sweep was cut short. Zero if no limit is at fault."""
    culprit: int
    """The `Site` that the limit failed on."""


@dataclass(frozen=True)
class Site:
    """A loop, and what keeps it from being checkpointed, if anything."""

    loop: Location | None
    obstacle: str = ""
    obstacle_location: Location | None = None

    def address(self, module: Module) -> Value:
        text = json.dumps(asdict(self)).encode() + b"\0"
        type = array(I8, len(text))
        definition = f' = private constant {type} c"' + "".join(f"\\{byte:02X}" for byte in text) + '"'
        name = next((name for name, each in module.globals.items() if each.text.endswith(definition)), None)
        if name is None:
            name = f"site.{len(module.globals)}"
            module.globals[name] = Global(f"@{name}{definition}", type, constant=True)
        return symbol(name)

    @classmethod
    def parse(cls, text: bytes) -> "Site":
        def build(fields: dict[str, Any]) -> Any:
            return cls(**fields) if "loop" in fields else Location(**fields)

        site: Site = json.loads(text, object_hook=build)
        return site
