"""Vector forms of `exp`, `expm1`, `log`, `sin`, `cos`, `tanh` and `pow`, within 4 ulp, in portable IR.

LLVM's vectoriser calls them in place of the scalar functions, where a call's flags allow. Each computes in double
precision. If any lane lies outside the range that its formula covers, all lanes go to the C library.
"""

import math
from collections.abc import Callable
from fractions import Fraction

from ...calculus.formula import Term, constant_like, polynomial, where
from ...calculus.partials import PARTIALS
from ...ir.builder import Builder
from ...ir.ops import Block, Graph, Op, Var
from ...ir.types import BOOL, F64, I32, I64, Type, integer, vector
from ...ir.values import Value, const, undef

_ROUNDER = 1.5 * 2**52  # adding it rounds to an integer, which is then the low bits of the sum
_PI = Fraction(314159265358979323846264338327950288419716939937510582097494, 10**59)
_LN2 = Fraction(693147180559945309417232121458176568075500134360255254120680, 10**60)


def _pieces(number: Fraction, count: int) -> list[float]:
    """Floats that sum to `number`. All but the last have 31 bits, so their small multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        mantissa, exponent = math.frexp(number)
        pieces.append(math.ldexp(round(mantissa * 2**31), exponent - 31))
        number -= Fraction(pieces[-1])
    return [*pieces, float(number)]


class _Bits:
    """The integer view of doubles."""

    def __init__(self, value: Value, builder: Builder) -> None:
        self.value, self.builder = value, builder

    @classmethod
    def of(cls, x: Term) -> "_Bits":
        return cls(x.builder.value("bitcast", [x.value], vector(I64, x.value.type.count)), x.builder)

    def apply(self, opcode: str, other: "_Bits | int") -> "_Bits":
        operand = other.value if isinstance(other, _Bits) else const(self.value.type, other)
        return _Bits(self.builder.value(opcode, [self.value, operand]), self.builder)

    def as_float(self) -> Term:
        return Term(self.builder.value("bitcast", [self.value], vector(F64, self.value.type.count)), self.builder)


def _magnitude(x: Term) -> Term:
    return _Bits.of(x).apply("and", 2**63 - 1).as_float()


def _reduce(x: Term, multiple: Term, pieces: list[float]) -> Term:
    for piece in pieces:
        x = x - multiple * piece
    return x


def _split_polynomial(x: Term, coefficients: list[float]) -> Term:
    """As two interleaved halves, which the processor overlaps."""
    square = x * x
    return polynomial(square, tuple(coefficients[::2])) + x * polynomial(square, tuple(coefficients[1::2]))


def _exponential_parts(x: Term, rest: Term | None = None) -> tuple[Term, Term]:
    """`k + _ROUNDER` and `m`, such that `exp(x + rest) = 2**k * (1 + m)`, for a tiny `rest`."""
    shifted = x * float(1 / _LN2) + _ROUNDER
    r = _reduce(x, shifted - _ROUNDER, _pieces(_LN2, 2))
    r = r if rest is None else r + rest
    return shifted, r + r * r * _split_polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])


def _power_of_two(shifted: Term) -> Term:
    return _Bits.of(shifted).apply("add", 1023).apply("shl", 52).as_float()


def _exp(x: Term) -> tuple[Term, Term | None]:
    x = where(x.compare("olt", -746), constant_like(x, -746), x)
    x = where(x.compare("ogt", 710), constant_like(x, 710), x)
    shifted, m = _exponential_parts(x)
    half = x * float(0.5 / _LN2) + _ROUNDER  # in two steps, to reach subnormals and infinity
    return (1 + m) * _power_of_two(half) * _power_of_two(shifted - (half - _ROUNDER)), None


def _expm1(x: Term) -> tuple[Term, Term | None]:
    clipped = where(x < -40, constant_like(x, -40), x)
    shifted, m = _exponential_parts(where(clipped.compare("ogt", 710), constant_like(x, 710), clipped))
    half = _Bits.of(shifted).apply("add", 1022).apply("shl", 52).as_float()  # 2**k may overflow before the result
    return where(_magnitude(x) < 2.0**-60, x, 2 * (half * m + (half - 0.5))), None


def _tanh(x: Term) -> tuple[Term, Term | None]:
    size = _magnitude(x)
    shifted, m = _exponential_parts(2 * where(size.compare("ogt", 20), constant_like(x, 20), size))
    scale = _power_of_two(shifted)
    grown = scale * m + (scale - 1)
    return _Bits.of(grown / (grown + 2)).apply("or", _Bits.of(x).apply("and", 2**63)).as_float(), None


def _logarithm_parts(x: Term) -> tuple[Term, Term, Term, Term]:
    """`k`, `f`, `s` and `t`, such that `x = 2**k * (1 + f)` and `log(1 + f) = s * (2 + t)`."""
    low = 0x3FE6A09E667F3BCD  # the square root of a half
    moved = _Bits.of(x).apply("add", (1023 << 52) - low)
    exponent = moved.apply("lshr", 52).apply("or", 0x433 << 52).as_float() - (2**52 + 1023)
    f = moved.apply("and", 2**52 - 1).apply("add", low).as_float() - 1
    s = f / (f + 2)
    z = s * s
    return exponent, f, s, z * _split_polynomial(z, [2 / n for n in range(3, 25, 2)])


def _is_normal_and_positive(x: Term) -> Term:
    return where(x.compare("oge", 2.0**-1022), x < math.inf, 0)


def _log(x: Term) -> tuple[Term, Term | None]:
    (exponent, f, s, series), (high, rest) = _logarithm_parts(x), _pieces(_LN2, 2)
    return exponent * high + (f - (s * (f - series) - exponent * rest)), _is_normal_and_positive(x)


def _head(x: Term) -> Term:
    """The leading 26 bits. The product of two such is exact."""
    return _Bits.of(x).apply("and", -(2**27)).as_float()


def _pow(x: Term, y: Term) -> tuple[Term, Term | None]:
    """The logarithm, as a head and a tail, has six more bits than a double. The exponential uses them up at 64."""
    (exponent, f, s, series), (high, rest) = _logarithm_parts(x), _pieces(_LN2, 2)
    s_head, divisor = _head(s), _head(f + 2)
    s_tail = (f - s_head * divisor - s_head * (f - (divisor - 2))) * (0.5 - 0.5 * s)  # which is 1 / (f + 2)
    large = exponent * high + 2 * s_head
    small = (2 * s_head - (large - exponent * high)) + exponent * rest + 2 * s_tail + s * series
    head = _head(large + small)
    leading = _head(y) * head
    shifted, m = _exponential_parts(leading, (y - _head(y)) * head + y * (large - head + small))
    return (1 + m) * _power_of_two(shifted), where(_is_normal_and_positive(x), _magnitude(leading) < 64, 0)


def _sine(x: Term, phase: float) -> tuple[Term, Term | None]:
    """`sin(x + phase * pi)`."""
    shifted = x * float(1 / _PI) + phase + _ROUNDER
    r = _reduce(x, shifted - _ROUNDER - phase, _pieces(_PI, 4))
    z = r * r
    series = _split_polynomial(z, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11)])
    value = _Bits.of(r + r * z * series).apply("xor", _Bits.of(shifted).apply("shl", 63)).as_float()
    return value if phase else where(x.equals(0), x, value), _magnitude(x) < 2.0**20


FORMULAS: dict[str, Callable[..., tuple[Term, Term | None]]] = {
    "pow": _pow,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "tanh": _tanh,
    "sin": lambda x: _sine(x, 0.0),
    "cos": lambda x: _sine(x, 0.5),
}
"""Each gives its value, and where that is valid if not everywhere."""


def vector_function(name: str, function: str, scalar_symbol: str, type: Type, lanes: int, is_masked: bool) -> Graph:
    """A masked form takes, last, which lanes count. Even an unmasked one may be given poison in lanes that do not."""
    params = [Var(vector(type, lanes)) for _ in PARTIALS[function]]
    masks = [Var(vector(BOOL, lanes))] if is_masked else []
    entry, usual, unusual = Block(), Block(), Block()
    builder = Builder(entry.ops)
    operands = [builder.value("freeze", [x]) for x in params]
    for mask in masks:
        operands = [builder.value("select", [mask, x, const(x.type, 1.0)], x.type) for x in operands]
    value, valid = FORMULAS[function](*(Term(builder.resize(x, vector(F64, lanes)), builder) for x in operands))
    result = builder.resize(value.value, params[0].type)
    graph = Graph(name, result.type, params + masks, [entry], "internal", "alwaysinline nounwind")
    if valid is None:
        builder.op("ret", [result])
        return graph
    everywhere = builder.compare("eq", builder.value("bitcast", [valid.value], integer(lanes)), -1)
    builder.op("br", [everywhere], targets=[usual, unusual])
    usual.ops.append(Op("ret", [result]))
    builder.ops = unusual.ops
    gathered: Value = undef(result.type)
    for lane in (const(I32, n) for n in range(lanes)):
        part = builder.call(
            scalar_symbol, [builder.value("extractelement", [x, lane], type) for x in operands], type
        ).result
        gathered = builder.value("insertelement", [gathered, part, lane])
    builder.op("ret", [gathered])
    graph.blocks += [usual, unusual]
    return graph
