"""Runs Python code in a new process."""

import os
import subprocess
import sys
import textwrap


def start(code, *args, **env):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Returns its stdout and stderr, once it has succeeded."""
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, out + err
    return out, err


def run(code, *args, **env):
    return finish(start(code, *args, **env))[0]
