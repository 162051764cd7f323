"""Keras 3's layers, ops, losses and optimizers, where they do not call TensorFlow's.

Each is replaced below Keras's handling of symbolic tensors, so models, configs and
weights are as stock's.
"""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_reduce_ops import _logits, _shapes
from tf_reduce_ops._families import (
    distances,
    matrix_norms,
    moments,
    normalizing,
    norms,
    softmax,
)
from tf_reduce_ops._patch.hosts import (
    arguments,
    keras_attention,
    keras_formulas,
    keras_training,
    tensorflow_clipping,
    tensorflow_functions,
    tensorflow_segments,
)
from tf_reduce_ops._patch.hosts.arguments import exports_badly_if, rare_if
from tf_reduce_ops._patch.hosts.keras_arguments import (
    backend_module,
    calls,
    to_floats,
    to_tensor,
)
from tf_reduce_ops._patch.hosts.keras_formulas import at_least_float32
from tf_reduce_ops._patch.targets import Delegated, Reason, Target, require

_RELEASE = tuple(int(part) for part in keras.__version__.split(".")[:2])
_SOFTMAX_THRESHOLDS_ITS_MASK = calls(keras.layers.Softmax.call, "greater")
_NORMALIZES_VECTORS = calls(sys.modules["keras.src.ops.nn"]._normalize, "rsqrt")
"""An older `normalize` divides by `keras.ops.norm`, of a matrix for two axes."""


def _axes(axis: Any, x: tf.Tensor) -> tuple[int, ...]:
    require(x.shape.rank is not None, Reason.KIND)
    rare_if(axis is None)
    axes = tuple(range(x.shape.rank)) if axis is None else arguments.axes(axis, x)
    require(isinstance(axes, tuple))
    rare_if(not axes)
    return axes


def _at_least_vector(x: tf.Tensor) -> tf.Tensor:
    return x[None] if x.shape.rank == 0 else x


def _epsilon(epsilon: Any) -> float:
    if epsilon is None:
        return keras.config.epsilon()
    if type(epsilon) not in (int, float):
        rare_if(True)
        epsilon = tf.get_static_value(arguments.tensor(epsilon, tf.float64))
        require(epsilon is not None and epsilon.size == 1 and epsilon.dtype.kind != "O")
        epsilon = epsilon.item()
    require(isinstance(epsilon, (int, float)) and 0 <= epsilon < math.inf)
    return float(epsilon)


def _weights(value: Any) -> tf.Tensor | None:
    return None if value is None else to_floats(value)


def _layer_normalization(
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    axis: Any = -1,
    epsilon: Any = None,
    rms_scaling: bool = False,
) -> tf.Tensor:
    x = arguments.floats(to_tensor(x))
    axes, epsilon, gamma = _axes(axis, x), _epsilon(epsilon), _weights(gamma)
    if not rms_scaling:
        return keras_formulas.layer_norm(x, gamma, _weights(beta), axes, epsilon)
    rare_if(not keras_formulas.fits_axes(gamma, x, axes))
    # Despite its name, this divides by sqrt(variance + epsilon).
    y = at_least_float32(x)
    std = moments.reduce_std(y, axes, True)
    y /= norms.vector_norm(tf.stack([std, tf.zeros_like(std) + epsilon**0.5]), 2, 0)
    if gamma is not None:
        y *= keras_formulas.along_axes(gamma, y, axes)
    return tf.cast(y, x.dtype)


def _call_layer_normalization(self: Any, inputs: Any) -> tf.Tensor:
    x, result = to_floats(inputs), tf.as_dtype(self.compute_dtype)
    if x.dtype.size < result.size:
        x = tf.cast(x, result)
    y = _layer_normalization(
        x, self.gamma, self.beta, self.axis, self.epsilon, self.rms_scaling
    )
    return tf.cast(y, result)


