"""Draws the picture of docs/benchmarks.md."""

from __future__ import annotations

import importlib
from pathlib import Path

from benchmarks import report
from benchmarks.report import Table


def _dot_plot(
    rows: dict[str, dict[str, float]], label: str, title: str, path: Path
) -> None:
    """Draws a line for each row, with a marker for each of its ratios."""
    pyplot = importlib.import_module("matplotlib.pyplot")
    figure, axes = pyplot.subplots(figsize=(8, 1.4 + 0.27 * len(rows)), layout="tight")
    names = dict.fromkeys(name for row in rows.values() for name in row)
    for name, marker in zip(names, "osD^vx", strict=False):
        points = [(row[name], i) for i, row in enumerate(rows.values()) if name in row]
        axes.scatter(*zip(*points, strict=True), 28, marker=marker, label=name)
    axes.axvline(1, color="gray", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set(xlabel=f"{label} (left of the line, we are faster)", title=title)
    axes.xaxis.set_major_formatter("{x:.2g}")
    axes.set_yticks(range(len(rows)), list(rows), fontsize=8)
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="lower left", fontsize=7, ncols=3)
    figure.savefig(path, dpi=110)


def _norm(table: Table) -> dict[str, dict[str, float]]:
    peers = ("floor", "stock jit", "stock eager", "jax", "torch")
    return {
        case: {p: row[report.OURS].seconds / row[p].seconds for p in peers if p in row}
        for case, row in table.items()
    }


def draw(tables: dict[str, Table], title: str, folder: Path) -> None:
    """Draws the picture of the group `norm`, if that was run."""
    if "norm" in tables:
        rows = _norm(tables["norm"])
        _dot_plot(rows, "our time under jit / theirs", title, folder / "norm.png")
