"""Keras 3's batch norm and group norm, and its sparse cross-entropy.

The other categorical losses end in `tf.nn`'s, and need no replacement.
"""

from __future__ import annotations

import inspect
import numbers
import sys
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_reduce_ops import _audit_mode, _logits, _marks
from tf_reduce_ops._families import cross_entropy
from tf_reduce_ops._formulas import wide
from tf_reduce_ops._patch.hosts import keras_formulas
from tf_reduce_ops._patch.hosts.keras_arguments import (
    backend_module,
    calls,
    to_floats,
    to_tensor,
)
from tf_reduce_ops._patch.saving import originals
from tf_reduce_ops._patch.targets import Delegated, Reason, Target, for_audit, require

_BatchNorm, _GroupNorm = (
    keras.layers.BatchNormalization,
    keras.layers.GroupNormalization,
)
_LOSSES = sys.modules["keras.src.losses.losses"]
_SPARSE_LOSS = _LOSSES.sparse_categorical_crossentropy
_SMOOTHS = "label_smoothing" in inspect.signature(_SPARSE_LOSS).parameters
_SQUEEZES_FIRST = calls(_SPARSE_LOSS, "squeeze")
"""An older loss cannot ignore a class if its labels have a last axis of 1."""
_GIVES_COMPUTE_DTYPE = {
    layer: calls(layer.call, "compute_dtype") for layer in (_BatchNorm, _GroupNorm)
}
"""An older layer gives the dtype of its input."""


def _operands(self: Any, layer: type, inputs: Any) -> tuple[Any, ...]:
    """The input, at least as wide as the result; the weights; the result's dtype."""
    x = to_floats(inputs)
    require(x.shape.rank is not None, Reason.KIND)
    result = tf.as_dtype(self.compute_dtype) if _GIVES_COMPUTE_DTYPE[layer] else x.dtype
    if result != x.dtype and result.size >= x.dtype.size:
        x = tf.cast(x, tf.float64 if result == tf.float64 else tf.float32)
    gamma = to_floats(self.gamma) if self.scale else None
    return x, gamma, to_floats(self.beta) if self.center else None, result


def _call_batch_normalization(
    self: Any, inputs: Any, training: Any = None, mask: Any = None
) -> tf.Tensor:
    # Inference reduces nothing. The others end in our moments.
    is_usual = not getattr(self, "renorm", False) and not any(
        "_moments" in vars(owner)
        for owner in (self, *type(self).__mro__)
        if owner is not _BatchNorm
    )
    if not (is_usual and not tf.is_tensor(training) and training and self.trainable):
        raise Delegated
    if not to_tensor(inputs).dtype.is_floating:
        raise Delegated  # The releases differ in which other dtypes they take.
    x, gamma, beta, result = _operands(self, _BatchNorm, inputs)
    epsilon = keras_formulas.epsilon_of(self)
    if mask is not None:
        mask = to_tensor(mask)
        require(mask.dtype == tf.bool, Reason.SOFT_MASK)
        require(mask.shape.rank == x.shape.rank - 1)
        mask = mask[..., None]
    # With a mask, Keras does not synchronize.
    y, mean, variance = keras_formulas.batch_norm(
        x,
        gamma,
        beta,
        self.axis,
        epsilon,
        mask,
        self.synchronized and mask is None,
    )
    if _audit_mode.is_aside():
        return tf.cast(y, result)
    for moving, new in [(self.moving_mean, mean), (self.moving_variance, variance)]:
        old = tf.cast(to_tensor(moving), new.dtype)
        moving.assign(old * self.momentum + new * (1.0 - self.momentum))
    return tf.cast(y, result)


def _call_group_normalization(self: Any, inputs: Any) -> tf.Tensor:
    steps = ("_reshape_into_groups", "_apply_normalization", "_create_broadcast_shape")
    if any(
        getattr(type(self), name) is not getattr(_GroupNorm, name) for name in steps
    ):
        raise Delegated  # To the subclass's own steps, which end in our moments.
    x, gamma, beta, result = _operands(self, _GroupNorm, inputs)
    return tf.cast(keras_formulas.group_norm(x, self, gamma, beta), result)


def _is_numeric(x: Any) -> bool:
    """Whether this is an array of numbers, or a list of integers."""
    if isinstance(x, list):
        return bool(x) and all(isinstance(each, int) for each in x)
    return x.dtype.kind in "biuf"


