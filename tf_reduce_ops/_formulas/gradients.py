"""Registers the gradients of the reductions, and holds what their rules share.

Each reduction has a rule: its gradient written in differentiable ops. Most also have a
backward op, a kernel that computes the same gradient for real input. The rule serves
all other input, and is differentiated for the higher derivatives.

A rule recomputes in float64 what it needs of the forward pass, since the op's result
may have been rounded or have overflowed. A mask is applied to the input before any
arithmetic and to the gradient after, so that a masked NaN reaches no derivative.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes
from tf_reduce_ops._formulas import fused, parts, wide
from tf_reduce_ops._formulas.folding import Folding
from tf_reduce_ops._formulas.members import Members
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._formulas.wide import where


@dataclasses.dataclass
class ForwardPass:
    """The inputs of one forward op, and reductions over the same slices."""

    x: tf.Tensor
    axes: Any
    """The reduced `Axes`, or the `_ops.Groups` that stand in for them."""
    mask: tf.Tensor | None
    op: Any = None
    parameter: Any = None
    is_widened: bool = False
    """Whether `x` is float64 only because it holds sums of narrower sparse entries.

    Such values are far from float64's limits, so they need no scaling.
    """

    def shape(self) -> tf.Tensor:
        return _shapes.shape(self.x)

    def positions(self) -> tf.Tensor:
        """Returns each element's index in its slice, as float64 that broadcasts."""
        if isinstance(self.axes, Members):
            return self.axes.places()
        sizes = where(_shapes.is_reduced(self.x, self.axes), self.shape(), 1)
        return tf.reshape(tf.cast(tf.range(tf.reduce_prod(sizes)), tf.float64), sizes)

    def broadcast(self, x: tf.Tensor) -> tf.Tensor:
        return tf.broadcast_to(x, self.shape())

    def unmasked(self, condition: tf.Tensor) -> tf.Tensor:
        return condition if self.mask is None else tf.logical_and(condition, self.mask)

    def reduce(self, op: _ops.Op, x: tf.Tensor, **options: Any) -> tf.Tensor:
        """Reduces `x` by `wide.reduce`, under this pass's mask unless given another."""
        options.setdefault("mask", self.mask)
        return wide.reduce(op, x, self.axes, **options)

    def ties(self, x: tf.Tensor, best: tf.Tensor) -> tf.Tensor:
        """Flags the unmasked elements that equal `best`, a maximum or a minimum.

        NaNs are flagged too, since a slice that holds one has NaN as its result.
        """
        return self.unmasked(tf.logical_or(tf.equal(x, best), tf.not_equal(x, x)))

    def count_true(self, condition: tf.Tensor) -> tf.Tensor:
        """Counts the true flags in each slice, as float64. It ignores the mask."""
        return self.reduce(_ops.SUM, tf.cast(condition, tf.float16), mask=None)

    def count(self) -> tf.Tensor:
        """Returns the number of unmasked elements in each slice, as float64."""
        if self.mask is None:
            return self.length()
        return self.count_true(self.broadcast(self.mask))

    def length(self) -> tf.Tensor:
        """Returns the number of elements in a slice, masked or not, as float64."""
        if isinstance(self.axes, Members):
            return self.count()
        sizes = tf.cast(self.shape(), tf.float64)
        axes = tf.reshape(tf.cast(self.axes, tf.int32), [-1])
        axes = tf.math.floormod(axes, tf.maximum(tf.rank(self.x), 1))
        return tf.reduce_prod(tf.gather(sizes, axes))

    def mean(self, x: tf.Tensor) -> tf.Tensor:
        """Returns each slice's mean, with 0 and not NaN for an empty slice."""
        return where(self.count() > 0, self.reduce(_ops.MEAN, x))


Rule = Callable[..., tf.Tensor]
Helper = Callable[[ForwardPass], list[tf.Tensor]]
_BY_PARTS = {"euclidean_norm": True, "variance": False}
"""The ops whose backward op takes complex input as split by `parts.split`.

The value says whether the axis of the real and imaginary parts is reduced too.
"""


def backward_ops(op: _ops.Op) -> list[_ops.MapOp]:
    """A reduction's backward op, if any, and then one that only stored graphs hold."""
    keys = f"{op.key}_grad_v2", f"{op.key}_grad"
    return [_ops.MAPS[key] for key in keys if key in _ops.MAPS]


