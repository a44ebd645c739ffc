"""How large a program may be. Past these, compiling would take many minutes and gigabytes, or overflow the stack."""

from ..errors import Refusal
from ..ir.ops import Region

MOST_LINES = 3_000_000
DEEPEST = 2_000
_ADVICE = "Differentiate its parts one by one with vjp, or give the largest a rule with @irad.defvjp."


def require_size(lines: int) -> None:
    if lines > MOST_LINES:
        raise Refusal(
            f"this function comes to {lines:,} lines of LLVM IR, and the limit is {MOST_LINES:,}", _ADVICE, None
        )


def too_deep() -> Refusal:
    problem = f"the branches and loops of this function are nested more than {DEEPEST:,} deep"
    return Refusal(problem, "Each `elif` and early return adds a level. Use a loop or a table in place of some.", None)


def require_depth(body: Region) -> None:
    regions = [body]
    for _ in range(DEEPEST + 1):
        regions = [inner for region in regions for op in region.ops for inner in op.regions]
        if not regions:
            return
    raise too_deep()
