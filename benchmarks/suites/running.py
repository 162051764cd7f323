"""Scans, positions and weighted moments, over the first and the last axis."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks import contenders
from benchmarks.contenders import Fn, in_every_mode
from benchmarks.inputs import data
from benchmarks.measure import Array, Call, Case

_MEGABYTES, _WIDTH = 32, 4096


@dataclasses.dataclass(frozen=True)
class Function:
    """Each takes its input and an axis. A peer's takes its module first."""

    group: str
    ours: Fn
    stock: Fn
    jax: Fn | None = None
    torch: Fn | None = None


def _weighted(moments: Fn) -> Fn:
    return lambda x, axis, weights: moments(x, [axis], weights)


FUNCTIONS = {
    "cumsum": Function(
        "scans",
        tro.cumsum,
        tf.math.cumsum,
        lambda jax, x, axis: jax.numpy.cumsum(x, axis),
        lambda torch, x, axis: torch.cumsum(x, axis),
    ),
    "cumprod": Function(
        "scans",
        tro.cumprod,
        tf.math.cumprod,
        lambda jax, x, axis: jax.numpy.cumprod(x, axis),
        lambda torch, x, axis: torch.cumprod(x, axis),
    ),
    "cumulative_logsumexp": Function(
        "scans",
        tro.cumulative_logsumexp,
        tf.math.cumulative_logsumexp,
        lambda jax, x, axis: jax.lax.cumlogsumexp(x, axis),
        lambda torch, x, axis: torch.logcumsumexp(x, axis),
    ),
    "argmax": Function(
        "positions",
        tro.argmax,
        tf.math.argmax,
        lambda jax, x, axis: jax.numpy.argmax(x, axis),
        lambda torch, x, axis: torch.argmax(x, axis),
    ),
    "weighted_moments": Function(
        "weighted", _weighted(tro.weighted_moments), _weighted(tf.nn.weighted_moments)
    ),
}


def arrays_for(name: str, megabytes: float, dtype: str) -> list[Array]:
    shape = (contenders.elements(megabytes, dtype) // _WIDTH, _WIDTH)
    if name == "cumprod":
        return [data(shape, dtype, centre=1, spread=2**-7)]
    x = data(shape, dtype)
    return [x, abs(data(shape, dtype, seed=1))] if name == "weighted_moments" else [x]


def with_gradient(fn: Fn) -> Fn:
    """The results serve as their own upstream gradients, which XLA cannot fold."""

    def run(x: tf.Tensor, *rest: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fn(x, *rest)
        return y, tape.gradient(y, x, y)

    return run


def _beside_floor(
    name: str, dtype: str, axis: int, megabytes: float
) -> tuple[dict[str, Call], None]:
    (array,) = arrays_for(name, megabytes, dtype)
    x, words = tf.constant(array), tf.constant(array.view(np.int32))
    ours = functools.partial(FUNCTIONS[name].ours, axis=axis)
    # A threaded copy, into memory from the allocator that our result comes from.
    copy = functools.partial(tf.bitwise.invert, words)
    return {
        "floor": copy if name == "cumsum" else contenders.floor([x]),
        "ours jit": contenders.jit(ours, x),
        "ours eager": functools.partial(ours, x),
    }, None


def _build(
    name: str, dtype: str, axis: int, differentiates: bool
) -> tuple[dict[str, Call], None]:
    function = FUNCTIONS[name]
    # Compiled, stock's running logsumexp takes seconds.
    megabytes = _MEGABYTES / (8 if "logsumexp" in name else 1)
    arrays = arrays_for(name, megabytes, dtype)
    tensors = list(map(tf.constant, arrays))
    calls: dict[str, Call] = {}
    for who, fn in [("ours", function.ours), ("stock", function.stock)]:

        def along(x: tf.Tensor, *rest: tf.Tensor, fn: Fn = fn) -> Any:
            return fn(x, axis, *rest)

        calls |= in_every_mode(
            who, with_gradient(along) if differentiates else along, *tensors
        )
    if differentiates:
        return calls, None
    if (peer := function.jax) and (jax := contenders.optional("jax")):
        calls["jax"] = contenders.jax_jit(lambda x: peer(jax, x, axis), arrays)
    if function.torch and (torch := contenders.optional("torch")):
        x = contenders.to_torch(arrays[0])
        calls["torch"] = functools.partial(function.torch, torch, x, axis)
    return calls, None


def cases(megabytes: float) -> Iterator[Case]:
    for name, size, dtype, axis in itertools.product(
        ("cumsum", "argmax"), (_MEGABYTES, megabytes), ("float32", "bfloat16"), (0, 1)
    ):
        yield Case(
            "running floors",
            f"{name}, {size:g} MB, {dtype}, axis {axis}",
            functools.partial(_beside_floor, name, dtype, axis, size),
        )
    for differentiates, name, dtype, axis in itertools.product(
        (False, True), FUNCTIONS, ("float32", "bfloat16"), (0, 1)
    ):
        group = FUNCTIONS[name].group
        if differentiates and group == "positions":
            continue
        yield Case(
            group + " with gradients" * differentiates,
            f"{name}, {dtype}, axis {axis}",
            functools.partial(_build, name, dtype, axis, differentiates),
        )
