"""TensorFlow's running reductions, its argmax and argmin, and its weighted moments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _stock_mode
from tf_reduce_ops._families import extremes, scans
from tf_reduce_ops._families.weighted_moments import weighted_moments
from tf_reduce_ops._patch.hosts import arguments
from tf_reduce_ops._patch.hosts.arguments import either, exports_badly_if, rare_if
from tf_reduce_ops._patch.targets import Delegated, Reason, require

Fn = Callable[..., Any]


def _inexact(x: Any, complex_too: bool) -> Any:
    """Stock is exact for integers and bools, so those go to it with no warning."""
    is_ragged = isinstance(x, tf.RaggedTensor)
    x = x if is_ragged else arguments.tensor(x)
    if x.dtype.is_integer or x.dtype == tf.bool:
        raise Delegated
    if is_ragged:
        return arguments.ragged(x, complex_too=complex_too)
    arguments.check_dtype(x.dtype, complex_too)
    return x


def _one_axis(axis: Any, x: Any) -> Any:
    if type(axis) is not int:
        rare_if(True)
        require(axis is not None and not arguments.tensor(axis, tf.int32).shape.rank)
    axes = arguments.axes(axis, x)
    return axes[0] if isinstance(axes, tuple) else axes


def _scan(
    ours: Fn,
    x: Any,
    axis: Any = 0,
    exclusive: Any = False,
    reverse: Any = False,
    name: Any = None,
) -> Any:
    x = _inexact(x, complex_too=ours is not scans.cumulative_logsumexp)
    # Our export forms compute in float32, so they gain only on 16 bits.
    if x.dtype.size > 2 and _stock_mode.is_on():
        raise Delegated
    exports_badly_if(x.dtype.size > 2)
    flags = arguments.flag(exclusive), arguments.flag(reverse)
    return ours(x, _one_axis(axis, x), *flags, name)


def _position(
    ours: Fn,
    input: Any,
    axis: Any = None,
    output_type: Any = tf.int64,
    name: Any = None,
) -> tf.Tensor:
    require(not isinstance(input, tf.RaggedTensor), Reason.KIND)
    x = _inexact(input, complex_too=False)
    axis = _one_axis(0 if axis is None else axis, x)
    require(x.shape.rank is None or tf.is_tensor(axis) or x.shape[axis] != 0)
    output_type = tf.int64 if output_type is None else output_type
    if output_type not in (tf.int32, tf.int64):
        # Stock wraps a position that does not fit, which is an error of ours.
        rare_if(True)
        return tf.cast(ours(x, axis, tf.int64, name), output_type)
    exports_badly_if(True)
    return ours(x, axis, output_type, name)


def _position_v1(
    ours: Fn,
    input: Any,
    axis: Any = None,
    name: Any = None,
    dimension: Any = None,
    output_type: Any = tf.int64,
) -> tf.Tensor:
    return _position(ours, input, either(axis, dimension), output_type, name)


def _weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: Any = False, name: Any = None
) -> tuple[tf.Tensor, ...]:
    x, weights = arguments.floats(x), arguments.tensor(frequency_weights)
    dtype = weights.dtype
    require(dtype.is_floating or dtype.is_integer or dtype == tf.bool, Reason.DTYPE)
    rare_if(axes is None)
    exports_badly_if(x.dtype == tf.float32)
    is_deeper = weights.shape.rank is None or weights.shape.rank > (x.shape.rank or 0)
    axes = arguments.axes(
        axes, weights if is_deeper and x.shape.rank is not None else x
    )
    keepdims = arguments.flag(keepdims)
    results = weighted_moments(x, axes, weights, keepdims, name)
    return arguments.squeezed_like_stock(results, axes, keepdims)


def _weighted_moments_v1(
    x: Any,
    axes: Any,
    frequency_weights: Any,
    name: Any = None,
    keep_dims: Any = None,
    keepdims: Any = None,
) -> tuple[tf.Tensor, ...]:
    keepdims = either(keepdims, keep_dims)
    return _weighted_moments(x, axes, frequency_weights, keepdims, name)


REPLACEMENTS: dict[str, Fn] = {
    "math.cumsum": functools.partial(_scan, scans.cumsum),
    "math.cumprod": functools.partial(_scan, scans.cumprod),
    "math.cumulative_logsumexp": functools.partial(_scan, scans.cumulative_logsumexp),
    "math.argmax": functools.partial(_position, extremes.argmax),
    "math.argmin": functools.partial(_position, extremes.argmin),
    "nn.weighted_moments": _weighted_moments,
    "compat.v1.argmax": functools.partial(_position_v1, extremes.argmax),
    "compat.v1.argmin": functools.partial(_position_v1, extremes.argmin),
    "compat.v1.nn.weighted_moments": _weighted_moments_v1,
}
