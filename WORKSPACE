workspace(name = "tf_reduce_ops")

load("//bazel:repositories.bzl", "installed_packages", "stand_in")

# Bazel's built-in packages load these. Empty ones keep the build offline.
stand_in(
    name = "rules_cc",
    rules = {"cc/defs.bzl": [
        "cc_binary",
        "cc_import",
        "cc_library",
        "cc_proto_library",
        "cc_test",
        "cc_toolchain",
        "cc_toolchain_suite",
    ]},
)

stand_in(
    name = "rules_python",
    rules = {"python/defs.bzl": [
        "py_binary",
        "py_library",
        "py_test",
    ]},
)

stand_in(
    name = "bazel_skylib",
    rules = {"bzl_library.bzl": ["bzl_library"]},
)

installed_packages(name = "installed")
