"""A probe: one tangent, in an erratic direction, written into the function as ordinary arithmetic.

Reverse mode never learns the derivative of what a loop tests, so a probe carries one to there. It covers only what
feeds the tests, and nothing but tests reads it, so it gets no derivative itself.
"""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from ..ad.linearize import Slope, slopes_of
from ..analysis.activity import Activity
from ..analysis.effects import touched
from ..calculus.formula import Term, call
from ..calculus.partials import STRONG_PRODUCT, STRONG_RATIO, partials_of
from ..codegen.instructions import RELAXED, SUM_FLAGS
from ..interface import Goal
from ..ir.builder import Builder
from ..ir.operations import LOOPS
from ..ir.ops import Function, Op, Region, Var
from ..ir.rewrite import Rewriter
from ..ir.types import F64, I8, I64
from ..ir.values import Value, const, i64, zero
from ..program import Program
from .suspects.magnitudes import signed_operand
from .terms import stopped
from .twins.mirrors import Twins, seed_for

_COPIES = ("select", "fpext", "fptrunc", "freeze")
_ARITHMETIC = ("fadd", "fsub", "fneg", "fmul", "fdiv")


@dataclass
class Route:
    """Where a probe goes."""

    followed: set[Hashable] = field(default_factory=set)
    seeded: set[Value] = field(default_factory=set)
    """The values that count as independent inputs."""
    unknown: set[Value] = field(default_factory=set)
    """Those whose tangent cannot be had. It is NaN."""
    gauged: set[Hashable] = field(default_factory=set)
    inner_gauges: set[Hashable] = field(default_factory=set)
    """Those of an inner derivative's probe. A select among them only joins paths, and its other arm is stale."""
    signed: set[Value] = field(default_factory=set)
    """Values that are no magnitudes, but that a branch or a loop may pass on for one."""
    measured: set[Value] = field(default_factory=set)
    """The values whose own tangents the gaps take, as opposed to their gauges."""
    noise: dict[Op, float] = field(default_factory=dict)
    """For a sum, the share of its terms' tangents below which its own counts as zero."""
    twins: Twins | None = None
    gauge_twins: Twins | None = None
    """The twin of an array of magnitudes holds their gauges. Where their tangents are needed too, this one does."""
    has_rules: bool = False

    @property
    def all_twins(self) -> list[Twins]:
        return [each for each in (self.twins, self.gauge_twins) if each]

    @property
    def may_be_lost(self) -> bool:
        return self.has_rules or bool(self.unknown)


@dataclass(frozen=True)
class Objective:
    """What `sharpen` has found at a test on the change of a cost."""

    is_warm: Value
    hidden: Value
    """The part of the test's derivative that its tangent does not show."""


