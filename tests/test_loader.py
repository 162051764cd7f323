"""The loader's faults. A stand-in compiler copies the real library, which is quick."""

import contextlib
import dataclasses
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
import warnings

import pytest
from support import process

from tf_reduce_ops import _ops
from tf_reduce_ops._native import cache, compiler, loader
from tf_reduce_ops._native.flags import TensorFlowBuild

BUILD = TensorFlowBuild.installed()
COMPILER = """#!/bin/sh
for output; do :; done
case "$*" in *-shared*)
  echo linked >> "$LOG"
  head -c 1000 "$REAL" > "$output"
  sleep "${DELAY:-0}"
  cp "$REAL" "$output"
esac
"""
# The loader without the package around it, whose import takes seconds.
FIND = """
    import sys, types
    package = sys.modules["tf_reduce_ops"] = types.ModuleType("tf_reduce_ops")
    package.__path__ = [sys.argv[1]]
    from pathlib import Path
    from tf_reduce_ops._native import flags, loader
    print(loader.find_library(flags.TensorFlowBuild("2.22.0", "some", Path(), ())))
"""


@pytest.fixture(autouse=True)
def links(tmp_path, monkeypatch):
    """Gives the test an empty cache. Returns how often the library has been linked."""
    script, log = tmp_path / "cxx", tmp_path / "log"
    script.write_text(COMPILER)
    script.chmod(0o755)
    log.touch()
    monkeypatch.setenv("CXX", str(script))
    monkeypatch.setenv("LOG", str(log))
    monkeypatch.setenv("REAL", str(_ops.LIBRARY_PATH))
    monkeypatch.setenv("TF_REDUCE_OPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TF_REDUCE_OPS_LIBRARY", raising=False)
    monkeypatch.setattr(loader, "BUNDLED", tmp_path / "bundled")
    return lambda: len(log.read_text().split())


def start_finding(**env):
    return process.start(FIND, os.path.dirname(_ops.__file__), **env)


def test_compiles_once_and_says_so(links, capsys):
    path = loader.find_library(BUILD)
    assert "compiling the op library" in capsys.readouterr().err
    assert loader.find_library(BUILD) == path
    assert (links(), capsys.readouterr().err) == (1, "")
    for private in (path, path.parent, path.parent.parent):
        assert stat.S_IMODE(private.stat().st_mode) == 0o700


def test_the_key_covers_tensorflow_flags_and_sources(tmp_path, monkeypatch):
    shutil.copytree(compiler.SOURCE_ROOT / "cc", tmp_path / "cc")
    keys = [compiler.build_key(BUILD)]
    monkeypatch.setattr(compiler, "SOURCE_ROOT", tmp_path)
    assert compiler.build_key(BUILD) == keys[0]
    keys.append(compiler.build_key(dataclasses.replace(BUILD, identity="other")))
    keys.append(compiler.build_key(dataclasses.replace(BUILD, abi_flags=("-DX",))))
    for source in ("cpu/api.h", "ops/signature.cc", "tf2xla/reductions.h"):
        (tmp_path / "cc" / source).write_text("changed")
        keys.append(compiler.build_key(BUILD))
    assert len(set(keys)) == 6


def test_a_bundled_library_serves_only_its_own_tensorflow(links):
    loader.BUNDLED.mkdir()
    bundled = shutil.move(loader.find_library(BUILD), loader.bundled_path(BUILD))
    assert (loader.find_library(BUILD), links()) == (bundled, 1)
    other = dataclasses.replace(BUILD, identity="other")
    assert (loader.find_library(other) != bundled, links()) == (True, 2)


def test_a_chosen_library_serves_only_its_own_tensorflow(monkeypatch):
    monkeypatch.setenv("TF_REDUCE_OPS_LIBRARY", str(_ops.LIBRARY_PATH))
    assert loader.find_library(BUILD) == _ops.LIBRARY_PATH
    with pytest.raises(ImportError, match="no op library built for this TensorFlow"):
        loader.find_library(dataclasses.replace(BUILD, identity="other"))


def test_where_the_cache_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache.root() == tmp_path / "cache"
    monkeypatch.delenv("TF_REDUCE_OPS_CACHE")
    assert cache.root() == tmp_path / "xdg/tf_reduce_ops"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert cache.root() == tmp_path / ".cache/tf_reduce_ops"


def test_concurrent_importers_compile_once(links):
    outputs = [process.finish(p) for p in [start_finding(DELAY=1) for _ in range(4)]]
    assert len({out for out, _ in outputs}) == 1
    assert links() == 1


def test_a_killed_build_recovers(links, tmp_path):
    victim = subprocess.Popen(
        [sys.executable, "-c", f"if 1:{FIND}", os.path.dirname(_ops.__file__)],
        env={**os.environ, "DELAY": "60"},
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + 60
        while not links() and time.monotonic() < deadline:
            time.sleep(0.02)
        victim.kill()  # Its compiler lives on, and must not hold the lock.
        victim.wait()
        process.finish(start_finding())
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(victim.pid, signal.SIGKILL)
    (directory,) = (tmp_path / "cache").iterdir()
    assert sorted(path.name for path in directory.iterdir()) == ["lock", "ops.so"]
    assert cache.is_whole(directory / "ops.so")
    assert links() == 2


@pytest.mark.parametrize("size", [0, 4096])
def test_a_truncated_library_is_rebuilt(size, links):
    os.truncate(loader.find_library(BUILD), size)
    assert cache.is_whole(loader.find_library(BUILD))
    assert links() == 2


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ImportError, match=r"no C\+\+ compiler.*Install one"):
        loader.find_library(BUILD)


def test_a_failed_compilation_shows_why(monkeypatch):
    monkeypatch.setenv("CXX", "sh -c 'echo out of cheese >&2; exit 1'")
    with pytest.raises(ImportError, match=r"(?s)could not compile.*\nout of cheese"):
        loader.find_library(BUILD)


def test_an_unwritable_cache(monkeypatch, tmp_path):
    # Under a file, because permissions do not stop root.
    monkeypatch.setenv("TF_REDUCE_OPS_CACHE", str(tmp_path / "log/cache"))
    with pytest.raises(ImportError, match="Set TF_REDUCE_OPS_CACHE"):
        loader.find_library(BUILD)


def test_a_cache_that_others_can_write_to():
    loader.find_library(BUILD).parent.chmod(0o777)
    with pytest.raises(ImportError, match="another user can write"):
        loader.find_library(BUILD)


def test_an_unsupported_platform(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ImportError, match=r"needs Linux.*darwin.*container"):
        loader.load.__wrapped__()


def test_tensorflow_versions():
    with pytest.raises(ImportError, match=r"2\.16 or newer"):
        loader.check_version("2.15.1")
    with pytest.warns(UserWarning, match=r"tested up to.*2\.99\.0-rc1"):
        loader.check_version("2.99.0-rc1")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loader.check_version("2.22.0")


def test_the_commands(tmp_path, links):
    output = process.run(
        """
        import runpy, sys
        for sys.argv[1:] in (["build", "--output", sys.argv[1]], ["info"]):
            runpy.run_module("tf_reduce_ops", run_name="__main__")
        """,
        tmp_path / "out",
    )
    (copy,) = (tmp_path / "out").iterdir()
    assert copy.name == loader.bundled_path(BUILD).name
    assert cache.is_whole(copy)
    assert output.count(" ok\n") == 3
    assert BUILD.identity in output
