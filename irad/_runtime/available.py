"""Where Linux says how much memory is left: for the machine, the process, and each control group around it."""

import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

Term = tuple[Path, str, int]
"""The number after a key in a file, times a factor."""

# The limit, the usage, and the prefix of the statistics. The usage includes file caches, which the kernel can drop.
_FILES = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_tables: list[object] = []  # a running derivative may still read an earlier one


class _NativeTerm(ctypes.Structure):
    _fields_ = (
        ("path", ctypes.c_char_p),
        ("key", ctypes.c_char_p),
        ("factor", ctypes.c_int64),
        ("is_last", ctypes.c_int64),
    )


def memory_bounds(proc: Path = Path("/proc")) -> list[list[Term]]:
    """Sums, none of which the process may outgrow."""
    bounds: list[list[Term]] = [[(proc / "meminfo", "MemAvailable:", 1024)]]
    for name, used in (("address space", "VmSize:"), ("data size", "VmData:")):
        bounds.append([(proc / "self/limits", f"Max {name}", 1), (proc / "self/status", used, -1024)])
    for kind, folder in _control_groups(proc / "self"):
        limit, usage, prefix = _FILES[kind]
        caches = [(folder / "memory.stat", f"\n{prefix}{name}_file ", 1) for name in ("inactive", "active")]
        statistics = _read(folder / "memory.stat")
        if _read(folder / limit):
            bounds.append(
                [(folder / limit, "", 1), (folder / usage, "", -1), *(c for c in caches if c[1] in statistics)]
            )
    return bounds


def native_table(bounds: list[list[Term]]) -> int:
    """The address of the bounds as `system/linux.ll` reads them."""
    terms = [
        _NativeTerm(os.fsencode(path), key.encode(), factor, position == len(bound))
        for bound in bounds
        for position, (path, key, factor) in enumerate(bound, 1)
    ]
    _tables.append(table := (_NativeTerm * (len(terms) + 1))(*terms))
    return ctypes.addressof(table)


def _control_groups(process: Path) -> Iterator[tuple[str, Path]]:
    """The process's own, and those above it as far as they are mounted."""
    memberships = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        fields = [re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field) for field in line.split(" ")]
        root, mount, kind = fields[3], fields[4], fields[fields.index("-") + 1]
        if (own := memberships.get(kind)) and (kind == "cgroup2" or "memory" in fields[-1].split(",")):
            below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from ((kind, Path(mount, each)) for each in (below, *below.parents))


def _lines(path: Path) -> list[str]:
    """`splitlines` would also split at characters that the kernel leaves in names."""
    return _read(path).split("\n")[:-1]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
