"""Pickles the user's functions by their place in a fingerprint, so that another process gets its own live ones."""

import importlib
import io
import pickle
from typing import Any

from numba.core import serialize, types
from numba.core.dispatcher import Dispatcher

from ..._functions.fingerprint import Fingerprint, Uncacheable, own_name
from ..tapes.tape import TapeType
from .files import refusing_to_pickle


def dumps(thing: object, fingerprint: Fingerprint) -> bytes:
    places = {id(each): place for place, each in enumerate(_known(fingerprint))}

    class Pickler(serialize.NumbaPickler):
        def persistent_id(self, part: object) -> object:
            if isinstance(part, TapeType):
                raise Uncacheable("it passes a pullback to a derivative")
            if isinstance(part, types.Dispatcher):
                return "type", part.dispatcher
            if id(part) in places:
                return "place", places[id(part)]
            name = own_name(part) if isinstance(part, Dispatcher) else None
            return name and ("name", name)

    with io.BytesIO() as file, refusing_to_pickle():
        Pickler(file).dump(thing)
        return file.getvalue()


def loads(data: bytes, fingerprint: Fingerprint) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: tuple[str, Any]) -> Any:
            kind, detail = reference
            if kind == "type":
                return types.Dispatcher(detail)
            if kind == "place":
                return _known(fingerprint)[detail]
            module, name = detail
            return getattr(importlib.import_module(module), name)

    return Unpickler(io.BytesIO(data)).load()


def _known(fingerprint: Fingerprint) -> list[Any]:
    return [*fingerprint.dispatchers, *fingerprint.derivatives, *fingerprint.functions]
