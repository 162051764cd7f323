"""A sparse tensor as the input of a reduction."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._arguments import AxisLike
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._inputs.sparse.entries import Entries


def refuse_mask(mask: Any) -> None:
    if mask is not None:
        raise TypeError(
            "`where` cannot be used when the input is sparse; multiply by the mask"
            " under `tro.sparsify`, or use `tro.to_dense`"
        )


def reduce(
    op: _ops.Op,
    x: Entries,
    axis: AxisLike,
    keepdims: bool,
    name: str | None,
    mask: Any,
    dtype: tf.DType,
    parameter: float | None,
) -> Any:
    refuse_mask(mask)
    axes = tuple(sorted(_arguments.constant_axes(axis, x.ndim)))
    with tf.name_scope(name or op.type):
        count = _shapes.product(_shapes.result_sizes(x.sizes(), axes, False))
        segments = Segments("indices", x.indices, count, x.dense_shape, axes)
        sizes = _shapes.result_sizes(x.sizes(), axes, keepdims)
        return tf.nest.map_structure(
            lambda y: _shapes.reshape(y, sizes),
            segments.reduce(op, tf.expand_dims(x.values, 1), dtype, parameter),
        )
