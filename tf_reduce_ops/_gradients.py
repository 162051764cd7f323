"""Gradients of the reduction ops, written in ops that are differentiable again.

Each recomputes in float64 what it needs of the forward pass, since the result may
have been rounded or have overflowed. A mask is applied to the input before any
arithmetic and to the gradient after, so that masked NaN reaches no derivative.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _wide
from tf_reduce_ops._wide import like, where


class Slices:
    """The inputs of one forward op, and reductions over the same slices."""

    def __init__(self, op: _ops.Op, node: tf.Operation) -> None:
        self.op = op
        self.x, axes, *rest = node.inputs
        self.axes = _arguments.axes(axes, self.x)
        self.parameter: Any = rest.pop(0) if op.has_parameter else None
        self.mask = rest[0] if rest else None
        self.keepdims = node.get_attr("keep_dims")
        self.output = node.outputs[0]

    def shape(self) -> Any:
        # XLA's dynamic dimensions are int32, so int64 is only for sizes that need it.
        known = self.x.shape.as_list() if self.x.shape.rank else []
        long = any((size or 0) >= 2**31 for size in known)
        return tf.shape(self.x, tf.int64 if long else tf.int32)

    def expand(self, result: tf.Tensor) -> tf.Tensor:
        """Puts the reduced axes back into a tensor of the result's shape."""
        if self.keepdims:
            return result
        if isinstance(self.axes, tuple) and self.x.shape.rank is not None:
            return functools.reduce(tf.expand_dims, sorted(self.axes), result)
        rank = tf.rank(self.x)
        axes = tf.reshape(tf.cast(self.axes, tf.int32), [-1, 1])
        axes = tf.math.floormod(axes, tf.maximum(rank, 1))
        reduced = tf.reduce_any(tf.equal(axes, tf.range(rank)), axis=0)
        return tf.reshape(result, where(tf.logical_not(reduced), self.shape(), 1))

    def broadcast(self, x: tf.Tensor) -> tf.Tensor:
        return tf.broadcast_to(x, self.shape())

    def unmasked(self, condition: tf.Tensor) -> tf.Tensor:
        return condition if self.mask is None else tf.logical_and(condition, self.mask)

    def reduce(self, op: _ops.Op, x: tf.Tensor, **options: Any) -> tf.Tensor:
        options.setdefault("mask", self.mask)
        return _wide.reduce(op, x, self.axes, **options)

    def count_true(self, condition: tf.Tensor) -> tf.Tensor:
        return self.reduce(_ops.SUM, tf.cast(condition, tf.float16), mask=None)

    def count(self) -> tf.Tensor:
        if self.mask is not None:
            return self.count_true(self.broadcast(self.mask))
        sizes = tf.cast(self.shape(), tf.float64)
        axes = tf.reshape(tf.cast(self.axes, tf.int32), [-1])
        axes = tf.math.floormod(axes, tf.maximum(tf.rank(self.x), 1))
        return tf.reduce_prod(tf.gather(sizes, axes))


Rule = Callable[[Slices, tf.Tensor], tf.Tensor]


def _gradient_of(*ops: _ops.Op) -> Callable[[Rule], Rule]:
    """Registers a rule, which gets the upstream gradient wide and with kept axes."""

    def backward(
        op: _ops.Op, rule: Rule, node: tf.Operation, upstream: tf.Tensor
    ) -> list[tf.Tensor | None]:
        dtype = node.inputs[0].dtype
        gradients: list[tf.Tensor | None] = [None] * len(node.inputs)
        if dtype.is_integer:
            return gradients
        slices = Slices(op, node)
        upstream = slices.expand(tf.convert_to_tensor(upstream))
        wide = _wide.wide_dtype(dtype) if op.complex_results_only else tf.float64
        gradient = rule(slices, _wide.cast(upstream, wide))
        gradients[0] = where(slices.mask, _wide.cast(gradient, dtype))
        return gradients

    def register(rule: Rule) -> Rule:
        for op in ops:
            tf.RegisterGradient(op.type)(
                functools.update_wrapper(functools.partial(backward, op, rule), rule)
            )
        return rule

    return register


@_gradient_of(_ops.SUM, _ops.MEAN)
def _sum(s: Slices, g: tf.Tensor) -> tf.Tensor:
    if s.op is _ops.MEAN:
        g = _wide.divide(g, s.count())
    return s.broadcast(_wide.cast(g, s.x.dtype))


@_gradient_of(_ops.EUCLIDEAN_NORM)
def _euclidean_norm(s: Slices, g: tf.Tensor) -> tf.Tensor:
    return _wide.Normed.of(s.x, s.axes, mask=s.mask).with_norm(g)


def _ties(s: Slices, x: tf.Tensor, best: tf.Tensor) -> tf.Tensor:
    """The elements that the result came from. A NaN result came from the NaNs."""
    return s.unmasked(tf.logical_or(tf.equal(x, best), tf.not_equal(x, x)))


@_gradient_of(_ops.MAX, _ops.MIN)
def _extreme(s: Slices, g: tf.Tensor) -> tf.Tensor:
    ties = _ties(s, s.x, s.expand(s.output))
    return where(ties, _wide.cast(_wide.divide(g, s.count_true(ties)), s.x.dtype))


