"""Checks a public scan's arguments, and lays out ragged input for it."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes
from tf_reduce_ops._arguments import DTypeLike, TensorLike
from tf_reduce_ops._formulas import padding, wide
from tf_reduce_ops._formulas.scans import Order
from tf_reduce_ops._inputs import ragged
from tf_reduce_ops._inputs.driver import map_elements, operand
from tf_reduce_ops._inputs.sparse.entries import Entries


def scan(
    op: _ops.ScanOp,
    x: TensorLike,
    axis: Any,
    exclusive: bool,
    reverse: bool,
    name: str | None,
    where: TensorLike | None,
    dtype: DTypeLike,
) -> Any:
    flags = _arguments.flag(exclusive, "exclusive"), _arguments.flag(reverse, "reverse")
    x = operand(x, "x")
    if isinstance(x, Entries):  # The result is dense anyway.
        x = x.checked("x").to_dense()
    reduction = _ops.REDUCTIONS[op.key.removeprefix("running_")]
    dtype = _arguments.result_dtype(reduction, x.dtype, dtype)
    if x.dtype == tf.bool:
        x = map_elements(lambda each: tf.cast(each, tf.uint8), x)
    own = dtype if x.dtype.is_complex or not dtype.is_complex else dtype.real_dtype

    def run(
        values: tf.Tensor, axes: Any, mask: Any, starts: Any = None, name: Any = None
    ) -> tf.Tensor:
        order = Order(axes, *flags, starts)
        return wide.cast(order.run(op, values, mask=mask, dtype=own, name=name), dtype)

    axes = _arguments.single_axis(axis, x.shape.rank)
    if isinstance(x, tf.Tensor):
        return run(x, axes, _arguments.mask(where, x), name=name)
    with tf.name_scope(name or op.key):
        (axis,) = ragged.checked_axes(axes, x)
        values, mask = x.flat_values, ragged.flat_mask(where, x)
        if axis > x.ragged_rank:
            return x.with_flat_values(run(values, (axis - x.ragged_rank,), mask))
        if axis == x.ragged_rank:
            starts = _starts_of_rows(x.nested_row_splits[-1], values)
            return x.with_flat_values(run(values, (0,), mask, _along(starts, values)))
        # The elements of a slice lie in several rows, so a sort brings them together.
        ids = ragged.group(x, [axis])[0].groups
        places = tf.argsort(ids, stable=True)
        ids, values = tf.gather(ids, places), tf.gather(values, places)
        starts = ids != tf.gather(ids, tf.maximum(tf.range(tf.size(ids)) - 1, 0))
        mask = None if mask is None else tf.gather(mask, places)
        y = run(values, (0,), mask, _along(starts, values))
        return x.with_flat_values(tf.gather(y, tf.argsort(places)))


def _starts_of_rows(splits: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Flags each place of `values` at which a row starts."""
    size = _shapes.sizes(values)[0]
    ones = tf.ones_like(splits, tf.int32)
    counts = _compat.SEGMENT_OPS["sum"](ones, splits, padding.bound(size) + 1)
    return tf.slice(counts, [0], [size]) > 0


def _along(flags: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return _shapes.reshape(
        flags, [_shapes.sizes(values)[0], *[1] * (values.shape.rank - 1)]
    )
