"""Compiles us and stock for three cards, with TensorFlow's own XLA and no card.

The group "lowering" sets each of our functions beside its plain formula. The groups
"patched" and "steps" set stock's functions and Keras's training steps under the patch
beside the same without it. Compile time, kernels, traffic and scratch are the
compiler's, and run time is only a model. It fails if a case does not compile, or if one
of our functions needs too much scratch.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import os
import random
import re
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks.gpu import cases, compiler, hlo_costs, patched
from benchmarks.gpu.cards import CARDS, Card

_MEGABYTES = 256
_MOST_EXTRA_SCRATCH = 0.1
"""As a share of the input."""
# These miss that target, and docs/gpu.md says why.
_KNOWN_EXCESS = (
    r"(prod|3-norm|inf-norm|clip_by_global_norm), complex64, .*, with gradient"
    r"|(3-norm|clip_by_global_norm|layer_norm), float64, .*, with gradient"
    r"|(cosine|batch_norm|sparse cross-entropy), float64, .*"
    r"|.*, complex128, .*, with gradient"
    r"|(mean|moments|l2_normalize|clip_by_norm), complex128, .*"
    r"|(log_softmax|group_norm), bfloat16, NHWC, with gradient"
    r"|segment (prod|logsumexp|softmax), .*"
    r"|segment .*, float64, .*"
    r"|cross-entropy, .*"
    r"|bags, .*"
    r"|cum.*"
    r"|weighted_moments, .*"
)


@dataclasses.dataclass(frozen=True)
class Lowered:
    modules: list[bytes]
    """Ours, and then stock's."""
    input_bytes: int
    is_double: bool = False


@dataclasses.dataclass(frozen=True)
class Case:
    group: str
    name: str
    lower: Callable[[], Lowered]


def _of_formula(case: cases.Case) -> Lowered:
    program, functions = cases.build(case, _MEGABYTES)
    specs = cases.specs_of(program.arguments)
    modules = [compiler.lowered(functions[name], specs) for name in ("ours", "plain")]
    return Lowered(modules, program.input_bytes, program.is_double)


def _of_patch(build: Callable[[], patched.Traceable]) -> Lowered:
    modules = []
    for block in (tro.patched, contextlib.nullcontext):
        fn, specs = build()
        with block():
            function = tf.function(fn, jit_compile=True, autograph=False)
            modules.append(compiler.lowered(function, specs))
    return Lowered(modules, specs[0].shape.num_elements() * specs[0].dtype.size)


def _cases(every: bool) -> Iterator[Case]:
    for case in cases.every_case() if every else cases.usual_cases():
        yield Case("lowering", case.name, functools.partial(_of_formula, case))
    for group, each in (
        ("patched", patched.functions(every)),
        ("steps", patched.steps()),
    ):
        for name, build in each:
            yield Case(group, name, functools.partial(_of_patch, build))


@dataclasses.dataclass(frozen=True)
class Cost:
    compile_seconds: float
    kernels: int
    traffic: float
    scratch: float
    float64: float
    """These three are for each byte of input."""
    seconds: float

    @classmethod
    def of(cls, compiled: compiler.Compiled, card: Card, size: int) -> Cost:
        kernels = hlo_costs.kernels(compiled.hlo)
        return cls(
            compiled.seconds,
            len(kernels),
            sum(kernel.traffic for kernel in kernels) / size,
            compiled.scratch / size,
            sum(kernel.float64 for kernel in kernels) / size,
            sum(map(card.seconds, kernels)),
        )


@dataclasses.dataclass(frozen=True)
class Comparison:
    case: Case
    card: Card
    is_double: bool
    ours: Cost
    stock: Cost

    def compile_ratio(self) -> float:
        return self.ours.compile_seconds / self.stock.compile_seconds

    def run_ratio(self) -> float:
        """Of times; or for float64, which no formula can spare, of traffic."""
        if self.is_double:
            return self.ours.traffic / self.stock.traffic
        return self.ours.seconds / self.stock.seconds

    def row(self) -> str:
        pairs = zip(*map(dataclasses.astuple, (self.ours, self.stock)), strict=True)
        both = [f"{a:.3g} / {b:.3g}" for a, b in list(pairs)[:-1]]
        ratios = [f"{self.compile_ratio():.2f}", f"{self.run_ratio():.2f}"]
        return f"| {' | '.join([self.case.name, self.card.name, *both, *ratios])} |"


