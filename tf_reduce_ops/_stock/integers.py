"""The reductions with integer results, in stock ops.

They compute in int64, which all the stock kernels take, and wrap as they are cast.
"""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tf_reduce_ops._formulas import wide
from tf_reduce_ops._stock.slices import StockSlices


def _values(s: StockSlices, fill: int = 0) -> tf.Tensor:
    return s.keep(tf.cast(s.x, tf.int64), fill)


def _shift(s: StockSlices) -> int:
    """Returns the offset that makes uint64 values sort correctly as int64, or 0.

    Adding -2^63 flips the top bit, so adding it again undoes it.
    """
    return tf.int64.min if s.x.dtype == tf.uint64 else 0


def ordered(s: StockSlices) -> tf.Tensor:
    """Returns the elements as int64 numbers that sort as the elements do."""
    return _values(s) + _shift(s)


def _sum(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return s.sum(_values(s))


def _prod(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return s.fold("prod", _values(s, 1))


def _max(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    least = tf.constant(dtype.min + _shift(s), tf.int64)
    return tf.maximum(s.max(ordered(s), tf.int64.min), least) + _shift(s)


def _min(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    most = tf.constant(dtype.max + _shift(s), tf.int64)
    return tf.minimum(s.min(ordered(s), tf.int64.max), most) + _shift(s)


def _mean(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    """Returns the exact mean, truncated towards zero.

    sum(x) may overflow, so the floor is found as sum(x // n) + sum(x % n) // n. A
    negative mean with a remainder is then one more than its floor.
    """
    count = s.count(tf.int64)
    n = tf.maximum(count, 1)
    x = s.keep(ordered(s))
    remainders = s.sum(x % n)
    floor = s.sum(x // n) + remainders // n
    if _shift(s):
        return wide.where(count > 0, floor + _shift(s))
    return floor + tf.cast((floor < 0) & (remainders % n > 0), tf.int64)


def _euclidean_norm(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    """Returns floor(sqrt(sum(x^2))), saturating at the dtype's maximum."""
    (x,) = s.parts(tf.float64)
    rough = s.sum(x * x)
    root = wide.floor_to_uint64(tf.sqrt(rough))
    # The float64 root r may be off by one. If the sum of squares fits 64 bits, the
    # integer error = sum - r^2 shows it: r is too large if the error is negative, and
    # too small if it exceeds 2r, as (r + 1)^2 = r^2 + 2r + 1.
    exact, guess = s.sum(tf.square(_values(s))), tf.cast(root, tf.int64)
    error = exact - guess * guess
    step = tf.cast(error > 2 * guess, tf.int64) - tf.cast(error < 0, tf.int64)
    root = tf.cast(guess + wide.where(rough < 2.0**64, step), tf.uint64)
    return tf.cast(tf.minimum(root, wide.like(dtype.max, root)), tf.int64)


FORMS: dict[str, Callable[[StockSlices, tf.DType], tf.Tensor]] = {
    "euclidean_norm": _euclidean_norm,
    "sum": _sum,
    "mean": _mean,
    "prod": _prod,
    "max": _max,
    "min": _min,
}
