"""Cosine similarity, and the distances between two sets of points."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes
from tf_reduce_ops._arguments import AxisLike, TensorLike
from tf_reduce_ops._formulas import fused, padding, wide
from tf_reduce_ops._formulas.folding import Folding
from tf_reduce_ops._formulas.fused import Call, pull_back
from tf_reduce_ops._formulas.shared_cosines import shared_cosine_gradients

_COSINE, _COSINE_GRAD = _ops.REDUCTIONS["cosine"], _ops.MAPS["cosine_grad"]


def cosine_similarity(
    a: TensorLike,
    b: TensorLike,
    axis: AxisLike = -1,
    keepdims: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """The cosine of the angle between `a` and `b` along `axis`, in one pass over both.

    Args:
      a: A float tensor.
      b: A tensor of the same dtype, which broadcasts against `a`.
      axis: The axes of the broadcast shape to reduce, negative ones counting from the
        end. None means all.
      keepdims: Whether reduced axes stay, with size 1.
      name: A name for the op.

    Returns:
      A tensor whose elements are in [-1, 1]. A zero vector gives 0, with a zero
      gradient.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If the shapes do not broadcast, or an axis is out of range or
        repeated.

    >>> print(tro.cosine_similarity([[3e30, 3e30], [0, 0]], [1e-30, 1e-30]).numpy())
    [1. 0.]
    """
    a, b = _float_pair(a, b)
    shape = a.shape if a.shape == b.shape else _broadcast_shape(a.shape, b.shape, a, b)
    axes = _arguments.known_axes(axis, shape.rank)
    if axes is None:
        axes = tf.range(tf.maximum(tf.rank(a), tf.rank(b)))
    return _COSINE((a, b), axes, _arguments.flag(keepdims, "keepdims"), name=name)


def cdist(
    a: TensorLike, b: TensorLike, ord: float | str = 2, name: str | None = None
) -> tf.Tensor:
    """The distance from each point of `a` to each point of `b`.

    It comes from their differences, which are never stored, forward or backward.

    Args:
      a: A float tensor of shape [..., n, d].
      b: One of the same dtype and of shape [..., m, d]. The leading axes broadcast.
      ord: The order of the norm: a constant above 0, which may be inf, or "euclidean".
      name: A name for the op.

    Returns:
      A tensor of shape [..., n, m]. Equal points are at exactly 0, with zero gradient.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If the shapes do not fit, or `ord` is not above 0.

    >>> print(tro.cdist([[1e6, 1e6]], [[1e6, 1e6], [1e6 + 3, 1e6 + 4]]).numpy())
    [[0. 5.]]
    """
    a, b = _float_pair(a, b)
    order = _arguments.order(ord)
    if order <= 0:
        raise ValueError(f"`ord` is {ord}; it must be above 0")
    if {a.shape.rank, b.shape.rank} & {0, 1} or not a.shape[-1:].is_compatible_with(
        b.shape[-1:]
    ):
        raise ValueError(
            f"`a` has shape {a.shape} and `b` has shape {b.shape}; they must be"
            " [..., n, d] and [..., m, d]"
        )
    if a.shape[:-2] != b.shape[:-2]:
        _broadcast_shape(a.shape[:-2], b.shape[:-2], a, b)
    return _ops.distances(a, b, _ops.double(order), name=name)


def _float_pair(a: TensorLike, b: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts `a` and `b` to float tensors of one dtype.

    As in TensorFlow, a NumPy array takes the dtype of a tensor beside it. Python
    numbers take the dtype of a tensor or an array beside them.
    """
    of_tensor = next((x.dtype for x in (a, b) if tf.is_tensor(x)), None)
    of_array = next((x.dtype for x in (a, b) if hasattr(x, "dtype")), tf.float32)
    a, b = (
        _arguments.float_tensor(x, name, of_tensor if hasattr(x, "dtype") else of_array)
        for x, name in [(a, "a"), (b, "b")]
    )
    if a.dtype != b.dtype:
        raise TypeError(
            f"`a` has dtype {a.dtype.name} and `b` has dtype {b.dtype.name}; they must"
            " be equal"
        )
    return a, b


