"""Times tf_reduce_ops beside its peers. Progress goes to stderr, tables to stdout."""

from __future__ import annotations

import argparse
import itertools
import random
import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks import charts, contenders, report
from benchmarks.measure import Case, Result, measure
from benchmarks.suites import (
    bags,
    generic,
    layers,
    models,
    patched,
    reductions,
    running,
    segments,
    sparse,
    steps,
    sweep,
    training,
    whole_models,
)
from tf_reduce_ops import _cpu

SUITES = [
    reductions,
    training,
    layers,
    steps,
    patched,
    whole_models,
    models,
    generic,
    segments,
    sparse,
    bags,
    running,
]
NET_GROUPS = {
    **dict.fromkeys(["norm", "layouts", "dtypes", "family"], "out of cache"),
    **dict.fromkeys(["in cache", "running floors"], "in cache"),
}
"""In these, each contender's time is less that of this empty call of its own.

A large input evicts TensorFlow's own code, which then takes several times as long.
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regex for 'group: case'")
    parser.add_argument("--megabytes", type=float, default=200, help="of a large input")
    parser.add_argument("--charts", type=Path, help="a folder for the docs' picture")
    parser.add_argument("--seed", type=int, help="of the sweep; a fresh one by default")
    args = parser.parse_args()
    if args.megabytes < 4:
        parser.error("--megabytes must be at least 4")
    if args.charts and not contenders.optional("matplotlib"):
        parser.error("--charts needs matplotlib")
    seed = random.randrange(10**6) if args.seed is None else args.seed
    suites = [*(suite.cases(args.megabytes) for suite in SUITES), sweep.cases(seed)]
    cases = [
        case
        for case in itertools.chain(*suites)
        if re.search(args.only, f"{case.group}: {case.name}")
    ]
    if not cases:
        parser.error(f"no case matches {args.only!r}")

    tf.config.set_visible_devices([], "GPU")
    title = (
        f"TensorFlow {tf.__version__}, {contenders.THREADS} threads,"
        f" {_cpu.instruction_set()}, {args.megabytes:g} MB"
    )
    print(f"{title}. Median ms, and in brackets the largest error in ulp.\n")
    tables: dict[str, report.Table] = {}
    whole: dict[str, report.Table] = {}
    needed = {NET_GROUPS.get(case.group) for case in cases}
    empty_calls = reductions.empty_calls(args.megabytes)
    empty = {c.name: measure(c) for c in empty_calls if c.name in needed}

    def timed(case: Case) -> dict[str, Result]:
        with np.errstate(all="ignore"):
            results = measure(case)
        if case.group not in NET_GROUPS:
            return results
        whole.setdefault(case.group, {})[case.name] = results
        return report.less_empty_calls(results, empty[NET_GROUPS[case.group]])

    for case in cases:
        results = timed(case)
        if report.losses({case.name: results}):
            results = timed(case)
        tables.setdefault(case.group, {})[case.name] = results
        print(report.details(f"{case.group}: {case.name}", results), file=sys.stderr)
    if whole:
        print(report.markdown("empty call", empty, False), end="\n\n")
    print(report.list_of_losses(tables), end="\n\n")
    if table := tables.pop("sweep", None):
        print(f"The sweep, with seed {seed}.", report.against_stock(table), end="\n\n")
    if summary := report.against_floor(tables):
        print(summary, end="\n\n")
        print("With no empty call subtracted:", report.against_floor(whole), end="\n\n")
    for group, table in tables.items():
        print(report.markdown(group, table), end="\n\n")
        if all("stock graph" in row for row in table.values()):
            print(report.against_stock(table), end="\n\n")
        if group in ("models", "linear loss"):
            print(report.peak_memory(group, table), end="\n\n")
    if args.charts:
        charts.draw(tables, title, args.charts)


if __name__ == "__main__":
    main()
