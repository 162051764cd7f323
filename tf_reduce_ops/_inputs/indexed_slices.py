"""Gradients as optimizers get them: lists of tensors, `IndexedSlices` and None."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._formulas import by_id, fused, wide
from tf_reduce_ops._formulas.indices import first_occurrences
from tf_reduce_ops._inputs.sparse import entries as _sparse

Entry: TypeAlias = "tf.Tensor | tf.IndexedSlices | _sparse.Entries"


def checked(value: Any, argument: str) -> Entry:
    if _sparse.is_sparse(value):
        return _sparse.Entries.of(value, argument)
    if isinstance(value, tf.IndexedSlices):
        values = _arguments.tensor(value.values, argument)
        indices = tf.convert_to_tensor(value.indices)
        return tf.IndexedSlices(values, indices, value.dense_shape)
    return _arguments.tensor(value, argument)


def checked_list(t_list: Iterable[Any]) -> list[Entry | None]:
    if (
        tf.is_tensor(t_list)
        or isinstance(t_list, (str, bytes, Mapping))
        or not isinstance(t_list, Iterable)
    ):
        raise TypeError(
            f"`t_list` is a {type(t_list).__name__}; it must be a sequence of tensors"
        )
    return [
        None if value is None else checked(value, f"t_list[{i}]")
        for i, value in enumerate(t_list)
    ]


def values_of(entry: Entry) -> tf.Tensor:
    return entry.values if isinstance(entry, tf.IndexedSlices) else entry


def with_values(entry: Entry, values: tf.Tensor) -> Entry:
    if isinstance(entry, tf.IndexedSlices):
        return tf.IndexedSlices(values, entry.indices, entry.dense_shape)
    return values


def at_rows(value: tf.Tensor, entry: tf.IndexedSlices, argument: str) -> tf.Tensor:
    """Gathers from `value` the rows that `entry` stores.

    `value` broadcasts against the dense tensor that `entry` stands for, and the result
    broadcasts against `entry.values`.
    """
    x, rank = entry.values, value.shape.rank
    if rank is None or x.shape.rank is None:
        if rank == 0:
            return value
        ones = tf.ones([tf.maximum(tf.rank(x) - tf.rank(value), 0)], tf.int32)
        value = tf.reshape(value, tf.concat([ones, tf.shape(value)], 0))
    elif rank != x.shape.rank or value.shape[0] == 1:
        return value
    rows = tf.shape(value)[0]
    is_shared = tf.equal(rows, 1)
    indices = entry.indices * tf.cast(~is_shared, entry.indices.dtype)
    fits = tf.reduce_all((indices >= 0) & (indices < tf.cast(rows, indices.dtype)))
    if entry.dense_shape is not None:
        fits &= is_shared | tf.equal(rows, tf.cast(entry.dense_shape[0], tf.int32))
    message = (
        f"`{argument}` must broadcast to the dense shape of the `IndexedSlices`, and"
        " each index must be within that shape"
    )
    return tf.gather(_ops.check(fits, value, message=message), indices)


def measured(entry: Entry) -> tf.Tensor:
    """Returns a tensor whose norm is that of the dense tensor that `entry` means."""
    if isinstance(entry, tf.IndexedSlices) and wide.is_narrow_float(entry.dtype):
        return _ops.merged_norm(entry.values, _shapes.long(entry.indices))
    return merged_values(entry)


def plain_merged_norm(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    totals = merged_values(tf.IndexedSlices(values, indices))
    return _ops.EUCLIDEAN_NORM(totals, _arguments.axes(None, totals), accuracy_bits=32)


@_ops.gradient("TroMergedNorm")
def _merged_norm_gradient(node: tf.Operation, upstream: Any) -> list[Any]:
    values, indices = node.inputs
    (slopes,) = fused.pull_back(
        lambda xs: [plain_merged_norm(xs[0], indices)], [values], [upstream]
    )
    return [slopes, None]


def merged_values(entry: Entry) -> tf.Tensor:
    """Returns the values with repeated indices summed, so with the dense norm."""
    if isinstance(entry, _sparse.Entries):
        return entry.widened().values
    if not isinstance(entry, tf.IndexedSlices):
        return entry
    return merge_rows(entry.values, first_rows(entry))


def merge_rows(values: tf.Tensor, firsts: tf.Tensor) -> tf.Tensor:
    """Sums each index's rows into its first, in float64, and zeroes its other rows."""
    totals = by_id.sum_rows(values, firsts, _shapes.sizes(firsts)[0])
    return _shapes.having(totals, values.shape)


def first_rows(entry: tf.IndexedSlices) -> tf.Tensor:
    """For each row, the position of the first row that has its index."""
    return first_occurrences(entry.indices[:, None])
