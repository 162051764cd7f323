"""The gradients of the segment ops. The arithmetic is that of the dense rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _cpu, _ops, _wide
from tf_reduce_ops._families import fused, gradients
from tf_reduce_ops._inputs.segments import Members, Segments


class _MemberSlices(gradients.Slices):
    def positions(self) -> tf.Tensor:
        return self.axes.places()

    def length(self) -> tf.Tensor:
        return self.count()


def by_rule(
    op: _ops.Op,
    segments: Segments,
    x: tf.Tensor,
    parameter: Any,
    upstream: Sequence[tf.Tensor],
) -> tf.Tensor:
    """The gradient of `segments.reduce`, in differentiable ops."""
    members = Members.of(segments.sized_like(upstream[0]), x)
    is_sparse_product = op is _ops.PROD and members.weights is not None
    if is_sparse_product:
        # Beyond two, more zeros change no derivative of the stored elements.
        members = dataclasses.replace(members, weights=tf.minimum(members.weights, 2))
    s = _MemberSlices(members.x, members, members.mask, op, parameter)
    weights = [members.spread(gradients.as_wide(g, s)) for g in upstream]
    slopes = _wide.cast(gradients.RULES[op](s, *weights), x.dtype)
    if is_sparse_product:
        # A sparse zero passes nothing to the other factors, even beside inf or NaN.
        zeros = ~_wide.is_nonzero(s.x)
        alone = s.count_true(zeros) - tf.cast(zeros, tf.float64) < 0.5
        slopes = _wide.where(alone | _wide.is_finite(slopes), slopes)
    return members.of_given_rows(_wide.where(s.mask, slopes))


def _op_of(node: tf.Operation) -> _ops.Op:
    return _ops.TABLE[tf.compat.as_str(node.get_attr("kind"))]


@_ops.gradient("TroSegmentReduce")
def _reduce_gradient(node: tf.Operation, *given: Any) -> list[Any]:
    op, segments = _op_of(node), Segments.of(node)
    x, _, _, parameter, _ = node.inputs
    if x.dtype.is_integer:
        return [None] * 5
    upstream = list(map(tf.convert_to_tensor, given))
    is_real = upstream[0].dtype.is_floating
    has_op = _cpu.has_segment_slopes(op.key, x.dtype.name)
    if has_op and is_real and segments.grouping != "indices":
        slopes = segments.sized_like(upstream[0]).slopes(op, x, upstream[0], parameter)
    else:
        slopes = by_rule(op, segments, x, parameter, upstream)
    return [slopes, *[None] * 4]


@_ops.gradient("TroSegmentSlopes")
def _slopes_gradient(node: tf.Operation, given: Any) -> list[Any]:
    op, segments = _op_of(node), Segments.of(node)
    x, _, _, parameter, *upstream = node.inputs
    g = tf.convert_to_tensor(given)
    if not upstream:  # It is the softmax. A share of zero has no slope, whatever comes.
        shares = node.outputs[0]

        def less_total(g: tf.Tensor, terms: tf.Tensor) -> tf.Tensor:
            return g - segments.slopes(_ops.SUM, g, segments.reduce(_ops.SUM, terms))

        # The shares sum to 1, so the mean of g takes any shift out again. This one
        # leaves a dominant winner 0, where g less its mean would cancel.
        g = less_total(g, _wide.where(shares > 0.99, g))
        centred = less_total(g, tf.math.multiply_no_nan(g, shares))
        return [tf.math.multiply_no_nan(centred, shares), None, None, None]
    of_x, of_upstream = fused.pull_back(
        lambda arrays: [by_rule(op, segments, arrays[0], parameter, arrays[1:])],
        [x, *upstream],
        [g],
    )
    return [of_x, None, None, None, of_upstream]