def _rms_normalization(
    x: Any, scale: Any = None, axis: Any = -1, epsilon: Any = None
) -> tf.Tensor:
    x = _at_least_vector(arguments.floats(to_tensor(x)))
    axes, epsilon = _axes(axis, x), _epsilon(epsilon)
    # The default was 1 in Keras 3.9.
    scale = None if type(scale) is int and scale == 1 else _weights(scale)
    # Keras broadcasts the scale from the right, whatever the axes.
    are_last = all(a >= x.shape.rank - len(axes) for a in axes)
    if scale is None or (are_last and keras_formulas.fits_axes(scale, x, axes)):
        return normalizing.rms_norm(
            x, keras_formulas.as_weights(scale, x), axes, epsilon
        )
    y = normalizing.rms_norm(at_least_float32(x), None, axes, epsilon)
    return tf.cast(y * tf.cast(scale, y.dtype), x.dtype)


def _normalize(x: Any, axis: Any = -1, order: Any = 2, epsilon: Any = None) -> Any:
    if not (isinstance(order, int) and order == 2):
        raise Delegated  # To `keras.ops.norm`.
    if to_tensor(x).dtype == tf.bool:
        raise Delegated  # Nothing can overflow, and some releases give bools.
    x = _at_least_vector(to_floats(x))
    # Only the square of epsilon is used.
    floor = _epsilon(abs(epsilon) if type(epsilon) is float else epsilon) ** 2
    return tensorflow_functions.l2_normalize(x, axis, floor)


def _call_unit_normalization(self: Any, inputs: Any) -> tf.Tensor:
    """For releases whose layer does not call `normalize`: 1e-12 floors the square."""
    x = tf.cast(to_floats(inputs), self.compute_dtype)
    return tensorflow_functions.l2_normalize(x, self.axis, 1e-12)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, keepdims = to_floats(x, complex_too=True), arguments.flag(keepdims)
    require(x.shape.rank is not None, Reason.KIND)
    axes = tuple(range(x.shape.rank)) if axis is None else _axes(axis, x)
    require(len(axes) in (1, 2))
    default = 2.0 if len(axes) == 1 else "fro"
    order = default if ord is None else tensorflow_functions.order_of(ord)
    tensorflow_functions.note_export_of_norm(x, order, len(axes) == 2)
    if len(axes) == 1:
        require(not isinstance(order, str))
        return norms.vector_norm(x, order, axes, keepdims)
    if order in (-1, -math.inf):
        along, among = axes if order == -1 else axes[::-1]
        sums = norms.vector_norm(x, 1, along, True)
        y = norms.vector_norm(sums, -math.inf, among, True)
        return y if keepdims else tf.squeeze(y, axes)
    require(order != -2, Reason.NORM)
    require(order in ("fro", "nuc", 1, 2, math.inf))
    if order not in (2, "nuc"):
        return matrix_norms.norm(x, order, axes, keepdims)
    require(x.dtype.size > 2)  # Stock has no 16-bit decomposition.
    y = matrix_norms.norm(x, order, axes)
    # Keras puts the axes back one by one, as they were given.
    for a in (axes if axis is None else axis) if keepdims else ():
        y = tf.expand_dims(y, a)
    return y


def _cdist(x: Any, y: Any) -> tf.Tensor:
    x, y = to_tensor(x), to_tensor(y)
    dtype = keras.backend.result_type(x.dtype.name, y.dtype.name)
    x, y = (to_floats(tf.cast(points, dtype)) for points in (x, y))
    require(None not in (x.shape.rank, y.shape.rank) and x.shape[-1:] == y.shape[-1:])
    return distances.cdist(x, y)


