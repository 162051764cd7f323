"""Turns arguments in any form that stock takes into those that our functions take."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tf_reduce_ops import _arguments, _compat
from tf_reduce_ops._patch.targets import Declined, Reason, notes, require


def rare_if(condition: object) -> None:
    if condition:
        notes.is_rare = True


def exports_badly_if(condition: object) -> None:
    if condition:
        notes.exports_badly = True


def note_segments(x: Any) -> None:
    """Declines or notes a call on ragged input or `IndexedSlices`.

    Their export forms use segment ops, which DTensor cannot run and LiteRT may not
    take.
    """
    require(not _compat.uses_dtensor(), Reason.DTENSOR)
    exports_badly_if(x.dtype == tf.float32 or x.dtype.is_integer)


def tensor(x: Any, hint: tf.DType | None = None) -> tf.Tensor:
    """Converts `x` to a dense tensor, or declines the call.

    Sparse, symbolic and user-defined tensors are left to their own dispatch.
    """
    if isinstance(x, tf.Tensor):
        return x
    if isinstance(x, _compat.CompositeTensor):
        is_dense = isinstance(x, (tf.Variable, tf.IndexedSlices, _compat.WeakTensor))
        require(is_dense, Reason.KIND)
        rare_if(isinstance(x, _compat.WeakTensor))
    try:
        return _compat.convert_to_tensor(x, preferred_dtype=hint)
    except (TypeError, ValueError):
        raise Declined(Reason.KIND) from None


def check_dtype(dtype: tf.DType, complex_too: bool = False) -> None:
    if dtype not in _arguments.FLOATS and not (complex_too and dtype.is_complex):
        raise Declined(Reason.INTEGERS if dtype.is_integer else Reason.DTYPE)


def floats(x: Any, complex_too: bool = False) -> tf.Tensor:
    x = tensor(x)
    check_dtype(x.dtype, complex_too)
    return x


def ragged(
    x: tf.RaggedTensor, integers_too: bool = False, complex_too: bool = False
) -> tf.RaggedTensor:
    rare_if(True)
    note_segments(x)
    require(x.shape.rank is not None, Reason.KIND)
    if not (integers_too and x.dtype.is_integer):
        check_dtype(x.dtype, complex_too)
    return x


def flag(value: Any) -> bool:
    if value is None or type(value) is bool:
        return bool(value)
    notes.is_rare = True
    return bool(value)


def axes(axis: Any, x: Any) -> Any:
    """Returns None for all axes, a tuple, or a tensor if unknown while tracing."""
    if axis is None:
        return None
    is_plain = type(axis) is int or (
        isinstance(axis, (list, tuple)) and all(type(a) is int for a in axis)
    )
    if not is_plain:
        notes.is_rare = True
        axis = tensor(axis, tf.int32)
    try:
        return _arguments.known_axes(axis, x.shape.rank)
    except (TypeError, ValueError):
        raise Declined(Reason.ARGUMENTS) from None


def squeezed_like_stock(
    results: tuple[tf.Tensor, ...], axes: Any, keepdims: bool
) -> tuple[tf.Tensor, ...]:
    """Mimics stock's final `tf.squeeze(y, axes)`, which for no axes squeezes all."""
    squeezes_all = isinstance(axes, tuple) and not axes and not keepdims
    return tuple(map(tf.squeeze, results)) if squeezes_all else results


def either(value: Any, old: Any) -> Any:
    """Returns whichever was given of an argument and its deprecated alias."""
    require(value is None or old is None)
    return value if old is None else old


def bound(value: Any, x: Any, if_negative: float = 0) -> Any:
    """A clip limit or an epsilon: a float that is not negative, or a float tensor.

    `if_negative` is what stock takes a negative one to mean.
    """
    if type(value) not in (int, float):
        rare_if(not isinstance(value, (np.floating, tf.Tensor, tf.Variable)))
        if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0:
            value = value.item()
    if isinstance(value, (int, float)):
        rare_if(not 0 < value < 6e4)
        if value == value:
            return float(if_negative if value < 0 else value)
    limit = tensor(value, tf.float64)
    rare_if(limit.dtype != x.dtype.real_dtype or limit.shape.rank != 0)
    if not limit.dtype.is_floating:
        require(limit.dtype.is_integer or limit.dtype == tf.bool, Reason.DTYPE)
        limit = tf.cast(limit, tf.float64)
    if not tf.is_tensor(value) and x.dtype.real_dtype != tf.float64:
        limit = tf.cast(limit, tf.float32)  # Only some devices have float64.
    return tf.where(limit < 0, tf.constant(if_negative, limit.dtype), limit)