class Probe:
    def __init__(self, program: Program, route: Route, given: Mapping[Value, Value] | None = None) -> None:
        self.request = replace(program.request, goal=Goal.TRACE)  # for slopes that can be differentiated
        self.route = route
        self.tangents: dict[Value, Value] = dict(given or {})
        self.gauges: dict[Value, Value] = {}
        self.extra: dict[Function, list[tuple[int, dict[Value, Value]]]] = {}
        """For each parameter that a callee has gained: that of which it is the companion, and of which kind."""
        self.objectives: dict[Op, Objective] = {}
        self.ends: dict[Op, Op] = {}
        """The last of the operations that it has put after each."""

    def tangent(self, value: Value) -> Value:
        return self.tangents.get(value) or zero(value.type)

    def gauge(self, builder: Builder, value: Value) -> Term:
        """Or of a value that is no magnitude, that of its absolute value."""
        if value in self.gauges:
            return Term(self.gauges[value], builder)
        return abs(Term(self.tangent(value), builder))

    def write_program(self, functions: Collection[Function]) -> None:
        for function in functions:
            params = function.body.params
            self.extra[function] = []
            for position, param in enumerate([*params]):
                for companions in self._kinds(param):
                    self.extra[function].append((position, companions))
                    params.append(companion := Var(param.type))
                    companions[param] = companion
        for function in functions:
            self.write(function.body)
        for twins in self.route.all_twins:
            twins.finish()

    def write(self, body: Region) -> None:
        with Rewriter(body) as self.rewriter:
            self._region(body)

    def _kinds(self, value: Value) -> list[dict[Value, Value]]:
        """The tables in which `value` is to have a companion."""
        route = self.route
        if value not in route.followed or not value.type.is_float:
            return [twins.pointers for twins in route.all_twins if value in twins.demanded]
        return [self.tangents, self.gauges] if value in route.gauged else [self.tangents]

    def _region(self, region: Region) -> None:
        for param in region.params:
            self._seed(param, self.rewriter.at_start(region))
        for op in [*region.ops]:
            if op.opcode == "if":
                self._branch(op)
            elif op.opcode in LOOPS:
                self._loop(op)
            elif op.opcode == "invoke":
                op.args += [self._companion(op.args[place], kind) for place, kind in self.extra.get(op.invoked, ())]
            else:
                self._operation(op)
            for result in op.results:
                self._seed(result, self.rewriter.after(op))
            if added := self.rewriter.after(op).ops:
                self.ends[op] = added[-1]

    @staticmethod
    def _companion(value: Value, companions: dict[Value, Value]) -> Value:
        return companions.get(value) or zero(value.type)

    def _seed(self, value: Var, builder: Builder) -> None:
        """Equal entries of an array are perturbed alike, so that a copy stays one."""
        if value in self.route.unknown:
            self.tangents[value] = const(value.type, math.nan)
        elif value in self.route.seeded and value not in self.route.followed:
            salt: Value = i64(len(self.tangents) + 1)
            if value.op and value.op.opcode == "load":
                salt = builder.value("bitcast", [builder.resize(stopped(builder, value), F64)], I64)
            self.tangents[value] = seed_for(builder, value, salt)
        if value in self.route.signed and value not in self.gauges:
            self.gauges[value] = self.gauge(builder, value).value

    def _branch(self, op: Op) -> None:
        wanted = [(place, kind) for place, result in enumerate(op.results) for kind in self._kinds(result)]
        for region in op.regions:
            self._region(region)
            region.yields += [self._companion(region.yields[place], kind) for place, kind in wanted]
        for place, kind in wanted:
            kind[op.results[place]] = op.add_result(op.results[place].type)

    def _loop(self, op: Op) -> None:
        wanted = []
        for variable in [*op.carried()]:
            kinds = {id(kind): kind for kind in (*self._kinds(variable.param), *self._kinds(variable.final))}
            for kind in kinds.values():
                kind[variable.param], kind[variable.final] = op.carry(self._companion(variable.initial, kind))
                wanted.append((variable.following, kind))
        self._region(op.body)
        op.body.yields += [self._companion(following, kind) for following, kind in wanted]

    def _operation(self, op: Op) -> None:
        route = self.route
        for twins in route.all_twins:
            twins.mirror(op, self.rewriter)
            if op in twins:
                self._access(op, twins)
        if not op.results or op.result not in route.followed:
            return
        if op.opcode in _COPIES or partials_of(op) is not None:
            self._push(op, self.rewriter.after(op))
            if op.result in route.gauged:
                self.gauges[op.result] = self._gauge_of(op, self.rewriter.after(op)).value

    def _access(self, op: Op, twins: Twins) -> None:
        builder, second = self.rewriter.after(op), self.route.gauge_twins
        address = twins.of(op.address)
        holds_gauges = twins is second if second and op in second else touched(op) <= self.route.gauged
        companions = self.gauges if holds_gauges else self.tangents
        if op.opcode == "fill":
            builder.op("fill", [address, op.byte if all(each.mixed for each in touched(op)) else zero(I8), op.size])
        elif op.opcode == "store" and op.value.type.is_float and (holds_gauges or twins.stores_itself(op)):
            builder.store(self._companion(op.value, companions), address, alignment=op.alignment)
        elif op.opcode == "load" and op.result in self.route.followed and op.result.type.is_float:
            companions[op.result] = builder.load(op.result.type, address, alignment=op.alignment)

    def _push(self, op: Op, builder: Builder) -> None:
        varied = Activity(frozenset(arg for arg in op.args if arg in self.tangents))
        if not varied.nodes:
            return
        if op.opcode == "select":
            self.tangents[op.result] = builder.select(op.condition, self.tangent(op.chosen), self.tangent(op.otherwise))
            return
        terms = [self._term(op, slope, builder) for slope in slopes_of(op, builder, varied, self.request)]
        if not terms:
            return
        total = reduce(lambda left, right: builder.value("fadd", [left, right], flags=SUM_FLAGS), terms)
        if op in self.route.noise and len(terms) == 2:
            is_noise = abs(Term(total, builder)) < self.route.noise[op] * abs(Term(terms[0], builder))
            total = builder.select(is_noise.value, zero(total.type), total)
        self.tangents[op.result] = total

    def _term(self, op: Op, slope: Slope, builder: Builder) -> Value:
        """Only the slopes of functions may be infinite where the values are not, and so need strong zeros."""
        term = builder.resize(self.tangents[slope.operand], op.result.type)
        if op.opcode in (*_ARITHMETIC, *_COPIES):
            for factor in slope.factors:
                term = builder.value("fmul", [term, factor], flags=RELAXED)
            if slope.divisor is not None:
                term = builder.value("fdiv", [term, slope.divisor], flags=f"{RELAXED} arcp")
        elif slope.divisor is not None:
            term = builder.value("math", [term, *slope.factors, slope.divisor], function=STRONG_RATIO, flags=RELAXED)
        else:
            for factor in slope.factors:
                term = builder.value("math", [term, factor], function=STRONG_PRODUCT, flags=RELAXED)
        return term if slope.gate is None else builder.select(slope.gate, term, zero(term.type))

    def _gauge_of(self, op: Op, builder: Builder) -> Term:
        def gauge(value: Value) -> Term:
            return self.gauge(builder, value)

        def size(value: Value) -> Term:
            return abs(Term(value, builder))

        if signed := signed_operand(op):
            return gauge(signed)
        if op.opcode == "fneg":
            return gauge(op.value)
        if op.opcode == "select" and op.result in self.route.inner_gauges:
            return Term(builder.select(op.condition, gauge(op.chosen).value, gauge(op.otherwise).value), builder)
        if op.opcode == "select":  # as in a running maximum
            return self._higher(gauge(op.chosen), gauge(op.otherwise))
        if op.opcode in _COPIES:
            return Term(builder.resize(gauge(op.value).value, op.result.type), builder)
        if op.opcode == "fadd":
            return Term(builder.value("fadd", [gauge(arg).value for arg in op.args], flags=SUM_FLAGS), builder)
        if op.opcode == "fdiv":
            return gauge(op.left) / size(op.right)
        if op.opcode == "fmul":
            if op.left is op.right or self.gauges.keys().isdisjoint(op.args):
                return gauge(op.left) * gauge(op.right)
            magnitude, factor = op.args if op.left in self.gauges else op.args[::-1]
            return gauge(magnitude) * size(factor)
        if op.function in ("sqrt", "zeronorm"):
            return call("sqrt", gauge(op.args[-1]))
        if op.function == "pow":
            return call("pow", gauge(op.value), Term(op.rest[0], builder))
        operands = op.rest if op.function in ("proxy", "extremum") else op.args
        return reduce(self._higher, map(gauge, operands))

    def _higher(self, left: Term, right: Term) -> Term:
        """The second function is the cheaper, but passes over what is unknown."""
        return call("maximum" if self.route.may_be_lost else "maxnum", left, right)
