"""The files of the disk cache, which lie beside Numba's own.

One that was made from other machine code than Numba's own cache now holds is compiled again.
"""

import contextlib
import inspect
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import serialize, types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaWarning

from ..._compat.compiled import Compiled
from ..._compat.dispatchers import cache_folder, saved_overload
from ..._compat.listing import Listing
from ..._functions.captured import current_value, is_stable, original_of, outside_names
from ..._functions.fingerprint import Fingerprint, Uncacheable, own_name
from ..._functions.frozen import is_as_today
from ..._functions.plain import Plain
from ..._functions.rule import source_lines
from ..._functions.variables import watch_over
from ..._functions.variant import Variant
from ..._functions.watch import Watch
from ..._runtime.disk import SOURCE_FOLDERS, environment, read_pickle, unpickled, write_pickle
from ..._tree.leaves import parts_of
from ..options import Options

MadeFrom = list[tuple[int, tuple[Any, ...], str]]
"""Overloads in Numba's cache: a dispatcher by its place in a fingerprint, argument types, and a digest of the code."""

_FOLDERS = [*SOURCE_FOLDERS, Path(numba.__file__).parent]
_enclosing: list[str] = []
"""The folders of the cached derivatives that are compiling. Those that they need are cached with them."""


def is_cached(dispatcher: Any) -> bool:
    return cache_folder(dispatcher) is not None


def folder_for(dispatcher: Any, options: Options) -> str | None:
    """Where the derivatives of this function are to be kept, if they are."""
    function = original_of(dispatcher)
    if folder := cache_folder(function):
        return folder
    if not options.cache:
        return _enclosing[-1] if _enclosing else None
    try:
        return str(FunctionCache(function.py_func).cache_path)
    except RuntimeError:
        warn_uncacheable(dispatcher, options, Uncacheable("it has no source file, or no folder can be written"))
        return None


@contextlib.contextmanager
def caching_in(folder: str | None) -> Iterator[None]:
    with global_compiler_lock:
        depth = len(_enclosing)
        if folder is not None:
            _enclosing.append(folder)
        try:
            yield
        finally:
            del _enclosing[depth:]


def warn_uncacheable(dispatcher: Any, options: Options, reason: Uncacheable) -> None:
    if options.cache or is_cached(original_of(dispatcher)):
        name = original_of(dispatcher).__name__
        warnings.warn(f"irad cannot cache this derivative of {name}: {reason}", NumbaWarning, stacklevel=2)


def read_file(path: Path) -> tuple[MadeFrom, Callable[[], Any] | None]:
    """The content is unpickled on demand, since that may bind addresses."""
    code, content = read_pickle(path) or ([], None)
    return code, content and partial(unpickled, content)


@contextlib.contextmanager
def refusing_to_pickle() -> Iterator[None]:
    try:
        yield
    except (pickle.PicklingError, AttributeError, TypeError, ValueError) as error:
        raise Uncacheable(f"it holds something that cannot be pickled ({error})") from None


