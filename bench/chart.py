"""Draws each tool's gradient time as a multiple of the Numba function's."""

import matplotlib.pyplot as plt
import numpy as np

from .measure import Measurement

TOOLS = {
    "irad, grad": ("irad",),
    "irad, value_and_grad": ("with value",),
    "Enzyme": ("enzyme",),
    "Enzyme, fast math": ("enzyme-fast",),
    "JAX": ("jax", "jax-remat"),
}
COLOURS = ("#d9480f", "#f5a46c", "#1c4f82", "#74a9d8", "#9aa0a6")
TALLEST = 6


def draw(rows: dict[str, Measurement], path: str) -> None:
    times = {name: row.seconds for name, row in rows.items() if "enzyme" in row.seconds and "jax" in row.seconds}
    figure, axes = plt.subplots(figsize=(9.5, 3.2), layout="constrained")
    for place, ((label, variants), colour) in enumerate(zip(TOOLS.items(), COLOURS, strict=True)):
        ratios = [min(each[v] for v in variants if v in each) / each["function"] for each in times.values()]
        bars = axes.bar(
            np.arange(len(times)) + 0.18 * (place - 2), np.minimum(ratios, TALLEST), 0.17, color=colour, label=label
        )
        axes.bar_label(bars, [f"{ratio:.1f}" if ratio < TALLEST else f"{ratio:.0f}↑" for ratio in ratios], fontsize=7)
    axes.set_xticks(range(len(times)), list(times))
    axes.set(ylabel="gradient time / function time", ylim=(0, 1.08 * TALLEST))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(TOOLS), frameon=False)
    figure.savefig(path, dpi=110)
