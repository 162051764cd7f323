"""The one source of build flags, for setup.py, the loader and Bazel.

This file imports nothing of the package, since builds run it before there is one.
As a script it prints, as JSON, what Bazel needs for the installed TensorFlow.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import platform
import subprocess
from pathlib import Path

# A switch that misses a case is an error, whatever else is only a warning.
_WARNINGS = ["-Wall", "-Wextra", "-Werror=switch"]
COMMON = ["-fPIC", "-fvisibility=hidden", *_WARNINGS, "-DNDEBUG"]

# Compensated sums need each operation rounded as written.
KERNELS = [*COMMON, "-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno"]
KERNEL_SOURCES = [
    f"cc/cpu/{folder}{name}.cc"
    for folder, names in {
        "": "dispatch parallel space",
        "reduce/": "plan reduce staging",
        "map/": "blocks map plan",
        "lists/": "list",
        "pairs/": "as_pairs pairs",
        "bags/": "bags",
        "scan/": "scan worker",
        "ids/": "keys sort",
        "segments/": "mixed runs scatter scattered_walk segment_batch"
        " segment_map segments spread",
    }.items()
    for name in names.split()
]
# Each is built for every instruction set, with its own flags. The loops of scans and
# programs are unrolled by hand, and -O3 would only multiply them.
_SIMD_SOURCES = {
    "cc/cpu/isa/scans.cc": ["-O2"],
    "cc/cpu/isa/backend.cc": [],
    "cc/cpu/isa/programs.cc": ["-O2"],
}
# These passes of GCC's take a fifth of those builds, and speed up no loop.
_IDLE_GCC_PASSES = ["-fno-tree-pre", "-fno-tree-pta", "-fno-tree-vrp"]
MODULE_SOURCE = "cc/python/module.cc"
# pybind11 passes exceptions between modules that name the same C++ library. This
# module has a copy of its own (see module_link_flags), so it gives that another name.
# It only checks arguments, so it needs little optimisation.
MODULE = ['-DPYBIND11_STDLIB="_tf_reduce_ops"', "-O1"]
OP_SOURCES = ["cc/library/xla_unit.cc", "cc/library/ops_unit.cc"]
# All that those two include of ours. A wheel ships it, and the cache's key covers it.
OP_PATHS = [
    "cc/core",
    "cc/cpu/api.h",
    "cc/library",
    "cc/ops",
    "cc/tf2xla",
    "cc/tf_private",
]

_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_LIBRARIES = ["libtensorflow_framework.so.2", "libtensorflow_cc.so.2"]
# TensorFlow's headers include these, and its flags do not say where they are.
_THIRD_PARTY_HEADERS = [
    "farmhash.h",
    "highwayhash/sip_hash.h",
    "ml_dtypes/include/float8.h",
    "utf8_validity.h",
]
# A dependency's folder is renamed from one release to the next, so any name will do.
_THIRD_PARTY_FOLDERS = ["external/*", "external/*/src", "external/*/third_party/*"]


def instruction_sets() -> dict[str, list[str]]:
    """The flags for each build of the SIMD sources, the baseline first."""
    sets: dict[str, list[str]] = {"baseline": []}
    if platform.machine() == "x86_64":
        # See kUnrollsLoops, in cc/cpu/simd/vector.h.
        sets = {"baseline": ["-O1"], "avx2": _AVX2, "avx512": _AVX512}
    return {name: [f"-DTRO_ISA={name}", *flags] for name, flags in sets.items()}


def simd_units(compiler: list[str]) -> list[tuple[str, str, list[str]]]:
    """Each build of a SIMD source, as its path, instruction set and flags.

    They must be linked in this order. Of an inline function that several hold, the
    linker keeps the first copy, and only the baseline's runs on every processor.
    """
    version = subprocess.check_output([*compiler, "--version"], text=True)
    skipped = _IDLE_GCC_PASSES if "Free Software Foundation" in version else []
    return [
        (source, name, [*skipped, *own, *flags])
        for name, flags in instruction_sets().items()
        for source, own in _SIMD_SOURCES.items()
    ]


def module_link_flags(compiler: list[str]) -> list[str]:
    """Gives the module a hidden copy of libstdc++, which no other code sees.

    A process has one shared libstdc++, and conda's is often older than the compiler.
    A copy is safe here because the module's interfaces, api.h and Python's, are C.
    """
    query = [*compiler, "-print-file-name=libstdc++.a"]
    archive = subprocess.check_output(query, text=True).strip()
    if not Path(archive).is_absolute():  # Fedora ships it apart from g++.
        return ["-pthread"]
    return ["-pthread", archive, "-Wl,--exclude-libs,ALL,-Bsymbolic,--gc-sections"]


@dataclasses.dataclass(frozen=True)
class TensorFlowBuild:
    """One installed TensorFlow, and how to compile the op library against it."""

    version: str
    identity: str
    """Differs between any two builds, such as tensorflow and tensorflow-cpu."""
    directory: Path
    abi_flags: tuple[str, ...]
    """What `tf.sysconfig` asks for: the standard, the C++ library and macros."""

    @classmethod
    def installed(cls) -> TensorFlowBuild:
        import tensorflow as tf

        directory = Path(tf.sysconfig.get_lib())
        digest = hashlib.sha256()
        for name in _LIBRARIES:
            # The size and the ELF headers, without reading a gigabyte.
            with (directory / name).open("rb") as library:
                digest.update(library.read(1 << 16))
                digest.update(str(library.seek(0, 2)).encode())
        identity = f"{tf.__version__}-{platform.machine()}-{digest.hexdigest()[:16]}"
        flags = [f for f in tf.sysconfig.get_compile_flags() if not f.startswith("-I")]
        return cls(tf.__version__, identity, directory, tuple(flags))

    @property
    def release(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)

    @property
    def uses_libcxx(self) -> bool:
        """Whether it is built on LLVM's libc++, which g++ cannot compile for."""
        return "-stdlib=libc++" in self.abi_flags

    @property
    def stamp(self) -> str:
        """The text that an op library holds if it was built for this TensorFlow."""
        return f"tro-built-for-{self.identity}"

    def compile_flags(self) -> list[str]:
        """Flags that name no path. The kernels are elsewhere, so -O1 is enough."""
        return [
            *COMMON,
            "-O1",
            *self.abi_flags,
            f"-DTRO_TF_VERSION={100 * self.release[0] + self.release[1]}",
            f'-DTRO_BUILT_FOR="{self.stamp}"',
        ]

    def include_directories(self) -> list[Path]:
        include = self.directory / "include"
        found = [include]
        folders = [
            folder
            for pattern in _THIRD_PARTY_FOLDERS
            for folder in sorted(include.glob(pattern))
        ]
        for header in _THIRD_PARTY_HEADERS:
            if not (include / header).exists():
                found += [path for path in folders if (path / header).exists()][:1]
        return found

    def stand_in_directories(self) -> list[str]:
        """Our substitutes for headers that the wheel lacks, in the source tree."""
        return ["cc/tf_private/stand_ins"] if self.release == (2, 19) else []

    def link_flags(self) -> list[str]:
        """No run path: TensorFlow has loaded both libraries by the time ours is."""
        libraries = [str(self.directory / name) for name in _LIBRARIES]
        # TensorFlow exports the libc++ inside it. A second copy would have locales
        # of its own, which do not fit the streams that TensorFlow hands us. Its
        # exceptions can pass only through LLVM's unwinder, which it does not export.
        runtime = ["-nostdlib++", "-l:libunwind.a"] if self.uses_libcxx else []
        return [*libraries, *runtime, "-Wl,-z,defs", "-s"]


def _describe() -> dict[str, object]:
    import sysconfig

    import pybind11

    build = TensorFlowBuild.installed()
    compiler = [os.environ.get("CC", "gcc")]
    return {
        "KERNEL_COPTS": KERNELS,
        "KERNEL_SOURCES": KERNEL_SOURCES,
        "SIMD_UNITS": simd_units(compiler),
        "MODULE_SOURCE": MODULE_SOURCE,
        "MODULE_COPTS": MODULE,
        "MODULE_LINKOPTS": module_link_flags(compiler),
        "OP_SOURCES": OP_SOURCES,
        "OP_PATHS": OP_PATHS,
        "OP_COPTS": build.compile_flags(),
        "OP_STAND_INS": build.stand_in_directories(),
        "OP_LINKOPTS": build.link_flags(),
        "TENSORFLOW_INCLUDES": [str(path) for path in build.include_directories()],
        "PYTHON_INCLUDES": [sysconfig.get_path("include"), pybind11.get_include()],
    }


if __name__ == "__main__":
    print(json.dumps(_describe()))
