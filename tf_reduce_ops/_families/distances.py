"""Cosine similarity, and the distances between two sets of points."""

from __future__ import annotations

import dataclasses
import math
import string
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes, _wide
from tf_reduce_ops._arguments import AxisLike, TensorLike
from tf_reduce_ops._families import fused
from tf_reduce_ops._families.fused import Call, pull_back
from tf_reduce_ops._folding import Folding

_COSINE, _COSINE_GRAD = _ops.TABLE["cosine"], _ops.MAPS["cosine_grad"]
_UNIT, _UNIT_GRAD = _ops.MAPS["l2_normalize"], _ops.MAPS["l2_normalize_grad"]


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
    if b.shape.rank == 2 and (a.shape.rank or 0) > 2:  # One set serves the whole batch.
        *points, depth = _shapes.sizes(a)
        rows = _shapes.reshape(a, [_shapes.product(points), depth])
        return _shapes.reshape(
            cdist(rows, b, order, name), [*points, _shapes.sizes(b)[0]]
        )
    if a.shape.rank == 2 and (b.shape.rank or 0) > 2:
        return tf.linalg.matrix_transpose(cdist(b, a, order, name))
    dtype = a.dtype
    if not _same_shape(a.shape[:-2], b.shape[:-2]):
        _broadcast_shape(a.shape[:-2], b.shape[:-2], a, b)
        a, b = _fit_to_be_summed(a, b, a.shape[:-2], b.shape[:-2])
        batch = tf.broadcast_dynamic_shape(tf.shape(a)[:-2], tf.shape(b)[:-2])
        a, b = (_with_batch(x, batch) for x in (a, b))
    return _wide.cast(_ops.distances(a, b, _ops.double(order), name=name), dtype)