@_gradient_of(_ops.PROD)
def _prod(s: Slices, g: tf.Tensor) -> tf.Tensor:
    # Each element's derivative is the product of the others. Only ordinary elements
    # can be divided out of a product, so zeros and non-finite ones are kept apart.
    x = where(s.mask, _wide.widen(s.x), 1)
    zero = tf.equal(x, like(0, x))
    odd = tf.logical_not(_wide.is_finite(x))
    ordinary = where(tf.logical_not(tf.logical_or(zero, odd)), x, 1)
    others = _product_of_others(s, ordinary)

    def count_others(flags: tf.Tensor) -> tf.Tensor:
        return s.count_true(flags) - tf.cast(flags, tf.float64)

    # A lone other zero is kept as a factor, for the sake of the second derivative.
    zeros = where(zero, x)
    other_zero = s.reduce(_ops.SUM, zeros, mask=None) - zeros
    count = count_others(zero)
    factor = where(count > 0.5, where(count < 1.5, other_zero), 1)
    others = tf.where(
        count > 0.5, where(_wide.is_finite(others), others) * factor, others
    )

    odds = tf.stop_gradient(where(odd, x, 1))
    other_odds = s.reduce(_ops.PROD, odds, mask=None) * tf.sign(odds)
    return tf.math.conj(others * where(count_others(odd) > 0.5, other_odds, 1)) * g


def _product_of_others(s: Slices, x: tf.Tensor) -> tf.Tensor:
    """For finite `x` without zeros."""
    if x.dtype.is_complex:
        size = _wide.magnitude(x)
        inverse = _wide.divide(_wide.divide(tf.math.conj(x), size), size)
        return s.reduce(_ops.PROD, x, mask=None) * inverse
    return s.reduce(_ops.PROD, x, mask=None) / x


@_gradient_of(_ops.VARIANCE, _ops.STD)
def _spread(s: Slices, g: tf.Tensor) -> tf.Tensor:
    deviations = _wide.widen(where(s.mask, s.x)) - _mean(s, s.x)
    if _wide.is_double(s.x.dtype):  # The mean was rounded as coarsely as the input.
        deviations -= _mean(s, deviations)
    count = s.count()
    freedom = tf.maximum(count - s.parameter, like(0, count))
    if s.op is _ops.VARIANCE:
        return _wide.scale(deviations, _wide.divide(g + g, freedom))
    std = _wide.reduce(_ops.STD, s.x, s.axes, mask=s.mask, parameter=s.parameter)
    return _wide.scale(deviations, _wide.divide(g, where(freedom > 0, std) * freedom))


def _mean(s: Slices, x: tf.Tensor) -> tf.Tensor:
    """Zero, not NaN, for a slice with no elements."""
    return where(s.count() > 0, s.reduce(_ops.MEAN, x))


@_gradient_of(_ops.LOGSUMEXP)
def _logsumexp(s: Slices, g: tf.Tensor) -> tf.Tensor:
    # exp(x - result) would be wrong once x is too large for the logarithm to show.
    work = tf.float64 if _wide.is_double(s.x.dtype) else tf.float32
    peak = tf.stop_gradient(_ops.MAX(s.x, s.axes, True, mask=s.mask))
    peak = _wide.cast(peak, work)
    x = where(s.mask, _wide.cast(s.x, work), -math.inf)
    infinite = tf.math.is_inf(peak)
    gaps = x - where(tf.logical_not(infinite), peak)
    at_infinity = where(x < like(math.inf, x), like(-math.inf, x))
    terms = tf.exp(tf.where(infinite, at_infinity, gaps))
    return terms * _wide.cast(
        _wide.divide(g, s.reduce(_ops.SUM, terms, mask=None)), work
    )


def _direction(s: Slices) -> tf.Tensor:
    """The gradient of each element's magnitude."""
    x = where(s.mask, s.x)
    if x.dtype.is_complex:
        return _wide.Normed.of(x, ()).with_norm(tf.constant(1.0, tf.float64))
    return tf.sign(_wide.widen(x))


@_gradient_of(_ops.ABS_SUM)
def _abs_sum(s: Slices, g: tf.Tensor) -> tf.Tensor:
    return _wide.scale(_direction(s), g)


@_gradient_of(_ops.ABS_MAX, _ops.ABS_MIN)
def _abs_extreme(s: Slices, g: tf.Tensor) -> tf.Tensor:
    sizes = tf.stop_gradient(_wide.magnitude(s.x))
    ties = _ties(s, sizes, s.reduce(s.op, sizes))
    return _wide.scale(_direction(s), where(ties, _wide.divide(g, s.count_true(ties))))


@_gradient_of(_ops.COUNT_NONZERO)
def _count_nonzero(s: Slices, g: tf.Tensor) -> tf.Tensor:
    return s.broadcast(where(tf.constant(False), _wide.cast(g, s.x.dtype)))


@_gradient_of(_ops.P_NORM)
def _p_norm(s: Slices, g: tf.Tensor) -> tf.Tensor:
    # (|x| / norm)^(p - 1). The power magnifies the norm's error p times.
    normed = _wide.Normed.of(
        s.x, s.axes, s.op, mask=s.mask, parameter=s.parameter, accuracy_bits=64
    )
    ratios = _wide.divide(_wide.magnitude(normed.values), normed.norm)
    nonzero = _wide.is_nonzero(ratios)
    weights = where(nonzero, tf.pow(where(nonzero, ratios, 1), s.parameter - 1))
    return _wide.scale(_direction(s), weights * g)
