"""Random calls beside stock's, to find the cases in which we are slow."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.contenders import Fn, jit
from benchmarks.inputs import data
from benchmarks.measure import Call, Case
from benchmarks.suites import training
from benchmarks.suites.sweep import dense, grouped
from benchmarks.suites.sweep.draws import Draw

_CASES = 300
_MEGABYTES = (4, 64)
_SHARES = {
    dense.reduction: 0.45,
    dense.along_one_axis: 0.3,
    grouped.by_segment: 0.1,
    grouped.ragged: 0.05,
    grouped.sparse: 0.05,
    grouped.indexed_slices: 0.05,
}
_WITH_GRADIENT = 0.35
_WRONG = {"bfloat16": 2**-3, "float16": 2**-5}
"""The audit's thresholds. For wider floats it is `_WRONG_IF_WIDER`."""
_WRONG_IF_WIDER = 2**-9


def _is_wrong(stock: tf.Tensor, ours: tf.Tensor) -> bool:
    if ours.dtype.is_integer:
        return bool(np.any(stock != ours))
    threshold = _WRONG.get(ours.dtype.name, _WRONG_IF_WIDER)
    got, want = (tf.cast(y, tf.complex128).numpy() for y in (stock, ours))
    fits = np.isfinite(want)
    limit = threshold * np.abs(want[fits]).max(initial=0)
    return not (np.abs(got - want)[fits] <= limit).all()


def _widened(fn: Fn, dtype: tf.DType) -> Fn:
    """Stock ops that give the right answer: the same ones, in the next wider dtype."""
    wider = tf.float32 if dtype.size < 4 else tf.float64
    wider = tf.int64 if dtype.is_integer else wider
    wider = tf.complex128 if dtype.is_complex else wider

    def run(*arrays: tf.Tensor) -> tf.Tensor:
        y = fn(*(tf.cast(x, wider) if x.dtype == dtype else x for x in arrays))
        return tf.cast(y, dtype) if y.dtype == wider else y

    return run


def _build(draw: Draw, has_gradient: bool) -> tuple[dict[str, Call], None]:
    arrays = list(map(tf.constant, draw.arrays()))
    ours = draw.ours(*arrays)
    upstream = [tf.constant(data(ours.shape, ours.dtype.name, 2))] * has_gradient

    def call(mode: str, fn: Fn) -> Call:
        def both(upstream: tf.Tensor, x: tf.Tensor, *rest: tf.Tensor) -> Any:
            return training.with_gradients(lambda x: fn(x, *rest))(upstream, x)

        bind = jit if mode == "jit" else functools.partial
        return bind(both if has_gradient else fn, *upstream, *arrays)

    calls = {}
    for mode, stock in draw.stock.items():
        calls[f"ours {mode}"] = call(mode, draw.ours)
        theirs, name = call(mode, stock), f"stock {mode}"
        if _is_wrong(tf.nest.flatten(theirs())[0], ours):
            theirs = call(mode, _widened(stock, arrays[0].dtype))
            name = f"widened {name}"
        calls[name] = theirs
    return calls, None


def cases(seed: int) -> Iterator[Case]:
    for number in range(_CASES):
        rng = np.random.default_rng([seed, number])
        megabytes = math.exp(rng.uniform(*np.log(_MEGABYTES)))
        kind = list(_SHARES)[rng.choice(len(_SHARES), p=list(_SHARES.values()))]
        draw = kind(rng, megabytes)
        has_gradient = draw.differentiable and rng.random() < _WITH_GRADIENT
        name = draw.name + ", with its gradient" * has_gradient
        yield Case("sweep", name, functools.partial(_build, draw, has_gradient), 0.1)
