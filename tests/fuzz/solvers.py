"""Programs with a solver loop or a special case at an exact value. The oracle is their equation, solved by mpmath.

The dual numbers of `oracle` follow the path, so they would be as wrong about these as any other tool.
"""

import math
import re
from contextlib import nullcontext
from dataclasses import dataclass
from textwrap import dedent, indent
from types import SimpleNamespace
from unittest import mock

import mpmath
import numpy as np
from numba import njit

import irad
from irad.passes.importer import prepare

from .check import WrongGradient, WrongPrimal, load

# Terms whose slope in x is at most 1, so that `x + 0.3 * term - a` has one root. Each with its slope and integral.
TERMS = (
    ("math.sin(x + b)", "math.cos(x + b)", "-math.cos(x + b)"),
    ("b * math.tanh(x) / 2", "b / math.cosh(x) ** 2 / 2", "b * math.log(math.cosh(x)) / 2"),
    ("math.cos(b * x) / 2", "-b * math.sin(b * x) / 2", "math.sin(b * x) / b / 2"),
    ("x / (b + x * x + 1)", "(b + 1 - x * x) / (b + x * x + 1) ** 2", "math.log(b + x * x + 1) / 2"),
)
RESULTS = ("x", "x * x + b", "math.sin(x) * a", "math.exp(x / 3) - a * b")
SIZES = (
    "abs({0}) < 1e-13",
    "{0} * {0} < 1e-26",
    "math.sqrt({0} * {0}) <= 1e-13",
    "abs({0}) < 1e-13 * (1 + abs(x))",
    "abs({0}) < 1e-13 * (1 + 0 * start)",
    "(-1e-13 < {0} < 1e-13)",
    "np.isclose({0}, 0.0, 0.0, 1e-13)",
    "is_small({0}, 1e-13)",
    "abs({0}) / (1e-13 + 1e-13 * abs(x)) < 1",
    "math.log10(abs({0}) + 1e-300) < -13",
    "round({0}, 13) == 0",
)
NARROWINGS = ("for _ in range(55):", "while high - low > 1e-12:", "while abs(high - low) > 1e-12 * (1 + abs(low)):")

