"""Each reduction on a sparse tensor, in time that follows the stored count.

These are written in TensorFlow's own ops, and so get their gradients from them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes, _wide
from tf_reduce_ops._arguments import AxisLike
from tf_reduce_ops._sparse import entries, integers
from tf_reduce_ops._sparse.entries import Entries
from tf_reduce_ops._sparse.segments import Segments
from tf_reduce_ops._wide import like, where


def reduce(
    op: _ops.Op,
    x: Entries,
    axis: AxisLike,
    keepdims: bool,
    dtype: tf.DType,
    parameter: Any,
) -> tf.Tensor:
    axes = _arguments.constant_axes(axis, x.ndim)
    # A float sum is the same whether or not repeats add up first.
    merge = op not in (_ops.SUM, _ops.MEAN) or x.dtype.is_integer
    precise = dtype.is_integer or _wide.is_double(x.dtype) or _wide.is_double(dtype)
    s = Segments(x, axes, merge, precise)
    if op is _ops.PROD:
        result = _product(s, dtype)
    elif dtype.is_integer:
        result = integers.reduce(op, s, dtype)
    else:
        result = _wide.cast(_RULES[op](s, parameter), dtype)
    return _shapes.reshape(result, _shapes.result_sizes(x.sizes(), axes, keepdims))


def _mean(s: Segments, x: tf.Tensor) -> tf.Tensor:
    return _wide.map_parts(lambda part: part / s.length, s.sum(x))


def _squared(x: tf.Tensor) -> tf.Tensor:
    if x.dtype.is_complex:
        return _squared(tf.math.real(x)) + _squared(tf.math.imag(x))
    return x * x


def _root(x: tf.Tensor, order: float = 2) -> tf.Tensor:
    """With a zero gradient at zero."""
    nonzero = _wide.is_nonzero(x)
    safe = where(nonzero, x, 1)
    return where(
        nonzero, tf.sqrt(safe) if order == 2 else tf.pow(safe, like(1 / order, x))
    )


def _magnitudes(s: Segments) -> tf.Tensor:
    return _wide.magnitude(s.wide_values())


def _extreme(s: Segments, x: tf.Tensor, largest: bool) -> tf.Tensor:
    """The gradient is shared among ties, of which unstored zeros may be some."""
    best = s.extreme(x, largest)
    ties = tf.equal(x, s.spread(best))
    count = s.count(ties) + where(tf.equal(best, 0), s.unstored)
    finite = where(ties & tf.math.is_finite(x), x)
    change = entries.add_at(finite - tf.stop_gradient(finite), s.ids, s.size)
    return best + _wide.divide(change, count)


def _smallest_magnitude(s: Segments, _: Any) -> tf.Tensor:
    return where(s.length > 0, _extreme(s, _magnitudes(s), largest=False))


def _euclidean_norm(s: Segments, _: Any) -> tf.Tensor:
    x = s.wide_values()
    if not _wide.is_double(s.x.dtype):
        return _root(s.sum(_squared(x)))
    sizes = tf.stop_gradient(_wide.magnitude(x))
    scale = _wide.range_scale(tf.math.unsorted_segment_max(sizes, s.ids, s.size))
    return _root(s.sum(_squared(_wide.scale(x, s.spread(scale))))) / scale


def _p_norm(s: Segments, order: float) -> tf.Tensor:
    x = _magnitudes(s)
    reference = s.extreme(x, largest=order > 0)
    ordinary = (reference > 0) & tf.math.is_finite(reference)
    unit = where(ordinary, reference, 1)
    counted = (x > 0) & tf.math.is_finite(x) & (s.spread(where(ordinary, unit)) > 0)
    ratios = where(counted, x, 1) / where(counted, s.spread(unit), 1)
    sums = s.sum(where(counted, tf.pow(ratios, like(order, x))))
    return where(s.length > 0, tf.where(ordinary, unit * _root(sums, order), reference))


def _variance(s: Segments, ddof: float) -> tf.Tensor:
    x = s.wide_values()
    rough = tf.stop_gradient(where(s.length > 0, _mean(s, x)))
    x = where(s.live, x - s.spread(rough))
    # The second mean takes up the rounding of the first.
    rest = _wide.map_parts(
        lambda part: part / tf.maximum(s.length, 1),
        s.sum(x) - _wide.scale(rough, s.unstored),
    )
    squares = s.sum(_squared(x - s.spread(rest))) + s.unstored * _squared(rough + rest)
    return squares / tf.maximum(s.length - ddof, 0)


def _logsumexp(s: Segments, _: Any) -> tf.Tensor:
    x = s.wide_values()
    peak = s.extreme(x, largest=True)
    finite = tf.math.is_finite(peak)
    counted = s.spread(tf.cast(finite, tf.int32)) > 0
    terms = tf.exp(where(counted, x - s.spread(peak), -math.inf))
    zeros = s.unstored * tf.exp(-where(finite & (s.unstored > 0), peak))
    return peak + tf.math.log(where(finite, s.sum(terms) + zeros, 1))


def _count_nonzero(s: Segments, _: Any) -> tf.Tensor:
    return s.sum(_ops.COUNT_NONZERO(s.wide_values(), (), dtype=tf.float64))


def _product(s: Segments, dtype: tf.DType) -> tf.Tensor:
    """Only a segment that stores all its elements has a product other than zero.

    There is room for all of those in a dense matrix no larger than the values.
    """
    sizes = s.x.sizes()
    stored = _shapes.sizes(s.values)[0]
    known = [sizes[a] for a in s.axes]
    if isinstance(stored, int) and all(isinstance(n, int) for n in known):
        width = min(math.prod(known), stored + 1)
    else:
        stored = tf.cast(stored, tf.int64)
        width = tf.cast(tf.minimum(s.length, tf.cast(stored + 1, tf.float64)), tf.int64)
    rows = stored // _shapes.maximum(width, 1)
    full = tf.equal(s.unstored, 0) & (s.length > 0)
    row = where(full, tf.cumsum(tf.cast(full, tf.int64)))  # From 1; 0 is for the rest.
    places = (s.spread(row) - 1) * width + s.x.flat_positions(s.axes)
    places = where(s.spread(row) > 0, places, -1)
    matrix = _shapes.reshape(
        entries.add_at(s.values, places, rows * width), [rows, width]
    )
    products = _ops.PROD(matrix, (1,), dtype=dtype)
    result = tf.gather(tf.concat([tf.zeros([1], dtype), products], 0), row)
    if not s.values.dtype.is_integer:  # Zero times infinity or NaN.
        clean = tf.equal(s.count(~_wide.is_finite(s.values)), 0)
        result = where(full | clean, result, math.nan)
    return where(s.length > 0, result, 1)


_RULES: dict[_ops.Op, Callable[[Segments, Any], tf.Tensor]] = {
    _ops.SUM: lambda s, _: s.sum(_wide.widen(s.values)),
    _ops.MEAN: lambda s, _: _mean(s, _wide.widen(s.values)),
    _ops.MAX: lambda s, _: _extreme(s, s.wide_values(), largest=True),
    _ops.MIN: lambda s, _: _extreme(s, s.wide_values(), largest=False),
    _ops.VARIANCE: _variance,
    _ops.STD: lambda s, ddof: _root(_variance(s, ddof)),
    _ops.LOGSUMEXP: _logsumexp,
    _ops.EUCLIDEAN_NORM: _euclidean_norm,
    _ops.ABS_SUM: lambda s, _: s.sum(_magnitudes(s)),
    _ops.ABS_MAX: lambda s, _: where(s.length > 0, _extreme(s, _magnitudes(s), True)),
    _ops.ABS_MIN: _smallest_magnitude,
    _ops.COUNT_NONZERO: _count_nonzero,
    _ops.P_NORM: _p_norm,
}