def _call_loss(
    original: Any, self: Any, y_true: Any, y_pred: Any, *args: Any, **kwargs: Any
) -> Any:
    """Makes the casts to the loss's dtype, which the sparse loss can then look behind.

    Float16 cannot hold the label 2049, and logits of 16 bits need no float32 copy.
    """

    def cast(x: Any) -> Any:
        is_array = isinstance(x, (list, np.ndarray)) and _is_numeric(x)
        if not (is_array or isinstance(x, tf.Tensor)):
            return x
        y = _logits.cast_keeping_source(tf.convert_to_tensor(x), self.dtype)
        if (mask := getattr(x, "_keras_mask", None)) is not None:
            y._keras_mask = mask
        return y

    if getattr(self, "fn", None) is _SPARSE_LOSS and isinstance(
        y_pred, (tf.Tensor, np.ndarray)
    ):
        y_true, y_pred = cast(y_true), cast(y_pred)
    return original(self, y_true, y_pred, *args, **kwargs)


def _delegate_unless(is_usual: Any) -> None:
    """The original checks a rare form of argument, and ends in `tf.nn`'s loss."""
    if not is_usual:
        raise Delegated


def _stock_losses(
    labels: tf.Tensor,
    counted: tf.Tensor | None,
    logits: tf.Tensor,
    smoothing: float,
    dtype: tf.DType,
) -> tf.Tensor:
    """What is saved for `sparse_losses`, whose export form LiteRT cannot quantise."""
    logits = tf.cast(logits, dtype)
    if counted is not None:
        logits = wide.where(counted[..., None], logits)
    if smoothing:
        classes = tf.shape(logits)[-1]
        shares = tf.one_hot(labels, classes, dtype=dtype) * (1 - smoothing)
        shares += smoothing / tf.cast(classes, dtype)
        losses = tf.nn.softmax_cross_entropy_with_logits(shares, logits)
    else:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return wide.where(counted, losses)


def _sparse_loss(
    y_true: Any,
    y_pred: Any,
    from_logits: Any = False,
    ignore_class: Any = None,
    axis: Any = -1,
    label_smoothing: Any = 0.0,
) -> tf.Tensor:
    _delegate_unless(hasattr(y_true, "shape") and hasattr(y_pred, "shape"))
    output, labels = to_tensor(y_pred), to_tensor(_logits.source_of(y_true))
    rank = output.shape.rank
    _delegate_unless(
        output.dtype.is_floating and rank and labels.shape.rank is not None
    )
    _delegate_unless(type(axis) is int and axis in (-1, rank - 1))
    _delegate_unless(ignore_class is None or isinstance(ignore_class, numbers.Integral))
    _delegate_unless(isinstance(label_smoothing, numbers.Real))
    _delegate_unless(0 <= float(label_smoothing) <= _SMOOTHS)
    if labels.shape.rank == rank and labels.shape[-1] == 1:
        _delegate_unless(ignore_class is None or _SQUEEZES_FIRST)
        labels = tf.squeeze(labels, -1)
    _delegate_unless(labels.shape.is_compatible_with(output.shape[:-1]))
    logits, are_logits = backend_module("nn")._get_logits(
        output, from_logits, "Softmax", "sparse_categorical_crossentropy"
    )
    if are_logits:
        logits = to_tensor(logits)
        source = _logits.source_of(logits)
        logits = (
            source
            if source.dtype.is_floating and source.dtype.size < logits.dtype.size
            else logits
        )
    elif label_smoothing:
        raise Delegated  # To `tf.nn`'s loss, to which Keras adds the smoothing.
    else:
        least = keras.config.epsilon()
        logits = tf.math.log(tf.clip_by_value(output, least, 1 - least))
    labels, counted = cross_entropy.class_numbers(
        tf.cast(labels, tf.int64), logits, "y_pred", ignore_class
    )
    operands = labels, counted, logits, float(label_smoothing), output.dtype
    losses = cross_entropy.sparse_losses(*operands)
    if _marks.is_on():
        # The original could not be called again, as it searches for the logits.
        losses = originals.link(losses, _stock_losses, (operands, {}), True)
    if counted is not None:
        losses._keras_mask = counted
    return losses


def targets() -> Iterator[Target]:
    name = "keras.layers.BatchNormalization"
    yield Target(name, _BatchNorm, "call", _call_batch_normalization, is_pure=False)
    name, weights = "keras.layers.GroupNormalization", ("gamma", "beta")
    yield Target(name, _GroupNorm, "call", _call_group_normalization, weights=weights)
    yield Target(
        "keras.losses.Loss", keras.losses.Loss, "__call__", _call_loss, wraps=True
    )
    name = "sparse_categorical_crossentropy"
    yield Target(
        f"keras.losses.{name}",
        _LOSSES,
        name,
        _sparse_loss,
        in_place=True,
        is_pure=False,
    )
    for name in ("categorical_crossentropy", "sparse_categorical_crossentropy"):
        yield for_audit(f"keras.ops.{name}", backend_module("nn"), name)
