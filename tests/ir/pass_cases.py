"""What the tests of single speed passes share. Each test gets a `HandBuilt` for the pass that its decorator names."""

from collections import defaultdict

from hand_built import LINE, RAISE, HandBuilt

from irad.passes.cpu.host import host
from irad.passes.ir.types import F64
from irad.passes.ir.values import zero

LINES = {(LINE.file, LINE.line): True}
HOST = host(64, LINES)
TESTED = defaultdict(set)
ZERO = zero(F64)


def _testing(outcome):
    def for_pass(name):
        TESTED[outcome].add(name)
        return lambda test: lambda: test(HandBuilt(HOST, name))

    return for_pass


fires, must_not_fire = _testing("fires"), _testing("must not fire")


def sum_of_entries(f, count):
    with f.each(count, ZERO) as loop:
        loop.body.yields.append(f.value("fadd", [loop.body.params[1], f.read(f.x, loop.loop_index)]))
    return loop.results[1]


def spread_an_entry(f, target, checks_first=False):
    with f.each(f.n) as loop:
        if checks_first:
            f.op("exit", [f.compare("sge", f.k, f.n)], error_path=RAISE)
        f.write(target, loop.loop_index, f.read(f.x, f.k))
    return loop
