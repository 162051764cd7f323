"""The user's cache of compiled op libraries."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from tf_reduce_ops._native.compiler import report

_DIGEST_BYTES = hashlib.sha256().digest_size
_ADVICE = "Set TF_REDUCE_OPS_CACHE to a directory that you own and can write to."


def root() -> Path:
    if override := os.environ.get("TF_REDUCE_OPS_CACHE"):
        return Path(override).expanduser().absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    # The XDG specification has relative paths ignored.
    return (base if base.is_absolute() else Path.home() / ".cache") / "tf_reduce_ops"


def is_whole(library: Path) -> bool:
    """Whether the file ends with its own digest. Loading a cut one would crash."""
    try:
        data = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(data[:-_DIGEST_BYTES]).digest() == data[-_DIGEST_BYTES:]


def _seal(library: Path) -> None:
    digest = hashlib.sha256(library.read_bytes()).digest()
    with library.open("ab") as file:
        file.write(digest)
    library.chmod(0o700)


def _check_private(directory: Path) -> None:
    """Whoever can write here can run code as this user."""
    status = directory.stat()
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if shared or status.st_uid not in (0, os.geteuid()):
        raise ImportError(
            f"tf_reduce_ops will not load code from {directory}, which another user"
            f" can write to. {_ADVICE}"
        )


def _build_once(library: Path, build: Callable[[Path], Path]) -> None:
    import fcntl  # Not on every platform, and this module is imported on all.

    # The system drops the lock of a process that is killed.
    with (library.parent / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report("waiting for another process to compile the op library")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if is_whole(library):
            return
        for abandoned in library.parent.glob("build-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="build-", dir=library.parent) as work:
            built = build(Path(work))
            _seal(built)
            built.replace(library)


def get(key: str, build: Callable[[Path], Path]) -> Path:
    """The library named `key`. If need be, `build` makes it in a given directory."""
    try:
        directory = root() / key
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        _check_private(directory)
        library = directory / "ops.so"
        if not is_whole(library):
            _build_once(library, build)
    except (OSError, RuntimeError) as error:  # RuntimeError: there is no home.
        raise ImportError(
            f"tf_reduce_ops cannot use its cache: {error}. {_ADVICE}"
        ) from error
    return library
