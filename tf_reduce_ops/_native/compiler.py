"""Compiles the op library from the sources that ship with the package."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from tf_reduce_ops._native import flags

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the sources inside the package, and a checkout beside it.
SOURCE_ROOT = _PACKAGE if (_PACKAGE / "cc").is_dir() else _PACKAGE.parent
_PROGRESS_SECONDS = 15


def report(message: str) -> None:
    print(f"tf_reduce_ops: {message}", file=sys.stderr, flush=True)


def build_key(build: flags.TensorFlowBuild) -> str:
    """Names a binary by all that goes into it: TensorFlow, flags and sources."""
    digest = hashlib.sha256(" ".join(build.compile_flags()).encode())
    cc = SOURCE_ROOT / "cc"
    paths = [cc / "cpu/api.h", *(cc / "ops").rglob("*"), *(cc / "tf2xla").rglob("*")]
    for path in sorted(path for path in paths if path.suffix in (".h", ".cc")):
        digest.update(str(path.relative_to(cc)).encode())
        digest.update(path.read_bytes())
    return f"{build.identity}-{digest.hexdigest()[:16]}"


def find_compiler() -> list[str]:
    chosen = os.environ.get("CXX", "").strip()
    candidates = [chosen] if chosen else ["g++", "c++", "clang++"]
    for command in map(shlex.split, candidates):
        if shutil.which(command[0]):
            return command
    raise ImportError(
        "tf_reduce_ops must compile its op library once for this TensorFlow, and found"
        f" no C++ compiler (it tried {', '.join(candidates)}). Install one (on Debian:"
        " apt-get install g++), point CXX to one, or install a wheel made with"
        " `make wheel BUNDLE=<this TensorFlow's version>`."
    )


def _run(command: list[str]) -> None:
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise ImportError(
            f"tf_reduce_ops could not run {command[0]}: {error}. Point CXX to a"
            " working C++17 compiler."
        ) from error
    if result.returncode != 0:
        raise ImportError(
            "tf_reduce_ops could not compile its op library. It needs a C++17 compiler"
            " (set CXX to choose one), 3 GB of memory and a supported TensorFlow.\n"
            f"{shlex.join(command)}\n{result.stderr[-6000:]}"
        )
    sys.stderr.write(result.stderr)


def compile_library(build: flags.TensorFlowBuild, directory: Path) -> Path:
    """Builds the library in `directory`, reporting progress on stderr."""
    compiler = find_compiler()
    report(
        f"compiling the op library for TensorFlow {build.version}."
        " This happens once and takes about a minute."
    )
    options = [*build.compile_flags(), *shlex.split(os.environ.get("CXXFLAGS", ""))]
    options.append(f"-I{SOURCE_ROOT}")
    stand_ins = [SOURCE_ROOT / path for path in build.stand_in_directories()]
    for path in [*build.include_directories(), *stand_ins]:
        options += ["-isystem", str(path)]

    start = time.monotonic()
    objects = [str(directory / f"{i}.o") for i in range(len(flags.OP_SOURCES))]
    with ThreadPoolExecutor(len(objects)) as pool:
        jobs = [
            pool.submit(
                _run, [*compiler, *options, "-c", str(SOURCE_ROOT / source), "-o", out]
            )
            for source, out in zip(flags.OP_SOURCES, objects, strict=True)
        ]
        while pending := wait(jobs, _PROGRESS_SECONDS).not_done:
            done = len(jobs) - len(pending)
            report(f"{done} of {len(jobs)} files, {time.monotonic() - start:.0f} s")
        for job in jobs:
            job.result()
    library = directory / "ops.so"
    _run([*compiler, "-shared", *objects, *build.link_flags(), "-o", str(library)])
    report(f"compiled in {time.monotonic() - start:.0f} s")
    return library
