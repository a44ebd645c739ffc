"""Small functions written straight in the region IR, on which one pass of a target is run."""

from contextlib import contextmanager

from irad.passes.interface import Argument, Effect, External, Request, Role
from irad.passes.ir.builder import Builder
from irad.passes.ir.memory import Access, Space
from irad.passes.ir.ops import Function, Graph, Location, Module, Region, Var
from irad.passes.ir.printer import print_function
from irad.passes.ir.types import F64, I32, I64, PTR
from irad.passes.ir.values import const, i64
from irad.passes.ir.verifier import verify
from irad.passes.pipeline import Compilation, stages
from irad.passes.program import Program
from irad.passes.scalar.simplify import simplify

LINE = Location("model.py", 7, "f")
RAISE = Graph("raise", I32, [], [])
_ANALYSES = ("inner_threads", "points_to", "observed", "overwrites")
_WITH_ACTIVITY = ("one_pass",)


class HandBuilt(Builder):
    """A root with the arrays `x` and `y`, their shadows `dx` and `dy`, the integers `n` and `k`, and the float `a`."""

    def __init__(self, pipeline, name):
        self.pipeline, self.name = pipeline, name
        self.body = Region([Var(type) for type in (PTR, PTR, PTR, PTR, PTR, PTR, I64, I64, F64)], [], [const(I32, 0)])
        super().__init__(self.body.ops, LINE)
        self.result, _, x, y, self.dx, self.dy, self.n, self.k, self.a = self.body.params
        self.x = self.value("argument", [x], number=0)
        self.y = self.value("argument", [y], number=1)
        arguments = [Argument(Role.INPUT, uncleared=(4, 6, 8)), Argument(Role.CONSTANT)]
        request = Request("root", arguments, {"allocate": External(Effect.ALLOCATES)})
        module = Module(graphs={"root": Graph("root", I32, [], [])})
        self.compilation = Compilation(Program(module, request, [Function("root", self.body)]))

    @contextmanager
    def each(self, count, *initial):
        """A loop, whose body the caller writes."""
        loop = self.loop(count)
        for value in initial:
            loop.carry(value)
        with self.inside(loop.body):
            yield loop

    @contextmanager
    def when(self, condition):
        with self.inside(self.branch(condition).body):
            yield

    def array(self, length):
        return self.value("data", [self.call("allocate", [self.mul(length, 8)], PTR).result], layout="uniform")

    def at(self, array, index):
        return self.offset(array, index, 8)

    def read(self, array, index):
        return self.load(F64, self.at(array, index))

    def write(self, array, index, value):
        return self.store(value, self.at(array, index))

    def add_to(self, shadow, index, value):
        return self.accumulate(value, self.at(shadow, index))

    def reversed_index(self, loop):
        return self.sub(self.sub(loop.count, i64(1)), loop.loop_index)

    def find(self, opcode, inside=None):
        return [op for op in (inside.body if inside else self.body).walk() if op.opcode == opcode]

    def run(self):
        """Runs the analyses, and then the pass. Tells whether that changed the function."""
        c = self.compilation
        simplify(self.body)
        for each in self.pipeline.passes:
            if each.name in _ANALYSES or (each is stages.ACTIVITY and self.name in _WITH_ACTIVITY):
                each.run(c)
            if each is stages.POINTS_TO:
                self._describe_shadows()
        before = print_function(c.program.root)
        next(each for each in self.pipeline.passes if each.name == self.name and each.is_due(c)).run(c)
        verify(c.program.root)
        return print_function(c.program.root) != before

    def _describe_shadows(self):
        points_to = self.compilation.points_to
        shadows = dict(zip((points_to(self.dx), points_to(self.dy)), points_to.arguments, strict=True))
        for op in self.body.walk():
            if op.opcode in ("load", "store", "accumulate") and (memory := shadows.get(points_to(op.address))):
                op.access = Access(frozenset({memory}), Space.SHADOW)
