"""Print measurements as a table."""

from statistics import geometric_mean

from .measure import Measurement

COLUMNS = ("function ms", "irad ms", "ratio", "with value", "numba compile s", "irad compile s", "tape MB")


class Table:
    """Prints each row as it arrives, since a whole run takes a minute or so."""

    def __init__(self, names: list[str], variants: list[str]) -> None:
        self.variants = variants
        self.rows: list[Measurement] = []
        headings = [*COLUMNS, *(f"{variant} ms" for variant in variants)]
        self.name_width = max(map(len, ["workload", *names]))
        self.widths = [max(len(heading), 6) + 2 for heading in headings]
        self._print("workload", headings)

    def add(self, name: str, row: Measurement) -> None:
        self.rows.append(row)
        function, ours = row.seconds["function"], row.seconds["irad"]
        numbers = (
            1e3 * function,
            1e3 * ours,
            ours / function,
            row.seconds["with value"] / function,
            row.function_compile,
            row.irad_compile,
        )
        cells = [f"{number:.2f}" for number in (*numbers, row.tape_bytes / 1e6)]
        cells += [f"{1e3 * row.seconds[v]:.2f}" if v in row.seconds else "-" for v in self.variants]
        self._print(name, cells)

    def summarise(self) -> None:
        rivals = {tool: [tool] for tool in ("function", *self.variants)} | {"best peer": self.variants}
        print()
        for label, tools in rivals.items():
            times = [(row.seconds["irad"], [row.seconds[t] for t in tools if t in row.seconds]) for row in self.rows]
            _summary(f"irad / {label}", [ours / min(theirs) for ours, theirs in times if theirs])
        _summary("irad / numba compile", [row.irad_compile / row.function_compile for row in self.rows])

    def _print(self, name: str, cells: list[str]) -> None:
        aligned = (cell.rjust(width) for cell, width in zip(cells, self.widths, strict=True))
        print(name.ljust(self.name_width) + "".join(aligned), flush=True)


def _summary(label: str, ratios: list[float]) -> None:
    if ratios:
        print(f"{label:21} geometric mean {geometric_mean(ratios):5.2f}, worst {max(ratios):5.2f} of {len(ratios)}")
