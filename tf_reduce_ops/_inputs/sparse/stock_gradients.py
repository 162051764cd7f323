"""The gradient of `tf.sparse.reduce_max`, for which TensorFlow has none."""

from __future__ import annotations

import tensorflow as tf

from tf_reduce_ops import _compat
from tf_reduce_ops._formulas import by_id, wide
from tf_reduce_ops._formulas.indices import first_occurrences
from tf_reduce_ops._formulas.wide import where

Gradients = list[tf.Tensor | None]


def _kept_axes(node: tf.Operation) -> tf.Tensor:
    """Whether each axis is kept. The stock ops allow an axis to repeat."""
    _, _, shape, axes = node.inputs
    rank = tf.size(shape)
    axes = tf.math.floormod(tf.reshape(axes, [-1, 1]), tf.maximum(rank, 1))
    return tf.reduce_all(tf.not_equal(axes, tf.range(rank)), axis=0)


def _share_among_ties(
    values: tf.Tensor, places: tf.Tensor, results: tf.Tensor, upstream: tf.Tensor
) -> Gradients:
    """Divides each maximum's gradient evenly among the stored entries that equal it.

    `places` holds each entry's index into the flattened `results`, or -1.
    """
    if values.dtype.is_integer:
        return [None] * 4

    def at_entries(x: tf.Tensor) -> tf.Tensor:
        return by_id.take(tf.reshape(x, [-1]), places)

    best = at_entries(results)
    # The gradient of a NaN result goes to the NaN entries.
    ties = tf.equal(values, best) | (tf.math.is_nan(values) & tf.math.is_nan(best))
    ties &= places >= 0
    counts = by_id.add_at(tf.cast(ties, tf.float64), places, tf.size(results))
    shares = wide.divide(wide.widen(tf.reshape(upstream, [-1])), counts)
    return [None, wide.cast(where(ties, at_entries(shares)), values.dtype), None, None]


def _dense_result(node: tf.Operation, upstream: tf.Tensor) -> Gradients:
    indices, values, shape, _ = node.inputs
    kept = _kept_axes(node)
    strides = _compat.cumprod(where(kept, shape, 1), exclusive=True, reverse=True)
    places = tf.reduce_sum(indices * where(kept, strides), 1)
    inside = tf.reduce_all((indices >= 0) & (indices < shape), 1)
    upstream = tf.convert_to_tensor(upstream)
    return _share_among_ties(
        values, where(inside, places, -1), node.outputs[0], upstream
    )


def _sparse_result(
    node: tf.Operation, _: None, upstream: tf.Tensor, __: None
) -> Gradients:
    indices, values, _, _ = node.inputs
    result_indices, results, _ = node.outputs
    kept = _kept_axes(node)
    if node.get_attr("keep_dims"):
        keys = where(kept, indices)
    else:
        keys = tf.boolean_mask(indices, kept, axis=1)
    # The results' indices come first, so a key's first occurrence is its result's row.
    first = first_occurrences(tf.concat([result_indices, keys], 0))
    upstream = tf.convert_to_tensor(upstream)
    return _share_among_ties(values, first[tf.size(results) :], results, upstream)


_compat.register_gradient("SparseReduceMax", _dense_result)
_compat.register_gradient("SparseReduceMaxSparse", _sparse_result)
