"""Groups the rows of a matrix into segments, as ragged and sparse input also need."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat, _ops, _shapes
from tf_reduce_ops._formulas import indices, padding, wide
from tf_reduce_ops._formulas.wide import where


@dataclasses.dataclass(frozen=True)
class Segments(_ops.Groups):
    """The inputs of a segment op that say which rows go together.

    Results and per-segment operands have the shape [segments, columns].
    """

    grouping: str
    """One of "ids", "splits" and "indices". See `Grouping`, in cc/cpu/api.h."""
    groups: tf.Tensor
    count: _shapes.Size = 0
    """The number of segments. It is not used for "splits", whose length gives it."""
    dense_shape: Any = ()
    axes: tuple[int, ...] = ()
    """For "indices": the reduced axes of the sparse tensor, in rising order."""

    @classmethod
    def of(cls, node: Any) -> Segments:
        grouping = tf.compat.as_str(node.get_attr("grouping"))
        named = _ops.operands_of(node)
        groups, count = named["groups"], _shapes.known(named["num_segments"])
        if grouping != "indices":
            return cls(grouping, groups, count)
        return cls(
            grouping, groups, count, named["dense_shape"], tuple(node.get_attr("axes"))
        )

    @classmethod
    def by_key(cls, keys: tf.Tensor) -> Segments:
        """Groups rows with equal `keys`. A group's id is its first row's index."""
        return cls("ids", indices.first_occurrences(keys), _shapes.sizes(keys)[0])

    def reduce(
        self,
        op: _ops.Op,
        x: tf.Tensor,
        dtype: tf.DType | None = None,
        parameter: Any = None,
        accuracy_bits: int = 0,
        stock_empty: bool = False,
    ) -> Any:
        results = _ops.segment_reduce(
            *self._inputs(x, parameter),
            self.dense_shape,
            kind=op.key,
            grouping=self.grouping,
            out_type=dtype or x.dtype,
            num_outputs=len(op.results),
            axes=self.axes,
            accuracy_bits=accuracy_bits,
            stock_empty=stock_empty,
        )
        return results[0] if len(op.results) == 1 else results

    def map(
        self,
        op: _ops.MapOp,
        elements: Sequence[tf.Tensor],
        parameter: Any,
        per_slice: Sequence[tf.Tensor],
    ) -> list[tf.Tensor]:
        """Runs a map op on each segment. A `per_slice` operand may be a scalar."""
        x, *upstream = elements
        differentiated = per_slice if op.gives("per_slice") else []
        y, gradients = _ops.segment_map(
            *self._inputs(x, parameter),
            self.dense_shape,
            upstream,
            list(map(wide.widen, differentiated) if differentiated else per_slice),
            kind=op.key,
            grouping=self.grouping,
            num_gradients=len(differentiated),
            axes=self.axes,
        )
        return [y, *map(wide.cast, gradients, (g.dtype for g in differentiated))]

    def spread(self, op: _ops.Op, x: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        """Returns the gradient of a segment sum or mean of real floats.

        Each row gets its segment's `upstream`, divided by the count for a mean.
        """
        if self.grouping == "indices":
            if "averages" in op.traits:
                upstream = wide.divide(wide.widen(upstream), self.length())
            ids = self.ids(x)
            upstream = _ops.check(
                tf.reduce_all(ids >= 0), upstream, message=indices.OUT_OF_RANGE
            )
            return Segments("ids", ids, self.count).spread(_ops.SUM, x, upstream)
        return _ops.segment_slopes(
            *self._inputs(x, None), [upstream], kind=op.key, grouping=self.grouping
        )

    def _inputs(self, x: tf.Tensor, parameter: Any) -> list[Any]:
        count = self.count
        count = tf.cast(count, tf.int64) if tf.is_tensor(count) else count
        return [x, self.groups, count, 0.0 if parameter is None else parameter]

    def sized_like(self, results: tf.Tensor) -> Segments:
        """Returns a copy that reads the number of segments from the shape of `results`.

        Gradients need this. A loop's gradient would save the count as a run-time value,
        and XLA must know it while compiling.
        """
        return dataclasses.replace(self, count=_shapes.sizes(results)[0])

    def size(self) -> _shapes.Size:
        """The number of segments. XLA can take it as a size only if it is int32."""
        if self.grouping == "splits":
            return _shapes.sizes(self.groups)[0] - 1
        return self.count

    def length(self) -> tf.Tensor:
        """How many elements each segment of a sparse tensor has, as float64."""
        sizes = tf.gather(self.dense_shape, tf.constant(self.axes, tf.int32))
        return tf.reduce_prod(tf.cast(sizes, tf.float64))

    def ids(self, x: tf.Tensor) -> tf.Tensor:
        """Returns each row's segment id as int64, or -1 for a row that is in none."""
        if self.grouping == "indices":
            rank = self.groups.shape[1] or self.dense_shape.shape[0] or 0
            sizes = tf.unstack(self.dense_shape, rank)
            kept = [a for a in range(rank) if a not in self.axes]
            return indices.flat_positions(
                self.groups, sizes, kept, tf.zeros_like(x[:, 0], tf.int64)
            )
        ids = tf.cast(self.groups, tf.int64)
        if self.grouping == "splits":
            # A row's id is the number of splits at or before it, less one. The last
            # split may equal the number of rows, hence the extra bin.
            rows = _shapes.sizes(x)[0]
            end = padding.bound(rows) + 1
            ones = tf.ones_like(ids, tf.int32)  # A GPU cannot sum int64 by segment.
            starts = tf.cast(_compat.SEGMENT_OPS["sum"](ones, ids, end), tf.int64)
            ids = tf.gather(_compat.cumsum(starts), tf.range(rows)) - 1
        return where((ids >= 0) & (ids < _shapes.long(self.size())), ids, -1)

    def used(self, x: tf.Tensor) -> Segments:
        """Returns the same groups, renumbered if segments may far outnumber rows.

        There is then one segment for each row, which bounds the size of per-segment
        tensors. The ids change, so this suits only results that are given per element.
        """
        count, rows = self.size(), x.shape[0] or 0
        is_few = isinstance(count, int) and count <= max(2 * rows, _FEW_SEGMENTS)
        if self.grouping != "ids" or is_few:
            return self
        ids = self.ids(x)
        by_id = Segments.by_key(ids[:, None])
        return dataclasses.replace(by_id, groups=where(ids >= 0, by_id.groups, -1))


_FEW_SEGMENTS = 1 << 16
"""Up to this many segments, `used` keeps the empty ones rather than renumber."""
