"""Segments as the slices of a stock form."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tf_reduce_ops import _ops
from tf_reduce_ops._inputs.members import Members
from tf_reduce_ops._inputs.segments import Segments
from tf_reduce_ops._stock.slices import Slices
from tf_reduce_ops._wide import where


@dataclasses.dataclass
class SegmentSlices(Slices):
    """Each element gets its segment's result.

    The matrix ends with a row for each segment, where the results are read. That row is
    masked, unless it stands for the zeros of a sparse tensor.
    """

    ids: tf.Tensor = None
    size: tf.Tensor = None
    weights: tf.Tensor = None

    @classmethod
    def of(cls, segments: Segments, x: tf.Tensor) -> SegmentSlices:
        if segments.grouping == "indices":
            x = _checked(segments, x)
        members = Members.of(segments, x)
        size = tf.cast(segments.size(), tf.int32)
        ids = tf.cast(members.ids, tf.int32)
        last = [[0, size], [0, 0]]
        if members.weights is None:
            x, mask = tf.pad(x, last), tf.pad(members.mask, last)
            weights = tf.ones([], tf.float32)
        else:
            x, mask, weights = members.x, members.mask, members.weights
            ids = ids[: tf.size(ids) - size]
        # Dropped rows make one more segment.
        ids = tf.concat([tf.where(ids < 0, size, ids), tf.range(size)], 0)
        return cls(x, (0,), mask, ids, size, weights)

    def fold(self, kind: str, x: tf.Tensor) -> tf.Tensor:
        if x.dtype == tf.bool:
            return (
                self.fold({"any": "max", "all": "min"}[kind], tf.cast(x, tf.int32)) > 0
            )
        if kind == "sum":
            x = where(self.mask, x) * tf.cast(self.weights, x.dtype)
        reduce = getattr(tf.math, f"unsorted_segment_{kind}")
        return tf.gather(reduce(x, self.ids, self.size + 1), self.ids)

    def spread(self, value: tf.Tensor) -> tf.Tensor:
        """Gives each row its segment's row of `value`, unless that is a scalar."""
        if value.shape.rank == 0:
            return value
        return tf.gather(tf.pad(value, [[0, 1], [0, 0]]), self.ids)

    def count(self, dtype: tf.DType) -> tf.Tensor:
        exact = tf.int32 if self.weights.shape.rank == 0 else tf.float64
        return tf.cast(self.sum(tf.ones_like(self.x, exact)), dtype)

    def split(self, y: tf.Tensor) -> list[tf.Tensor]:
        """The rows of the elements, and those of the segments."""
        rows = tf.shape(y)[0] - self.size
        return [y[:rows], y[rows:]]


def _checked(segments: Segments, x: tf.Tensor) -> tf.Tensor:
    inside = (segments.groups >= 0) & (segments.groups < segments.dense_shape)
    message = "the sparse input has an index out of range"
    return _ops.check(tf.reduce_all(inside), x, message=message)