# Each leaves its answer in `x`. `F`, `slope` and `cost` are functions of (x, a, b), and `small` is one of SIZES.
METHODS = {
    "bisection": """
        low, high = -4.0, 5.0 + {stretch}
        {narrowing}
            middle = 0.5 * (low + high)
            if {is_below}:
                low = middle
            else:
                high = middle
        x = {pick}""",
    "bisection with a stop": """
        low, high, x = {bracket}, 0.0
        for _ in range(60):
            x = 0.5 * (low + high)
            value = F(x, a, b)
            if {small_value}:
                break
            if value < 0:
                low = x
            else:
                high = x""",
    "steps": """
        x, step = -4.0, 9.0
        for _ in range(55):
            step /= 2
            if F(x + step, a, b) < 0:
                x += step""",
    "false position": """
        low, high = -4.0, 5.0
        at_low, at_high, x = F(low, a, b), F(high, a, b), 0.0
        for _ in range(200):
            x = low - at_low * (high - low) / (at_high - at_low)
            value = F(x, a, b)
            if {small_value}:
                break
            if value < 0:
                low, at_low = x, value
            else:
                high, at_high = x, value""",
    "thirds": """
        low, high = -4.0, 5.0
        {narrowing}
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            if cost(left, a, b) < cost(right, a, b):
                high = right
            else:
                low = left
        x = {pick}""",
    "test first": """
        x = start
        value = F(x, a, b)
        while not {small_value}:
            x -= value / {divisor}
            value = F(x, a, b)""",
    "test last": """
        x = start
        for _ in range(500):
            value = F(x, a, b) / {divisor}
            x -= value
            if {small_value}:
                break""",
    "flag": """
        x, is_done, count = start, False, 0
        while count < 500 and not is_done:
            value = F(x, a, b)
            is_done = {small_value}
            if not is_done:
                x = x - value / {divisor}
            count += 1""",
    "array": """
        entries = np.full(int(start * 0) + 3, start)
        for _ in range(500):
            value = 0.0
            for i in range(entries.size):
                value = max(value, abs(F(entries[i], a, b)))
            if value < 1e-13:
                break
            for i in range(entries.size):
                entries[i] -= F(entries[i], a, b) / {divisor}
        x = entries[1]""",
}
_ITERATIONS = ("test first", "test last", "flag")
# The general side in `t`, which is zero at the point, the special side, and whether that is more than a short cut.
SPECIALS = (
    ("b + t * math.cos(b)", "b", False),
    ("b ** t", "1.0", False),
    ("math.sin(t * b) + t * t", "0.0", False),
    ("(b ** t - 1) / t", "math.log(b)", True),
    ("math.sin(b * t) / t + t", "b", True),
    ("t / (1 - math.exp(-t))", "1.0", True),
    ("math.log(1 + t * b) / t", "b - b * b * t / 2 + b ** 3 * t * t / 3", False),
)
BRANCHES = (
    "x = {special} if {equal} else {general}",
    "if {unequal}:\n    x = {general}\nelse:\n    x = {special}",
    "x = 0.0\nfor _ in range(int(start * 0) + 4):\n    if {equal}:\n        x += ({special}) / 4\n        continue\n"
    "    x += ({general}) / 4",
)
# Each leaves the entries of `w` that are not zero in `kept`.
MASKS = (
    "kept = w[w != 0]",
    "kept = w[np.nonzero(w)[0]]",
    "kept = w[np.abs(w) > 0]",
    "kept = [entry for entry in w if entry != 0]",
    "kept, count = np.empty(w.size), 0\nfor i in range(w.size):\n    if w[i] != 0:\n        kept[count] = w[i]\n"
    "        count += 1\nkept = kept[:count]",
)
# A term in the entry `t`, what the sum is divided by, and what becomes of a zero: a limit has the wrong slope.
MASKED_TERMS = (
    ("t * math.cos(b)", "1", "short cut"),
    ("math.sin(t * b) + t * t", "1", "short cut"),
    ("(math.exp(t) - 1) / t - 1", "1", "limit"),
    ("t * b", "len(kept)", "guard"),
    ("math.log(t * t)", "1", "guard"),
    ("t * math.log(t * t)", "1", "guard"),
)
# Other ways to write a function of `math`, with the source that they need.
CALLS = {
    "own rule": """
        @njit
        def sin(x):
            return math.sin(x)


        irad.defvjp(sin)(lambda x, result, cotangent: cotangent * math.cos(x))
        irad.defjvp(sin)(lambda x, result, tangent: tangent * math.cos(x))""",
    "linalg": """
        @njit
        def sin(x):
            return np.linalg.det(np.array([[math.sin(x), 0.0], [0.5, 1.0]]))""",
}
KINDS = (*METHODS, "special", "mask", *CALLS)
MODES = {
    "grad": lambda f, a, b, start: irad.grad(f, (0, 1))(a, b, start),
    "jvp": lambda f, a, b, start: irad.jvp(f, (0, 1))(a, b, (1.0, 0.5), start)[1],
    "hvp": lambda f, a, b, start: irad.hvp(f, (0, 1))(a, b, (1.0, 0.5), start),
    "grad of grad": lambda f, a, b, start: irad.grad(_along(irad.grad(f, (0, 1))), (0, 1))(a, b, start),
    "compiled": lambda f, a, b, start: _called_from_compiled_code(irad.grad(f, (0, 1)))(a, b, start),
    "driver": lambda f, a, b, start: irad.grad(irad.driver(f.py_func), (0, 1))(a, b, start),
}
_SECOND_ORDER = ("hvp", "grad of grad")
_MODE_WEIGHTS = (4, 2, 1, 1, 1, 2)


