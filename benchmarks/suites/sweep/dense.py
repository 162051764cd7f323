"""The sweep's calls on dense tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks.contenders import Fn, elements
from benchmarks.inputs import data
from benchmarks.measure import Array
from benchmarks.suites.reductions import FLOATS, FUNCTIONS
from benchmarks.suites.sweep.draws import Draw, any_shape, in_both_modes, values

_INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
_COMPLEX = ["complex64", "complex128"]
# Each function has the dtypes that stock takes, eagerly and compiled.
_DTYPES = {
    "norm": FLOATS + _COMPLEX,
    "sum": FLOATS + _INTEGERS + _COMPLEX,
    "mean": FLOATS + _INTEGERS + _COMPLEX,
    "prod": FLOATS + _INTEGERS + _COMPLEX,
    "max": FLOATS + _INTEGERS,
    "min": FLOATS + _INTEGERS,
    "variance": FLOATS + _COMPLEX,
    "std": FLOATS + _COMPLEX,
    "logsumexp": FLOATS,
}
# What stock must put in place of a masked element.
_FILLS = {"sum": 0, "norm": 0, "prod": 1, "max": -math.inf, "min": math.inf}


def reduction(rng: np.random.Generator, megabytes: float) -> Draw:
    name = str(rng.choice(list(_DTYPES)))
    function, dtype = FUNCTIONS[name], str(rng.choice(_DTYPES[name]))
    shape = any_shape(rng, elements(megabytes, dtype))
    count = rng.integers(1, len(shape) + 1)
    axis = tuple(sorted(rng.permutation(len(shape))[:count].tolist()))
    label = f"{name}, {dtype}, {list(shape)} over {list(axis)}"
    masks = []
    if name in _FILLS and dtype in FLOATS and rng.random() < 0.2:
        masks.append([n if rng.random() < 0.7 else 1 for n in shape])
        label += f", mask {masks[0]}"

    def stock(reduce: Fn, x: tf.Tensor, where: tf.Tensor | None = None) -> tf.Tensor:
        if where is not None:
            x = tf.where(where, x, tf.constant(_FILLS[name], x.dtype))
        return reduce(x, axis)

    eager = tf.math.reduce_euclidean_norm if name == "norm" else function.stock
    return Draw(
        label,
        lambda: [values(name, shape, dtype), *(data(m, seed=1) > 0 for m in masks)],
        lambda x, where=None: function.ours(x, axis, where=where),
        {
            "jit": functools.partial(stock, function.stock),
            "eager": functools.partial(stock, eager),
        },
        dtype in FLOATS,
    )


def _layer_norm(x: tf.Tensor, axis: int) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [axis], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-3)


def _cosine(a: tf.Tensor, axis: int, b: tf.Tensor) -> tf.Tensor:
    unit = functools.partial(tf.math.l2_normalize, axis=axis)
    return tf.reduce_sum(unit(a) * unit(b), axis)


def _twins(stock: Any, *names: str) -> dict[str, tuple[Fn, Fn]]:
    return {name: (getattr(tro, name), getattr(stock, name)) for name in names}


def _each_side(name: str, call: Fn) -> dict[str, tuple[Fn, Fn]]:
    ours, stock = (getattr(side, name, None) for side in (tro, tf.nn))
    stock = stock or getattr(tf, name)
    return {name: (functools.partial(call, ours), functools.partial(call, stock))}


# Ours and stock's take an input, an axis and, if `_PAIRED`, a positive second input.
_ALONG_ONE_AXIS: dict[str, tuple[Fn, Fn]] = {
    **_twins(tf.math, "softmax", "log_softmax", "l2_normalize", "argmax"),
    **_twins(tf.math, "cumsum", "cumprod", "cumulative_logsumexp"),
    **_each_side("clip_by_norm", lambda fn, x, axis: fn(x, 1.0, axis)),
    **_each_side("weighted_moments", lambda fn, x, axis, w: fn(x, [axis], w)[1]),
    **_each_side("softmax_cross_entropy_with_logits", lambda f, x, a, y: f(y, x, a)),
    "layer_norm": (lambda x, axis: tro.layer_norm(x, axis=axis), _layer_norm),
    "cosine": (lambda a, axis, b: tro.cosine_similarity(a, b, axis), _cosine),
}
_PAIRED = {"weighted_moments", "softmax_cross_entropy_with_logits", "cosine"}


def along_one_axis(rng: np.random.Generator, megabytes: float) -> Draw:
    name, dtype = str(rng.choice(list(_ALONG_ONE_AXIS))), str(rng.choice(FLOATS))
    # Stock's scans are slow, so they get a quarter of the input.
    shape = any_shape(rng, elements(megabytes / (4 if "cum" in name else 1), dtype))
    axis = int(rng.integers(len(shape)))
    ours, stock = _ALONG_ONE_AXIS[name]

    def arrays() -> list[Array]:
        second = [abs(data(shape, dtype, 1))] if name in _PAIRED else []
        return [values(name, shape, dtype), *second]

    return Draw(
        f"{name}, {dtype}, {list(shape)} over {axis}",
        arrays,
        lambda x, *rest: ours(x, axis, *rest),
        in_both_modes(lambda x, *rest: stock(x, axis, *rest)),
        name != "argmax",
    )
