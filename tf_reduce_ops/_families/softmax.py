"""Softmax and its logarithm."""

from __future__ import annotations

import functools
import math

import tensorflow as tf

from tf_reduce_ops import _arguments, _logits, _ops
from tf_reduce_ops._arguments import AxisLike, TensorLike
from tf_reduce_ops._formulas import wide
from tf_reduce_ops._formulas.fused import Call, formula_of
from tf_reduce_ops._inputs import ragged

SOFTMAX, LOG_SOFTMAX = _ops.MAPS["softmax"], _ops.MAPS["log_softmax"]
ATTENTION_SOFTMAX = _ops.MAPS["attention_softmax"]
"""The softmax of the patch, whose gradient reads its result as stock's does.

Attention keeps that result anyway, for its next product, so the logits can be freed.
A share that underflowed then has no gradient, which is why `softmax` does not use it.
"""


def softmax(
    logits: TensorLike,
    axis: AxisLike = None,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """`exp(logits)` over its sum along `axis`.

    Args:
      logits: A float tensor, which may be ragged.
      axis: The axes of the sum, negative ones counting from the end. None means the
        last.
      name: A name for the op.
      where: A bool mask that broadcasts to `logits`. Elements where it is False give 0,
        and affect neither the other results nor any gradient.

    Returns:
      A tensor like `logits`. A slice that is all masked or all -inf gives zeros, with a
      zero gradient. One that holds NaN or +inf gives NaN. Keras's cross-entropies find
      the logits behind a result over the last axis with no mask.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or `where` does not broadcast.

    >>> mask = [[True, False, True], [False, False, False]]
    >>> print(tro.softmax([[1e30, np.nan, 1e30], [1, 2, 3]], where=mask).numpy())
    [[0.5 0.  0.5]
     [0.  0.  0. ]]
    """
    if not isinstance(logits, tf.RaggedTensor):
        logits = _arguments.float_tensor(logits, "logits")
    y = run(SOFTMAX, logits, axis, name, where)
    if where is None and is_over_last_axis(logits, axis):
        _logits.remember(y, logits)
    return y


def log_softmax(
    logits: TensorLike,
    axis: AxisLike = None,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """`logits` less their logsumexp along `axis`.

    Args:
      logits: A float tensor, which may be ragged.
      axis: The axes of the sum, negative ones counting from the end. None means the
        last.
      name: A name for the op.
      where: A bool mask that broadcasts to `logits`. Elements where it is False give
        -inf, and affect neither the other results nor any gradient.

    Returns:
      A tensor like `logits`. A winner's result keeps the small terms beside it. A slice
      that is all masked or all -inf gives -inf, with a zero gradient. One that holds
      NaN or +inf gives NaN.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or `where` does not broadcast.

    >>> print(f"{tro.log_softmax([0.0, -20.0])[0]:.2e}")
    -2.06e-09
    """
    return run(LOG_SOFTMAX, logits, axis, name, where)


def is_over_last_axis(x: TensorLike, axis: AxisLike) -> bool:
    if not isinstance(x, tf.Tensor):
        return False
    rank = x.shape.rank
    axes = _arguments.known_axes(-1 if axis is None else axis, rank)
    return isinstance(axes, tuple) and axes == ((rank or 0) - 1,)


def run(
    op: _ops.MapOp,
    logits: TensorLike,
    axis: AxisLike,
    name: str | None,
    where: TensorLike | None,
    factor: float = 1.0,
) -> tf.Tensor:
    """Only the attention softmax takes `factor`, and only of a dense tensor."""
    if isinstance(logits, tf.RaggedTensor):
        _arguments.float_tensor(logits.flat_values, "logits")
        op = SOFTMAX if op is ATTENTION_SOFTMAX else op
        with tf.name_scope(name or op.key):
            return ragged.normalize(
                logits,
                -1 if axis is None else axis,
                where,
                lambda x, axes, mask: op([x], axes, None, (), (), mask)[0],
            )
    x = _arguments.float_tensor(logits, "logits")
    axes = _arguments.axes(-1 if axis is None else axis, x)
    parameter = factor if op is ATTENTION_SOFTMAX else None
    return op([x], axes, parameter, (), (), _arguments.mask(where, x), name)[0]


@formula_of(_ops.MAPS["attention_softmax_grad"])
def _gradient_from_shares(call: Call) -> tf.Tensor:
    """Returns p (d - sum(p d)) factor, where d is g less that of a share above 1/2."""
    p, g = map(wide.widen_unless_exporting, call.elements)
    g = wide.where(wide.is_nonzero(p), g)
    d = g - _ops.SUM(wide.where(p > 0.5, g), call.axes, True)
    slopes = p * (d - _ops.SUM(p * d, call.axes, True))
    return tf.cast(slopes * wide.constant_like(call.parameter, p), call.x.dtype)


@formula_of(SOFTMAX, ATTENTION_SOFTMAX, LOG_SOFTMAX)
def _softmax(call: Call) -> tf.Tensor:
    """The plain formula of the three ops. With d = x - max(x):

      softmax = exp(d) / sum(exp(d))
      log_softmax = d - log(sum(exp(d)))

    Masked elements count as -inf. A slice that is all -inf gives 0 or -inf, not NaN.
    """
    x = wide.where(call.mask, wide.widen(call.x), -math.inf)
    peak = tf.stop_gradient(wide.reduce(_ops.MAX, x, call.axes))
    empty = tf.equal(peak, -math.inf)
    gaps = wide.where(~empty, x - wide.where(~empty, peak), -math.inf)
    if call.op is ATTENTION_SOFTMAX:
        gaps *= wide.constant_like(call.parameter, gaps)
    total = functools.partial(wide.reduce, _ops.SUM, axes=call.axes)
    gaps = wide.tied_to_winner(gaps, total)
    terms = tf.exp(gaps)
    if call.op is not LOG_SOFTMAX:
        y = terms / wide.where(~empty, total(terms), 1)
        # A probability of exactly zero passes on no gradient, even an infinite one.
        y = wide.where(wide.is_nonzero(terms) | tf.math.is_nan(y), y)
        return wide.cast(wide.where(call.mask, y), call.x.dtype)
    # log(sum) = log1p(sum - 1). A maximum's term is exactly 1, and is taken out before
    # summing, where it would round the small terms away. If several elements tie for
    # the maximum, the 1s of all but one are added back.
    wins = tf.cast(tf.equal(gaps, 0), tf.float64)
    logs = wide.log1p_of_sum(total(terms - wins), tf.nn.relu(total(wins) - 1))
    y = wide.where(call.mask, gaps - logs, -math.inf)
    return wide.cast(y, call.x.dtype)
