"""TensorFlow's clipping and `global_norm`, with stock's arguments and result dtypes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _shapes
from tf_reduce_ops._families import clipping, global_norms
from tf_reduce_ops._formulas import wide
from tf_reduce_ops._inputs.indexed_slices import values_of, with_values
from tf_reduce_ops._patch.hosts import arguments
from tf_reduce_ops._patch.hosts.arguments import exports_badly_if, rare_if
from tf_reduce_ops._patch.targets import Reason, require


def _entry(t: Any) -> Any:
    """A float tensor, or `IndexedSlices` whose indices are a vector."""
    if not isinstance(t, tf.IndexedSlices):
        return arguments.floats(t)
    values, indices = arguments.floats(t.values), arguments.tensor(t.indices)
    arguments.note_segments(values)
    if indices.shape.rank == 1:
        return tf.IndexedSlices(values, indices)
    row = tf.shape(values)[tf.rank(indices) :]
    rows = tf.reshape(values, tf.concat([[tf.size(indices)], row], 0))
    return tf.IndexedSlices(rows, tf.reshape(indices, [-1]))


def _like(given: Any, clipped: Any) -> Any:
    """Undoes `_entry`."""
    if not isinstance(given, tf.IndexedSlices):
        return clipped
    values = clipped.values
    if not _has_vector_of_indices(given):
        values = tf.reshape(values, tf.shape(given.values))
    return with_values(given, values)


def _has_vector_of_indices(t: tf.IndexedSlices) -> bool:
    return arguments.tensor(t.indices).shape.rank == 1


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: Any = None) -> Any:
    entry = _entry(t)
    x = values_of(entry)
    limit = arguments.bound(clip_norm, x)
    is_scalar = isinstance(limit, float) or limit.shape.rank == 0
    if isinstance(t, tf.IndexedSlices):
        require(
            (is_scalar and axes is None) or _has_vector_of_indices(t), Reason.SLICES
        )
    elif not is_scalar:
        # Stock lets a limit enlarge a size that is unknown while tracing.
        entry = _shapes.broadcast_against(x, limit)
        require(x.shape.is_compatible_with(entry.shape))
    axes = arguments.axes(axes, x)
    exports_badly_if(not is_scalar and not clipping.is_one_per_slice(limit, x, axes))
    name = name or "clip_by_norm"
    if is_scalar or not isinstance(t, tf.IndexedSlices):
        return _like(t, clipping.clip_by_norm(entry, limit, axes, name))
    with tf.name_scope(name):  # Stock takes a limit for each stored row.
        limit = clipping.bound(limit, "clip_norm")
        return _like(t, clipping.clip_rows(entry, limit, axes))


def _entries(t_list: Any) -> tuple[list[Any], Any]:
    """The entries, and the first that is not None."""
    require(isinstance(t_list, Sequence) and not isinstance(t_list, str))
    entries = [None if t is None else _entry(t) for t in t_list]
    present = [t for t in entries if t is not None]
    rare_if(len({t.dtype for t in present}) != 1)
    return entries, present[0] if present else tf.zeros([])


def global_norm(t_list: Any, name: Any = None) -> tf.Tensor:
    entries, first = _entries(t_list)
    return _norm_like(global_norms.global_norm(entries, name), entries, first)


def _norm_like(norm: tf.Tensor, entries: list[Any], first: Any) -> tf.Tensor:
    """Casts `norm` to the entries' dtype. For mixed dtypes `rare_forms` does that."""
    is_mixed = any(t is not None and t.dtype != first.dtype for t in entries)
    return norm if is_mixed else tf.cast(norm, first.dtype)


def clip_by_global_norm(
    t_list: Any, clip_norm: Any, use_norm: Any = None, name: Any = None
) -> tuple[list[Any], Any]:
    if use_norm is None and not tf.executing_eagerly() and tf.is_tensor(clip_norm):
        # A graph may be run or pruned for the norm alone, with no limit fed. So the
        # norm is a patched call of its own, and not the output of the op that clips.
        norm = tf.linalg.global_norm(t_list, name)
        return _clip_together(t_list, clip_norm, None, name)[0], norm
    return _clip_together(t_list, clip_norm, use_norm, name)


def _clip_together(
    t_list: Any, clip_norm: Any, use_norm: Any, name: Any
) -> tuple[list[Any], Any]:
    entries, first = _entries(t_list)
    limit = arguments.bound(clip_norm, first, if_negative=math.inf)
    given: Any = None
    if use_norm is not None:
        rare_if(True)
        given = arguments.floats(use_norm)
    if all(x.shape.rank == 0 for x in (limit, given) if isinstance(x, tf.Tensor)):
        clipped, norm = global_norms.clip_by_global_norm(entries, limit, given, name)
    else:
        norm = global_norms.global_norm(entries, name) if given is None else given
        clipped = _clip_elementwise(entries, wide.widen(norm), limit)
    results = [
        None if t is None else _like(t, y) for t, y in zip(t_list, clipped, strict=True)
    ]
    return results, _norm_like(norm, entries, first) if given is None else use_norm


def _clip_elementwise(entries: list[Any], norm: tf.Tensor, limit: Any) -> list[Any]:
    """Clips by a limit or a norm that is not a scalar, but broadcasts to each entry."""
    exports_badly_if(True)
    norm = wide.where(tf.math.is_finite(norm), norm, math.nan)
    limit = clipping.nan_if_negative(clipping.bound(limit, "clip_norm"))
    clip = clipping.clipper(wide.Normed(norm, norm), limit)
    return [None if t is None else with_values(t, clip(values_of(t))) for t in entries]
