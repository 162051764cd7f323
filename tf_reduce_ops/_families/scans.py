"""Running reductions: the sum, the product and the logsumexp of each prefix."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops
from tf_reduce_ops._arguments import DTypeLike, TensorLike
from tf_reduce_ops._formulas import wide
from tf_reduce_ops._formulas.scans import Order, factors_gradient, unmasked
from tf_reduce_ops._inputs.scans import scan

_SUM, _PROD, _LOGSUMEXP, _MAX = (
    _ops.SCANS[f"running_{key}"] for key in ("sum", "prod", "logsumexp", "max")
)


def cumsum(
    x: TensorLike,
    axis: int | tf.Tensor = 0,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> Any:
    """The sum of each prefix, accumulated in float64.

    Args:
      x: A float, complex or integer tensor, dense, ragged or sparse.
      axis: The axis to scan, a negative one counting from the end.
      exclusive: Whether each result leaves out its own element.
      reverse: Whether to run from the last element to the first.
      name: A name for the op.
      where: A bool mask that broadcasts to `x`. Where it is False the element is left
        out, and the result is that of the elements so far.
      dtype: The result's dtype, if not that of `x`. Bool input needs one. It can be an
        integer only for integer or bool input.

    Returns:
      A tensor of the shape of `x`, ragged if that is. Each result is as accurate as
      `reduce_sum` of its prefix, so one that overflows does not spoil the later ones.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If `axis` is out of range, or `where` does not broadcast.

    >>> print(tro.cumsum(tf.ones([1024], tf.bfloat16))[-1].numpy())
    1024
    >>> print(tro.cumsum(tf.ragged.constant([[1, 2], [3, 4, 5]]), axis=1).to_list())
    [[1, 3], [3, 7, 12]]
    """
    return scan(_SUM, x, axis, exclusive, reverse, name, where, dtype)


def cumprod(
    x: TensorLike,
    axis: int | tf.Tensor = 0,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> Any:
    """The product of each prefix, with no overflow on the way.

    Args:
      x: A float, complex or integer tensor, dense, ragged or sparse.
      axis: The axis to scan, a negative one counting from the end.
      exclusive: Whether each result leaves out its own element.
      reverse: Whether to run from the last element to the first.
      name: A name for the op.
      where: A bool mask that broadcasts to `x`. Where it is False the element is left
        out, and the result is that of the elements so far.
      dtype: The result's dtype, if not that of `x`. Bool input needs one. It can be an
        integer only for integer or bool input.

    Returns:
      A tensor of the shape of `x`, ragged if that is. Its derivatives are right at
      zeros too.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If `axis` is out of range, or `where` does not broadcast.

    >>> print(tro.cumprod([2.0**100, 2.0**100, 2.0**-100, 2.0**-99])[-1].numpy())
    2.0
    """
    return scan(_PROD, x, axis, exclusive, reverse, name, where, dtype)


def cumulative_logsumexp(
    x: TensorLike,
    axis: int | tf.Tensor = 0,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> Any:
    """The logsumexp of each prefix.

    Args:
      x: A float or integer tensor, dense, ragged or sparse.
      axis: The axis to scan, a negative one counting from the end.
      exclusive: Whether each result leaves out its own element.
      reverse: Whether to run from the last element to the first.
      name: A name for the op.
      where: A bool mask that broadcasts to `x`. Where it is False the element is left
        out, and the result is that of the elements so far.
      dtype: The result's float or complex dtype, if not that of `x`. Integer or bool
        input needs one.

    Returns:
      A tensor of the shape of `x`, ragged if that is. No elements give -inf. The
      gradient is zero for an element of -inf, and elements of +inf share it evenly.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If `axis` is out of range, or `where` does not broadcast.

    >>> print(tro.cumulative_logsumexp([-np.inf, 0.0, 0.0]).numpy().round(4))
    [  -inf 0.     0.6931]
    """
    return scan(_LOGSUMEXP, x, axis, exclusive, reverse, name, where, dtype)


Rule: TypeAlias = Callable[[Order, tf.Tensor, tf.Tensor | None, tf.Tensor], tf.Tensor]
"""Maps a scan's order, input, mask and upstream gradient to the input's gradient."""


def _gradient_of(op: _ops.ScanOp) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        @_ops.gradient(op.type)
        def gradient(node: tf.Operation, upstream: Any) -> list[Any]:
            named = _ops.operands_of(node)
            x, mask = named["input"], named["mask"]
            if x.dtype.is_integer:
                return _ops.input_gradients(node)
            y = rule(Order.of(node), x, mask, tf.convert_to_tensor(upstream))
            y = unmasked(mask, wide.cast(y, x.dtype))
            return _ops.input_gradients(node, input=y)

        return rule

    return register


def _common_dtype(x: tf.Tensor, g: tf.Tensor) -> tf.DType:
    if x.dtype == g.dtype:
        return x.dtype
    widest = max(x.dtype, g.dtype, key=lambda dtype: dtype.size)
    return _arguments.at_least_float32(widest)


@_gradient_of(_SUM)
def _sum_gradient(order: Order, x: tf.Tensor, _: Any, g: tf.Tensor) -> tf.Tensor:
    """Each element gets the sum of `g` over the prefixes that hold it."""
    return order.transposed().run(_SUM, g, dtype=x.dtype)


@_gradient_of(_PROD)
def _prod_gradient(
    order: Order, x: tf.Tensor, mask: tf.Tensor | None, g: tf.Tensor
) -> tf.Tensor:
    """A running product is the recurrence that starts from 1 and has no terms."""
    dtype = _common_dtype(x, g)
    x, g = unmasked(mask, wide.cast(x, dtype), 1), wide.cast(g, dtype)
    order = dataclasses.replace(order, from_one=True)
    return factors_gradient(order, x, tf.zeros_like(x), g)


@_gradient_of(_LOGSUMEXP)
def _logsumexp_gradient(
    order: Order, x: tf.Tensor, mask: tf.Tensor | None, g: tf.Tensor
) -> tf.Tensor:
    """Returns the sum of g_j softmax(prefix j)_k over the prefixes j that hold x_k.

    The shorter exp(x_k - result_j) is wrong for large x, where the result rounds to the
    maximum. So let m_j be the running maximum, e_k = exp(x_k - m_k), and
    a_j = exp(m_(j-1) - m_j). The sum s_j of exp(x_k - m_j) over a prefix is then the
    recurrence s = a s + e, and the gradient is e times the transposed recurrence of
    g / s.

    The maxima are rounded down to whole numbers. Each factor is then exactly 1, or at
    most 1 / e, so the factors' rounding errors do not build up along rising input.
    """
    dtype = _arguments.at_least_float32(_common_dtype(x, g))
    x = unmasked(mask, wide.cast(x, dtype), -math.inf)
    # With finite maxima no difference is NaN, and the elements of +inf tie.
    x = unmasked(tf.not_equal(x, math.inf), x, dtype.max)
    floors = tf.floor(tf.stop_gradient(x))
    earlier = order.as_exclusive().run(_MAX, floors)
    peaks = tf.maximum(tf.maximum(earlier, floors), dtype.min)
    del floors
    factors = tf.exp(earlier - peaks)
    del earlier
    terms = tf.exp(x - peaks)
    del x, peaks
    sums = order.recur(factors, terms)
    shares = wide.cast(g, dtype) / unmasked(sums > 0, sums, 1)
    del sums
    return terms * order.transposed().recur(factors, shares)


tf.no_gradient(_MAX.type)
