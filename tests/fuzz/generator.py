"""Whole programs: helpers, a main function, inputs, and a choice of active arguments."""

from hypothesis import strategies as st

from . import oracle
from .program import FLOAT_PARAMETERS, PARAMETERS, Program, Unsuitable
from .scope import Scope
from .statements import block, indent, result

ROUND_VALUES = (0.0, 0.5, 1.0, 1.0, 2.0, 2.0, -1.0)  # few, so that inputs tie with each other and with constants


def generate(rng):
    """Draw until a program is tame, runs most of its lines and has a gradient. This compiles nothing."""
    # Chosen once, so that redrawing favours no subset of arguments and no size.
    request, size = _request(rng), rng.randint(10, 26)
    while True:
        program = Program(*_candidate(rng, size), **request)
        try:
            expected = oracle.evaluate(program)
        except Unsuitable:
            continue
        if expected.coverage >= 0.7 and any(slope.any() for slope in expected.result_gradient.values()):
            return program


def _request(rng):
    subset = rng.randrange(1, 2 ** len(FLOAT_PARAMETERS))
    active = [name for bit, name in enumerate(FLOAT_PARAMETERS) if subset >> bit & 1]
    if rng.random() < 0.2:
        return {"activity": dict.fromkeys(active, "Active"), "entry": "value_and_grad"}
    activity = {name: "Active" if name in ("a", "b") or rng.random() < 0.25 else "Duplicated" for name in active}
    return {"activity": activity, "seed": rng.choice((None, None, -1.5))}


def _candidate(rng, size):
    n, rows = rng.randint(4, 6), rng.randint(2, 4)

    def numbers(count):
        return [rng.choice(ROUND_VALUES) if rng.random() < 0.35 else round(rng.uniform(-2, 2), 3) for _ in range(count)]

    x, y, m, (a, b) = numbers(n), numbers(n), [numbers(n) for _ in range(rows)], numbers(2)
    inputs = (
        f"np.array({x})",
        f"np.array({y})" if rng.random() < 0.85 else f"np.repeat({y}, 2)[::2]",
        f"np.array({m})" if rng.random() < 0.85 else f"np.asfortranarray({m})",
        str(a),
        str(b),
        f"np.array({[rng.randrange(n) for _ in range(n)]})",
        str(rng.randrange(n)),
    )
    main = Scope(rng, n, rows, ["a", "b"], {"x": n, "y": n}, ["m"], {"k": (0, n - 1)}, ["k"], ["idx"])
    main.known = {"a": a, "b": b, "x[0]": x[0], "y[-1]": y[-1], "m[1, 2]": m[1][2]}
    helpers = dict(_helper(main) for _ in range(rng.choice((0, 1, 1, 2, 2))))
    functions = [_function(main, "f", PARAMETERS, size)]
    for name, text in reversed(helpers.items()):
        if any(f"{name}(" in caller for caller in functions):
            functions.insert(0, text)
    return "\n\n\n".join(functions), inputs


def _helper(main):
    """Write a function that may call earlier helpers, and let `main` call it."""
    n, mutating = main.n, main.chance(0.5)
    scope = Scope(main.rng, n, main.rows, ["t"], {"p": n, "q": n}, ints={"k": (0, n - 1)}, may_write=mutating)
    scope.pure_helpers, scope.mutating_helpers = main.pure_helpers, main.mutating_helpers
    name = main.fresh("mutate" if mutating else "pure")
    text = _function(scope, name, ("p", "q", "t", "k"), main.rng.randint(2, 5))
    (main.mutating_helpers if mutating else main.pure_helpers).append(name)
    return name, text


def _function(scope, name, parameters, size):
    body = [f"n = {parameters[0]}.size", *block(scope, size), f"return {result(scope, 8)}"]
    return "\n".join(["@njit", f"def {name}({', '.join(parameters)}):", *indent(body)])


def programs(stream):
    """A strategy. Hypothesis draws only a seed, because its own choices lean to tiny and repeated programs.

    Every Hypothesis run starts with the same seed, so `stream` keeps shards apart.
    """

    def from_seed(rng):
        rng.seed(f"{stream}/{rng.getrandbits(64)}")
        return generate(rng)

    return st.randoms(use_true_random=True).map(from_seed)
