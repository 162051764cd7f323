#!/usr/bin/env bash
# Tests the CPU kernels under AddressSanitizer and UBSan, in a copy of the package.
# Usage: [QUICK=1] sanitize.sh PYTHON [pytest arguments]
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift
out=$PWD/build/sanitize${QUICK:+-quick}
if [ -n "${QUICK:-}" ]; then
  # The instruction sets share their source, so only the one in use is built with checks.
  # The others come from the ordinary build.
  others=$("$python" -c 'from tf_reduce_ops import _cpu
from tf_reduce_ops._native import flags
print(*flags.instruction_sets().keys() - {_cpu.instruction_set()})')
  ordinary=$("$python" -c 'import sys, sysconfig
print(f"build/temp.{sysconfig.get_platform()}-{sys.implementation.cache_tag}")')
  mkdir -p "$out-objects"
  for name in $others; do cp -a "$ordinary/$name" "$out-objects"; done
fi
# Checks of each pointer and scope would keep every vector in memory, and take far longer
# to compile. AddressSanitizer still sees each access.
lighter="-fno-sanitize=null,object-size,pointer-overflow,vptr,bounds,alignment"
lighter+=" -fno-sanitize-address-use-after-scope"
# The linker gets CXXFLAGS too. setup.py puts SANITIZER_FLAGS after its own -O3.
CXXFLAGS="-fsanitize=address,undefined" \
  SANITIZER_FLAGS="-O1 -g1 -fno-sanitize-recover=all $lighter" \
  "$python" setup.py -q build --build-lib "$out" --build-temp "$out-objects"
rm -rf "$out/tests"
cp -r tests pyproject.toml "$out"
cd "$out"
# With libstdc++ loaded late, the sanitizer cannot intercept exceptions.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$out \
  "$python" -m pytest -q -n 2 --dist worksteal \
  tests/unit/test_{cpu_kernels,fast_paths,map_kernels,segment_kernels,bag_kernels,scan_kernels,plan}.py "$@"
