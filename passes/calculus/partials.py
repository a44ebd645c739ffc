"""The table of derivatives, for every mode, precision and target.

A formula must not overflow, underflow or cancel where the slope does not. Nor must its own derivative, which a second
derivative takes. A slope that can be out of range while its product with a derivative is not is a `Product` or `Ratio`.
"""

import math
import re
from collections.abc import Callable

from ..ir.operations import FLOAT_ARITHMETIC
from ..ir.ops import Op
from ..ir.types import F64
from ..ir.values import const
from .formula import Gated, Product, Ratio, Term, call, constant_like, polynomial, where

Partial = Callable[..., Term | Product | Ratio | Gated | float] | None

STRONG_PRODUCT = "strongproduct"
"""A product that is zero if either factor is, even if the other is infinite or NaN."""
STRONG_RATIO = "strongratio"
"""`x * y / z` with the same strong zeros, and in an order that stays in range if the result does."""
_ERF_SCALE = 2 / math.sqrt(math.pi)

# One partial derivative per operand, from the result `r` and the operands. None stands for zero.
PARTIALS: dict[str, tuple[Partial, ...]] = {
    "fadd": (lambda r, x, y: 1, lambda r, x, y: 1),
    "fsub": (lambda r, x, y: 1, lambda r, x, y: -1),
    "fneg": (lambda r, x: -1,),
    "fmul": (lambda r, x, y: y, lambda r, x, y: x),
    "fdiv": (lambda r, x, y: Ratio(1, y), lambda r, x, y: Product(-r, r) if x.known == 1 else Ratio(-r, y)),
    "frem": (lambda r, x, y: 1, lambda r, x, y: call("rint", (r - x) / y)),
    "fma": (lambda r, x, y, z: y, lambda r, x, y, z: x, lambda r, x, y, z: 1),
    "sqrt": (lambda r, x: Ratio(0.5, r, is_in_range=True),),
    "cbrt": (lambda r, x: Ratio(1 / 3, r * r, is_in_range=True),),
    "hypot": (lambda r, x, y: _direction(x, y), lambda r, x, y: _direction(y, x)),
    "pow": (
        lambda r, x, y: _along_base(r, x, y),
        lambda r, x, y: Gated(r.differs(0), r * call("log", x), is_smooth=True),
    ),
    "ldexp": (lambda r, x, n: _power_of_two(x, n), None),
    "exp": (lambda r, x: r,),
    "exp2": (lambda r, x: r * math.log(2),),
    "exp10": (lambda r, x: r * math.log(10),),
    "expm1": (lambda r, x: call("exp", x),),
    "log": (lambda r, x: Ratio(1, x),),
    "log2": (lambda r, x: Ratio(1 / math.log(2), x),),
    "log10": (lambda r, x: Ratio(1 / math.log(10), x),),
    "log1p": (lambda r, x: Ratio(1, 1 + x, is_in_range=True),),
    "sin": (lambda r, x: call("cos", x),),
    "cos": (lambda r, x: -call("sin", x),),
    "tan": (lambda r, x: 1 + r * r,),
    "asin": (lambda r, x: 1 / call("sqrt", _one_less_square(x)),),
    "acos": (lambda r, x: -1 / call("sqrt", _one_less_square(x)),),
    "atan": (lambda r, x: _over_one_plus_square(x),),
    "atan2": (lambda r, y, x: _over_squared_radius(x, y), lambda r, y, x: _over_squared_radius(-y, x)),
    "sinh": (lambda r, x: call("cosh", x),),
    "cosh": (lambda r, x: call("sinh", x),),
    "tanh": (lambda r, x: call("sech2", x, r),),
    "asinh": (lambda r, x: Ratio(1, call("hypot", x, 1), is_in_range=True),),
    "acosh": (lambda r, x: Ratio(1, call("sqrt", x - 1) * call("sqrt", x + 1), is_in_range=True),),
    "atanh": (lambda r, x: 1 / _one_less_square(x),),
    "erf": (lambda r, x: _ERF_SCALE * call("exp", -x * x),),
    "erfc": (lambda r, x: -_ERF_SCALE * call("exp", -x * x),),
    "tgamma": (lambda r, x: Product(r, digamma(x)),),
    "lgamma": (lambda r, x: digamma(x),),
    "fabs": (lambda r, x: Gated(x.differs(0), _sign(x)),),
    "copysign": (lambda r, x, y: Gated(x.differs(0), _sign(x) * _sign(y)), None),
    "nextafter": (lambda r, x, y: 1, None),
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "roundeven", "rint", "nearbyint"), (None,)),
    **dict.fromkeys(
        ("minnum", "maxnum", "minimum", "maximum"),
        (lambda r, x, y: _share(r, x, y), lambda r, x, y: _share(r, y, x)),
    ),
    # These occur only in slopes. The outermost derivative spells them out, in `ad/expand.py`.
    STRONG_PRODUCT: (lambda r, x, y: y, lambda r, x, y: x),
    STRONG_RATIO: (lambda r, x, y, z: Ratio(y, z), lambda r, x, y, z: Ratio(x, z), lambda r, x, y, z: Ratio(-r, z)),
    "sech2": (lambda r, x, tanh: -2 * r * tanh, None),
    "direction": (  # x / hypot(x, y)
        lambda r, x, y: call("direction", y, x) / call("hypot", x, y) * call("direction", y, x),
        lambda r, x, y: call("direction", y, x) / call("hypot", x, y) * -r,
    ),
    # The functions below return their first operand, and exist only to say what its derivative is.
    "stop": (None,),
    "proxy": (None, lambda r, value, surrogate: 1),
    "zeronorm": (None, lambda r, _, squares: 0),  # the root of a sum of squares, where that is zero
    "settled": (None, None),  # (size, allowance): an outer derivative has to check that it stays within that too
    "gauge": (lambda r, result: 1,),  # `decisions.gauges` replaces it
    "extremum": (None, lambda r, _, x, y: _share(r, x, y), lambda r, _, x, y: _share(r, y, x)),
    "inversepower": (None, lambda r, _, x, n: Product(r * n, 1 / x), None),  # x**n, for a whole n < 0
}

