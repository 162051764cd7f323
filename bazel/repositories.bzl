"""Repositories made from what is on the machine, so that nothing is downloaded."""

_RULE = """
def {0}(**kwargs):
    if hasattr(native, "{0}"):
        native.{0}(**kwargs)
"""

def _stand_in(ctx):
    ctx.file("BUILD", "")
    ctx.file("WORKSPACE", "")
    for path, rules in ctx.attr.rules.items():
        if "/" in path:
            ctx.file(path.rpartition("/")[0] + "/BUILD", "")
        ctx.file(path, "".join([_RULE.format(rule) for rule in rules]))

stand_in = repository_rule(
    _stand_in,
    doc = "A rule set whose rules, listed by file, are Bazel's native ones or do nothing.",
    attrs = {"rules": attr.string_list_dict()},
)

def _installed_packages(ctx):
    python = ctx.os.environ.get("TRO_PYTHON") or str(ctx.which("python3"))
    ctx.read(ctx.attr._flags)  # So that a change to the file is noticed.
    result = ctx.execute([python, "-B", ctx.path(ctx.attr._flags)])
    if result.return_code != 0:
        fail("TRO_PYTHON must be a Python with tensorflow and pybind11:\n" + result.stderr)
    values = json.decode(result.stdout.splitlines()[-1])
    values["PYTHON"] = python
    ctx.file("flags.bzl", "\n".join([
        "{} = {}".format(name, repr(value))
        for name, value in values.items()
    ]))

    # Linked in whole, since a compiler may not include files from outside.
    targets = []
    for name in ("TENSORFLOW_INCLUDES", "PYTHON_INCLUDES"):
        links = []
        for i, directory in enumerate(values[name]):
            links.append("{}/{}".format(name.lower(), i))
            ctx.symlink(directory, links[-1])
        targets.append("cc_library(name = {}, includes = {}, textual_hdrs = glob([{}]), visibility = ['//visibility:public'])".format(
            repr(name.lower()),
            repr(links),
            repr(name.lower() + "/**"),
        ))
    ctx.file("BUILD", "\n".join(targets))

installed_packages = repository_rule(
    _installed_packages,
    doc = "The headers and flags of the TensorFlow and pybind11 in $TRO_PYTHON.",
    attrs = {"_flags": attr.label(default = "//:tf_reduce_ops/_native/flags.py")},
    environ = ["TRO_PYTHON"],
    local = True,
)
