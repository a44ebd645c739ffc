"""Python's reads and writes of a jitclass's fields, which need no derivative to be compiled."""

from typing import Any

from ..._compat.objects import native_address
from ..calls import follow, lookup
from ..native_objects import NATIVE_OBJECTS, file_place, leaves_with_slots, native_numbers
from ..run import Run
from ..tape.steps import Dependence, LinearStep, same


def _numbers(instance: Any, name: str, value: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Those that lie in the field itself, and not in another container."""
    if isinstance(value, NATIVE_OBJECTS):
        return []
    address = native_address(instance)
    return [(leaf, slot) for leaf, slot, _ in leaves_with_slots(value, (address, name)) if slot[:1] == (address,)]


def read_field(run: Run, instance: Any, name: str) -> Any:
    run.pause()
    try:
        value, places = getattr(instance, name), native_numbers(run.memory).places
        for number, slot in _numbers(instance, name, value) if places else ():
            if source := places.get(slot):
                run.tape.record(LinearStep(run.memory.track(number), [Dependence(source, same, same)], "copy"))
        return value
    finally:
        run.resume()


def write_field(run: Run, instance: Any, name: str, value: Any) -> None:
    if isinstance(value, list | set):  # Numba copies these
        follow(lookup(type(instance), name).fset)(instance, value)
        return
    run.pause()
    try:
        setattr(instance, name, value)
        given = {slot: run.memory.place(number) for number, slot in _numbers(instance, name, value)}
        for _, slot in _numbers(instance, name, getattr(instance, name)):
            file_place(run.memory, slot, instance, given.get(slot))
    finally:
        run.resume()