@dataclass(frozen=True)
class SolverProgram:
    source: str  # defines f(a, b, start)
    answer: str  # an expression in `a` and `b` for mpmath, which may call `root`
    residual: str
    result: str
    point: tuple[float, float]
    start: str  # an expression in `exact`, the answer
    mode: str
    may_be_refused: bool
    tolerance: float = 1e-7
    is_large: bool = False  # irad is to treat its helpers as too large to inline

    def __str__(self):
        imports = "import math\n\nimport numpy as np\nfrom numba import njit\n\nimport irad"
        return f"{imports}\n\n\n{self.source}\n\n# {self.details}\n"

    @property
    def details(self):
        return f"{self.mode} at {self.point}, from {self.start}{', with calls' * self.is_large}"


def generate(rng, kind=None):
    """`kind` is one of KINDS."""
    kind = kind or rng.choice([*KINDS, "special", "mask", "mask", "own rule"])
    common = {
        "result": rng.choice(RESULTS),
        "point": (rng.choice((0.5, 1.0, round(rng.uniform(0.3, 2), 3))), round(rng.uniform(0.4, 1.6), 3)),
        "mode": rng.choices(list(MODES), _MODE_WEIGHTS)[0],
    }
    if kind in METHODS:
        return _solver(rng, kind, common)
    return _mask(rng, common) if kind == "mask" else _special_case(rng, kind, common)


def _called_from_compiled_code(gradient):
    return njit(lambda a, b, start: gradient(a, b, start))


def _along(gradient):
    @njit
    def slope(a, b, start):
        by_a, by_b = gradient(a, b, start)
        return by_a + 0.5 * by_b

    return slope


def _main(body, result):
    return f"@njit\ndef f(a, b, start):\n{indent(body, '    ')}\n    return {result}"


def _solver(rng, kind, common):
    term, slope, integral = rng.choice(TERMS)
    residual = f"x + 0.3 * ({term}) - a"
    helpers = {"F": residual, "slope": f"1 + 0.3 * ({slope})", "cost": f"x * x / 2 + 0.3 * ({integral}) - a * x"}
    body = dedent(METHODS[kind]).strip()
    body = body.format(
        narrowing=rng.choice(NARROWINGS),
        bracket=rng.choice(("-4.0, 5.0", "start - 8.0, start + 8.0", "start - 4.0, start + 12.0")),  # may hit the root
        stretch=rng.choice(("0.0", "a", "a * b")),
        is_below=rng.choice(
            ("F(middle, a, b) < 0", "F(middle, a, b) * F(low, a, b) > 0", "np.sign(F(middle, a, b)) == -1")
        ),
        pick=rng.choice(("low", "high", "(low + high) / 2")),
        small_value=rng.choice(SIZES).format("value"),
        divisor=rng.choice(("slope(x, a, b)", "1.5")).replace("(x,", "(entries[i]," if kind == "array" else "(x,"),
    )
    functions = [f"@njit\ndef {name}(x, a, b):\n    return {text}" for name, text in helpers.items()]
    functions.append("@njit\ndef is_small(r, tolerance):\n    return abs(r) < tolerance")
    start = rng.choice(("3.0", "exact", "exact", "exact + 1e-11"))
    is_large = rng.random() < 0.3
    return SolverProgram(
        "\n\n\n".join([*functions, _main(body, common["result"])]),
        answer="root(a, b)",
        residual=residual,
        start=start,
        may_be_refused=(kind == "array" or (is_large and kind in _ITERATIONS)) and start != "3.0",
        is_large=is_large,
        tolerance=1e-5 if kind == "thirds" else 1e-7,
        **common,
    )


def _mask(rng, common):
    term, divisor, kind = rng.choice(MASKED_TERMS)
    gap = f"a - {common['point'][0]}"
    entries = ["b", gap, "a + b", f"b * ({gap})"]
    rng.shuffle(entries)
    lines = ["w = np.empty(int(start * 0) + 4)", *(f"w[{n}] = {entry}" for n, entry in enumerate(entries))]
    lines += [rng.choice(MASKS), "x = 0.0", "for t in kept:", f"    x += {term}", f"x /= {divisor}"]
    counted = [entry for entry in entries if kind != "guard" or gap not in entry]
    return SolverProgram(
        _main("\n".join(lines), common["result"]),
        answer=f"(lambda kept: sum({term} for t in kept) / {divisor})([{', '.join(counted)}])",
        residual="x",
        start="3.0",
        may_be_refused=kind == "limit",
        **common,
    )


