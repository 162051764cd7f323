"""Norms of any order."""

from __future__ import annotations

import math

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _wide
from tf_reduce_ops._arguments import AxisLike, DTypeLike, TensorLike
from tf_reduce_ops._driver import operand, run
from tf_reduce_ops._sparse.entries import Entries

_OP_OF_ORDER = {
    0: _ops.COUNT_NONZERO,
    1: _ops.ABS_SUM,
    2: _ops.EUCLIDEAN_NORM,
    math.inf: _ops.ABS_MAX,
    -math.inf: _ops.ABS_MIN,
}


def vector_norm(
    x: TensorLike,
    ord: float | str = 2,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> tf.Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over any axes, without overflow on the way.

    `ord` is any constant real number, or "euclidean" for 2. An order of inf gives the
    largest magnitude, -inf the smallest, and 0 the count of nonzero elements. The
    result is real, and 0 for no elements. For integers it is the floor, saturating at
    the dtype's maximum. The other arguments are those of `reduce_euclidean_norm`.

    >>> print(tro.vector_norm([2.0, 3.0], ord=100).numpy())
    3.0
    >>> print(tro.vector_norm([[3, -4], [0, 1]], ord=1, axis=1).numpy())
    [7 1]
    """
    euclidean = isinstance(ord, str) and ord == "euclidean"
    order = 2.0 if euclidean else _arguments.real_number(ord, "ord")
    op = _OP_OF_ORDER.get(order, _ops.P_NORM)
    x = operand(x, "x")
    result = _arguments.result_dtype(_ops.EUCLIDEAN_NORM, x.dtype, dtype, real=True)
    if not result.is_integer or op.integer_results:
        return run(op, x, axis, keepdims, name, where, result, parameter=order)

    def reduce(op: _ops.Op, values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return run(op, values, axis, keepdims, None, where, dtype, parameter=order)

    with tf.name_scope(name or "vector_norm"):
        # A root that should be a whole number may come out an ulp or two below it.
        rounded = reduce(op, x, tf.float64)
        norm = _wide.floor_to_uint64(
            rounded * (1 + 2.0**-49) if op is _ops.P_NORM else rounded
        )
        exact_op = {1: _ops.SUM, math.inf: _ops.MAX, -math.inf: _ops.MIN}.get(order)
        if exact_op is not None:
            exact = reduce(exact_op, _magnitudes(x), tf.uint64)
            # The exact result is wrong only if it wrapped or had no elements.
            usable = tf.abs(tf.cast(exact, tf.float64) - rounded) < 2.0**62
            norm = tf.where(usable, exact, norm)
        return tf.cast(tf.minimum(norm, _wide.like(result.max, norm)), result)


def _magnitudes(x: tf.Tensor | Entries) -> tf.Tensor | Entries:
    if isinstance(x, Entries):
        return x.map(_magnitudes)
    if x.dtype.is_unsigned:
        return tf.cast(x, tf.uint64)
    # The most negative number is its own absolute value, which is right as uint64.
    return tf.bitcast(tf.abs(tf.cast(x, tf.int64)), tf.uint64)
