"""The ways to run a function of tensors."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

GPU = ["gpu", "gpu_jit"] if tf.config.list_physical_devices("GPU") else []
# eager, graph: the CPU kernels. jit: the lowering that a user gets.
# call, portable: each of the CPU's lowerings, forced. Small input gets the second.
# as_gpu: the GPU's lowering, on CPU. gpu, gpu_jit: on a real GPU.
ALL = ["eager", "graph", "jit", "as_gpu", *GPU]
KERNELS = ["eager", "call", "portable", "as_gpu", *GPU]
_SETTINGS = {"call": "call", "portable": "portable", "as_gpu": "gpu"}
VERSION = tuple(int(part) for part in tf.__version__.split(".")[:2])
# What compiled code raises. An older XLA keeps only the message of a call's error.
RAISED = (
    tf.errors.InvalidArgumentError,
    *[tf.errors.InternalError] * (VERSION < (2, 20)),
)
needs_export = pytest.mark.skipif(
    VERSION < (2, 19), reason="this TensorFlow cannot export StableHLO"
)


def is_portable(mode):
    return mode in ("portable", "as_gpu", "exported", "gpu", "gpu_jit")


@contextlib.contextmanager
def lowering(mode):
    forced = _SETTINGS.get(mode, "auto")
    device = "/GPU:0" if mode in GPU else "/CPU:0"
    with mock.patch.dict(os.environ, TF_REDUCE_OPS_LOWERING=forced), tf.device(device):
        yield


def function(mode, fn, **options):
    """A new `tf.function`, so that no earlier compilation is reused."""
    if mode in ("eager", "gpu"):
        return fn
    return tf.function(
        lambda *args: fn(*args), jit_compile=mode != "graph", autograph=False, **options
    )


def to_numpy(value):
    return value.numpy() if isinstance(value, tf.Tensor) else value


def to_tensor(value):
    return tf.constant(value) if isinstance(value, (np.ndarray, np.generic)) else value


def run(mode, fn, *args, **options):
    """Calls `fn` on arrays as tensors, which XLA cannot fold, and returns arrays."""
    with lowering(mode):
        args = tf.nest.map_structure(to_tensor, args)
        if mode == "exported":
            result = run_gpu_lowering_on_cpu(fn, *args)
        else:
            result = function(mode, fn, **options)(*args)
    return tf.nest.map_structure(to_numpy, result)


def hlo(fn, *args, mode="jit", stage="hlo", **options):
    with lowering(mode):
        args = tf.nest.map_structure(to_tensor, args)
        ir = function(mode, fn).experimental_get_compiler_ir(*args)
        return ir(stage=stage, **options)


def gpu_ir(fn, *args, stage="hlo"):
    """What the XLA_GPU_JIT kernels make of `fn`, whether or not there is a GPU."""
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in args]
    return hlo(fn, *specs, stage=stage, platform_name="GPU")


def run_gpu_lowering_on_cpu(fn, *args):
    module = gpu_ir(fn, *args, stage="stablehlo")
    assert "custom_call" not in module
    structure = function("jit", fn).get_concrete_function(*args).structured_outputs
    outputs = tf.nest.flatten(structure)
    call = function(
        "jit",
        lambda *xs: xla.call_module(
            xs,
            version=9,
            module=module,
            Tout=[output.dtype for output in outputs],
            Sout=[output.shape for output in outputs],
            platforms=["CPU"],
        ),
    )
    return tf.nest.pack_sequence_as(structure, list(call(*args)))