def _same_shape(a: tf.TensorShape, b: tf.TensorShape) -> bool:
    return a.is_fully_defined() and a == b


def _broadcast_shape(
    first: tf.TensorShape, second: tf.TensorShape, a: tf.Tensor, b: tf.Tensor
) -> tf.TensorShape:
    try:
        return tf.broadcast_static_shape(first, second)
    except ValueError:
        raise ValueError(
            f"`a` has shape {a.shape} and `b` has shape {b.shape}; {first} and {second}"
            " must broadcast against each other"
        ) from None


@_ops.gradient(_COSINE.type)
def _cosine_gradient(node: tf.Operation, given: Any) -> list[Any]:
    """Returns the gradients of c = u . v, where u = a / |a| and v = b / |b|.

    That of `a` is g (v - c u) / |a|, and likewise for `b`. If the shapes are equal, the
    backward op computes both. If an input broadcasts, `shared_cosine_gradients` sums
    over the pairs without storing a gradient for each.
    """
    named = _ops.operands_of(node)
    a, b, axes, mask = (named[name] for name in ("a", "b", "axes", "mask"))
    upstream = tf.convert_to_tensor(given)
    if not node.get_attr("keep_dims"):
        upstream = fused.with_axes_back(upstream, a, b, axes)

    def of_each_pair() -> list[tf.Tensor]:
        call = Call(_COSINE_GRAD, [a, b], axes, None, [upstream], (), mask)
        return list(map(fused.sum_to, call.run(), (a, b)))

    def of_sums() -> list[tf.Tensor]:
        return shared_cosine_gradients(a, b, axes, upstream)

    def of_either_under_xla() -> list[tf.Tensor]:
        """Traces both ways, and selects by the bounds of the sizes.

        Those are constants, so XLA drops the unused way. It could not differentiate a
        `tf.cond` twice.
        """
        ones = [tf.equal(list(map(padding.bound, _shapes.sizes(x))), 1) for x in (a, b)]
        broadcast_alike = tf.reduce_all(tf.equal(*ones))
        return [
            tf.where(broadcast_alike, *each)
            for each in zip(of_each_pair(), of_sums(), strict=True)
        ]

    # The op has a mask only where the GPU's eager kernel has padded its input.
    if mask is not None or _same_shape(a.shape, b.shape):
        gradients = of_each_pair()
    elif not _may_be_even(a.shape, b.shape):
        gradients = of_sums()
    elif not _compat.tracing_for_xla():
        gradients = tf.cond(_is_same_size(a, b), of_each_pair, of_sums)
    else:
        gradients = (
            of_either_under_xla() if a.shape.rank and b.shape.rank else of_sums()
        )
    return _ops.input_gradients(node, a=gradients[0], b=gradients[1])


def _may_be_even(a: tf.TensorShape, b: tf.TensorShape) -> bool:
    """Whether two static shapes are likely to be equal at run time.

    An unknown size opposite a 1 is taken to be a broadcast.
    """
    if a.rank is None or b.rank is None:
        return True
    pairs = zip(a.as_list(), b.as_list(), strict=False)
    return a.is_compatible_with(b) and all((n == 1) == (m == 1) for n, m in pairs)