@dataclasses.dataclass(frozen=True)
class Derivative:
    """How to find the gradient of a reduction's input, for any kind of slices."""

    op: _ops.Op
    rule: Rule
    """The gradient in differentiable ops.

    It takes the `ForwardPass` and one upstream gradient for each output, in float64 or
    complex128 and with the reduced axes kept. It may return any dtype.
    """
    helper: Helper | None
    """Computes the per-slice operands that the backward op takes before the upstream.

    A sparse tensor's totals go by the rule instead.
    """

    def gradient(self, s: ForwardPass, upstream: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns the input's gradient, by a kernel if one fits, else by the rule."""
        key, x = self.op.key, s.x
        backward = next(iter(backward_ops(self.op)), None)
        if backward and key in _BY_PARTS and parts.should_split(x, s.axes):
            # A complex norm is the norm of the real and imaginary parts together. A
            # complex variance is the sum of the two parts' variances.
            both = (*s.axes, x.shape.rank) if _BY_PARTS[key] else s.axes
            given = [parts.shared(tf.math.real(g)) for g in upstream]
            (grads,) = backward(
                [parts.split(x)], both, s.parameter, given, (), parts.shared(s.mask)
            )
            return parts.join(grads)
        is_real = x.dtype.is_floating and upstream[0].dtype.is_floating
        by_segment = isinstance(s.axes, Segments)
        if is_real and by_segment and "linear" in self.op.traits:
            return s.axes.spread(self.op, x, upstream[0])
        is_sparse = by_segment and s.axes.grouping == "indices"
        if backward is None or not is_real or (self.helper and is_sparse):
            return self.by_rule(s, upstream)
        if self.helper:
            upstream = [*map(tf.stop_gradient, self.helper(s)), *upstream]
        return backward([x], s.axes, s.parameter, upstream, (), s.mask)[0]

    def by_rule(self, s: ForwardPass, upstream: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns the input's gradient by the rule, so in differentiable ops."""
        dtype = (
            wide.wide_dtype(s.x.dtype)
            if "complex_to_complex" in self.op.traits
            else tf.float64
        )
        upstream = [wide.cast(g, dtype) for g in upstream]
        on = self._on_members if isinstance(s.axes, Segments) else self._on_axes
        return on(s, upstream)

    def _on_axes(self, s: ForwardPass, upstream: list[tf.Tensor]) -> tf.Tensor:
        f = Folding(s.x, s.axes)
        mask = None if s.mask is None else f.elements(s.mask)
        folded = dataclasses.replace(s, x=f.elements(s.x), axes=f.axes, mask=mask)
        grads = self.rule(folded, *map(f.per_slice, upstream))
        return f.restore(where(mask, wide.cast(grads, s.x.dtype)))

    def _on_members(self, s: ForwardPass, upstream: list[tf.Tensor]) -> tf.Tensor:
        members = Members.of(s.axes, s.x)
        is_sparse_product = self.op is _ops.PROD and members.weights is not None
        if is_sparse_product:
            # Two implicit zeros already make every derivative by the stored elements
            # zero, so more need not be counted.
            members.weights = tf.minimum(members.weights, 2)
        is_widened = members.x.dtype != s.x.dtype
        each = ForwardPass(
            members.x, members, members.mask, s.op, s.parameter, is_widened
        )
        grads = wide.cast(self.rule(each, *map(members.spread, upstream)), s.x.dtype)
        if is_sparse_product:
            # If another factor is zero and all are finite, the gradient is zero even
            # when the upstream gradient is inf or NaN. See _inputs/sparse/zeros.py.
            zeros = ~wide.is_nonzero(each.x)
            alone = each.count_true(zeros) - tf.cast(zeros, tf.float64) < 0.5
            has_non_finite = each.count_true(~wide.is_finite(each.x)) > 0
            grads = where(alone | has_non_finite | wide.is_finite(grads), grads)
        return members.of_given_rows(where(each.mask, grads))


DERIVATIVES: dict[_ops.Op, Derivative] = {}


def gradient_of(*ops: _ops.Op, helper: Helper | None = None) -> Callable[[Rule], Rule]:
    """Returns a decorator that registers a `Derivative.rule` for each of `ops`."""

    def register(rule: Rule) -> Rule:
        for op in ops:
            _register(Derivative(op, rule, helper))
        return rule

    return register


def _register(derivative: Derivative) -> None:
    op = derivative.op
    DERIVATIVES[op] = derivative

    def gradient(node: tf.Operation, *upstream: Any) -> list[Any]:
        named = _ops.operands_of(node)
        x = named["input"]
        if x.dtype.is_integer:
            return _ops.input_gradients(node)
        parameter = next((named[name] for name in op.names("parameter")), None)
        s = ForwardPass(
            x, _arguments.axes(named["axes"], x), named["mask"], op, parameter
        )
        weights = [_with_kept_axes(g, s, node.get_attr("keep_dims")) for g in upstream]
        return _ops.input_gradients(node, input=derivative.gradient(s, weights))

    def formula(call: fused.Call) -> list[tf.Tensor]:
        s = ForwardPass(call.x, call.axes, call.mask, op, call.parameter)
        return [derivative.by_rule(s, call.per_slice[-len(op.results) :])]

    _ops.gradient(op.type)(gradient)
    for backward in backward_ops(op):
        fused.differentiate_by_formula(backward, formula)


def _with_kept_axes(upstream: Any, s: ForwardPass, keepdims: bool) -> tf.Tensor:
    """Reshapes an upstream gradient to have size 1 on each reduced axis."""
    g = tf.convert_to_tensor(upstream)
    if keepdims and g.shape.rank == s.x.shape.rank:
        return g
    rank = g.shape.rank
    if rank and isinstance(s.axes, tuple) and s.x.shape.rank == rank + len(s.axes):
        return functools.reduce(tf.expand_dims, sorted(s.axes), g)
    return tf.reshape(g, _shapes.vector(_shapes.kept_shape(s.x, s.axes)))


def check_complete() -> None:
    """Fails the import if an op has a float result and no gradient."""
    types = [
        row.type
        for row in _ops.ROWS.values()
        if not all(y.is_integer for y in row.results)
    ]
    if missing := [name for name in types if not _compat.has_gradient(name)]:
        raise NotImplementedError(f"These ops have no gradient: {missing}")
