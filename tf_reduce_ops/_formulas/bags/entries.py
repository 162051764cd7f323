"""Rows of a table that are looked up by id and added up in bags."""

from __future__ import annotations

import dataclasses
import math

import tensorflow as tf

from tf_reduce_ops import _compat, _ops, _shapes, _stock_mode
from tf_reduce_ops._formulas import by_id, fused, padding, scaling, wide
from tf_reduce_ops._formulas.custom_gradient import with_gradient
from tf_reduce_ops._formulas.indices import first_occurrences
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._formulas.wide import where

COMBINERS = ("sum", "mean", "sqrtn")


@dataclasses.dataclass(frozen=True)
class Bags:
    """The entries of a lookup. See `kBagAttributes`, in cc/core/common_operands.h."""

    ids: tf.Tensor
    grouping: str
    groups: tf.Tensor
    count: _shapes.Size = 0
    """The number of bags. It is not used for "splits", whose length gives it."""
    weights: tf.Tensor | None = None

    def combine(
        self,
        table: tf.Tensor,
        combiner: str = "sum",
        max_norm: float = math.inf,
        dtype: tf.DType | None = None,
        sparse_gradient: bool = False,
    ) -> tf.Tensor:
        """Runs the op. `table` may be a variable's handle, whose `dtype` is given."""
        op, attributes = _ops.bags, {}
        if table.dtype == tf.resource:
            op, attributes = _ops.variable_bags, {"T": dtype}
        return op(
            self.ids,
            table,
            self.groups,
            _shapes.long(self.count),
            _ops.double(max_norm),
            [] if self.weights is None else [self.weights],
            out_type=dtype or table.dtype,
            grouping=self.grouping,
            combiner=combiner,
            sparse_gradient=sparse_gradient,
            **attributes,
        )

    def segments(self) -> Segments:
        grouping = "splits" if self.grouping == "splits" else "ids"
        groups = self.groups[:, 0] if self.groups.shape.rank == 2 else self.groups
        return Segments(grouping, groups, self.count)

    def owners(self) -> tf.Tensor:
        """Each entry's bag, or -1 if it is dropped."""
        segments = self.segments()
        is_listed = segments.grouping == "ids"
        return segments.groups if is_listed else segments.ids(self.ids[:, None])

    def factors(self, combiner: str) -> tf.Tensor | None:
        """Each entry's weight over its bag's divisor. None stands for ones."""
        if combiner == "sum":
            return self.weights
        given = (
            tf.ones_like(self.ids, tf.float32) if self.weights is None else self.weights
        )
        weights = wide.widen_unless_exporting(given)[:, None]
        segments = self.segments()

        if _stock_mode.is_on():
            return _factors_by_stock_ops(weights[:, 0], segments, combiner)

        def of_own_bag(op: _ops.Op, x: tf.Tensor) -> tf.Tensor:
            return segments.spread(_ops.SUM, x, segments.reduce(op, x))

        if given.dtype == tf.float64:  # The divisor might overflow.
            peaks = of_own_bag(_ops.ABS_MAX, tf.stop_gradient(weights))
            weights = wide.rescale(weights, scaling.to_one(peaks))
        op = _ops.SUM if combiner == "mean" else _ops.EUCLIDEAN_NORM
        return tf.reshape(wide.divide(weights, of_own_bag(op, weights)), [-1])

    def renumbered(self) -> tuple[tf.Tensor, Bags]:
        """The distinct ids, and the same bags as lookups among those.

        A negative id, and that of a dropped entry, becomes -1 and adds no distinct id.
        """
        keys = self.ids
        if self.grouping in ("splits", "dropping"):
            keys = where(self.owners() >= 0, keys, -1)
        is_stock = _compat.tracing_for_xla() or _stock_mode.is_on()
        distinct, places = (_by_unique if is_stock else _by_first_occurrence)(keys)
        return distinct, dataclasses.replace(self, ids=places)


def _by_first_occurrence(keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Outside XLA this is faster than `tf.unique`."""
    firsts = first_occurrences(keys[:, None])
    is_first = tf.equal(firsts, tf.range(tf.size(firsts))) & (keys >= 0)
    ranks = padding.cumsum(tf.cast(is_first, tf.int32))
    places = tf.gather(where(is_first, ranks - 1, -1), firsts)
    return tf.boolean_mask(keys, is_first), places


def _by_unique(keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A negative key counts as the largest, or as 0 if all are negative."""
    is_real = keys >= 0
    keys = tf.where(is_real, keys, tf.maximum(tf.reduce_max(keys), 0))
    # For constant keys, some shapes would get the count and others its bound. The
    # barrier hides them, but in TensorFlow 2.16 it takes no dynamic size.
    if _compat.tracing_for_xla() and keys.shape.is_fully_defined():
        (keys,) = _compat.optimization_barrier([keys])
    distinct, places = tf.unique(keys)
    return distinct, where(is_real, places, -1)


def _factors_by_stock_ops(
    weights: tf.Tensor, segments: Segments, combiner: str
) -> tf.Tensor:
    """The stock forms of the segment ops would serve, but LiteRT cannot take them."""
    owners = tf.cast(segments.ids(weights[:, None]), tf.int32)
    count = tf.cast(segments.size(), tf.int32)

    def of_own_bag(kind: str, x: tf.Tensor) -> tf.Tensor:
        return by_id.take(_compat.SEGMENT_OPS[kind](x, owners, count), owners)

    weights = wide.divide(weights, of_own_bag("max", tf.stop_gradient(abs(weights))))
    if combiner == "mean":
        return wide.divide(weights, of_own_bag("sum", weights))
    return wide.divide(weights, wide.root(of_own_bag("sum", weights * weights)))


def at_bound(rows: tf.Tensor) -> tf.Tensor:
    """Under XLA, pads a dynamic number of rows with zeros.

    XLA cannot compile every derivative of a tensor whose size is dynamic.
    """
    if not _compat.tracing_for_xla():
        return rows
    if not rows.dtype.is_floating:
        return padding.at_bounds(rows)
    # The gradient of `at_bounds` is a scatter, which `vectorized_map` cannot compile.
    return with_gradient(
        lambda x: [padding.at_bounds(x)],
        lambda xs, gs: [first_rows(gs[0], xs[0])],
        [rows],
    )[0]


def first_rows(x: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
    return tf.gather(x, tf.range(tf.shape(model)[0]))


def clipped(rows: tf.Tensor, max_norm: tf.Tensor) -> tf.Tensor:
    op = _ops.MAPS["clip_by_norm"]
    (y,) = fused.Call(op, [as_matrix(rows)], (1,), per_slice=[max_norm]).run()
    return _shapes.reshape_like(y, rows)


def as_matrix(x: tf.Tensor) -> tf.Tensor:
    if x.shape.rank is None:
        return tf.reshape(x, [tf.shape(x)[0], tf.reduce_prod(tf.shape(x)[1:])])
    rows, *inner = _shapes.sizes(x)
    return x if len(inner) == 1 else _shapes.reshape(x, [rows, _shapes.product(inner)])
