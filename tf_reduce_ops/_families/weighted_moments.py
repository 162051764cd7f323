"""The weighted mean and variance."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._arguments import AxisLike, TensorLike
from tf_reduce_ops._formulas import fused, scaling, wide
from tf_reduce_ops._formulas.fused import Call, formula_of

_MOMENTS = _ops.REDUCTIONS["weighted_moments"]
_OF_INPUT = _ops.MAPS["weighted_moments_grad"]
_OF_WEIGHTS = _ops.MAPS["moment_weights_grad"]


def weighted_moments(
    x: TensorLike,
    axes: AxisLike,
    frequency_weights: TensorLike,
    keepdims: bool = False,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The weighted mean and variance, from one pass and with no overflow on the way.

    Args:
      x: A dense float tensor.
      axes: The axes to reduce, negative ones counting from the end. None means all.
      frequency_weights: Real or bool weights, which broadcast against `x`. They are
        converted to the dtype of `x`, or to float32 if that has 16 bits and they do
        not. A weight of 0 masks its element, even a NaN.
      keepdims: Whether reduced axes stay, with size 1.
      name: A name for the op.

    Returns:
      `(mean, variance)`, in the dtype of `x`. Both divide by the total weight, and are
      0 if that is. The weights get a gradient too.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or the shapes do not
        broadcast.

    >>> mean, variance = tro.weighted_moments([1.0, 5.0, np.nan], [0], [3, 1, 0])
    >>> print(mean.numpy(), variance.numpy())
    2.0 3.0
    """
    with tf.name_scope(name or "weighted_moments"):
        keepdims = _arguments.flag(keepdims, "keepdims")
        x = _arguments.float_tensor(x, "x")
        dtype, weights = x.dtype, _weights_of(frequency_weights, x)
        x = _covering(wide.cast(x, weights.dtype), weights)
        axes = _arguments.axes(axes, x, "axes")
        if dtype == tf.float64:
            weights = _near_one(weights, x, axes)
        mean, variance = _MOMENTS((x, weights), axes, keepdims)
        return wide.cast(mean, dtype), wide.cast(variance, dtype)


def _weights_of(given: TensorLike, x: tf.Tensor) -> tf.Tensor:
    wider = _arguments.at_least_float32(x.dtype)
    weights = _arguments.any_tensor(given, "frequency_weights", wider)
    dtype = weights.dtype
    if not (dtype.is_floating or dtype.is_integer or dtype == tf.bool):
        raise TypeError(
            f"`frequency_weights` has dtype {dtype.name}; it must be real or bool"
        )
    return wide.cast(weights, x.dtype if dtype in (x.dtype, tf.bool) else wider)


def _covering(x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns `x`, broadcast if the weights have more axes, or longer ones."""
    if x.shape.rank is None or weights.shape.rank is None:
        return _shapes.broadcast_against(x, weights)
    sizes = list(
        zip(x.shape.as_list()[::-1], weights.shape.as_list()[::-1], strict=False)
    )
    if any(m != n and not {m, n} & {1, None} for m, n in sizes):
        raise ValueError(
            f"`x` has shape {x.shape} and `frequency_weights` has shape"
            f" {weights.shape}; they must broadcast against each other"
        )
    grows = weights.shape.rank > x.shape.rank or any(m == 1 != n for m, n in sizes)
    return _shapes.broadcast_against(x, weights) if grows else x


def _near_one(weights: tf.Tensor, x: tf.Tensor, axes: Any) -> tf.Tensor:
    """Scales each slice's weights by a power of two, which changes no result.

    The op needs this for float64, in which a product with a weight could overflow.
    """
    if x.shape.rank is None or weights.shape.rank is None:
        weights = _shapes.broadcast_like(weights, x)
    else:
        ones = [1] * (x.shape.rank - weights.shape.rank)
        weights = _shapes.reshape(weights, ones + _shapes.sizes(weights))
    peak = _ops.ABS_MAX(tf.stop_gradient(weights), axes, True)
    return scaling.opaque(weights * scaling.to_one(peak))


@_ops.gradient(_MOMENTS.type)
def _gradient(node: tf.Operation, *upstream: Any) -> list[Any]:
    named = _ops.operands_of(node)
    x, weights, axes = named["input"], named["weights"], named["axes"]
    # An older XLA would skip the rounding that makes the mean of equal elements exact.
    per_slice = [scaling.opaque(tf.stop_gradient(node.outputs[0]))] + [
        tf.zeros_like(y) if g is None else tf.convert_to_tensor(g)
        for g, y in zip(upstream, node.outputs, strict=True)
    ]
    if not node.get_attr("keep_dims"):
        per_slice = [fused.with_axes_back(y, x, weights, axes) for y in per_slice]

    def by(op: _ops.MapOp, source: tf.Tensor) -> tf.Tensor:
        call = Call(op, [x, weights], axes, None, per_slice, (), named["mask"])
        return fused.sum_to(call.run()[0], source)

    return _ops.input_gradients(
        node,
        input=by(_OF_INPUT, x) if fused.is_wanted(node, 0) else None,
        weights=by(_OF_WEIGHTS, weights) if fused.is_wanted(node, 1) else None,
    )


@formula_of(_OF_INPUT, _OF_WEIGHTS)
def _backward(call: Call) -> tf.Tensor:
    """The formulas of cc/core/programs/weighted_moments.h."""
    x, w = map(wide.widen, call.elements)
    centre, of_mean, of_variance = map(wide.widen, call.per_slice)
    w = wide.where(call.mask, w + tf.zeros_like(x))
    counts = wide.is_nonzero(w) | tf.math.is_finite(x)
    counts = counts if call.mask is None else counts & call.mask
    total = wide.reduce(_ops.SUM, w, call.axes)

    def mean_of(weighted: tf.Tensor) -> tf.Tensor:
        return wide.divide(wide.reduce(_ops.SUM, weighted, call.axes), total)

    d = scaling.opaque(wide.where(counts, x - tf.stop_gradient(centre)))
    d -= mean_of(w * d)
    if call.op is _OF_INPUT:
        y = w * (of_mean + 2 * of_variance * d)
    else:
        excess = d * d - mean_of(scaling.opaque(w * d) * d)
        y = of_mean * d + of_variance * excess
    return wide.cast(wide.where(counts, wide.divide(y, total)), call.x.dtype)
