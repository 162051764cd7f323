#!/usr/bin/env bash
# Lays out a package around Bazel's two binaries and runs pytest on it.
# Usage: run_tests.sh PYTHON [pytest arguments]
set -euo pipefail
python=$1
shift
cp -rL pyproject.toml tests tf_reduce_ops ops.so "$TEST_TMPDIR"
cp -L _cpu.so "$TEST_TMPDIR/tf_reduce_ops"
cd "$TEST_TMPDIR"
export PYTHONPATH=$PWD TF_REDUCE_OPS_LIBRARY=$PWD/ops.so
exec "$python" -m pytest -q -n 2 --dist worksteal "$@"