FIRST_OPERAND = frozenset({"stop", "proxy", "zeronorm", "settled", "gauge", "extremum", "inversepower"})
SYNTHETIC = FIRST_OPERAND | {STRONG_PRODUCT, STRONG_RATIO, "sech2", "direction"}
_ALIASES = {"gamma": "tgamma", "fmuladd": "fma", "fmod": "frem", "fmin": "minnum", "fmax": "maxnum"}
_SYMBOL = re.compile(r"(llvm\.|numba_|__nv_(?:fast_)?|irad\.|_(?=hypot))?([a-z0-9]+)(?:\.[fi]\d+)*")
# Names that have their meaning here only after a prefix. The C library's `gamma`, for one, is `lgamma`.
_OWNERS = {
    "gamma": ("numba_",),
    **dict.fromkeys(("minnum", "maxnum", "minimum", "maximum", "fmuladd"), ("llvm.", "irad.")),
    **dict.fromkeys(SYNTHETIC, ("irad.",)),
}


def function_of(symbol: str) -> str | None:
    """The entry for a symbol such as `tanh`, `tanhf`, `llvm.tanh.f64` or `__nv_tanh`."""
    if not (match := _SYMBOL.fullmatch(symbol)):
        return None
    prefix, stem = match.groups()
    for name in (stem, stem.removesuffix("f")):
        if name in _ALIASES or (name in PARTIALS and name not in FLOAT_ARITHMETIC):
            return _ALIASES.get(name, name) if prefix in _OWNERS.get(name, (prefix,)) else None
    return None


def partials_of(op: Op) -> tuple[Partial, ...] | None:
    if op.results and op.result.type.is_float:
        return PARTIALS.get(op.function if op.opcode == "math" else op.opcode)
    return None


def _sign(x: Term) -> Term:
    return call("copysign", 1, x)


def _over_squared_radius(x: Term, y: Term) -> Gated:
    radius = call("hypot", x, y)  # x*x + y*y would overflow and underflow much sooner
    return Gated(radius.differs(0), Ratio(x / radius, radius))


def _direction(x: Term, y: Term) -> Gated:
    """`x / hypot(x, y)`. Where that underflows, the radius is `abs(y)`."""
    share = call("direction", x, y)
    underflows = where(x.differs(0), abs(share).is_before(x.tiny), 0)
    slope = Product(where(underflows, x, share), 1 / where(underflows, abs(y), 1))
    return Gated((abs(x) + abs(y)).differs(0), slope)


def _along_base(r: Term, x: Term, y: Term) -> Term | Ratio | Gated:
    """Of x**y and x**(y - 1), the one whose exponent is nearer to 0 is the last to leave the range."""
    if y.known is not None and y.known < 0:
        return Ratio(y * r, x)
    if y.known is not None and y.known >= 0.5:
        return y * call("pow", x, y - 1)
    divides = where(y.is_before(0.5), where(x.differs(0), abs(x).is_before(math.inf), 0), 0)
    slope = Ratio(y * call("pow", x, where(divides, y, y - 1)), where(divides, x, 1))
    return Gated(y.differs(0), slope, is_smooth=True)


def _power_of_two(x: Term, n: Term) -> Product:
    builder = n.builder
    one = constant_like(x, 1)
    half = builder.value("ashr", [n.value, const(n.value.type, 1)])
    return Product(*(call("ldexp", one, Term(part, builder)) for part in (half, builder.sub(n.value, half))))


def _one_less_square(x: Term) -> Term:
    """The slope of the second form cancels near 0, as the first form itself does near 1."""
    return where(abs(x).is_before(0.5), 1 - x * x, (1 - x) * (1 + x))


def _over_one_plus_square(x: Term) -> Product:
    is_near = abs(x).is_before(1e9)
    inverse = 1 / where(is_near, 1 + x * x, x)
    return Product(inverse, where(is_near, constant_like(x, 1), inverse))


def _share(result: Term, mine: Term, other: Term) -> Gated:
    """A maximum or minimum follows the operand that it returned, and splits a tie."""
    returned = where(result.differs(result), mine.differs(mine), mine.equals(result))
    return Gated(returned, where(mine.equals(other), constant_like(mine, 0.5), 1))


def digamma(x: Term) -> Term:
    """By reflection to x >= 1/2, ten steps of the recurrence, and Stirling's series; without branches."""
    builder = x.builder
    type = x.value.type
    x = Term(builder.resize(x.value, F64), builder)
    reflected = x < 0.5
    positive = where(reflected, 1 - x, x)
    far = positive + 10
    square = 1 / (far * far)
    series = polynomial(square, (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12))
    total = call("log", far) - 0.5 / far - square * series
    for step in reversed(range(10)):
        total = total - 1 / (positive + step)
    total = where(reflected, total - math.pi / call("tan", math.pi * (x - call("rint", x))), total)
    return Term(builder.resize(total.value, type), builder)
