"""The one source of build flags, for setup.py, the loader and Bazel.

This file imports nothing of the package, since builds run it before there is one.
As a script it prints, as JSON, what Bazel needs for the installed TensorFlow.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import platform
from pathlib import Path

COMMON = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-DNDEBUG"]

# Compensated sums need each operation rounded as written.
KERNELS = [*COMMON, "-O3", "-ffp-contract=off", "-fno-math-errno"]
KERNEL_SOURCES = [
    f"cc/cpu/{name}.cc" for name in ("dispatch", "parallel", "plan", "reduce", "stage")
]
SIMD_SOURCE = "cc/cpu/simd/backend.cc"
MODULE_SOURCE = "cc/python/module.cc"
OP_SOURCES = ["cc/tf2xla/unit.cc", "cc/ops/unit.cc"]

_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_LIBRARIES = ["libtensorflow_framework.so.2", "libtensorflow_cc.so.2"]


def instruction_sets() -> dict[str, list[str]]:
    """The flags for each build of SIMD_SOURCE. The baseline must be linked first."""
    sets: dict[str, list[str]] = {"baseline": []}
    if platform.machine() == "x86_64":
        sets |= {"avx2": _AVX2, "avx512": _AVX512}
    return {name: [f"-DTRO_ISA={name}", *flags] for name, flags in sets.items()}


@dataclasses.dataclass(frozen=True)
class TensorFlowBuild:
    """One installed TensorFlow, and how to compile the op library against it."""

    version: str
    identity: str
    """Differs between any two builds, such as tensorflow and tensorflow-cpu."""
    directory: Path
    abi_flags: tuple[str, ...]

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
        defines = [f for f in tf.sysconfig.get_compile_flags() if f.startswith("-D")]
        return cls(tf.__version__, identity, directory, tuple(defines))

    @property
    def release(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)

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
        external = include / "external"
        return [include, external / "highwayhash", external / "farmhash_archive/src"]

    def stand_in_directories(self) -> list[str]:
        """Our substitutes for headers that the wheel lacks, in the source tree."""
        return ["cc/tf2xla/stand_ins"] if self.release == (2, 19) else []

    def link_flags(self) -> list[str]:
        """No run path: TensorFlow has loaded both libraries by the time ours is."""
        libraries = [f"-l:{name}" for name in _LIBRARIES]
        return [f"-L{self.directory}", *libraries, "-Wl,-z,defs", "-s"]


def _describe() -> dict[str, object]:
    import sysconfig

    import pybind11

    build = TensorFlowBuild.installed()
    return {
        "KERNEL_COPTS": KERNELS,
        "KERNEL_SOURCES": KERNEL_SOURCES,
        "SIMD_SOURCE": SIMD_SOURCE,
        "MODULE_SOURCE": MODULE_SOURCE,
        "INSTRUCTION_SETS": instruction_sets(),
        "OP_SOURCES": OP_SOURCES,
        "OP_COPTS": build.compile_flags(),
        "OP_STAND_INS": build.stand_in_directories(),
        "OP_LINKOPTS": build.link_flags(),
        "TENSORFLOW_INCLUDES": [str(path) for path in build.include_directories()],
        "PYTHON_INCLUDES": [sysconfig.get_path("include"), pybind11.get_include()],
    }


if __name__ == "__main__":
    print(json.dumps(_describe()))
