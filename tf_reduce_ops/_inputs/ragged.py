"""A ragged tensor as the input of a reduction, or of a function that normalises.

Axes 0 to `ragged_rank` are called partitioned, since the row partitions describe them.
The later axes are the inner axes of `flat_values`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes
from tf_reduce_ops._arguments import AxisLike
from tf_reduce_ops._formulas import by_id, padding
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._formulas.wide import where

Rebuild = Callable[[tf.Tensor], Any]
"""Turns the flat values of a result into the result, by adding its row partitions."""


def checked_axes(axis: AxisLike, x: tf.RaggedTensor) -> tuple[int, ...]:
    if x.shape.rank is None:
        raise ValueError("the input is ragged and of unknown rank; it must be known")
    return tuple(sorted(_arguments.constant_axes(axis, x.shape.rank)))


def reduce(
    op: _ops.Op,
    x: tf.RaggedTensor,
    axis: AxisLike,
    keepdims: bool,
    name: str | None,
    mask: Any,
    dtype: tf.DType,
    parameter: float | None,
) -> Any:
    axes = checked_axes(axis, x)
    with tf.name_scope(name or op.key):
        mask = flat_mask(mask, x)
        flat_axes = axes_of_values(x, axes)
        if flat_axes is not None:
            options = {"mask": mask, "dtype": dtype, "parameter": parameter}
            results = op(x.flat_values, flat_axes, **options)
            rebuild = tf.identity if 0 in axes else x.with_flat_values
        else:
            rows = Rows.of(x, axes, mask)
            results = rows.segments.reduce(op, rows.matrix, dtype, parameter)
            rebuild = rows.as_result

        def finish(y: tf.Tensor) -> Any:
            return functools.reduce(tf.expand_dims, axes * keepdims, rebuild(y))

        return tf.nest.map_structure(finish, results)


def normalize(
    x: tf.RaggedTensor,
    axis: AxisLike,
    mask: Any,
    fn: Callable[[tf.Tensor, Any, tf.Tensor | None], tf.Tensor],
) -> tf.RaggedTensor:
    """Rewrites each slice of `x` by `fn(values, axes, mask)`, keeping the row splits.

    `fn` must accept `Segments` in place of axes.
    """
    axes, mask = checked_axes(axis, x), flat_mask(mask, x)
    flat_axes = axes_of_values(x, axes)
    if flat_axes is not None:
        return x.with_flat_values(fn(x.flat_values, flat_axes, mask))
    rows = Rows.of(x, axes, mask)
    return x.with_flat_values(rows.as_values(fn(rows.matrix, rows.segments, None)))


def if_same(a: tf.Tensor, b: tf.Tensor, x: Any, message: str) -> Any:
    """Returns `x`, with a run-time check that the vectors `a` and `b` are equal."""
    if isinstance(x, tf.RaggedTensor):
        return x.with_flat_values(if_same(a, b, x.flat_values, message))
    a, b = tf.cast(a, tf.int64), tf.cast(b, tf.int64)
    same = tf.equal(tf.size(a), tf.size(b))
    same &= tf.reduce_all(tf.equal(by_id.resized(a, b), b))
    return _ops.check(same, x, message=message)


def flat_mask(mask: Any, x: tf.RaggedTensor) -> tf.Tensor | None:
    """Broadcasts `mask` to `x`, and returns it in the shape of `x.flat_values`."""
    if mask is None:
        return None
    if not isinstance(mask, tf.RaggedTensor):
        mask = _arguments.any_tensor(mask, "where")
    if mask.dtype != tf.bool:
        raise TypeError(f"`where` has dtype {mask.dtype.name}; it must be bool")
    if (mask.shape.rank or 0) > x.shape.rank:
        raise ValueError(
            f"`where` has shape {mask.shape}; it must broadcast to the input's shape"
            f" {x.shape}"
        )
    splits = getattr(mask, "nested_row_splits", ())
    is_alike = len(splits) == x.ragged_rank and mask.shape.rank == x.shape.rank
    if is_alike and _compat.tracing_for_xla():  # XLA cannot broadcast ragged tensors.
        for own, other in zip(splits, x.nested_row_splits, strict=True):
            if own is not other:
                mask = if_same(own, other, mask, "`where` must have the input's rows")
    elif list(map(id, splits)) != list(map(id, x.nested_row_splits)):
        mask = tf.logical_and(mask, tf.ones_like(x, tf.bool))
    flat = x.flat_values
    if mask.ragged_rank > x.ragged_rank:
        return _shapes.reshape(mask.flat_values, _shapes.sizes(flat))
    return _shapes.broadcast(mask.flat_values, _shapes.sizes(flat))


def axes_of_values(x: tf.RaggedTensor, axes: Sequence[int]) -> tuple[int, ...] | None:
    """Returns the matching axes of `x.flat_values`, or None if segments are needed.

    A dense reduction serves if `axes` holds none or all of the partitioned axes.
    """
    inner = tuple(a - x.ragged_rank for a in axes if a > x.ragged_rank)
    outer = len(axes) - len(inner)
    if outer == 0:
        return inner
    return (0, *inner) if outer == x.ragged_rank + 1 else None


@dataclasses.dataclass
class Rows:
    """Input laid out for a segment op: a matrix, and the segments of its rows.

    The columns are the kept axes of the flat values. `as_result` gives a per-segment
    result its final shape, and `as_values` does so for a per-element one.
    """

    matrix: tf.Tensor
    segments: Segments
    as_result: Rebuild
    as_values: Callable[[tf.Tensor], tf.Tensor]

    @classmethod
    def of(
        cls, x: tf.RaggedTensor, axes: Sequence[int], mask: tf.Tensor | None
    ) -> Rows:
        depth, sizes = x.ragged_rank, _shapes.sizes(x.flat_values)
        segments, rebuild = group(x, [a for a in axes if a <= depth])
        reduced = [a - depth for a in axes if a > depth]
        kept = [a for a in range(1, len(sizes)) if a not in reduced]
        order = [0, *reduced, *kept]
        repeats, width = (_shapes.product(sizes[a] for a in p) for p in (reduced, kept))
        count = segments.size()

        def as_matrix(values: tf.Tensor) -> tf.Tensor:
            moved = _transposed(values, order)
            return _shapes.reshape(moved, [sizes[0] * repeats, width])

        matrix = as_matrix(x.flat_values)
        if reduced:
            segments = _repeated(segments, tf.cast(repeats, tf.int64))
        if mask is not None:
            # A mask may differ from column to column, so each element gets an id.
            wide = tf.cast(width, tf.int64)
            ids = segments.ids(matrix)[:, None] * wide + tf.range(wide)
            ids = tf.reshape(where(as_matrix(mask), ids, -1), [-1])
            segments = Segments("ids", ids, _shapes.product([count, width]))
            matrix = tf.reshape(matrix, [-1, 1])
        return cls(
            matrix,
            segments,
            lambda y: rebuild(_shapes.reshape(y, [count, *(sizes[a] for a in kept)])),
            lambda y: _transposed(
                _shapes.reshape(y, [sizes[a] for a in order]),
                np.argsort(order).tolist(),
            ),
        )


def _transposed(x: tf.Tensor, order: list[int]) -> tf.Tensor:
    return x if order == sorted(order) else tf.transpose(x, order)


def _repeated(segments: Segments, times: tf.Tensor) -> Segments:
    """Returns the segments of a matrix in which each row has become `times` rows."""
    if segments.grouping == "splits":
        return dataclasses.replace(segments, groups=segments.groups * times)
    return dataclasses.replace(segments, groups=tf.repeat(segments.groups, times))


def levels_of(x: Any) -> list[tf.RaggedTensor]:
    """Lists `x`, `x.values` and so on while ragged. Level i partitions axis i + 1."""
    return [x, *levels_of(x.values)] if isinstance(x, tf.RaggedTensor) else []


def group(x: tf.RaggedTensor, axes: list[int]) -> tuple[Segments, Rebuild]:
    """Groups the rows of `x.flat_values`, to reduce some of the partitioned axes."""
    levels = levels_of(x)
    # Reducing the innermost partitioned axes makes each segment contiguous.
    if axes == list(range(axes[0], len(levels) + 1)):
        outer, inner = levels[: axes[0] - 1], levels[axes[0] - 1 :]
        splits = inner[0].row_splits
        for level in inner[1:]:
            splits = tf.gather(level.row_splits, splits)
        return Segments(
            "splits", tf.cast(splits, tf.int64)
        ), lambda y: functools.reduce(
            lambda values, level: level.with_values(values), outer[::-1], y
        )
    rows = _shapes.sizes(x.row_splits)[0] - 1
    if 0 not in axes:
        return merge_rows(x, tf.cast(tf.range(rows), tf.int64), rows, axes)
    segments, rebuild = merge_rows(x, tf.zeros([rows], tf.int64), 1, axes)
    return segments, lambda y: rebuild(y).values


def merge_rows(
    x: tf.RaggedTensor, ids: tf.Tensor, count: _shapes.Size, axes: Sequence[int] = ()
) -> tuple[Segments, Rebuild]:
    """Groups the flat values, to merge rows of `x` by id and reduce partitioned `axes`.

    Returns the segments, and a function that adds the result's row partitions. As in
    TensorFlow, a merged row is as long as the longest that goes into it.
    """
    makers = []
    for axis, level in enumerate(levels_of(x), 1):
        parents = level.value_rowids()
        above = tf.gather(ids, parents)
        if axis in axes:
            ids = above
            continue
        kind, uniform = level.row_splits.dtype, level.uniform_row_length
        if uniform is None:
            lengths = tf.math.unsorted_segment_max(level.row_lengths(), ids, count)
            lengths = tf.maximum(lengths, 0)
            make = functools.partial(
                tf.RaggedTensor.from_row_lengths, row_lengths=lengths
            )
        else:
            lengths = tf.fill([count], uniform)
            make = functools.partial(
                tf.RaggedTensor.from_uniform_row_length,
                uniform_row_length=uniform,
                nrows=tf.cast(_shapes.long(count), kind),
            )
        makers.append(make)
        starts = tf.pad(padding.cumsum(tf.cast(lengths, tf.int64)), [[1, 0]])
        places = tf.range(tf.size(parents, kind)) - tf.gather(level.row_splits, parents)
        places = tf.gather(starts, tf.maximum(above, 0)) + tf.cast(places, tf.int64)
        ids, count = where(above >= 0, places, -1), starts[-1]
    return Segments("ids", ids, count), lambda y: functools.reduce(
        lambda values, make: make(values, validate=False), makers[::-1], y
    )