def _special_case(rng, kind, common):
    general, special, is_singular = rng.choice([each for each in SPECIALS if kind == "special" or "sin" in each[0]])
    at = common["point"][0]
    gap, test = rng.choice(((f"a - {at}", f"a {{}} {at}"), (f"a - {at}", "t {} 0"), (f"b * ({at} - a)", "t {} 0")))
    branch = rng.choice(BRANCHES).format(
        general=general if kind == "special" else general.replace("math.sin", "sin"),
        special=special,
        equal=test.format("=="),
        unequal=test.format("!="),
    )
    body = f"t = {gap}\n{branch}"
    return SolverProgram(
        f"{dedent(CALLS.get(kind, ''))}\n\n\n{_main(body, common['result'])}".strip(),
        answer=f"(lambda t: {general})({gap})",
        residual="x",
        start="3.0",
        may_be_refused=is_singular or (kind in CALLS and common["mode"] in _SECOND_ORDER),
        **common,
    )


def _exact(program):
    """The answer and the result as functions of mpmath's numbers."""
    functions = {name: getattr(mpmath, name) for name in ("sin", "cos", "tanh", "cosh", "exp", "log")}
    names = {"math": SimpleNamespace(**functions)}
    residual = eval(f"lambda x, a, b: {program.residual}", names)
    names["root"] = lambda a, b: mpmath.findroot(lambda x: residual(x, a, b), a)
    answer = eval(f"lambda a, b: {program.answer}", names)
    result = eval(f"lambda x, a, b: {program.result}", names)
    return answer, lambda a, b: result(answer(a, b), a, b)


def _expected(program):
    """Just beside the point, where a special case's general side is defined."""
    answer, result = _exact(program)
    with mpmath.workdps(90):
        a, b = program.point[0] + mpmath.mpf("1e-13"), mpmath.mpf(program.point[1])

        def slope(*orders):
            return float(mpmath.diff(result, (a, b), orders, h=mpmath.mpf("1e-18")))

        exact = float(answer(mpmath.mpf(program.point[0]), b)) if "exact" in program.start else math.nan
        if program.mode in _SECOND_ORDER:
            return exact, np.array([[slope(2, 0), slope(1, 1)], [slope(1, 1), slope(0, 2)]]) @ [1.0, 0.5]
        gradient = np.array([slope(1, 0), slope(0, 1)])
        return exact, gradient @ [1.0, 0.5] if program.mode == "jvp" else gradient


def _helpers_as_calls():
    def too_large(defined, *rest):
        return {name for name in defined if re.search(r"^_ZN.*(1F|5slope|4cost)B", name)}

    return mock.patch.object(prepare, "_not_inlined", too_large)


def check_solver(program, folder):
    """Returns whether it was refused, as only some may be."""
    exact, want = _expected(program)
    f, args = load(program, folder), (*program.point, eval(program.start, {"exact": exact}))
    try:
        with _helpers_as_calls() if program.is_large else nullcontext():
            got = MODES[program.mode](f, *args)
    except irad.IradError as error:
        if (program.may_be_refused or program.mode == "driver") and "follow_path=True" in str(error):
            return True
        raise
    if not np.allclose(got, want, rtol=program.tolerance, atol=program.tolerance):
        raise WrongGradient(f"{program.details} gives {got!r}, but the equation gives {want!r}")
    if program.mode == "jvp" and irad.jvp(f, (0, 1))(*args[:2], (1.0, 0.5), args[2])[0] != f(*args):
        raise WrongPrimal("the value differs from a plain call's")
    return False
