"""The metadata that tells LLVM how likely a branch is, and how to vectorise a loop."""

from ..ir.ops import Op

UNLIKELY = ", !prof !0"
IN_INDEPENDENT_LOOP = ", !llvm.access.group !1"
_FIRST_LOOP = 1 << 24  # beyond the nodes of the alias classes


class Hints:
    def __init__(self) -> None:
        self._loops: dict[tuple[str, ...], int] = {}

    def of_loop(self, loop: Op) -> str:
        """What follows the branch at its end."""
        if not (properties := _properties(loop)):
            return ""
        return f", !llvm.loop !{self._loops.setdefault(properties, _FIRST_LOOP + len(self._loops))}"

    def metadata(self) -> list[str]:
        lines = ['!0 = !{!"branch_weights", i32 1, i32 100000}', "!1 = distinct !{}"]
        for properties, number in self._loops.items():
            nodes = "".join(f", !{{{each}}}" for each in properties)
            lines.append(f"!{number} = distinct !{{!{number}{nodes}}}")
        return lines


def _properties(loop: Op) -> tuple[str, ...]:
    if loop.is_cold:
        return '!"llvm.loop.isvectorized", i32 1', '!"llvm.loop.unroll.disable"'
    wanted = {
        f'!"llvm.loop.vectorize.width", i32 {loop.vector_lanes}': loop.vector_lanes,
        '!"llvm.loop.vectorize.predicate.enable", i1 true': loop.is_masked,
        '!"llvm.loop.interleave.count", i32 2': loop.is_interleaved or loop.vector_lanes,
        '!"llvm.loop.parallel_accesses", !1': loop.is_independent,
    }
    return tuple(each for each, is_wanted in wanted.items() if is_wanted)
