"""The choice of compiler, and the flags that it gets."""

import dataclasses
import importlib.machinery
import os
import sys
import types

import pytest
import tensorflow as tf
from support.stand_in import (  # noqa: F401
    COMPILER,
    empty_cache,
    remove_compilers,
    write_program,
)

from tf_reduce_ops._native import compiler, loader, toolchain
from tf_reduce_ops._native.flags import TensorFlowBuild

BUILD = TensorFlowBuild.installed()
ON_LIBSTDCXX = dataclasses.replace(BUILD, abi_flags=("--std=c++17",))
ON_LIBCXX = dataclasses.replace(BUILD, abi_flags=("-stdlib=libc++", "--std=c++20"))
REFUSES = "#!/bin/sh\necho 'unrecognized option' >&2; exit 1"


def install_package(monkeypatch, name, folder):
    module = types.ModuleType(name)
    origin = str(folder / "__init__.py")
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, origin=origin)
    monkeypatch.setitem(sys.modules, name, module)


def test_every_flag_of_tensorflow_is_used():
    used = [*BUILD.compile_flags(), *(f"-I{x}" for x in BUILD.include_directories())]
    assert set(tf.sysconfig.get_compile_flags()) <= set(used)
    assert sum("-std=" in flag for flag in used) == 1


def test_include_folders_are_found_under_any_name(tmp_path):
    wanted = {
        "external/a+farmhash/src": "farmhash.h",
        "external/b++highwayhash": "highwayhash/sip_hash.h",
        "external/protobuf+/third_party/utf8": "utf8_validity.h",
    }
    others = {
        ".": "ml_dtypes/include/float8.h",
        "external/second_copy": "ml_dtypes/include/float8.h",
        "external/unrelated": "zlib.h",
    }
    include = tmp_path / "include"
    for folder, header in (wanted | others).items():
        (include / folder / header).parent.mkdir(parents=True)
        (include / folder / header).touch()
    found = dataclasses.replace(BUILD, directory=tmp_path).include_directories()
    assert found == [include, *(include / folder for folder in wanted)]


def test_no_compiler(monkeypatch):
    remove_compilers(monkeypatch)
    with pytest.raises(ImportError, match=r"no C\+\+ compiler.*Install one"):
        loader.find_library(ON_LIBSTDCXX)


@pytest.mark.parametrize("has_pip", [True, False])
def test_with_only_gcc_the_error_gives_the_cure(has_pip, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CXX", str(write_program(tmp_path / "bin/g++", REFUSES)))
    monkeypatch.setitem(sys.modules, "pip", None)
    command = f"uv pip install ziglang --python {sys.executable}"
    if has_pip:
        install_package(monkeypatch, "pip", tmp_path)
        command = f"{sys.executable} -m pip install ziglang"
    with pytest.raises(ImportError, match="unrecognized option") as raised:
        loader.find_library(ON_LIBCXX)
    assert f"\n    {command}\n" in str(raised.value)

    zig = write_program(tmp_path / "ziglang/zig", COMPILER)
    install_package(monkeypatch, "ziglang", zig.parent)
    found, _ = toolchain.find(ON_LIBCXX)
    assert found.command == [str(zig), "c++"]
    assert "-mcpu=baseline" in found.compile_flags()


def test_the_newest_clang_that_has_libcxx_is_found(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for suffix in ("", "-20"):
        write_program(tmp_path / f"bin/clang++{suffix}", REFUSES)
    for suffix in ("-18", "-19"):
        write_program(tmp_path / f"bin/clang++{suffix}", COMPILER)
    assert toolchain.find(ON_LIBCXX)[0].command == ["clang++-19"]


def test_cxx_comes_first(tmp_path, monkeypatch):
    zig = write_program(tmp_path / "ziglang/zig", COMPILER)
    install_package(monkeypatch, "ziglang", zig.parent)
    for build in (ON_LIBCXX, ON_LIBSTDCXX):
        assert toolchain.find(build)[0].command == [os.environ["CXX"]]


def test_a_real_compiler_on_the_wrong_library_is_refused(monkeypatch):
    monkeypatch.setenv("CXX", "g++")
    assert toolchain.find(ON_LIBSTDCXX)[0].command == ["g++"]
    monkeypatch.setenv("CXX", "g++ -D_LIBCPP_VERSION=190000")
    with pytest.raises(ImportError, match=r"not the C\+\+ library that TensorFlow"):
        toolchain.find(ON_LIBSTDCXX)


def test_the_origin_shows_what_native_means(monkeypatch):
    monkeypatch.setenv("CXX", "g++")
    _, plain = toolchain.find(ON_LIBSTDCXX)
    assert toolchain.find(ON_LIBSTDCXX)[1] == plain
    monkeypatch.setenv("CXXFLAGS", "-march=native")
    _, native = toolchain.find(ON_LIBSTDCXX)
    assert set(plain.features) < set(native.features)
    assert native.is_safe_to_try()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("CXXFLAGS", "-fno-such-flag", r"(?s)with these CXXFLAGS.*no-such-flag"),
        ("CXXFLAGS", "'-O2", "cannot read CXXFLAGS"),
        ("CXX", "'g++", "cannot read CXX:"),
    ],
)
def test_bad_settings_are_not_hidden_by_the_cache(name, value, message, monkeypatch):
    loader.find_library(ON_LIBSTDCXX)
    monkeypatch.setenv("CXX", "g++")
    monkeypatch.setenv(name, value)
    with pytest.raises(ImportError, match=message):
        loader.find_library(ON_LIBSTDCXX)


@pytest.mark.parametrize("step", ["-dM", " -c ", "-shared"])
def test_a_failed_compilation_shows_why(step, tmp_path):
    failure = f'case "$*" in *"{step}"*) echo out of cheese >&2; exit 1; esac'
    write_program(tmp_path / "cxx", f"#!/bin/sh\n{failure}")
    with pytest.raises(ImportError, match=r"(?s)could not compile.*\nout of cheese"):
        loader.find_library(ON_LIBSTDCXX)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CXXFLAGS", "-O2 -isystem {}"),
        ("CXXFLAGS", "-I{}"),
        ("CXXFLAGS", "-I {}"),
        ("CPATH", "{}"),
    ],
)
def test_tensorflows_headers_win_over_condas(variable, value, tmp_path, monkeypatch):
    shadow = tmp_path / "google/protobuf/port_def.inc"
    shadow.parent.mkdir(parents=True)
    shadow.write_text("#error This is not TensorFlow's protobuf.\n")
    (tmp_path / "own.h").write_text("int own;\n")
    monkeypatch.undo()  # This needs a real compiler.
    monkeypatch.setenv(variable, value.format(tmp_path))
    tools, _ = toolchain.find(BUILD)
    source = "#include <own.h>\n#include <google/protobuf/stubs/common.h>\n"
    arguments = [*compiler._options(tools), "-E", "-x", "c++", "-"]
    assert "int own;" in tools.run(arguments, tmp_path, source).stdout
