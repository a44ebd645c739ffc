"""Tells LLVM which accesses cannot overlap, by giving each class of memory a type-based alias tag of its own."""

from ..ir.memory import Access, Memory, Origin, Space
from ..ir.ops import Op

_FIRST_NODE = 10


class AliasClasses:
    def __init__(self, ops: list[Op]) -> None:
        self._parents: dict[tuple[Memory, Space], tuple[Memory, Space]] = {}
        self._numbers: dict[tuple[Memory, Space], int] = {}
        for access in {op.access for op in ops if op.access}:
            roots = [self._find((memory, access.space)) for memory in access.memories]
            self._parents.update({root: roots[0] for root in roots if root != roots[0]})

    def _find(self, key: tuple[Memory, Space]) -> tuple[Memory, Space]:
        while key in self._parents:
            key = self._parents[key]
        return key

    def tag(self, access: Access | None) -> str:
        if access is None or not access.memories or access.includes(Origin.FOREIGN):
            return ""
        root = self._find((next(iter(access.memories)), access.space))
        return f", !tbaa !{self._numbers.setdefault(root, _FIRST_NODE + 2 * len(self._numbers) + 2)}"

    def metadata(self) -> list[str]:
        lines = [f'!{_FIRST_NODE} = !{{!"irad"}}']
        for number in self._numbers.values():
            lines.append(f"!{number} = !{{!{number + 1}, !{number + 1}, i64 0}}")
            lines.append(f'!{number + 1} = !{{!"class {number}", !{_FIRST_NODE}, i64 0}}')
        return lines
