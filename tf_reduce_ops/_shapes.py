"""Shape arithmetic that stays in Python as far as sizes are known while tracing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import tensorflow as tf

Size: TypeAlias = Any
"""A Python int, or an integer scalar tensor."""
MAX_BROADCAST_RANK = 5
"""TensorFlow's limit for a broadcast, in groups of adjacent axes that act alike."""


def sizes(x: tf.Tensor) -> list[Size]:
    """The sizes of a tensor of known rank."""
    return [tf.shape(x)[a] if n is None else n for a, n in enumerate(x.shape.as_list())]


def product(factors: Iterable[Size]) -> Size:
    """Multiplies sizes. The result is int64 if any factor is."""
    factors = list(factors)
    if any(getattr(n, "dtype", None) == tf.int64 for n in factors):
        factors = [n if isinstance(n, int) else long(n) for n in factors]
    return functools.reduce(operator.mul, factors, 1)


def long(size: Size) -> tf.Tensor:
    """Converts a size to an int64 tensor, for arithmetic with indices."""
    return tf.cast(tf.convert_to_tensor(size, dtype_hint=tf.int64), tf.int64)


def known(size: Size) -> Size:
    """Recovers a size from a node's input: an int, or the int32 before a cast."""
    value = tf.get_static_value(size)
    if value is not None:
        return int(value)
    is_cast = tf.is_symbolic_tensor(size) and size.op.type == "Cast"
    return (
        size.op.inputs[0] if is_cast and size.op.inputs[0].dtype == tf.int32 else size
    )


def minimum(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tf.minimum(a, b)


def maximum(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tf.maximum(a, b)


def result_sizes(dims: list[Size], axes: tuple[int, ...], keepdims: bool) -> list[Size]:
    return [
        1 if a in axes else n for a, n in enumerate(dims) if keepdims or a not in axes
    ]


def having(x: tf.Tensor, static: Any) -> tf.Tensor:
    """Sets the static shape of `x`, and returns `x`.

    `tf.ensure_shape` would not do: in a graph it has no forward-mode derivative.
    """
    x.set_shape(static)
    return x


def reshape(x: tf.Tensor, dims: list[Size]) -> tf.Tensor:
    """`tf.reshape`, for `dims` that may be empty or mix ints, int32 and int64."""
    if all(isinstance(n, int) and n < 2**31 for n in dims):
        return tf.reshape(x, tf.constant(dims, tf.int32))
    # XLA's dynamic dimensions are int32, so int64 is only for sizes that need it.
    is_long = (n >= 2**31 if isinstance(n, int) else n.dtype == tf.int64 for n in dims)
    dtype = tf.int64 if any(is_long) else tf.int32
    shape = [tf.cast(tf.convert_to_tensor(n, dtype_hint=dtype), dtype) for n in dims]
    static = [n if isinstance(n, int) else None for n in dims]
    return having(tf.reshape(x, tf.stack(shape)), static)


def reshape_like(x: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
    if model.shape.rank is None:
        return tf.reshape(x, shape(model))
    return reshape(x, sizes(model))


def vector(dims: list[Size] | tf.Tensor) -> Any:
    """Returns `dims` as a shape argument. An empty list would convert to floats."""
    return tf.zeros([0], tf.int32) if isinstance(dims, list) and not dims else dims


def shape(x: tf.Tensor) -> tf.Tensor:
    # XLA's dynamic dimensions are int32, so int64 is only for sizes that need it.
    static = x.shape.as_list() if x.shape.rank else []
    is_long = any((size or 0) >= 2**31 for size in static)
    return tf.shape(x, tf.int64 if is_long else tf.int32)


def dims(x: tf.Tensor) -> list[Size] | tf.Tensor:
    return shape(x) if x.shape.rank is None else sizes(x)


def is_reduced(x: tf.Tensor, axes: Any) -> tf.Tensor:
    """Returns a bool vector that says whether each axis of `x` is in `axes`."""
    if isinstance(axes, tuple) and x.shape.rank is not None:
        return tf.constant([a in axes for a in range(x.shape.rank)], tf.bool)
    return are_among(axes, tf.rank(x))


def are_among(axes: Any, rank: tf.Tensor) -> tf.Tensor:
    axes = tf.reshape(tf.cast(axes, tf.int32), [-1, 1])
    axes = tf.math.floormod(axes, tf.maximum(rank, 1))
    return tf.reduce_any(tf.equal(axes, tf.range(rank)), axis=0)


def kept_shape(x: tf.Tensor, axes: Any) -> list[Size] | tf.Tensor:
    """The shape of a reduction that keeps its axes."""
    if isinstance(axes, tuple) and x.shape.rank is not None:
        return result_sizes(sizes(x), axes, True)
    full = shape(x)
    return tf.where(is_reduced(x, axes), tf.ones_like(full), full)


def broadcast_like(value: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Broadcasts `value` to the shape of `x`, failing at run time if it does not fit.

    For a shape that is not static, it adds zeros. The gradient of `tf.broadcast_to`
    needs the shape as a constant, and under XLA a shape that a loop or a branch has
    saved is not one. The gradient of an addition has no such need.
    """
    if x.shape.is_fully_defined() or (x.shape.rank or 0) > MAX_BROADCAST_RANK:
        return broadcast(value, dims(x))
    fits = tf.zeros_like(tf.broadcast_to(tf.stop_gradient(value), shape(x)))
    return having(value + fits, x.shape)


def broadcast(x: tf.Tensor, dims: list[Size] | tf.Tensor) -> tf.Tensor:
    """`tf.broadcast_to`, done one axis at a time beyond `MAX_BROADCAST_RANK` axes."""
    is_deep = isinstance(dims, list) and len(dims) > MAX_BROADCAST_RANK
    if not is_deep or x.shape.rank is None:
        return tf.broadcast_to(x, vector(dims))
    own = [1] * (len(dims) - x.shape.rank) + sizes(x)
    x = reshape(x, own)
    for a in range(len(dims)):
        if not (isinstance(own[a], int) and own[a] != 1):
            x = tf.broadcast_to(x, dims[: a + 1] + own[a + 1 :])
    return x


def broadcast_against(x: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """`x`, at the shape of its product with `other`."""
    if other.shape.rank == 0:
        return x
    known = tf.broadcast_static_shape(x.shape, other.shape)
    if x.shape.is_fully_defined() and x.shape == known:
        return x
    # A size that is unknown while tracing may be 1, and the other's then counts.
    both = tf.broadcast_dynamic_shape(shape(x), shape(other))
    return having(tf.broadcast_to(x, both), known)
