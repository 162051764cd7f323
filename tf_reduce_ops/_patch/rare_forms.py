"""Runs the original to learn how it treats unusual arguments. See `Notes.is_rare`.

Releases differ in which of these they accept, such as a clip limit of another dtype,
and TensorFlow's NumPy behaviour changes the dtypes of the results. Running the original
once for each form avoids keeping a table of those differences.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat

_MOST_FORMS = 1024
_results: dict[Hashable, list[tuple[tf.DType | None, type]]] = {}
"""For each accepted form: each result's dtype, if it is a tensor, and its class."""


def conform(
    ours: Any, stock: Callable[[], Any], original: Callable[..., Any], arguments: Any
) -> Any:
    """Casts `ours` to the dtypes that `stock()` returns, or raises what that raises."""
    modes = tf.executing_eagerly(), _compat.promotion_mode()
    # Our own results reflect global settings, such as Keras's default dtype.
    key = original, modes, _form(arguments), _form(ours)
    if (kinds := _results.get(key)) is None:
        with _compat.off_the_record():
            leaves = tf.nest.flatten(stock())
        if len(_results) >= _MOST_FORMS:
            _results.clear()
        kinds = _results[key] = [
            (y.dtype if tf.is_tensor(y) else None, type(y)) for y in leaves
        ]
    pairs = zip(tf.nest.flatten(ours), kinds, strict=True)
    return tf.nest.pack_sequence_as(ours, [_as_kind(y, *kind) for y, kind in pairs])


def _as_kind(y: Any, dtype: tf.DType | None, kind: type) -> Any:
    # Ours may be an argument that was handed back, where the original converts it.
    if issubclass(kind, tf.Tensor) and not isinstance(y, kind):
        y = tf.convert_to_tensor(y, dtype_hint=dtype)
    if dtype is not None and y.dtype != dtype:
        y = tf.cast(y, dtype)
    if issubclass(kind, _compat.WeakTensor) and isinstance(y, tf.Tensor):
        return _compat.WeakTensor.from_tensor(y)
    return y


def _form(value: Any) -> Any:
    """Returns a cache key for an argument: its type, dtype and rank, but no data."""
    if value is None or isinstance(value, (int, str)):
        return type(value), value
    if isinstance(value, dict):
        return tuple((name, _form(item)) for name, item in value.items())
    if isinstance(value, (list, tuple)):
        is_data = len(value) > 8 and isinstance(value[0], (int, float, list))
        return type(value), tuple(map(_form, value[:1] if is_data else value))
    if hasattr(value, "get_config"):  # A layer, whose settings are arguments too.
        return weakref.ref(value)
    shape = getattr(value, "shape", None)
    rank = shape.rank if isinstance(shape, tf.TensorShape) else shape and len(shape)
    return type(value), getattr(value, "dtype", None), rank
