"""Checks the arguments of argmax and argmin, and runs them on each kind of input.

Ragged and sparse input go by segments: each slice's extreme, and then the least
position among the elements that tie for it.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._arguments import DTypeLike, TensorLike
from tf_reduce_ops._formulas import by_id, padding
from tf_reduce_ops._formulas.members import Members
from tf_reduce_ops._formulas.scans import Order
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._formulas.wide import is_nonzero, where
from tf_reduce_ops._inputs import ragged
from tf_reduce_ops._inputs.driver import map_elements, operand
from tf_reduce_ops._inputs.sparse.entries import Entries
from tf_reduce_ops._inputs.sparse.reductions import refuse_mask

_OUTPUT_TYPES = (tf.int16, tf.uint16, tf.int32, tf.int64)
_NONE = tf.int64.max


def find(
    op: _ops.Op,
    x: TensorLike,
    axis: Any,
    output_type: DTypeLike,
    name: str | None,
    mask: TensorLike | None,
) -> Any:
    x = operand(x, "input")
    if x.dtype.is_complex:
        raise TypeError(f"`input` has dtype {x.dtype.name}; it must be real")
    if x.dtype == tf.bool:
        x = map_elements(lambda flags: tf.cast(flags, tf.uint8), x)
    may_have_none = mask is not None or isinstance(x, tf.RaggedTensor)
    dtype = _output_type(output_type, may_have_none)
    axes = _arguments.single_axis(0 if axis is None else axis, x.shape.rank)
    if isinstance(axes, tuple) and x.shape.rank and x.shape[axes[0]] == 0:
        raise ValueError(
            f"`input` has shape {x.shape}, in which axis {axes[0]} is empty; it must"
            " have an element"
        )
    if isinstance(x, tf.Tensor):
        return op(x, axes, mask=_arguments.mask(mask, x), dtype=dtype, name=name)
    with tf.name_scope(name or op.key):
        if isinstance(x, Entries):
            refuse_mask(mask)
            (axis,) = _arguments.constant_axes(axes, x.ndim)
            return _fitted(_of_entries(op, x.checked("input"), axis), dtype)
        (axis,) = ragged.checked_axes(axes, x)
        mask = ragged.flat_mask(mask, x)
        if axis > x.ragged_rank:
            inner = (axis - x.ragged_rank,)
            return x.with_flat_values(op(x.flat_values, inner, mask=mask, dtype=dtype))
        rows = ragged.Rows.of(x, [axis], mask)
        positions = ragged.Rows.of(_positions_along(x, axis), [axis], mask).matrix
        y = _first_extremes(op, rows.matrix, positions, rows.segments)
        return rows.as_result(_fitted(y, dtype))


def _output_type(given: DTypeLike, may_have_none: bool) -> tf.DType:
    allowed = [d for d in _OUTPUT_TYPES if not (may_have_none and d.is_unsigned)]
    if given not in allowed:
        names = ", ".join(dtype.name for dtype in allowed)
        raise TypeError(f"`output_type` is {given!r}; it must be one of {names}")
    return tf.as_dtype(given)


def _fitted(positions: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype == tf.int64:
        return positions
    fits = tf.reduce_all(positions <= dtype.max)
    message = f"a position does not fit {dtype.name}"
    return tf.cast(_ops.check(fits, positions, message=message), dtype)


def _first_extremes(
    op: _ops.Op, values: tf.Tensor, positions: tf.Tensor, segments: Segments
) -> tf.Tensor:
    """For each column of each segment, the position of its first extreme, or -1."""
    values = tf.stop_gradient(values)
    extreme = _ops.REDUCTIONS[op.key.removeprefix("arg")]
    best = Members.of(segments, values).spread(segments.reduce(extreme, values))
    ties = tf.equal(values, best) | tf.not_equal(values, values)
    firsts = segments.reduce(_ops.MIN, where(ties, positions, _NONE))
    return where(firsts < _NONE, firsts, -1)


def _positions_along(x: tf.RaggedTensor, axis: int) -> tf.RaggedTensor:
    """Each element's index along a partitioned axis, as int64."""
    levels = ragged.levels_of(x)

    def parents(level: tf.RaggedTensor) -> tf.Tensor:
        size = level.values.nrows() if level is not levels[-1] else None
        rows = _shapes.sizes(level.flat_values)[0] if size is None else size
        return Segments("splits", level.row_splits).ids(tf.zeros([rows, 0]))

    level = levels[max(axis - 1, 0)]
    positions = parents(level)
    if axis > 0:
        starts = _shapes.long(tf.gather(level.row_splits, positions))
        positions = _shapes.long(tf.range(tf.size(positions))) - starts
    for level in levels[max(axis, 1) :]:
        positions = tf.gather(positions, parents(level))
    sizes = _shapes.sizes(x.flat_values)
    positions = _shapes.reshape(positions, [sizes[0], *[1] * (len(sizes) - 1)])
    return x.with_flat_values(_shapes.broadcast(positions, sizes))


def _of_entries(op: _ops.Op, x: Entries, axis: int) -> tf.Tensor:
    """Each slice's zeros, stored or not, stand as one more entry, at the first."""
    sizes = _shapes.result_sizes(x.sizes(), (axis,), False)
    count, length = _shapes.product(sizes), _shapes.long(x.sizes()[axis])
    values, positions = x.merged_values(), x.columns()[axis]
    slices = x.flat_positions([a for a in range(x.ndim) if a != axis])
    slices = where(is_nonzero(values), slices, -1)
    first_zeros = _first_unused(positions, slices, count)
    own = where(first_zeros < length, _shapes.long(tf.range(count)), -1)
    y = _first_extremes(
        op,
        tf.concat([values, tf.zeros_like(own, values.dtype)], 0)[:, None],
        tf.concat([positions, first_zeros], 0)[:, None],
        Segments("ids", tf.concat([slices, own], 0), count),
    )
    message = "the axis is empty; it must have an element"
    return _shapes.reshape(_ops.check(length > 0, y, message=message), sizes)


def _first_unused(
    positions: tf.Tensor, slices: tf.Tensor, count: _shapes.Size
) -> tf.Tensor:
    """For each of `count` slices, the least position that none of its entries has.

    With k entries that position is at most k. So each slice gets k + 1 slots, all laid
    end to end. The entries mark their slots, and a reverse scan finds the first that is
    free. That needs no sort, and no shape depends on the values.
    """
    ones = tf.ones_like(positions)
    stored = by_id.add_at(ones, slices, count)
    offsets = padding.cumsum(stored + 1, exclusive=True)
    owners = tf.maximum(slices, 0)
    has_slot = (slices >= 0) & (positions < tf.gather(stored, owners))
    taken = where(has_slot, tf.gather(offsets, owners) + positions, -1)
    total = _shapes.sizes(positions)[0] + _shapes.sizes(stored)[0]
    is_free = by_id.add_at(ones, taken, total) < 1
    negated = where(is_free, -_shapes.long(tf.range(total)), -_NONE)
    nearest = -Order((0,), reverse=True).run(_ops.SCANS["running_max"], negated)
    return tf.gather(nearest, offsets) - offsets
