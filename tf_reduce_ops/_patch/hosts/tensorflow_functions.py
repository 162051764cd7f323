"""TensorFlow's functions, each with stock's arguments, defaults and result dtypes."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _logits, _ops
from tf_reduce_ops._families import clipping, matrix_norms, moments, norms
from tf_reduce_ops._families import softmax as softmaxes
from tf_reduce_ops._families.exponentials import reduce_logsumexp
from tf_reduce_ops._patch.hosts import (
    arguments,
    tensorflow_clipping,
    tensorflow_layers,
    tensorflow_scans,
    tensorflow_segments,
)
from tf_reduce_ops._patch.hosts.arguments import either, exports_badly_if, rare_if
from tf_reduce_ops._patch.targets import Reason, Target, require


def _reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: Any = None
) -> tf.Tensor:
    x = arguments.tensor(input_tensor)
    require(x.dtype in _ops.DTYPES, Reason.DTYPE)
    rare_if(x.dtype.is_integer)
    exports_badly_if(x.dtype.is_integer)
    axes, keepdims = arguments.axes(axis, x), arguments.flag(keepdims)
    return norms.reduce_euclidean_norm(x, axes, keepdims, name)


def _spread(ours: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the replacement for `reduce_variance` or `reduce_std`, given ours."""

    def reduce(
        input_tensor: Any, axis: Any = None, keepdims: Any = False, name: Any = None
    ) -> Any:
        if isinstance(input_tensor, tf.RaggedTensor):
            x = arguments.ragged(input_tensor, integers_too=True)
        else:
            x = arguments.floats(input_tensor, complex_too=True)
        dtype = tf.float64 if x.dtype.is_integer else None
        axes, keepdims = arguments.axes(axis, x), arguments.flag(keepdims)
        return ours(x, axes, keepdims, name, dtype=dtype)

    return reduce


def _reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: Any = None
) -> tf.Tensor:
    x = arguments.floats(input_tensor)
    exports_badly_if(x.dtype == tf.float32)
    return reduce_logsumexp(x, arguments.axes(axis, x), arguments.flag(keepdims), name)


def _reduce_logsumexp_v1(
    input_tensor: Any,
    axis: Any = None,
    keepdims: Any = None,
    name: Any = None,
    reduction_indices: Any = None,
    keep_dims: Any = None,
) -> tf.Tensor:
    axis, keepdims = either(axis, reduction_indices), either(keepdims, keep_dims)
    return _reduce_logsumexp(input_tensor, axis, keepdims, name)


def order_of(ord: Any) -> Any:
    """A norm's order as a word or a float."""
    if isinstance(ord, str):
        return ord
    if type(ord) not in (int, float):
        rare_if(True)
        ord = tf.get_static_value(arguments.tensor(ord, tf.float64))
        ord = ord.item() if ord is not None and ord.size == 1 else None
    require(isinstance(ord, numbers.Real) and not math.isnan(ord))
    return float(ord)


def note_export_of_norm(x: tf.Tensor, order: Any, is_matrix: bool) -> None:
    if is_matrix:
        # The other matrix norms hold float64 values, which LiteRT does not take.
        exports_badly_if(order not in ("euclidean", "fro"))
    else:
        is_general = order not in ("euclidean", 0, 1, 2, math.inf)
        exports_badly_if(is_general and x.dtype == tf.float32)


def _norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: Any = None,
    name: Any = None,
) -> tf.Tensor:
    x = arguments.floats(tensor, complex_too=True)
    order, axes = order_of(ord), arguments.axes(axis, x)
    is_matrix = isinstance(axis, (list, tuple))
    if is_matrix:
        require(isinstance(axes, tuple) and len(axes) == 2)
        require(order in ("euclidean", "fro", 1, 2, math.inf))
        require(order != 2 or x.dtype.size > 2)  # Stock has no 16-bit decomposition.
    else:
        require(axis is None or isinstance(axis, int))
        require(order == "euclidean" or (not isinstance(order, str) and order > 0))
    note_export_of_norm(x, order, is_matrix)
    return matrix_norms.norm(x, order, axes, arguments.flag(keepdims), name)


def _norm_v1(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: Any = None,
    name: Any = None,
    keep_dims: Any = None,
) -> tf.Tensor:
    return _norm(tensor, ord, axis, either(keepdims, keep_dims), name)


def _moments(
    x: Any, axes: Any, shift: Any = None, keepdims: Any = False, name: Any = None
) -> tuple[tf.Tensor, ...]:
    values = arguments.floats(x, complex_too=True)
    rare_if(values.dtype.is_complex or not hasattr(x, "dtype"))
    axes, keepdims = arguments.axes(axes, values), arguments.flag(keepdims)
    results = moments.moments(values, axes, None, keepdims, name)
    return arguments.squeezed_like_stock(results, axes, keepdims)


