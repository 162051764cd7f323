"""Powers of two that keep float64 arithmetic in range. They have no gradient.

Both TensorFlow's graph optimiser and XLA regroup a chain of products, or a chain of
quotients, which can overflow where the written order does not. So the steps of a
scaling alternate between the two, or have `opaque` between them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

_LIMIT = 1022
"""Up to this exponent a power of two and its inverse are both normal numbers."""
SHRINK = 2.0**-64
"""After scaling by this, a sum of up to 2^64 finite float64 terms cannot overflow."""
_POWERS = np.ldexp(1.0, np.arange(-_LIMIT, _LIMIT + 1))


def _double(value: float) -> tf.Tensor:
    return tf.constant(value, tf.float64)


def opaque(x: tf.Tensor) -> tf.Tensor:
    """Returns `x` through a select, across which optimisers cannot regroup."""
    if tf.executing_eagerly():
        return x
    return tf.where(tf.math.is_nan(x), tf.constant(math.nan, x.dtype), x)


def exponent(size: tf.Tensor) -> tf.Tensor:
    """The whole number nearest to log2 of a magnitude, as float64 within ±1022.

    It is 0 for zero and NaN.
    """
    size = tf.stop_gradient(size)
    log = tf.math.log(tf.where(size > 0, size, _double(1)))
    return clamp(tf.round(log * (1 / math.log(2))), _LIMIT)


def clamp(x: tf.Tensor, limit: float) -> tf.Tensor:
    high, low = tf.constant(limit, x.dtype), tf.constant(-limit, x.dtype)
    return tf.maximum(tf.minimum(x, high), low)


def power_of_two(k: tf.Tensor) -> tf.Tensor:
    """Returns 2^k for a whole `k` within ±1022.

    It reads a table, since `tf.pow` is not exact on every device.
    """
    return tf.gather(_POWERS, tf.cast(k, tf.int32) + _LIMIT)


def rough_power_of_two(k: tf.Tensor) -> tf.Tensor:
    """Returns 2^k to 40 bits, for `k` clamped to ±1000. It is faster than the table."""
    return tf.exp(tf.clip_by_value(k, -1000, 1000) * _double(math.log(2)))


def multiply(x: tf.Tensor, mantissa: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    """Returns real `x * mantissa * 2**k`, for whole `k` and a mantissa within 2**±100.

    2**k may itself be out of range, so it is applied in three steps. Their exponents
    have the same sign, so no step leaves the range unless the result does.
    """
    first = clamp(k, 900)
    second = clamp(k - first, _LIMIT)
    third = clamp(k - first - second, _LIMIT)
    x = opaque(x) * opaque(mantissa * power_of_two(first))
    return x / power_of_two(-second) * power_of_two(third)


def _within(size: tf.Tensor, limit: float, step: float) -> tf.Tensor:
    """Returns 1 / step above `limit`, `step` below 1 / limit, and otherwise 1."""
    size = tf.stop_gradient(size)
    small = tf.where(size < _double(1 / limit), _double(step), _double(1))
    return tf.where(size > _double(limit), _double(1 / step), small)


def for_sums(size: tf.Tensor) -> tf.Tensor:
    """Returns a power of two that makes values up to `size` safe to sum."""
    return _within(size, 2.0**900, 2.0**100)


def for_terms(arrays: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns one factor, 1 or `SHRINK`, that makes all these elements safe to sum."""
    sizes = [tf.abs(tf.stop_gradient(x)) for x in arrays]
    finite = [tf.where(tf.math.is_finite(x), x, _double(0)) for x in sizes]
    peak = tf.reduce_max(list(map(tf.reduce_max, finite)))
    return tf.where(peak > _double(2.0**960), _double(SHRINK), _double(1))


def to_one(size: tf.Tensor) -> tf.Tensor:
    """Returns the power of two that brings `size` nearest to 1."""
    return power_of_two(-exponent(size))
