"""Cases for the dense reductions: layouts, dtypes and the whole family."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks import contenders
from benchmarks.contenders import Fn, jit
from benchmarks.inputs import data, long
from benchmarks.measure import Array, Call, Case

FLOATS = ["float16", "bfloat16", "float32", "float64"]


def layouts(n: int) -> dict[str, tuple[tuple[int, ...], tuple[int, ...]]]:
    """Shapes of about `n` elements, with the axes to reduce."""
    side = 8192 if n >= 2**24 else 512
    return {
        "whole": ((n,), (0,)),
        **{f"rows of {k}": ((n // k, k), (1,)) for k in (3, 20, 128, 4096, 1001)},
        "columns": ((n // side, side), (0,)),
        "NHWC": ((n // (28 * 28 * 64), 28, 28, 64), (0, 1, 2)),
        "NCHW": ((n // (28 * 28 * 64), 64, 28, 28), (0, 2, 3)),
    }


@dataclasses.dataclass
class Function:
    ours: Fn
    stock: Fn
    numpy: Fn
    torch: Fn | None = None


def _norm(xp: Any, x: Any, axis: Any) -> Any:
    return xp.sqrt(xp.sum((x * x.conj()).real if x.dtype.kind == "c" else x * x, axis))


def _logsumexp(xp: Any, x: Any, axis: Any) -> Any:
    peak = xp.max(x, axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - peak), axis)) + xp.squeeze(peak, axis)


def _same_name(name: str, numpy: str, torch: str, **options: Any) -> Function:
    return Function(
        getattr(tro, f"reduce_{name}"),
        getattr(tf.math, f"reduce_{name}"),
        lambda xp, x, axis: getattr(xp, numpy)(x, axis),
        lambda t, x, axis: getattr(t, torch)(
            x, axis[0] if name == "prod" else axis, **options
        ),
    )


def _p_norm(order: float) -> Function:
    return Function(
        lambda x, axis: tro.vector_norm(x, order, axis),
        lambda x, axis: tf.norm(x, order, axis[0]),
        lambda xp, x, axis: xp.linalg.norm(x, order, axis[0]),
    )


def _stock_norm(x: tf.Tensor, axis: Any) -> tf.Tensor:
    """What TensorFlow compiles without us: the plain formula, at its best."""
    return tf.sqrt(tf.reduce_sum(x * tf.math.conj(x), axis))


FUNCTIONS = {
    "norm": Function(
        tro.reduce_euclidean_norm,
        _stock_norm,
        _norm,
        lambda t, x, axis: t.linalg.vector_norm(x, dim=axis),
    ),
    "sum": _same_name("sum", "sum", "sum"),
    "max": _same_name("max", "max", "amax"),
    "variance": _same_name("variance", "var", "var", correction=0),
    "mean": _same_name("mean", "mean", "mean"),
    "min": _same_name("min", "min", "amin"),
    "prod": _same_name("prod", "prod", "prod"),
    "std": _same_name("std", "std", "std", correction=0),
    "logsumexp": Function(tro.reduce_logsumexp, tf.reduce_logsumexp, _logsumexp),
    "moments": Function(tro.moments, tf.nn.moments, lambda xp, x, a: xp.mean(x, a)),
    **{f"{order}-norm": _p_norm(order) for order in (1, 3, 2.5, math.inf)},
}


def reference(function: Function, x: Array, axis: tuple[int, ...]) -> Array:
    """In long double, for the first outputs: about four million elements' worth."""
    kept = [a for a in range(x.ndim) if a not in axis]
    x = x.transpose([*kept, *axis])
    if kept:
        x = x[: max(1, 2**22 // x[0].size)]
    rows = np.ascontiguousarray(x).reshape(len(x) if kept else 1, -1)
    return function.numpy(np, long(rows), (1,))


def _build(
    name: str,
    dtype: str,
    shape: tuple[int, ...],
    axis: tuple[int, ...],
    with_peers: bool,
) -> tuple[dict[str, Call], Array]:
    function = FUNCTIONS[name]
    x = data(shape, dtype)
    if name == "prod":
        x = np.exp((x - 0.25) / 64)
    t = tf.constant(x)
    outputs = math.prod(n for a, n in enumerate(shape) if a not in axis)
    calls: dict[str, Call] = {
        "floor": contenders.floor([t], outputs * x.itemsize),
        "ours jit": jit(lambda x: function.ours(x, axis), t),
        "ours eager": functools.partial(function.ours, t, axis),
    }
    if with_peers:
        eager = tf.math.reduce_euclidean_norm if name == "norm" else function.stock
        calls["stock jit"] = jit(lambda x: function.stock(x, axis), t)
        calls["stock eager"] = functools.partial(eager, t, axis)
    if with_peers and function.torch:
        torch_fn = function.torch
        calls |= contenders.peers(
            [x],
            lambda xp, x: function.numpy(xp, x, axis),
            lambda m, x: torch_fn(m, x, axis),
        )
    return calls, reference(function, x, axis)


def _case(
    group: str, name: str, dtype: str, layout: str, megabytes: float, peers: bool = True
) -> Case:
    shape, axis = layouts(contenders.elements(megabytes, dtype))[layout]
    build = functools.partial(_build, name, dtype, shape, axis, peers)
    return Case(group, f"{name}, {dtype}, {layout}", build)


def _redone(name: str, dtype: str, layout: str) -> tuple[dict[str, Call], None]:
    """Values whose squares underflow float32, beside ordinary ones."""
    shape, axis = layouts(contenders.elements(64, dtype))[layout]
    ours = FUNCTIONS[name].ours
    tiny = tf.constant(data(shape, dtype, centre=0, spread=1e-20))
    return {
        "ours jit": jit(lambda x: ours(x, axis), tf.constant(data(shape, dtype))),
        "redone jit": jit(lambda x: ours(x, axis), tiny),
    }, None


def _empty() -> tuple[dict[str, Call], None]:
    return _build("sum", "float32", (2,), (0,), with_peers=True)[0], None


def empty_calls(megabytes: float) -> tuple[Case, Case]:
    """A call with nothing to do: repeated, and after a large input has been read."""
    warm = Case("empty call", "in cache", _empty)
    large = tf.ones(contenders.elements(megabytes, "float32"))
    evict = contenders.floor([large])
    return warm, dataclasses.replace(warm, name="out of cache", evict=evict)


def cases(megabytes: float) -> Iterator[Case]:
    main = ["whole", "rows of 4096", "columns"]
    every = list(layouts(1 << 24))
    for dtype in [*FLOATS, "complex64"]:
        for layout in every if dtype == "float32" else main:
            yield _case("norm", "norm", dtype, layout, megabytes)
    for name in ("sum", "max", "variance"):
        for layout in every:
            yield _case("layouts", name, "float32", layout, megabytes)
    for name in ("norm", "sum", "max", "variance"):
        for dtype in ("float16", "bfloat16", "float64"):
            for layout in every:
                if name != "norm" or layout not in main:
                    yield _case("dtypes", name, dtype, layout, megabytes, peers=False)
    for name in ("norm", "sum", "max", "variance"):
        for layout in ("whole", "rows of 3", "rows of 128", "columns"):
            yield _case("in cache", name, "float32", layout, 4)
    for name in ("norm", "variance"):
        for layout in ("whole", "rows of 3", "rows of 128", "columns"):
            build = functools.partial(_redone, name, "bfloat16", layout)
            yield Case("redone", f"{name}, bfloat16, {layout}", build)
    build = functools.partial(_redone, "norm", "float32", "rows of 3")
    yield Case("redone", "norm, float32, rows of 3", build)
    for name in list(FUNCTIONS)[4:]:
        yield _case("family", name, "float32", "rows of 4096", megabytes)
