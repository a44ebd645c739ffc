"""Whole programs: helpers, a main function, inputs, and the derivative to ask for."""

from . import expressions as e
from . import oracle
from .entries import ENTRIES, RIVALS
from .hazards import HAZARDS
from .program import FLOAT_ARRAYS, FLOAT_PARAMETERS, PACKINGS, PARAMETERS, Program, Unsuitable
from .scope import Scope
from .statements import block, indent, result

ROUND_VALUES = (0.0, 0.5, 1.0, 1.0, 2.0, 2.0, -1.0)  # few, so that inputs tie with each other and with constants
# Each is chosen on its own, so they meet in every combination. Those that compile slowly are rarer.
FEATURES = {
    "arrays": 0.08,
    "linalg": 0.025,
    "containers": 0.06,
    "complex": 0.06,
    "float32": 0.08,
    "rules": 0.03,
    "draws": 0.04,
    "recursion": 0.025,
    "exceptions": 0.035,
    "fastmath": 0.1,
    "prange": 0.012,
    "tape_limit": 0.03,
    "aliases": 0.06,
    "packed": 0.08,
}
ENTRY_WEIGHTS = {
    "autodiff": 36,
    "grad": 24,
    "value_and_grad": 12,
    "vjp": 6,
    "forward": 12,
    "forward_batch": 2,
    "reverse_jacobian": 1,
    "sparse_jacobian": 2,
    "forward_over_reverse": 2.5,
    "reverse_over_reverse": 1.25,
    "reverse_over_forward": 1.25,
}


def choose(rng):
    """The arguments of `generate`. Most programs are short, since a short one finds more for its compile time."""
    features = frozenset(name for name, share in FEATURES.items() if rng.random() < share)
    size = rng.randint(8, 24) if rng.random() < 0.02 else rng.randint(1, 4)
    return {"features": features, "entry": rng.choices(*zip(*ENTRY_WEIGHTS.items(), strict=True))[0], "size": size}


def choose_hazard(rng):
    """The same for a program around one of `HAZARDS`. Most ask for `grad`, which the speed passes rewrite most."""
    hazard = rng.choices(list(HAZARDS), (5, 5, 2))[0]
    # Single precision and fast-math would round otherwise than the oracle, so that nothing cancels exactly.
    others = {name for name in ("tape_limit", "aliases", "packed") if rng.random() < FEATURES[name]}
    entry = "grad" if rng.random() < 0.4 else rng.choices(*zip(*ENTRY_WEIGHTS.items(), strict=True))[0]
    rival = rng.choice(RIVALS) if entry == "grad" and rng.random() < 0.5 else None
    return {"features": frozenset({hazard, *others}), "entry": entry, "size": rng.choice((0, 0, 1, 2)), "rival": rival}


def generate(rng, features=frozenset(), entry="autodiff", size=12, rival=None):
    """Draw until a program is tame, runs most of its lines and has a gradient. This compiles nothing."""
    may_raise = "exceptions" in features and rng.random() < 0.2
    while True:
        # Chosen seldom, so that redrawing favours no subset of arguments.
        request, alias = _request(rng, features, entry)
        for _ in range(50):
            program = Program(*_candidate(rng, features, size, alias, request), **request, rival=rival)
            try:
                expected = oracle.evaluate(program)
            except Unsuitable:
                continue
            has_slope = any(slope.any() for slope in expected.result_gradient.values())
            if may_raise if expected.result is None else expected.coverage >= 0.7 and has_slope:
                return program


def _request(rng, features, entry):
    """The fields of a `Program` that say what to differentiate, and the text of `y` if it is a view of `x`."""
    subset = rng.randrange(1, 2 ** len(FLOAT_PARAMETERS))
    activity, alias, packing = {name: "Active" for n, name in enumerate(FLOAT_PARAMETERS) if subset >> n & 1}, "", None
    if entry == "autodiff":
        activity |= {name: "Duplicated" for name in activity if name in FLOAT_ARRAYS and rng.random() < 0.75}
    if "aliases" in features and entry in ENTRIES:
        alias = rng.choices(("x", "x[::-1]"), (9, 1))[0]
        if entry == "autodiff":
            activity |= {"x": "Duplicated", "y": "Duplicated"}
    elif "packed" in features and entry in ENTRIES and "float32" not in features:
        packing = rng.choice(PACKINGS)
        kind = activity.get(packing.members[0], "Active") if set(packing.members) <= set(FLOAT_ARRAYS) else "Active"
        activity |= dict.fromkeys(packing.members, kind)
    request = {
        "activity": {name: activity[name] for name in FLOAT_PARAMETERS if name in activity},
        "entry": entry,
        "seed": rng.choice((None, None, -1.5)) if entry in ("autodiff", "vjp") else None,
        "packing": packing,
        "checkpointed": "tape_limit" in features and entry in ENTRIES,
    }
    return request, alias