def _moments(
    x: Any, axes: Any, keepdims: Any = False, synchronized: Any = False
) -> tuple[tf.Tensor, ...]:
    rare_if(not hasattr(x, "dtype"))
    x, keepdims = arguments.floats(x), arguments.flag(keepdims)
    axes = arguments.axes(axes, x)
    # Keras keeps float16 results finite. It does the same to bfloat16's, by mistake.
    dtype = tf.float32 if x.dtype == tf.float16 else x.dtype
    if synchronized:
        results = keras_formulas.batch_moments(x, axes, None, True, dtype)
        results = results if keepdims else tuple(tf.squeeze(y, axes) for y in results)
    else:
        results = moments.moments(x, axes, keepdims=keepdims, dtype=dtype)
        results = arguments.squeezed_like_stock(results, axes, keepdims)
    if dtype == x.dtype:
        return results
    most = float(x.dtype.max)
    return tuple(tf.cast(tf.clip_by_value(y, -most, most), x.dtype) for y in results)


def _batch_norm_moments(self: Any, inputs: Any, mask: Any) -> tuple[tf.Tensor, ...]:
    if mask is None:
        raise Delegated  # To `keras.ops.moments`.
    x, mask = to_floats(inputs), to_tensor(mask)
    require(mask.dtype == tf.bool, Reason.SOFT_MASK)
    exports_badly_if(x.dtype == tf.float32)
    axes = _axes(self._reduction_axes, x)
    results = keras_formulas.batch_moments(x, axes, mask[..., None], False, x.dtype)
    return tuple(map(tf.squeeze, results))


