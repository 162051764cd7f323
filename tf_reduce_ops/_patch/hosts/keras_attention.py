"""Keras 3's `dot_product_attention`, which `MultiHeadAttention` calls without dropout.

Stock casts, scales and masks the logits, and casts their softmax, each in a pass of its
own, forward and backward. Our softmax takes all four with it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _ops, _shapes
from tf_reduce_ops._families import softmax
from tf_reduce_ops._patch.hosts import arguments
from tf_reduce_ops._patch.hosts.keras_arguments import backend_module
from tf_reduce_ops._patch.hosts.keras_formulas import at_least_float32
from tf_reduce_ops._patch.targets import Delegated, Target

_MOST_FACTOR = 2.0**20
"""Within this and its inverse, the factor keeps a difference of logits in range."""


def _attention(
    query: Any, key: Any, value: Any, bias: Any, mask: Any, is_causal: Any, scale: Any
) -> tf.Tensor:
    """The arrays are [batch, positions, heads, width]."""
    mask = None if mask is None else arguments.tensor(mask, tf.bool)
    is_usual = query.dtype.is_floating and query.dtype == key.dtype == value.dtype
    if mask is not None:
        is_usual &= mask.dtype == tf.bool and mask.shape.rank in range(5)
    if not is_usual:
        raise Delegated  # To `tf.nn.softmax`.
    arguments.exports_badly_if(True)
    logits = tf.einsum("BTNH,BSNH->BNTS", query, key)
    is_plain = isinstance(scale, float) and 1 / _MOST_FACTOR <= scale <= _MOST_FACTOR
    if bias is not None or not is_plain:
        logits = at_least_float32(logits)
        logits, scale = logits * tf.cast(scale, logits.dtype), 1.0
        if bias is not None:
            logits += tf.cast(bias, logits.dtype)
    allowed = mask
    if mask is not None:
        logits = _shapes.broadcast_against(logits, mask)
    if is_causal:
        rows, columns = map(tf.range, _shapes.sizes(logits)[2:])
        is_past = columns <= rows[:, None]
        allowed = is_past if mask is None else mask & is_past
    shares = softmax.run(softmax.ATTENTION_SOFTMAX, logits, -1, None, allowed, scale)
    y = tf.einsum("BNTS,BSNH->BTNH", tf.cast(shares, value.dtype), value)
    return y if mask is None else _even_where_blind(y, value, allowed)


def _even_where_blind(y: tf.Tensor, value: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    """As on stock, a query that may attend to nothing gets the mean of the values."""
    allowed = allowed[(None,) * (4 - allowed.shape.rank) + (...,)]
    sees = tf.transpose(tf.reduce_any(allowed, 3, keepdims=True), [0, 2, 1, 3])
    total = _ops.SUM(at_least_float32(value), (1,), True)
    count = tf.cast(_shapes.maximum(_shapes.sizes(value)[1], 1), total.dtype)
    return tf.where(sees, y, tf.cast(total / count, y.dtype))


def targets() -> Iterator[Target]:
    module, name = backend_module("nn"), "_dot_product_attention_xla"
    if hasattr(module, name):
        yield Target("keras.ops.dot_product_attention", module, name, _attention)
