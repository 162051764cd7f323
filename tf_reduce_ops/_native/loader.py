"""Picks the op library that was built for the running TensorFlow, and loads it."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import sys
import warnings
from pathlib import Path
from types import ModuleType

from tf_reduce_ops._native import cache, compiler
from tf_reduce_ops._native.flags import TensorFlowBuild

OLDEST = (2, 16)
NEWEST_TESTED = (2, 22)
BUNDLED = Path(__file__).resolve().parent / "prebuilt"


def check_platform() -> None:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise ImportError(
            "tf_reduce_ops needs Linux on x86-64 or AArch64, and this is"
            f" {sys.platform} on {platform.machine()}. Use a Linux container or WSL."
        )


def check_version(version: str) -> None:
    release = tuple(int(part) for part in version.split(".")[:2])
    if release < OLDEST:
        raise ImportError(
            f"tf_reduce_ops needs TensorFlow {OLDEST[0]}.{OLDEST[1]} or newer, and"
            f" found {version}. Upgrade TensorFlow."
        )
    if release > NEWEST_TESTED:
        warnings.warn(
            f"tf_reduce_ops is tested up to TensorFlow {NEWEST_TESTED[0]}."
            f"{NEWEST_TESTED[1]}, and this is {version}. To check the pair, run"
            " `python -m tf_reduce_ops info`.",
            stacklevel=2,
        )


def bundled_path(build: TensorFlowBuild) -> Path:
    return BUNDLED / f"{compiler.build_key(build)}.so"


def find_library(build: TensorFlowBuild) -> Path:
    """The user's choice, or else a bundled, a cached or a newly compiled library."""
    if chosen := os.environ.get("TF_REDUCE_OPS_LIBRARY"):
        path = Path(chosen).absolute()
        if not path.is_file() or build.stamp.encode() not in path.read_bytes():
            raise ImportError(
                f"TF_REDUCE_OPS_LIBRARY is {path}, which is no op library built for"
                f" this TensorFlow ({build.identity}). Rebuild it, or unset that."
            )
        return path
    bundled = bundled_path(build)
    if cache.is_whole(bundled):
        return bundled
    return cache.get(bundled.stem, functools.partial(compiler.compile_library, build))


@functools.cache
def load() -> tuple[ModuleType, Path]:
    """Registers the ops and kernels. Returns the ops' wrappers and the file."""
    check_platform()
    import tensorflow as tf

    from tf_reduce_ops import _cpu

    check_version(tf.__version__)
    try:
        build = TensorFlowBuild.installed()
    except OSError as error:
        raise ImportError(
            f"tf_reduce_ops cannot read TensorFlow's shared libraries: {error}."
            " Install the tensorflow or tensorflow-cpu wheel from PyPI."
        ) from error
    path = find_library(build)
    try:
        wrappers = tf.load_op_library(str(path))
    except tf.errors.OpError as error:
        raise ImportError(
            f"tf_reduce_ops could not load {path}: {error.message}. If its file system"
            " is mounted noexec, set TF_REDUCE_OPS_CACHE to another; otherwise delete"
            " the file, and it will be compiled again."
        ) from error

    initialize = ctypes.CDLL(str(path)).TroInitialize
    initialize.argtypes = [ctypes.c_void_p, ctypes.c_int]
    initialize.restype = ctypes.c_char_p
    cpu_as_gpu = os.environ.get("TF_REDUCE_OPS_CPU_AS_GPU") == "1"
    if failure := initialize(_cpu.api_address(), cpu_as_gpu):
        raise ImportError(f"tf_reduce_ops: {failure.decode()}. Reinstall the package.")
    return wrappers, path