class CacheFile:
    """For what is compiled from one function for some argument types. `description` tells the rest, by its `repr`."""

    def __init__(
        self, folder: str, dispatcher: Any, argument_types: tuple[Any, ...], description: object, suffix: str
    ) -> None:
        passed: list[Any] = []
        signature = [_described(type, passed) for type in argument_types]
        self.fingerprint = Fingerprint(dispatcher, *passed)
        key = self.fingerprint.digest(environment(), signature, description)[:32]
        self.path = Path(folder, f"{original_of(dispatcher).__name__.strip('<>')}.{key}.{suffix}")
        self.made_from: frozenset[str] = frozenset()
        """The digests of the code in Numba's cache, once the file has been read or written."""

    def read(self) -> Any:
        """None unless the file is whole and current."""
        code, content = read_file(self.path)
        if content is None:
            return None
        self._require_current_values()
        dispatchers = self.fingerprint.dispatchers
        if any(_machine_code(dispatchers[number], arguments) != digest for number, arguments, digest in code):
            return None
        self.made_from = frozenset(digest for *_, digest in code)
        return content()

    def write(self, content: object) -> None:
        self._require_current_values()
        code = self._cached_code()
        self.made_from = frozenset(digest for *_, digest in code)
        with refusing_to_pickle():
            data = serialize.dumps((code, serialize.dumps(content)))
        write_pickle(self.path, data)

    def watches(self) -> list[Watch]:
        """For loaded code, which has not been through the compilation that finds what to watch."""
        plain = [each for each in self.fingerprint.dispatchers if isinstance(each, Plain)]
        return [watch_over(each.py_func, each.ignored) for each in plain]

    def leaves_variables_unfrozen(self) -> bool:
        """Whether, unless Numba compiles the function now, it could later do so with other values than the file has."""
        return any(
            not (isinstance(each, Plain | Variant) or is_cached(each) or each.overloads or own_name(each))
            and _reads_users_variables(each.py_func)
            for each in self.fingerprint.dispatchers
        )

    def require_covered(self, functions: Iterable[set[tuple[str, int]]]) -> None:
        """The key has to depend on all the source lines that were compiled."""
        known = {line for function in self.fingerprint.functions for line in source_lines(function)}
        for file, _ in set().union(*functions) - known:
            if not file.startswith("<") and not any(Path(file).is_relative_to(folder) for folder in _FOLDERS):
                raise Uncacheable(f"it reaches code in {file} other than by name")

    def _cached_code(self) -> MadeFrom:
        """Digests of the overloads that the next process will take from Numba's cache, however old that is by then."""
        return [
            (number, arguments, _machine_code(dispatcher, arguments))
            for number, dispatcher in enumerate(self.fingerprint.dispatchers)
            if is_cached(dispatcher)
            for arguments in list(dispatcher.overloads)
            if not any(map(brings_code, arguments))
        ]

    def _require_current_values(self) -> None:
        """The key has today's globals, while the derivative has to have those that Numba froze."""
        for dispatcher in self.fingerprint.dispatchers:
            for result in list(dispatcher.overloads.values()):
                compiled = Compiled(result, dispatcher)
                if not compiled.from_disk and not is_as_today(compiled):
                    raise Uncacheable(f"a global or a callee has changed since {dispatcher.__name__} was compiled")


def _reads_users_variables(function: Any) -> bool:
    values = [current_value(function, name) for name in outside_names(function)]
    return not all(map(_is_library_name, values))


def _is_library_name(value: Any) -> bool:
    """A built-in function has no value among the globals."""
    if inspect.ismodule(value):
        return is_stable(value.__name__)
    return value is None or ((inspect.isroutine(value) or inspect.isclass(value)) and is_stable(value.__module__))


def _machine_code(dispatcher: Any, arguments: tuple[Any, ...]) -> str:
    """A digest of what a call would run, or "" if it would compile. Loading that code would take Numba a second."""
    if result := dispatcher.overloads.get(arguments):
        return Listing.of(result.library).digest(result.fndesc.mangled_name)
    if not (saved := saved_overload(dispatcher, arguments)):
        return ""
    (_, _, (_, bitcode)), descriptor, *_ = saved
    return Listing(str(llvm.parse_bitcode(bitcode))).digest(descriptor.mangled_name)


def brings_code(type: Any) -> bool:
    """Such a type is another in each process."""
    is_code = isinstance(type, types.Callable | types.ClassInstanceType | types.StructRef) or hasattr(
        type, "users_code"
    )
    return is_code or any(map(brings_code, parts_of(type)))


def _described(type: Any, passed: list[Any]) -> object:
    """The same in every process. It adds the functions that a value of the type stands for to `passed`."""
    if not brings_code(type):
        return repr(type), getattr(type, "fields", None)
    if isinstance(type, types.Dispatcher):
        passed.append(type.dispatcher)
        return "function"
    if hasattr(type, "cache_key"):
        passed += type.users_code
        return type.cache_key
    if isinstance(type, types.BaseTuple):
        return getattr(type, "fields", None), [_described(member, passed) for member in type]
    raise Uncacheable("an argument brings code of its own")