def _is_same_size(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Whether neither is broadcast."""
    shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
    sizes = [
        tf.reduce_prod(tf.cast(x, tf.int64)) for x in (shape, tf.shape(a), tf.shape(b))
    ]
    return tf.equal(sizes[0], sizes[1]) & tf.equal(sizes[0], sizes[2])


def _plain_cosine_gradient(call: Call) -> list[tf.Tensor]:
    """The backward op's plain formula: differentiates sum(g (a / |a|) (b / |b|))."""
    a, b = call.elements
    if max(a.shape.rank or 0, b.shape.rank or 0) <= _shapes.MAX_BROADCAST_RANK:
        # Broadcast by adding zeros, since under XLA `tf.broadcast_dynamic_shape` gives
        # the upper bounds of dynamic sizes.
        a, b = a + tf.zeros_like(b), b + tf.zeros_like(a)
    elif not _same_shape(a.shape, b.shape):
        shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
        static = tf.broadcast_static_shape(a.shape, b.shape)
        dims = shape if static.rank is None else tf.unstack(shape, static.rank)
        a, b = (_shapes.having(_shapes.broadcast(x, dims), static) for x in (a, b))
    f = Folding(a, _arguments.axes(call.axes, a))
    mask = None if call.mask is None else f.elements(call.mask)
    weights = wide.widen(f.per_slice(call.per_slice[0]))

    def weighted_products(pair: list[tf.Tensor]) -> list[tf.Tensor]:
        u, v = (wide.Normed.of(f.elements(x), f.axes, mask) for x in pair)
        return [u.with_norm(weights) * v.with_norm(wide.like(1, weights))]

    ones = tf.ones_like(f.elements(a), tf.float64)
    return pull_back(weighted_products, [a, b], [ones])


fused.differentiate_by_formula(_COSINE_GRAD, _plain_cosine_gradient)


@_ops.gradient("TroDistances")
def _distances_gradient(node: tf.Operation, upstream: Any) -> list[Any]:
    """Returns the gradients of y_ij = norm(a_i - b_j), by the backward op.

    With d_ij the gradient of the norm at a_i - b_j, a_i gets sum_j g_ij d_ij, and b_j
    gets -sum_i g_ij d_ij.
    """
    upstream = tf.convert_to_tensor(upstream)
    gradients = [
        _ops.distances_grad(*node.inputs, upstream, side=side)
        if fused.is_wanted(node, side)
        else None
        for side in (0, 1)
    ]
    return [*gradients, None]


@_ops.gradient("TroDistancesGrad")
def _distances_second_gradient(node: tf.Operation, upstream: Any) -> list[Any]:
    """Differentiates the backward op's plain formula, which stores all differences."""
    a, b, order, weights = node.inputs

    def first(arrays: list[tf.Tensor]) -> list[tf.Tensor]:
        a, b, weights = arrays
        return [plain_distances_gradient(a, b, order, weights, node.get_attr("side"))]

    of_a, of_b, of_weights = pull_back(first, [a, b, weights], [upstream])
    return [of_a, of_b, None, of_weights]


def plain_distances_gradient(
    a: tf.Tensor, b: tf.Tensor, order: tf.Tensor, upstream: tf.Tensor, side: int
) -> tf.Tensor:
    """Returns the gradient of `a` (side 0) or `b` (side 1), in differentiable ops."""
    return pull_back(
        lambda pair: [_plain_distances(*pair, order=order)], [a, b], [upstream]
    )[side]


def _plain_distances(a: tf.Tensor, b: tf.Tensor, *, order: tf.Tensor) -> tf.Tensor:
    """Returns 2 norm(a_i / 2 - b_j / 2) for each pair of points."""
    # Halving first keeps the difference of two float64 numbers from overflowing.
    x = tf.expand_dims(wide.widen(a) / 2, -2) - tf.expand_dims(wide.widen(b) / 2, -3)
    # In a gradient function that TensorFlow generated, the order is not a constant. So
    # compute both the p-norm and the largest magnitude, and select.
    finite = wide.where(order < math.inf, order, 1)
    norms = tf.where(
        order < math.inf,
        _ops.REDUCTIONS["p_norm"](x, (-1,), parameter=finite),
        _ops.ABS_MAX(x, (-1,)),
    )
    return wide.cast(2 * norms, a.dtype)
