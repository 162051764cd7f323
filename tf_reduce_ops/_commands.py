"""`python -m tf_reduce_ops build` and `info`.

Importing this module finds or compiles the op library.
"""

from __future__ import annotations

import math
import platform
import shlex
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

import tf_reduce_ops as tro
from tf_reduce_ops import _cpu, _ops
from tf_reduce_ops._native import cache, loader
from tf_reduce_ops._native.flags import TensorFlowBuild
from tf_reduce_ops._patch.switch import patched_names


def build(directory: Path | None, bundle: bool) -> None:
    directory = loader.BUNDLED if bundle else directory
    if directory is None:
        print(_ops.LIBRARY_PATH)
        return
    target = directory / loader.bundled_path(TensorFlowBuild.installed()).name
    if not cache.is_whole(_ops.LIBRARY_PATH):
        raise SystemExit(
            "Unset TF_REDUCE_OPS_LIBRARY: only our own builds can be bundled."
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        data = _ops.LIBRARY_PATH.read_bytes()
        # Another process may have the old file mapped, so it is never written to,
        # and stays in place unless it differs.
        if not target.exists() or target.read_bytes() != data:
            with cache.staged(data, target, 0o755) as partial:
                partial.replace(target)
    except OSError as error:
        raise SystemExit(
            f"Cannot write the op library to {directory}: {error}"
        ) from None
    print(target)


def _check(norm: Callable[[tf.Tensor], tf.Tensor]) -> str:
    try:
        got = float(norm(tf.constant([3e20, -4e20])))
    except tf.errors.OpError as error:
        return f"FAILED: {error.message}"
    return "ok" if math.isclose(got, 5e20, rel_tol=1e-6) else f"FAILED: {got} for 5e20"


def _describe_origin() -> str:
    origin = cache.read_origin(_ops.LIBRARY_PATH)
    if origin is None:
        return "unknown"
    return f"{shlex.join([*origin.command, *origin.flags])}, on {origin.c_library}"


def info() -> None:
    jit = tf.function(jit_compile=True, autograph=False)
    checks = {
        "eager": _check(tro.reduce_euclidean_norm),
        "jit": _check(jit(lambda x: tro.reduce_euclidean_norm(x))),
        "stock op under jit": _check(jit(lambda x: tf.math.reduce_euclidean_norm(x))),
    }
    with tro.patched():
        checks["tf.norm, patched"] = _check(tf.norm)
    sets = ", ".join(_cpu.instruction_sets())
    fault = _ops.REGISTRY_FAULT
    lines = {
        "tf_reduce_ops": tro.__version__,
        "TensorFlow": TensorFlowBuild.installed().identity,
        "Python": platform.python_version(),
        "op library": _ops.LIBRARY_PATH,
        "built with": _describe_origin(),
        "kernel registry": f"NOT IN USE: {fault}" if fault else "in use",
        "instruction set": f"{_cpu.instruction_set()} (of {sets})",
        "GPUs": len(tf.config.list_physical_devices("GPU")),
        **{f"check, {name}": outcome for name, outcome in checks.items()},
    }
    for name, value in lines.items():
        print(f"{name + ':':27}{value}")
    print("tro.patch() covers:", *patched_names(), sep="\n  ")
    if fault or set(checks.values()) != {"ok"}:
        raise SystemExit(1)
