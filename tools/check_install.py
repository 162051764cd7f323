"""Installs the package in new environments, outside the checkout, and uses it.

Run it through `make install-test`, which first builds dist/.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = str(Path(sys.executable).with_name("uv"))
VERSIONS = """
from importlib.metadata import distributions
print(sorted((d.name, d.version) for d in distributions() if "tensorflow" in d.name))
"""


@dataclasses.dataclass
class Route:
    source: str
    installer: str
    python: str
    tensorflow: str
    has_compiler: bool = True


def run(*command: str | Path, cwd: Path, **env: str) -> str:
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    return subprocess.run(
        command,
        cwd=cwd,
        env={**inherited, "UV_SYSTEM_CERTS": "1", **env},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def check(route: Route, work: Path) -> None:
    print(f"== {route}", flush=True)
    python = work / "venv/bin/python"
    uv_install = (UV, "pip", "install", "-q", "-p", python)
    run(UV, "venv", "-q", "--seed", "-p", route.python, "venv", cwd=work)
    run(*uv_install, route.tensorflow, "scikit-learn", cwd=work)
    before = run(python, "-c", VERSIONS, cwd=work)

    pip_install = (python, "-m", "pip", "install", "-q")
    options = ["--no-deps"] if route.tensorflow.startswith("tensorflow-cpu") else []
    install = uv_install if route.installer == "uv" else pip_install
    run(*install, *options, route.source, cwd=work)
    if run(python, "-c", VERSIONS, cwd=work) != before:
        raise SystemExit(f"Installing changed TensorFlow, which was {before}")

    env = {}
    if not route.has_compiler:
        env = {"PATH": str(python.parent), "CXX": "", "TF_REDUCE_OPS_CACHE": str(work)}
    shutil.copy(ROOT / "examples/digits.py", work)
    print(*run(python, "digits.py", cwd=work, **env).splitlines()[-2:], sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundled", required=True, help="the TensorFlow in the wheel")
    parser.add_argument("--all", action="store_true", help="also the slower routes")
    parser.add_argument("--oldest", default="python3.10", help="a Python, for --all")
    parser.add_argument("--newest", default="python3.13", help="a Python, for --all")
    args = parser.parse_args()

    def newest(pattern: str) -> str:
        return str(max((ROOT / "dist").glob(pattern), key=os.path.getmtime))

    wheel, sdist, git = newest("*.whl"), newest("*.tar.gz"), f"git+file://{ROOT}"
    here = sys.executable
    routes = [Route(wheel, "pip", here, f"tensorflow=={args.bundled}.*", False)]
    if args.all:
        routes += [
            Route(wheel, "uv", here, "tensorflow==2.19.*"),
            Route(wheel, "pip", here, "tensorflow-cpu"),
            Route(sdist, "pip", args.oldest, "tensorflow==2.19.*"),
            Route(sdist, "uv", args.newest, "tensorflow"),
            Route(git, "uv", args.oldest, "tensorflow"),
            Route(git, "pip", args.newest, "tensorflow"),
        ]
    for route in routes:
        with tempfile.TemporaryDirectory() as work:
            check(route, Path(work))


if __name__ == "__main__":
    main()
