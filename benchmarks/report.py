"""Formats results as Markdown tables. Every ratio is our time over another's."""

from __future__ import annotations

import dataclasses
import statistics

from benchmarks.measure import Result

Table = dict[str, dict[str, Result]]
"""Results by case, then by contender."""
OURS = "ours jit"
MODES = ("eager", "graph", "jit")
LOSS = 1.15
"""A case that takes more than this times stock's time is timed again, and listed."""


def number(value: float) -> str:
    return f"{value:.3g}" if value < 1000 or value > 1e5 else f"{value:.0f}"


def _cell(result: Result | None) -> str:
    if result is None:
        return ""
    time = number(result.seconds * 1e3)
    return time if result.ulp is None else f"{time} ({number(round(result.ulp, 1))})"


def details(case: str, results: dict[str, Result]) -> str:
    """Everything measured, one line a contender."""
    lines = [case]
    for name, r in results.items():
        share = r.seconds / results["floor"].seconds if "floor" in results else None
        lines.append(
            f"  {name:12}{r.seconds * 1e3:10.3f} ms"
            + ("" if share is None else f"{share:7.2f} x floor")
            + f"{r.peak_bytes / 2**20:8.1f} MB peak{r.first_call_extra:7.2f} s compile"
            + ("" if r.ulp is None else f"{r.ulp:10.3g} ulp")
        )
    return "\n".join(lines)


def mean_ratios(table: Table) -> dict[str, float]:
    """The geometric mean of our time under jit over each contender's."""
    names = dict.fromkeys(name for row in table.values() for name in row)
    return {
        name: statistics.geometric_mean(
            row[OURS].seconds / row[name].seconds
            for row in table.values()
            if name in row and OURS in row
        )
        for name in names
        if name != OURS and any(name in row and OURS in row for row in table.values())
    }


def less_empty_calls(
    results: dict[str, Result], empty: dict[str, Result]
) -> dict[str, Result]:
    """No time falls under a tenth of the empty call's, which is its noise."""
    return {
        name: dataclasses.replace(
            r, seconds=max(r.seconds - least.seconds, least.seconds / 10)
        )
        for name, r in results.items()
        for least in [empty[name.removeprefix("widened ")]]
    }


def _summary(ratios: dict[str, float]) -> str:
    worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:3]
    listed = "; ".join(f"{ratios[name]:.2f} for {name}" for name in worst)
    mean = statistics.geometric_mean(ratios.values())
    return f"{mean:.2f} in the geometric mean. The worst: {listed}."


def _over_stock(table: Table) -> dict[str, float]:
    """A "widened" stock stands in for one whose answer was wrong."""
    return {
        f"{case}, {stock.removesuffix(f'stock {mode}')}{mode}": (
            row[f"ours {mode}"].seconds / row[stock].seconds
        )
        for case, row in table.items()
        for mode in MODES
        for stock in (f"stock {mode}", f"widened stock {mode}")
        if stock in row and f"ours {mode}" in row
    }


def losses(table: Table) -> dict[str, float]:
    """The ratios to stock that are over the target, the worst first."""
    ratios = sorted(_over_stock(table).items(), key=lambda item: -item[1])
    return {case: ratio for case, ratio in ratios if ratio > LOSS}


def by_mode(table: Table) -> dict[str, float]:
    """For each mode, the geometric mean of our time over stock's."""
    ratios = _over_stock(table)
    return {
        mode: statistics.geometric_mean(each)
        for mode in MODES
        if (each := [r for name, r in ratios.items() if name.endswith(mode)])
    }


def against_stock(table: Table) -> str:
    """Our time over stock's in the same mode."""
    modes = ", ".join(f"{mode} {mean:.2f}" for mode, mean in by_mode(table).items())
    return f"Ours over stock's: {modes}; together {_summary(_over_stock(table))}"


def peak_memory(group: str, table: Table) -> str:
    """A table of the megabytes that one call adds."""
    names = list(next(iter(table.values())))
    lines = [[f"{group}, peak MB", *names], ["---"] * (len(names) + 1)]
    for case, row in table.items():
        lines.append([case, *(f"{row[name].peak_bytes / 2**20:.0f}" for name in names)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def against_floor(tables: dict[str, Table]) -> str | None:
    """Our time over the floor's, for the four functions that have every layout."""
    ratios = {
        f"{case}, {mode}": row[f"ours {mode}"].seconds / row["floor"].seconds
        for group in ("norm", "layouts", "dtypes")
        for case, row in tables.get(group, {}).items()
        for mode in ("jit", "eager")
    }
    if not ratios:
        return None
    over = sum(ratio > 1.5 for ratio in ratios.values())
    return f"Ours over the floor: {_summary(ratios)} Over 1.5: {over} of {len(ratios)}."


def list_of_losses(tables: dict[str, Table]) -> str:
    rows = {f"{g}: {case}": row for g, t in tables.items() for case, row in t.items()}
    found = losses(rows)
    title = f"Over {LOSS} times stock's: {len(found)} of {len(_over_stock(rows))}."
    return "\n".join([title, *(f"- {r:.2f}: {case}" for case, r in found.items())])


def markdown(group: str, table: Table, means: bool = True) -> str:
    names = list(dict.fromkeys(name for row in table.values() for name in row))
    lines = [[group, *names, "ours / floor"], ["---"] * (len(names) + 2)]
    for case, row in table.items():
        has_floor = "floor" in row and OURS in row
        ratio = f"{row[OURS].seconds / row['floor'].seconds:.2f}" if has_floor else ""
        lines.append([case, *(_cell(row.get(name)) for name in names), ratio])
    if means and (ratios := mean_ratios(table)):
        cells = [f"{ratios[name]:.2f}" if name in ratios else "" for name in names]
        lines.append(["*ours jit / this, geometric mean*", *cells, ""])
    width = len(names) + 1 + ("floor" in names)
    return "\n".join("| " + " | ".join(line[:width]) + " |" for line in lines)
