"""The dispatcher behind dense `jacobian` and `hessian`, which chooses the sweeps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numba.core import types

from ..._capture.level import Level
from ..._core.cache.files import caching_in
from ..._core.call import Call
from ..._core.derivative import CompiledDerivative
from ..._core.dispatchers.generated import Specialization
from ..._core.dispatchers.guard import Guard
from ..._core.dispatchers.transformed import Transformed
from ..._core.linearization import Linearization, linearization_of
from ..._core.options import Options
from ..._core.problem import require_outputs
from ..._core.selection import members
from ..._errors import IradError, MissingRuleError
from ..._functions.watch import Watch, compilation
from ..._tree.leaves import Typed
from ..._tree.native import from_native
from .blocks import has_numbers, like_inputs, with_numpy_scalars
from .by_size import MANY, MOST_COLUMNS, ROWS, SweepTable
from .lanes import MOST_LANES
from .layout import JacobianLayout
from .subjects import JacobianMode, Subject
from .sweeps import ByColumns, ByRows, DenseSweeps, OneRow, blocks_of

Types = tuple[Any, ...]


class _OverLinearization(Transformed):
    def __init__(self, function: Any, layout: JacobianLayout, options: Options) -> None:
        self._layout = layout
        super().__init__(function, function.py_func, layout.positions, layout.captured, options)

    @property
    def cache_key(self) -> object:
        return super().cache_key, replace(self._layout, captured=())

    def linearization(self, argument_types: Types, outer: Level | None = None) -> Linearization:
        outputs = self._layout.outputs
        problem = replace(self._posed(argument_types, outer, outputs), outputs=outputs)
        require_outputs(problem)
        return linearization_of(problem, outer)


@dataclass(frozen=True)
class _Method:
    lanes: int
    by_rows: bool = False
    gives_way: bool = False

    def sweeps(self, linearization: Linearization, layout: JacobianLayout) -> DenseSweeps:
        if self.by_rows:
            return ByRows(linearization, layout, self.lanes)
        return ByColumns(linearization, layout, self.lanes, self.gives_way)


class _ByMethod(_OverLinearization):
    """Fills a slot of a `SweepTable`."""

    def __init__(self, function: Any, layout: JacobianLayout, options: Options, method: _Method) -> None:
        self._method = method
        super().__init__(function, layout, options)

    @property
    def cache_key(self) -> object:
        return super().cache_key, self._method

    def derivatives_for(self, argument_types: Types) -> Sequence[CompiledDerivative]:
        return self._derivatives[argument_types]

    def specialize(self, argument_types: Types, outer: Level | None = None) -> Specialization:
        sweeps = self._method.sweeps(self.linearization(argument_types), self._layout)
        returned = types.Tuple([sweeps.blocks.type])

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            blocks = context.make_tuple(builder, returned, [sweeps.emit(context, builder, arguments)])
            return context.make_optional_value(builder, returned, blocks)

        return Specialization(types.Optional(returned), emit, (sweeps.derivative,))


class DenseJacobian(_OverLinearization):
    def __init__(self, subject: Subject, layout: JacobianLayout, options: Options) -> None:
        self._subject = subject
        self._tables: dict[Types, SweepTable] = {}
        self._methods: dict[tuple[Any, _Method], _ByMethod] = {}
        self._latest: dict[Types, _ByMethod] = {}
        self._is_called_from_python = False
        self._types_with_numbers: dict[Types, Any] = {}
        super().__init__(subject.function, layout, options)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        blocks = super().__call__(*args, **keywords)
        if not self._types_with_numbers:
            return blocks
        blocks_type = self._types_with_numbers.get(tuple(Call(self, args, keywords).types))
        return blocks if blocks_type is None else with_numpy_scalars(blocks, blocks_type)

    def add_overload(self, result: Any) -> None:
        if has_numbers(result.signature.return_type):
            self._types_with_numbers[tuple(result.signature.args)] = result.signature.return_type
        super().add_overload(result)

    def __repr__(self) -> str:
        return self._describe("hessian" if self._layout.of_gradient else "jacobian", self._layout.as_tuple)

    @property
    def cache_key(self) -> object:
        return super().cache_key, self._subject.mode

    def specialize(self, argument_types: Types, outer: Level | None = None) -> Specialization:
        function, mode = self._subject.for_types(argument_types)
        linearization = self._by(function, _Method(MOST_LANES)).linearization(argument_types, outer)
        if sweeps := self._for_any_size(linearization, mode):
            return Specialization(sweeps.blocks.type, sweeps.emit, (sweeps.derivative,))
        table, blocks = self._table_for(argument_types), blocks_of(linearization, self._layout)
        if not self._is_called_from_python:  # a compiled caller may run on threads, which would lose a refusal
            table.fill(MANY)
        signature = types.Optional(types.Tuple([blocks.type]))(*argument_types)

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            given = [
                context.get_dummy_value()
                if isinstance(wanted, types.Omitted)
                else context.cast(builder, value, type, wanted)
                for (type, value), wanted in zip(members(builder, arguments), argument_types, strict=True)
            ]
            columns = linearization.input_count(context, builder, arguments)
            return table.emit(context, builder, columns, signature, given)

        return Specialization(blocks.type, emit)

    def _for_any_size(self, linearization: Linearization, mode: JacobianMode) -> DenseSweeps | None:
        """None if the choice is left to each call. Inside an outer derivative it is not, and there is one lane."""
        layout = self._layout
        is_inner = linearization.outer is not None
        has_one_row = layout.has_one_row(linearization.problem)

        def by_rows() -> DenseSweeps:
            if has_one_row:
                return OneRow(linearization, layout)
            return ByRows(linearization, layout, 1 if is_inner else MOST_LANES)

        def by_columns() -> DenseSweeps | None:
            return ByColumns(linearization, layout, 1) if is_inner else None

        if mode != "auto":
            return by_rows() if mode == "reverse" else by_columns()
        try:
            return by_rows() if has_one_row else by_columns()
        except MissingRuleError:
            return by_columns() if has_one_row else by_rows()

    def _table_for(self, argument_types: Types) -> SweepTable:
        if argument_types not in self._tables:
            self._tables[argument_types] = SweepTable(partial(self._fill, argument_types, self._cache_folder()))
        return self._tables[argument_types]

    def _fill(self, argument_types: Types, folder: str | None, slot: int) -> int:
        """The address of the code for one slot of a table."""
        with compilation(), caching_in(folder):
            function, mode = self._subject.for_types(argument_types)

            def compiled(method: _Method) -> _ByMethod:
                dispatcher = self._by(function, method)
                dispatcher.address_for(argument_types)
                return dispatcher

            widest = _Method(MOST_LANES, gives_way=mode == "auto")
            has_widest = argument_types in self._by(function, widest).overloads
            is_narrow = slot < MANY and MOST_COLUMNS[slot] < MOST_LANES and not has_widest
            columns = _Method(MOST_COLUMNS[slot]) if is_narrow else widest
            chosen = self._choose(argument_types, slot, compiled, columns) if mode == "auto" else compiled(columns)
            self._latest[argument_types] = chosen
            return chosen.address_for(argument_types)

    def _choose(
        self, argument_types: Types, slot: int, compiled: Callable[[_Method], _ByMethod], columns: _Method
    ) -> _ByMethod:
        rows = _Method(MOST_LANES, by_rows=True)
        if slot != ROWS:
            try:
                by_columns = compiled(columns)
            except MissingRuleError:
                return compiled(rows)
            if slot != MANY or not any(map(_has_lasting_effects, by_columns.derivatives_for(argument_types))):
                return by_columns
        try:
            return compiled(rows)
        except IradError:
            return compiled(_Method(MOST_LANES))

    def _by(self, function: Any, method: _Method) -> _ByMethod:
        if (function, method) not in self._methods:
            self._methods[function, method] = _ByMethod(function, self._layout, self.options, method)
        return self._methods[function, method]

    def _guard(self, argument_types: Types, watches: Sequence[Watch], name: str = "") -> Guard | None:
        """Code from the disk cache finds its table by the name of its guard."""
        guard = super()._guard(argument_types, watches, name)
        assert guard is not None
        self._table_for(argument_types).publish(f"{guard.name}.sweeps")
        return guard

    def compile_for_values(self, *args: Any, **keywords: Any) -> Any:
        self._is_called_from_python = True
        try:
            return super().compile_for_values(*args, **keywords)
        finally:
            self._is_called_from_python = False

    def _call_first(self, native: tuple[Any, ...], *args: Any) -> Any:
        return self._with_lists(super()._call_first(native, *args), args)

    def _call_like(self, layout: Any, native: Sequence[Any], *args: Any) -> Any:
        return self._with_lists(super()._call_like(layout, native, *args), args)

    def _with_lists(self, blocks: Any, args: Sequence[Any]) -> Any:
        """A `result_model` cannot do this, since it does not know the structure of the outputs."""
        chosen = self._layout.chosen([*args, *[None] * len(self._layout.captured)])
        return from_native(like_inputs(blocks, chosen), chosen if self._layout.of_gradient else None)

    def _forget(self) -> None:
        for each in self._methods.values():
            each._forget()
        self._tables, self._latest = {}, {}
        super()._forget()

    @property
    def compiled_derivatives(self) -> list[CompiledDerivative]:
        later = [derivative for each in self._methods.values() for derivative in each.compiled_derivatives]
        return [*super().compiled_derivatives, *later]

    def _library_of(self, signature: Types) -> Any:
        if signature in self._latest:
            return self._latest[signature]._library_of(signature)
        return super()._library_of(signature)


def _has_lasting_effects(derivative: CompiledDerivative) -> bool:
    """Those that a first batch of columns could not take back. Rows run the function once."""
    return derivative.has_foreign_effects or derivative.program.prints