def _float_pair(a: TensorLike, b: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """As in TensorFlow, a NumPy array takes the dtype of a tensor beside it.

    Python numbers take that of an array too.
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


def _with_batch(x: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
    y = tf.broadcast_to(x, tf.concat([batch, tf.shape(x)[-2:]], 0))
    if y.shape.rank is not None and x.shape.rank is not None:
        y.set_shape(y.shape[:-2] + x.shape[-2:])
    return y


def _fit_to_be_summed(
    a: tf.Tensor, b: tf.Tensor, first: tf.TensorShape, second: tf.TensorShape
) -> tuple[tf.Tensor, tf.Tensor]:
    """The gradient of a broadcast is a sum, whose terms must not have 16 bits."""
    if a.dtype.size > 2 or first == second:
        return a, b
    return tf.cast(a, tf.float32), tf.cast(b, tf.float32)


@_ops.gradient(_COSINE.type)
def _cosine_gradient(node: tf.Operation, upstream: Any) -> list[Any]:
    a, b, axes, *masks = node.inputs
    upstream = tf.convert_to_tensor(upstream)
    if not node.get_attr("keep_dims"):
        upstream = _with_axes_back(upstream, a, b, axes)
    reduced = _all_pairs_axes(a, b, axes)
    if reduced is not None and not masks:
        return [*_all_pairs_gradients(a, b, reduced, upstream), None]
    pair = _fit_to_be_summed(a, b, a.shape, b.shape)
    call = Call(_COSINE_GRAD, pair, axes, None, [upstream], (), next(iter(masks), None))
    gradients = [
        _wide.cast(fused.sum_to(g, x), x.dtype) if fused.is_wanted(node, i) else None
        for i, (g, x) in enumerate(zip(call.run(), (a, b), strict=True))
    ]
    return gradients + [None] * (len(node.inputs) - 2)


def _all_pairs_axes(a: tf.Tensor, b: tf.Tensor, axes: Any) -> tuple[int, ...] | None:
    """The reduced axes, if each input is known to broadcast, and along others only."""
    if a.shape.rank is None or b.shape.rank is None:
        return None
    rank = max(a.shape.rank, b.shape.rank)
    reduced = _arguments.known_axes(axes, rank)
    of_a, of_b = (_single_axes(x, rank) for x in (a, b))
    if not (isinstance(reduced, tuple) and of_a - of_b and of_b - of_a):
        return None
    return None if (of_a ^ of_b) & {*reduced} or rank > 26 else reduced


def _single_axes(x: tf.Tensor, rank: int) -> set[int]:
    sizes = [1] * (rank - x.shape.rank) + x.shape.as_list()
    return {axis for axis, size in enumerate(sizes) if size == 1}


def _all_pairs_gradients(
    a: tf.Tensor, b: tf.Tensor, axes: tuple[int, ...], upstream: tf.Tensor
) -> list[tf.Tensor]:
    """A matrix product sums over the other input, so no broadcast is written."""
    rank = max(a.shape.rank, b.shape.rank)
    letters = string.ascii_lowercase[:rank]

    def without(x: tf.Tensor, single: set[int]) -> tuple[tf.Tensor, str]:
        sizes = [1] * (rank - x.shape.rank) + _shapes.sizes(x)
        others = [axis for axis in range(rank) if axis not in single]
        named = "".join(letters[axis] for axis in others)
        return _shapes.reshape(x, [sizes[axis] for axis in others]), named

    of_a, of_b = (_single_axes(x, rank) for x in (a, b))
    weights, of_pairs = without(_wide.widen(upstream), {*axes} | (of_a & of_b))
    sides = [without(_wide.widen(x), single) for x, single in [(a, of_a), (b, of_b)]]
    calls = [
        Call(
            _UNIT,
            [x],
            tuple(named.index(letters[i]) for i in axes if letters[i] in named),
            None,
            [_ops.double(0.0)],
        )
        for x, named in sides
    ]
    gradients = []
    for own, other, x in [(0, 1, a), (1, 0, b)]:
        equation = f"{of_pairs},{sides[other][1]}->{sides[own][1]}"
        pulls = tf.einsum(equation, weights, calls[other].run()[0])
        backward = dataclasses.replace(
            calls[own], op=_UNIT_GRAD, elements=[calls[own].x, pulls]
        )
        gradients.append(
            tf.reshape(_wide.cast(backward.run()[0], x.dtype), tf.shape(x))
        )
    return gradients


def _with_axes_back(y: tf.Tensor, a: tf.Tensor, b: tf.Tensor, axes: Any) -> tf.Tensor:
    if _same_shape(a.shape, b.shape):
        return tf.reshape(
            y, _shapes.vector(_shapes.kept_shape(a, _arguments.axes(axes, a)))
        )
    shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
    return tf.reshape(y, tf.where(_shapes.are_among(axes, tf.size(shape)), 1, shape))


def _plain_cosine_gradient(call: Call) -> list[tf.Tensor]:
    a, b = call.elements
    if not _same_shape(a.shape, b.shape):
        shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
        static = tf.broadcast_static_shape(a.shape, b.shape)
        dims = shape if static.rank is None else tf.unstack(shape, static.rank)
        a, b = (tf.ensure_shape(_shapes.broadcast(x, dims), static) for x in (a, b))
    f = Folding(a, _arguments.axes(call.axes, a))
    mask = None if call.mask is None else f.elements(call.mask)
    weights = _wide.widen(f.per_slice(call.given[0]))

    def weighted_products(pair: list[tf.Tensor]) -> list[tf.Tensor]:
        u, v = (_wide.Normed.of(f.elements(x), f.axes, mask) for x in pair)
        return [u.with_norm(weights) * v.with_norm(_wide.like(1, weights))]

    ones = tf.ones_like(f.elements(a), tf.float64)
    return pull_back(weighted_products, [a, b], [ones])


fused.backward_formula(_COSINE_GRAD, _plain_cosine_gradient)


@_ops.gradient("TroDistances")
def _distances_gradient(node: tf.Operation, upstream: Any) -> list[Any]:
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
    """This goes by the plain formula, which stores the differences."""
    a, b, order, weights = node.inputs

    def first(arrays: list[tf.Tensor]) -> list[tf.Tensor]:
        a, b, weights = arrays
        return [plain_distances_gradient(a, b, order, weights, node.get_attr("side"))]

    of_a, of_b, of_weights = pull_back(first, [a, b, weights], [upstream])
    return [of_a, of_b, None, of_weights]


def plain_distances_gradient(
    a: tf.Tensor, b: tf.Tensor, order: tf.Tensor, upstream: tf.Tensor, side: int
) -> tf.Tensor:
    """What the backward op gives, in differentiable ops."""
    return pull_back(
        lambda pair: [_plain_distances(*pair, order=order)], [a, b], [upstream]
    )[side]


def _plain_distances(a: tf.Tensor, b: tf.Tensor, *, order: tf.Tensor) -> tf.Tensor:
    # Halves of float64 cannot overflow as they are subtracted.
    x = tf.expand_dims(_wide.widen(a) / 2, -2) - tf.expand_dims(_wide.widen(b) / 2, -3)
    # Inside a function that TensorFlow derived, the order is not known while tracing.
    finite = _wide.where(order < math.inf, order, 1)
    norms = tf.where(
        order < math.inf,
        _ops.TABLE["p_norm"](x, (-1,), parameter=finite),
        _ops.ABS_MAX(x, (-1,)),
    )
    return _wide.cast(2 * norms, a.dtype)