def _compare(
    case: Case, lowered: Lowered, card: Card, driver: Path, keep: Path | None
) -> Comparison | str:
    """Gives the compiler's error if there is one."""
    try:
        both = compiler.compile_for(card, lowered.modules, driver)
    except compiler.CompileError as error:
        return f"{case.name} does not compile for the {card.name}: {error}"
    for who, each in zip(("ours", "stock"), both, strict=True) if keep else ():
        name = re.sub("[, ]+", "-", f"{case.name} {card.name} {who}.hlo")
        Path(keep or "", name).write_text(each.hlo)
    costs = (Cost.of(each, card, lowered.input_bytes) for each in both)
    return Comparison(case, card, lowered.is_double, *costs)


def _summary(done: list[Comparison], ratio: Callable[[Comparison], float]) -> str:
    ordered = sorted(done, key=ratio, reverse=True)
    mean = statistics.geometric_mean(map(ratio, ordered))
    worst = "; ".join(f"{ratio(c):.2f} for {c.case.name}" for c in ordered[:3])
    return f"{mean:.2f} in the geometric mean of {len(ordered)}. The worst: {worst}."


def _print_summaries(done: list[Comparison]) -> None:
    for group in dict.fromkeys(c.case.group for c in done):
        for card in CARDS:
            if own := [c for c in done if (c.case.group, c.card) == (group, card)]:
                print(f"\n{group}, {card.name}")
                print("  Compile time:", _summary(own, Comparison.compile_ratio))
                print("  Modelled run time:", _summary(own, Comparison.run_ratio))


def _scratch_faults(done: list[Comparison]) -> Iterator[str]:
    for c in done:
        extra = c.ours.scratch - c.stock.scratch
        if c.case.group == "lowering" and extra > _MOST_EXTRA_SCRATCH:
            excess = f"{c.case.name}, {c.card.name}: {extra:.2f} more scratch"
            if re.fullmatch(_KNOWN_EXCESS, c.case.name):
                print(f"Known: {excess}")
            else:
                yield excess


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu.check", None, __doc__)
    parser.add_argument("pattern", nargs="?", default="", help='of "group: case, card"')
    parser.add_argument("--all", action="store_true", help="every combination")
    parser.add_argument(
        "--sample", metavar="SEED", help="a random tenth of the compiles"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="for the optimised HLO"
    )
    args = parser.parse_args()
    draw = random.Random(args.sample).random
    chosen = {
        case: cards
        for case in _cases(args.all)
        if (
            cards := [
                card
                for card in CARDS
                if re.search(args.pattern, f"{case.group}: {case.name}, {card.name}")
                and (args.sample is None or draw() < 0.1)
            ]
        )
    }
    if not chosen:
        parser.error(f"no case matches {args.pattern!r}")
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    tf.get_logger().setLevel("ERROR")  # Each case is traced anew, on purpose.
    driver = compiler.built_driver()

    print("Ours / stock's. Traffic, scratch and float64 steps are per byte of input.\n")
    print("| Case | Card | compile, s | kernels | traffic | scratch | float64 ", end="")
    print("| compile ratio | run ratio |\n" + "|---" * 9 + "|")
    done, faults = [], []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = []
        for case, cards in chosen.items():
            lowered = case.lower()
            jobs += [
                pool.submit(_compare, case, lowered, card, driver, args.keep)
                for card in cards
            ]
        for found in (job.result() for job in jobs):
            if isinstance(found, str):
                faults.append(found)
            else:
                print(found.row(), flush=True)
                done.append(found)
    _print_summaries(done)
    raise SystemExit("\n".join([*faults, *_scratch_faults(done)]) or 0)


if __name__ == "__main__":
    main()
