"""Runs what `benchmarks.gpu --export` wrote. This needs JAX, and not TensorFlow."""

from __future__ import annotations

import argparse
import functools
import importlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.inputs import data
from benchmarks.measure import Array, Call, Case, measure


def save(path: Path, name: str, x: Array, want: Array, modules: dict[str, str]) -> None:
    """The input is not stored, since `data` makes it again."""
    case = {"name": name, "shape": x.shape, "dtype": x.dtype.name, "modules": modules}
    np.savez_compressed(path, case=json.dumps(case), want=want)


def run(directory: Path) -> None:
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    backend = importlib.import_module("jax.extend.backend").get_backend()
    device = backend.local_devices()[0]

    def call(program: Any, x: Any) -> Any:
        return program.execute([x])[0].block_until_ready()

    def build(x: Array, modules: dict[str, str], want: Array) -> Any:
        on_device = jax.device_put(x, device)
        calls: dict[str, Call] = {
            name: functools.partial(
                call, backend.compile_and_load(text, [device]), on_device
            )
            for name, text in modules.items()
        }
        return calls, want

    print(f"The GPU lowering, through JAX {jax.__version__} on {device.device_kind}")
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as stored:
            case, want = json.loads(stored["case"].item()), stored["want"]
        x = data(case["shape"], case["dtype"])
        contenders = functools.partial(build, x, case["modules"], want)
        results = measure(Case("gpu", case["name"], contenders))
        print(report.bandwidth(case["name"], results, x.nbytes), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.exported", None, __doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    if not any(directory.glob("*.npz")):
        parser.error(f"{directory} holds no exported programs")
    np.seterr(all="ignore")
    run(directory)


if __name__ == "__main__":
    main()
