"""Reads a file of LLVM IR whose later sections are repeated for several types."""

from importlib.resources import files

# $T is the type, $N its name in an intrinsic, and $F the suffix that libdevice gives it.
_FLOATS = [("float", "f32", "f"), ("double", "f64", "")]
_INTEGERS = [("i32", "i32", ""), ("i64", "i64", "ll")]
_SECTIONS = {"float": _FLOATS, "integer": _INTEGERS, "shuffled": [*_FLOATS, _INTEGERS[0]]}


def read_ir(package: str, name: str) -> str:
    text, *sections = files(package).joinpath(name).read_text().split("; for each ")
    for section in sections:
        heading, _, body = section.partition("\n")
        for type, short, suffix in _SECTIONS[heading.removesuffix(" type")]:
            text += body.replace("$T", type).replace("$N", short).replace("$F", suffix)
    return text
