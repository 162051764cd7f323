"""Answers and bandwidth of the GPU lowering, beside the plain formula.

It runs in TensorFlow if that has a GPU. Otherwise the lowering is exported as
StableHLO and run by JAX's client, on whatever device that has.
"""

from __future__ import annotations

import argparse
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import contenders, exported, report
from benchmarks.contenders import Fn
from benchmarks.inputs import data
from benchmarks.measure import Array, Call, Case, measure
from benchmarks.reductions import FLOATS, FUNCTIONS, layouts, reference

_CASES = [
    *(
        ("norm", dtype, layout)
        for dtype in [*FLOATS, "complex64"]
        for layout in ("whole", "rows of 128", "rows of 4096", "columns")
    ),
    *((name, "float32", "rows of 4096") for name in ("sum", "variance", "logsumexp")),
]


def _programs(megabytes: float) -> Iterator[tuple[str, Array, Array, dict[str, Any]]]:
    """Each case's name, input, true result and compiled functions."""

    def compiled(fn: Fn, axis: tuple[int, ...]) -> Any:
        return tf.function(lambda x: fn(x, axis), jit_compile=True, autograph=False)

    for name, dtype, layout in _CASES:
        shape, axis = layouts(contenders.elements(megabytes, dtype))[layout]
        x, function = data(shape, dtype), FUNCTIONS[name]
        functions = {
            "ours": compiled(function.ours, axis),
            "plain": compiled(function.stock, axis),
        }
        yield f"{name}, {dtype}, {layout}", x, reference(function, x, axis), functions


def _export(megabytes: float, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for i, (name, x, want, functions) in enumerate(_programs(megabytes)):
        spec = tf.TensorSpec(x.shape, x.dtype)
        modules = {
            label: fn.experimental_get_compiler_ir(spec)(
                stage="stablehlo", platform_name="GPU"
            )
            for label, fn in functions.items()
        }
        exported.save(directory / f"{i:02}.npz", name, x, want, modules)


def _run_in_tensorflow(megabytes: float, device: str) -> None:
    def call(fn: Fn, x: tf.Tensor) -> tf.Tensor:
        result = fn(x)
        tf.test.experimental.sync_devices()
        return result

    def build(
        x: Array, want: Array, fns: dict[str, Fn]
    ) -> tuple[dict[str, Call], Array]:
        t = tf.identity(x)
        return {name: functools.partial(call, fn, t) for name, fn in fns.items()}, want

    print(f"TensorFlow {tf.__version__} on {device}")
    with tf.device(device):
        for name, x, want, functions in _programs(megabytes):
            case = Case("gpu", name, functools.partial(build, x, want, functions))
            print(report.bandwidth(name, measure(case), x.nbytes), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--megabytes", type=float, default=320, help="of an input")
    parser.add_argument("--device", help="run in TensorFlow, on this device")
    parser.add_argument(
        "--export",
        type=Path,
        metavar="DIR",
        help="only write the programs, for `python -m benchmarks.exported DIR`",
    )
    args = parser.parse_args()
    if args.megabytes < 4:
        parser.error("--megabytes must be at least 4")
    np.seterr(all="ignore")
    if args.export:
        _export(args.megabytes, args.export)
    elif args.device or tf.config.list_physical_devices("GPU"):
        _run_in_tensorflow(args.megabytes, args.device or "/GPU:0")
    elif contenders.optional("jax"):
        with tempfile.TemporaryDirectory() as directory:
            _export(args.megabytes, Path(directory))
            exported.run(Path(directory))
    else:
        parser.error("TensorFlow has no GPU here, so this needs JAX")


if __name__ == "__main__":
    main()
