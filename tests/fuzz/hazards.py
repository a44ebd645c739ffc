"""Stretches of code that an optimisation or a rule is likely to get wrong, and that single statements never build.

Each writer returns lines that add to the float `total`, and write only arrays of their own.
"""

from .statements import indent


def _loop(header, *lines):
    return [header, *indent(lines)]


def _product(s, left, right):
    return s.pick(("{} * {}", "{} * {}", "math.sin({} * {})", "{} * math.cos({})")).format(s.pick(left), s.pick(right))


def time_loop(s):
    """Each step fills a buffer several times over, and sums what it holds together with an earlier step's."""
    inputs, weights = ("x[i]", "y[i]", "m[r, i]", "x[n - 1 - i]"), ("y[r]", "m[r, 0]", "a", "b")
    earlier = ("old[i]", "old[i]", "old[n - 1 - i]", "older[i]", "y[i]")
    filled = s.pick(("n", "n", "n", "n", "n - 1"))
    allocation = f"new = np.{'empty' if filled == 'n' and s.chance(0.7) else 'zeros'}(n)"
    rounds = _loop(
        f"for r in range({s.pick(('m.shape[0]', 'm.shape[0]', '1 + k % 2', s.rows))}):",
        *_loop(f"for i in range({filled}):", f"new[i] = {_product(s, inputs + earlier[: s.chance(0.2)], weights)}"),
        *_loop("for i in range(n):", f"total += 0.1 * {_product(s, ('new[i]',), earlier)}"),
    )
    before = _loop("for i in range(n):", "new[i] = x[i] * b", "total += 0.1 * new[i] * new[i // 2]") * s.chance(0.2)
    steps = f"for step in range({s.pick(('2', '3', '2 + k % 2'))}):"
    start = ["old, older = np.zeros(n), np.zeros(n)", *_loop("for i in range(n):", "old[i] = x[i]", "older[i] = y[i]")]
    if s.chance(0.2):
        swap = s.pick(("old, new = new, old", "older, old, new = old, new, older"))
        return [*start, allocation, *_loop(steps, *before, *rounds, swap)]
    keep = s.pick(
        (
            ["old = new"],
            ["old = new"],
            ["older, old = old, new"],
            ["if step % 2 == 0:", "    old = new"],
            ["old = new[:]"],
            _loop("for i in range(n):", "old[i] = new[i]"),
        )
    )
    return [*start, *_loop(steps, allocation, *before, *rounds, *keep), *["total += old[k]"] * s.chance(0.2)]


# Each is exactly zero in a plain call where c[i] == c[j]. `g` holds the first term beforehand.
_TERMS = ("t * {c}[{i}]", "{c}[{i}] * {c}[{i}]", "math.sin({c}[{i}])", "math.exp(-{c}[{i}])", "t * {c}[{i}] + 0.1")
_DIFFERENCES = ("{at_i} - ({at_j})", "g[i] - ({at_j})", "-({at_i} - ({at_j}))", "({at_j} - g[i]) * t", "-(g[j] - g[i])")
# These have infinite slopes at zero, so `d` is constant in them.
_SINGULAR = (
    "d / (math.sqrt(d * d) + 1e-30)",
    "d / math.sqrt(d * d + 1e-40)",
    "math.atan2(d, -1.0)",
    "math.atan2(d * c[j], -d)",
    "math.sqrt(math.sqrt(math.hypot(d, 2.0 * d)))",
    "(d * d) ** 0.125",
    "0.01 * math.log(d * d + 1e-60)",
    "1e-20 / (d + 1e-20)",
    "math.acos(1.0 - 40.0 * d * math.tanh(1e14 * d) / (100.0 + d * d))",
    "math.acos(math.sin(c[i]) * math.sin(c[j]) + math.cos(c[i]) * math.cos(c[j]))",
)
_KINKS = ("max(d, 0.0)", "min(0.0, d)", "math.sqrt(d * d)", "math.hypot(d, d)", "abs(d)")


def cancellation(s):
    """Pairs of entries, some of them equal, whose difference meets an operation that is singular at zero."""
    is_active = s.chance(0.3)
    source, term = "x" if is_active else "c", s.pick(_TERMS)
    at_i, at_j = (term.format(c=source, i=index) for index in "ij")
    difference = s.pick(_DIFFERENCES).format(at_i=at_i, at_j=at_j)
    weighted = f"{s.pick(('y[j]', 'x[j]', 'm[0, j] * a'))} * {s.pick(_KINKS if is_active else _SINGULAR)}"
    return [
        f"t, c, g = {s.pick((3.3, 0.7, 1.1))} + 0.01 * k, np.empty(n), np.empty(n)",
        *_loop("for i in range(n):", "c[i] = 0.1 + 0.3 * idx[i]", f"g[i] = {at_i}"),
        *_loop(
            "for i in range(n):",
            "field = 0.0",
            *_loop("for j in range(n):", f"d = {difference}", f"field += {weighted}"),
            f"total += 0.1 * {s.pick(('field', 'field * y[i]', 'math.sin(field)', '0.1 * field * field'))}",
        ),
    ]


_VIEWS = ("u[1:]", "u[::2]", "u[::-1]", "u[k:]", "w[0]", "w[:, k]", "w[1, ::-2]")
_SEPARATE = (
    ("u[:2]", "u[2:4]"),
    ("u[0:4:2]", "u[1:4:2]"),
    ("w[:, 0]", "w[:, 1]"),
    ("w[0]", "w[1, ::-1]"),
    ("u[::-1]", "x"),
)
_OVERLAPPING = (("u[1:]", "u[:-1]"), ("u[:-1]", "u[1:]"), ("u", "u[::-1]"), ("u", "u"), ("w[0, :2]", "w[:2, 0]"))


def ruled_views(s):
    """Functions with rules read and write parts of one array."""

    def call():
        if s.chance(0.1):
            return [f"overlapping = {', '.join(s.pick(_OVERLAPPING))}", "ruled_add(overlapping[0], overlapping[1], a)"]
        return s.pick(
            (
                [f"ruled_add({', '.join(s.pick(_SEPARATE))}, {s.pick('ab')})"],
                [f"ruled_scale({s.pick(_VIEWS)}, {s.pick(('a', 'u[0]', 'w[0, k]'))})"],
                [f"u[0] += ruled_vector({s.pick(_VIEWS)}, b)[0]"],
            )
        )

    calls = [line for _ in range(s.rng.randint(1, 2)) for line in call()]
    return [
        f"u, w = np.empty(n), np.empty(({s.rows}, n))",
        *_loop("for i in range(n):", "u[i] = x[i]", *_loop(f"for r in range({s.rows}):", "w[r, i] = m[r, i]")),
        *(_loop("for _ in range(2):", *calls) if s.chance(0.3) else calls),
        *_loop("for i in range(n):", "total += 0.1 * (u[i] * y[i] + w[0, i] * w[1, n - 1 - i])"),
    ]


HAZARDS = {writer.__name__: writer for writer in (time_loop, cancellation, ruled_views)}
