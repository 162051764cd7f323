"""The gradients of the segment ops, which are those of the dense ops."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _ops
from tf_reduce_ops._families import fused
from tf_reduce_ops._families.fused import Call
from tf_reduce_ops._families.gradients import DERIVATIVES, Slices
from tf_reduce_ops._inputs.segments import Segments


def kind_of(node: Any) -> str:
    return tf.compat.as_str(node.get_attr("kind"))


def program_of_slopes(kind: str, has_upstream: bool) -> _ops.MapOp | None:
    """What a `TroSegmentSlopes` runs, unless it is the gradient of a sum or a mean.

    Only stored graphs have the others, for which a new one has `TroSegmentMap`.
    """
    return _ops.MAPS.get(f"{kind}_grad" if has_upstream else "softmax")


@_ops.gradient("TroSegmentReduce")
def _reduce_gradient(node: tf.Operation, *given: Any) -> list[Any]:
    op = _ops.TABLE[kind_of(node)]
    x, _, _, parameter, _ = node.inputs
    if x.dtype.is_integer:
        return [None] * 5
    upstream = list(map(tf.convert_to_tensor, given))
    s = Slices(x, Segments.of(node).sized_like(upstream[0]), None, op, parameter)
    return [DERIVATIVES[op].gradient(s, upstream), *[None] * 4]


def _program_gradients(
    op: _ops.MapOp, node: tf.Operation, first: int, upstream: Any
) -> list[Any]:
    """The node's arrays, other than the data, are its inputs from `first` on."""
    call = Call.of_segments(op, node, [node.inputs[0], *node.inputs[first:]])
    of_x, *others = fused.GRADIENTS[op](call, upstream, fused.is_wanted(node, first))
    return [of_x, *[None] * (first - 1), *others]


@_ops.gradient("TroSegmentMap")
def _map_gradient(node: tf.Operation, *upstream: Any) -> list[Any]:
    return _program_gradients(_ops.MAPS[kind_of(node)], node, 5, upstream)


@_ops.gradient("TroSegmentSlopes")
def _slopes_gradient(node: tf.Operation, upstream: Any) -> list[Any]:
    if op := program_of_slopes(kind_of(node), len(node.inputs) > 4):
        return _program_gradients(op, node, 4, [upstream])
    # Spreading a segment's value is the transpose of reducing its rows.
    values = node.inputs[4]
    totals = (
        Segments.of(node)
        .sized_like(values)
        .reduce(
            _ops.TABLE[kind_of(node)],
            tf.convert_to_tensor(upstream),
            values.dtype,
            stock_empty=True,
        )
    )
    return [None] * 4 + [totals]