def _moments_v1(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: Any = None,
    keep_dims: Any = None,
    keepdims: Any = None,
) -> tuple[tf.Tensor, ...]:
    return _moments(x, axes, shift, either(keepdims, keep_dims), name)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: Any = 1e-12, name: Any = None, dim: Any = None
) -> tf.Tensor:
    x = arguments.floats(x, complex_too=True)
    axes, floor = arguments.axes(either(axis, dim), x), arguments.bound(epsilon, x)
    if not isinstance(floor, float) and floor.shape.rank != 0:
        return _normalize_with_floors(x, axes, floor, name)
    if x.dtype == tf.float16 and isinstance(floor, float) and floor < 65504.0**-2:
        # Stock rounds this to zero. Kept, it would give zeros an infinite gradient.
        floor = 0
    return clipping.l2_normalize(x, axes, floor, name or "l2_normalize")


def _normalize_with_floors(
    x: tf.Tensor, axes: Any, epsilon: tf.Tensor, name: Any
) -> tf.Tensor:
    """Runs `l2_normalize` with an epsilon that is not a scalar.

    Broadcasting against epsilon may enlarge the result, but the norms are those of `x`.
    """
    known = tf.broadcast_static_shape(x.shape, epsilon.shape)
    if known.rank != x.shape.rank or known != x.shape:
        exports_badly_if(True)
        norm = norms.vector_norm(x, 2, axes, True, dtype=tf.float64)
        floor = tf.sqrt(tf.cast(epsilon, tf.float64))
        share = tf.where(norm < floor, tf.math.divide_no_nan(norm, floor), 1)
        return clipping.l2_normalize(x, axes) * tf.cast(share, x.dtype)
    exports_badly_if(not clipping.is_one_per_slice(epsilon, x, axes))
    return clipping.l2_normalize(x, axes, epsilon, name or "l2_normalize")


def _logits_and_axis(logits: Any, axis: Any) -> tuple[Any, Any]:
    if isinstance(logits, tf.RaggedTensor):
        x = arguments.ragged(logits)
        return x, arguments.axes(-1 if axis is None else axis, x)
    x = arguments.floats(logits)
    if (axis is None or (type(axis) is int and axis == -1)) and x.shape.rank != 0:
        return x, -1
    if axis is not None and type(axis) is not int:
        rare_if(True)
        given = arguments.tensor(axis)
        static = tf.get_static_value(given)
        if static is None:
            return x, given
        # Stock first compares the axis with the last, so any number may pass for that.
        require(static.size == 1 and static.dtype.kind in "biuf")
        axis = int(static.item())
    require(axis == -1 or x.shape.rank)
    return x, arguments.axes(axis, x)


def _softmax(logits: Any, axis: Any = None, name: Any = None) -> Any:
    x, axes = _logits_and_axis(logits, axis)
    y = softmaxes.run(softmaxes.ATTENTION_SOFTMAX, x, axes, name or "Softmax", None)
    if softmaxes.is_over_last_axis(x, axes):
        # In eager mode stock frees its logits too, unless Keras keeps them.
        _logits.remember(y, None if tf.executing_eagerly() else x)
    else:
        exports_badly_if(x.dtype == tf.float32)
    return y


def _log_softmax(logits: Any, axis: Any = None, name: Any = None) -> Any:
    x, axes = _logits_and_axis(logits, axis)
    exports_badly_if(x.dtype == tf.float32)
    return softmaxes.log_softmax(x, axes, name or "LogSoftmax")


def _with_dim(ours: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    def v1(logits: Any, axis: Any = None, name: Any = None, dim: Any = None) -> Any:
        return ours(logits, either(axis, dim), name)

    return v1


def _cast(original: Any, x: Any, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    y = original(x, dtype, *args, **kwargs)
    _logits.pass_on(x, y)
    return y


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "norm": _norm,
    "math.reduce_euclidean_norm": _reduce_euclidean_norm,
    "math.l2_normalize": l2_normalize,
    "math.reduce_variance": _spread(moments.reduce_variance),
    "math.reduce_std": _spread(moments.reduce_std),
    "math.reduce_logsumexp": _reduce_logsumexp,
    "nn.moments": _moments,
    "nn.softmax": _softmax,
    "nn.log_softmax": _log_softmax,
    "clip_by_norm": tensorflow_clipping.clip_by_norm,
    "clip_by_global_norm": tensorflow_clipping.clip_by_global_norm,
    "linalg.global_norm": tensorflow_clipping.global_norm,
    "compat.v1.norm": _norm_v1,
    "compat.v1.reduce_logsumexp": _reduce_logsumexp_v1,
    "compat.v1.nn.moments": _moments_v1,
    "compat.v1.nn.softmax": _with_dim(_softmax),
    "compat.v1.nn.log_softmax": _with_dim(_log_softmax),
    **tensorflow_layers.REPLACEMENTS,
    **tensorflow_scans.REPLACEMENTS,
    **tensorflow_segments.REPLACEMENTS,
}


def targets() -> Iterator[Target]:
    for path, replacement in _REPLACEMENTS.items():
        *modules, attribute = path.split(".")
        owner = functools.reduce(getattr, modules, tf)
        yield Target(f"tf.{path}", owner, attribute, replacement)
    yield from tensorflow_segments.lookup_targets()
    yield Target("tf.cast", tf, "cast", _cast, wraps=True)


def covered_indirectly() -> list[str]:
    """What needs no replacement, since it calls something that has one."""
    return [
        "tf.image.per_image_standardization",
        "tf.linalg.normalize",
        "tf.nn.embedding_lookup, max_norm",
    ]