def _candidate(rng, features, size, alias, request):
    n, rows = rng.choice((4, 5, 6, 6, 9, 13)), rng.randint(2, 4)

    def numbers(count):
        return [rng.choice(ROUND_VALUES) if rng.random() < 0.35 else round(rng.uniform(-2, 2), 3) for _ in range(count)]

    x, y, m, (a, b) = numbers(n), numbers(n), [numbers(n) for _ in range(rows)], numbers(2)
    dtype = ", np.float32" if "float32" in features else ""
    vectors = rng.choices(
        (
            (f"np.array({x}{dtype})", f"np.array({y}{dtype})"),
            (f"np.array({x}{dtype})", f"np.array({y}{dtype}).repeat(2)[::2]"),
            (f"np.array({[x, y]}{dtype}).T.copy()[:, 0]", "x.base[:, 1]"),
        ),
        (17, 2, 1),
    )[0]
    inputs = (
        vectors[0],
        alias or vectors[1],
        f"np.array({m}{dtype})" if rng.random() < 0.85 else f"np.asfortranarray({m}{dtype})",
        str(a),
        str(b),
        f"np.array({[rng.randrange(n) for _ in range(n)]})",
        str(rng.randrange(n)),
    )
    main = Scope(rng, n, rows, ["a", "b"], {"x": n, "y": n}, ["m"], {"k": (0, n - 1)}, ["k"], ["idx"])
    main.known = {"a": a, "b": b, "x[0]": x[0], "y[-1]": y[-1], "m[1, 2]": m[1][2]}
    # Arguments that share memory without sharing a shadow may only be read.
    main.features, main.may_write = features, not alias or request["entry"] == "autodiff"
    wanted = [kind for name, kind in HELPERS.items() if name in features]
    extra = rng.choice((0, 1, 1, 2)) if size > 5 else rng.random() < 0.1
    helpers = dict(_helper(main, kind, size) for kind in [_plain_body] * extra + wanted)
    hazards = [line for name, write in HAZARDS.items() if name in features for line in write(main)]
    body = ["total = 0.0", *hazards] * bool(hazards) + (block(main, size) if size else [])
    if request["checkpointed"] and not any(line.startswith(("for", "while")) for line in body):
        body = ["for _ in range(k + 2):", *indent(body), f"    a = {result(main, 2)}"]
        main.floats, main.readings, main.vectors, main.matrices = ["a", "b"], [], {"x": n, "y": n}, ["m"]
        main.ints = {"k": (0, n - 1)}
    for name in list(helpers)[extra:]:
        if not any(f"{name}(" in line for line in body):
            body.append(f"b += {e.call(main, name)}")
    returned = f"total + {result(main, 1)}" if hazards else result(main, 3 + size // 4)
    functions = [_function(main, "f", PARAMETERS, [*body, f"return {returned}"])]
    for name, text in reversed(helpers.items()):
        if any(f"{name}(" in caller for caller in functions):
            functions.insert(0, text)
    return "\n\n\n".join(functions), inputs


def _helper(main, write_body, size):
    """Write a function that may call earlier helpers, and let `main` call it."""
    n, mutating = main.n, main.may_write and (write_body is _raising_body or main.chance(0.5))
    scope = Scope(main.rng, n, main.rows, ["t"], {"p": n, "q": n}, ints={"k": (0, n - 1)}, may_write=mutating)
    scope.pure_helpers, scope.mutating_helpers = main.pure_helpers, main.mutating_helpers
    name, is_parallel = main.fresh("mutate" if mutating else "pure"), write_body is _parallel_body
    scope.features = main.features & {"float32", "fastmath"} if is_parallel else main.features
    body = write_body(scope, name, main.rng.randint(1, 2 + size // 5))
    text = _function(scope, name, ("p", "q", "t", "k"), body, is_parallel)
    (main.mutating_helpers if mutating else main.pure_helpers).append(name)
    return name, text


def _plain_body(s, name, size):
    return [*block(s, size), f"return {result(s, 3)}"]


def _raising_body(s, name, size):
    return [*block(s, size), f"if {e.comparison(s)}:", "    raise Stop('stopped')", f"return {result(s, 3)}"]


def _recursive_body(s, name, size):
    lines = ["if k < 1:", f"    return 1.0 * {e.scalar(s, 1)}", *block(s, size)]
    for step in s.pick((("k // 2",), ("k - 1",), ("k // 2", "k // 3"))):
        lines.append(f"t = math.sin(t + {name}({s.pick(('p, q', 'p[:], q'))}, 1.0 * {e.variable(s)}, {step}))")
    return [*lines, f"return 1.0 * {result(s, 3)}"]


def _parallel_body(s, name, size):
    """A round writes its own elements and a sum, and reads anywhere in an array that nobody writes."""
    n, out = s.n, "p" if s.may_write else "out"
    ints = {"k": (0, n - 1), "j": (0, n - 1)}
    inner = Scope(s.rng, n, s.rows, ["own"], {"r": n}, ints=ints, readings=["t"], may_write=False, in_prange=True)
    rounds = ["j = np.int64(i)", f"own = 1.0 * {out}[i]", *block(inner, size), f"{out}[i] = {e.scalar(inner)}"]
    return [
        "r, total = q.copy(), 0.0",
        *["out = p.copy()"] * (not s.may_write),
        "for i in prange(n):",
        *indent([*rounds, f"total += {e.scalar(inner, 1)}"]),
        f"return 0.25 * total + {out}[k] * {out}[0]",
    ]


HELPERS = {"recursion": _recursive_body, "prange": _parallel_body, "exceptions": _raising_body}


def _function(scope, name, parameters, body, is_parallel=False):
    options = ["fastmath=True"] * ("fastmath" in scope.features) + ["parallel=True"] * is_parallel
    start = [f"n = {parameters[0]}.size", *[f"real = {parameters[0]}.dtype"] * bool(scope.as_real)]
    decorator = f"@njit({', '.join(options)})" if options else "@njit"
    return "\n".join([decorator, f"def {name}({', '.join(parameters)}):", *indent(start + body)])
