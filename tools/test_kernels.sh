#!/usr/bin/env bash
# Tests a special build of the CPU kernels, in a copy of the package under build/.
# Usage: test_kernels.sh PYTHON sanitize|wide
#   sanitize: under AddressSanitizer and UBSan.
#   wide: with AVX-512's 64-byte vectors, on a processor that may lack them.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
out=$PWD/build/$2
preload=
case $2 in
  sanitize)
    flags="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    # With libstdc++ loaded late, the sanitizer cannot intercept exceptions.
    preload="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
    ;;
  wide) flags="-O1 -DTRO_VECTOR_BYTES=64 -Wno-psabi" ;;
  *) echo "usage: $0 PYTHON sanitize|wide" >&2; exit 2 ;;
esac
CXXFLAGS=$flags "$python" setup.py -q build --build-lib "$out" --build-temp "$out-objects"
"$python" -m tf_reduce_ops build > /dev/null
rm -rf "$out/tests"
cp -r tests pyproject.toml "$out"
cd "$out"
LD_PRELOAD=$preload ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$out \
  "$python" -m pytest -q -n 2 --dist worksteal tests/test_cpu_kernels.py