def _skipping_nan(ours: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    def reduce(x: Any, axis: Any = None, keepdims: Any = False) -> tf.Tensor:
        x = to_floats(x)
        exports_badly_if(x.dtype == tf.float32)
        axes, keepdims = arguments.axes(axis, x), arguments.flag(keepdims)
        return ours(x, axes, keepdims, where=~tf.math.is_nan(x))

    return reduce


def _call_softmax(self: Any, inputs: Any, mask: Any = None) -> tf.Tensor:
    has_one_axis = not isinstance(self.axis, (list, tuple)) or len(self.axis) < 2
    # Before 3.10 a mask only adds a large negative number, so its results need not be
    # zero. The original ends in our softmax, and marks the logits for a loss.
    if (has_one_axis and mask is None) or (mask is not None and _RELEASE < (3, 10)):
        raise Delegated
    x = to_floats(inputs)
    axes = _axes(self.axis, x)
    exports_badly_if(x.dtype == tf.float32)
    if mask is not None:
        mask = to_tensor(mask)
        if mask.dtype != tf.bool:
            require(_SOFTMAX_THRESHOLDS_ITS_MASK, Reason.SOFT_MASK)
            mask = tf.greater(mask, tf.cast(0.5, mask.dtype))
        require(mask.shape.rank is not None, Reason.KIND)
        given, x = x, _shapes.broadcast_against(x, mask)
        rare_if(not given.shape.is_compatible_with(x.shape))
        axes = tuple(a + x.shape.rank - given.shape.rank for a in axes)
    y = softmax.run(softmax.ATTENTION_SOFTMAX, x, axes, None, mask)
    if softmax.is_over_last_axis(x, axes):
        _logits.remember(y, x, mask)
    return y


def _cosine(sign: int) -> Callable[..., tf.Tensor]:
    def cosine_similarity(y_true: Any, y_pred: Any, axis: Any = -1) -> tf.Tensor:
        if type(axis) is not int and not _NORMALIZES_VECTORS:
            raise Delegated  # To `keras.ops.norm`.
        y_pred = to_floats(y_pred)
        y_true = to_tensor(keras.ops.convert_to_tensor(y_true, y_pred.dtype.name))
        losses = sys.modules["keras.src.losses.losses"]
        match_ranks = getattr(losses, "squeeze_or_expand_to_same_rank", None)
        a, b = (match_ranks or losses.squeeze_to_same_rank)(y_true, y_pred)
        a, b = map(_at_least_vector, (a, b))
        y = keras_formulas.cosine(a, b, axis, keras.config.epsilon())
        return -y if sign < 0 else y

    return cosine_similarity


def _clip_by_global_norm(value_list: Any, clip_norm: Any) -> list[Any]:
    # Keras makes the gradients dense here, and an update depends on that.
    gradients = [
        tf.convert_to_tensor(g) if isinstance(g, tf.IndexedSlices) else g
        for g in value_list
    ]
    return tensorflow_clipping.clip_by_global_norm(gradients, clip_norm)[0]


def _layer_targets() -> Iterator[Target]:
    layers = keras.layers
    yield Target("keras.layers.Softmax", layers.Softmax, "call", _call_softmax)
    if not calls(layers.LayerNormalization.call, "layer_normalization"):
        name, layer = "keras.layers.LayerNormalization", layers.LayerNormalization
        yield Target(
            name, layer, "call", _call_layer_normalization, weights=("gamma", "beta")
        )
    if not calls(layers.UnitNormalization.call, "normalize"):
        name, layer = "keras.layers.UnitNormalization", layers.UnitNormalization
        yield Target(name, layer, "call", _call_unit_normalization)
    if hasattr(layer := layers.BatchNormalization, "_moments"):
        name = "keras.layers.BatchNormalization, renorm"
        yield Target(name, layer, "_moments", _batch_norm_moments)


def _op_targets() -> Iterator[Target]:
    ops, numpy = sys.modules["keras.src.ops.nn"], backend_module("numpy")
    places: dict[str, tuple[Any, str, Callable[..., Any]]] = {
        "layer_normalization": (ops, "_layer_normalization", _layer_normalization),
        "rms_normalization": (ops, "_rms_normalization", _rms_normalization),
        "norm": (backend_module("linalg"), "norm", _norm),
        "cdist": (backend_module("math"), "cdist", _cdist),
        "moments": (backend_module("nn"), "moments", _moments),
        "nanvar": (numpy, "nanvar", _skipping_nan(moments.reduce_variance)),
        "nanstd": (numpy, "nanstd", _skipping_nan(moments.reduce_std)),
    }
    if _NORMALIZES_VECTORS:
        places["normalize"] = ops, "_normalize", _normalize
    for name, (owner, attribute, ours) in places.items():
        if hasattr(owner, attribute):
            yield Target(f"keras.ops.{name}", owner, attribute, ours)
    for kind in ("sum", "max"):
        name, owner = f"segment_{kind}", backend_module("math")
        if calls(inspect.unwrap(getattr(owner, name)), "unique"):
            # Saving must not write the original, which has too few rows.
            ours = tensorflow_segments.by_largest_id(kind)
            yield Target(f"keras.ops.{name}", owner, name, ours, is_pure=False)


def targets() -> Iterator[Target]:
    """Yields the targets that this release of Keras has."""
    yield from _layer_targets()
    yield from _op_targets()
    yield from keras_training.targets()
    yield from keras_attention.targets()
    yield from keras_formulas.shared_targets(keras, to_floats, "losses.losses", _cosine)
    yield Target(
        "keras.optimizers.Optimizer, global_clipnorm",
        sys.modules["keras.src.optimizers.base_optimizer"],
        "clip_by_global_norm",
        _clip_by_global_norm,
    )


def covered_indirectly() -> list[str]:
    """What needs no replacement, since it calls something that has one."""
    ops = ["softmax", "log_softmax", "logsumexp", "var", "std", "normalize"]
    ops += ["categorical_crossentropy", "sparse_categorical_crossentropy"]
    ops += ["cumsum", "cumprod", "argmax", "argmin"]
    kinds = ["Layer", "RMS", "Unit"]
    layers = [f"{kind}Normalization" for kind in kinds]
    return [
        *(f"keras.ops.{name}" for name in ops),
        *(f"keras.layers.{name}" for name in layers if hasattr(keras.layers, name)),
        "keras.losses.categorical_crossentropy",
        "keras.optimizers.Optimizer, clipnorm",
    ]
