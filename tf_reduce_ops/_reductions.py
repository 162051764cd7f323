"""The reductions that stand in for those of `tf.math`."""

from __future__ import annotations

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops
from tf_reduce_ops._arguments import AxisLike, DTypeLike, TensorLike
from tf_reduce_ops._driver import operand, run


def reduce_euclidean_norm(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> tf.Tensor:
    """The square root of the sum of squared magnitudes, without overflow on the way.

    For integers it is the floor, saturating at the dtype's maximum. For complex input
    it is complex with a zero imaginary part, as TensorFlow's is.

    Args:
      input_tensor: A float, complex or integer tensor. A `tf.SparseTensor` counts as
        the dense tensor that it means, and the result is dense.
      axis: The axes to reduce, negative ones counting from the end. None means all.
      keepdims: Whether reduced axes stay, with size 1.
      name: A name for the op.
      where: A bool mask that broadcasts to the input. Elements where it is False
        affect neither the result nor its gradient.
      dtype: The result's dtype, if not the input's. It can be an integer only for
        integer input.

    >>> print(tro.reduce_euclidean_norm([3e20, 4e20]).numpy() / np.float32(1e20))
    5.0
    >>> print(tro.reduce_euclidean_norm([[3, 4], [5, 12]], axis=1).numpy())
    [ 5 13]
    """
    return run(_ops.EUCLIDEAN_NORM, input_tensor, axis, keepdims, name, where, dtype)


def reduce_sum(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> tf.Tensor:
    """The sum, accumulated in float64. Integers wrap in the result's dtype.

    The arguments are those of `reduce_euclidean_norm`.

    >>> print(tro.reduce_sum(tf.ones([20000, 2], tf.float16), 0).numpy().tolist())
    [20000.0, 20000.0]
    """
    return run(_ops.SUM, input_tensor, axis, keepdims, name, where, dtype)


def reduce_prod(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> tf.Tensor:
    """The product, with no overflow on the way. Integers wrap in the result's dtype.

    The arguments are those of `reduce_euclidean_norm`.

    >>> print(tro.reduce_prod([2.0**100, 2.0**100, 2.0**-100, 2.0**-99]).numpy())
    2.0
    """
    return run(_ops.PROD, input_tensor, axis, keepdims, name, where, dtype)


def reduce_mean(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> tf.Tensor:
    """The mean: NaN for no elements. For integers it is exact, truncated toward zero.

    The arguments are those of `reduce_euclidean_norm`.

    >>> print(tro.reduce_mean([1.0, np.nan, 2.0], where=[True, False, True]).numpy())
    1.5
    """
    return run(_ops.MEAN, input_tensor, axis, keepdims, name, where, dtype)


def reduce_max(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient evenly.

    The arguments are those of `reduce_euclidean_norm`, without `dtype`. The maximum of
    no elements is -inf, or an integer dtype's minimum.

    >>> print(tro.reduce_max([[1.0, np.nan], [1.0, 2.0]], axis=1).numpy())
    [nan  2.]
    """
    return run(_ops.MAX, input_tensor, axis, keepdims, name, where)


def reduce_min(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """The smallest element, or NaN if there is one. Ties share the gradient evenly.

    The arguments are those of `reduce_euclidean_norm`, without `dtype`. The minimum of
    no elements is inf, or an integer dtype's maximum.

    >>> print(tro.reduce_min([3, 1, 2], where=[True, False, True]).numpy())
    2
    """
    return run(_ops.MIN, input_tensor, axis, keepdims, name, where)


def reduce_logsumexp(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> tf.Tensor:
    """The logarithm of the sum of exponentials, in one pass and without overflow.

    The arguments are those of `reduce_euclidean_norm`. The input is real, and integers
    need a float `dtype`.

    >>> print(tro.reduce_logsumexp(tf.zeros([70000], tf.float16)).numpy())
    11.16
    """
    return run(_ops.LOGSUMEXP, input_tensor, axis, keepdims, name, where, dtype)


def reduce_variance(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
    ddof: float = 0,
) -> tf.Tensor:
    """The sum of squared distances from the mean, divided by max(count - ddof, 0).

    The arguments are those of `reduce_euclidean_norm`. The result is real, and integers
    need a float `dtype`.

    >>> print(tro.reduce_variance([1e10, 1e10, 1e10]).numpy())
    0.0
    >>> print(tro.reduce_variance([1.0, 2.0, 3.0], ddof=1).numpy())
    1.0
    """
    ddof = _arguments.non_negative(ddof, "ddof")
    return run(
        _ops.VARIANCE,
        input_tensor,
        axis,
        keepdims,
        name,
        where,
        dtype,
        real=True,
        parameter=ddof,
    )


def reduce_std(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
    ddof: float = 0,
) -> tf.Tensor:
    """The square root of `reduce_variance`, right even if that overflows the dtype.

    The arguments are those of `reduce_variance`. At zero spread the gradient is zero.

    >>> print(tro.reduce_std(tf.constant([-300, 300], tf.float16)).numpy())
    300.0
    """
    ddof = _arguments.non_negative(ddof, "ddof")
    return run(
        _ops.STD,
        input_tensor,
        axis,
        keepdims,
        name,
        where,
        dtype,
        real=True,
        parameter=ddof,
    )


def moments(
    x: TensorLike,
    axes: AxisLike = None,
    *,
    keepdims: bool = False,
    where: TensorLike | None = None,
    ddof: float = 0,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`reduce_mean` and `reduce_variance` of a float or complex tensor.

    >>> mean, variance = tro.moments([[1.0, 10.0], [3.0, 10.0]], axes=[0])
    >>> print(mean.numpy(), variance.numpy())
    [ 2. 10.] [1. 0.]
    """
    with tf.name_scope(name or "moments"):
        x = operand(x, "x")
        _arguments.check_inexact(x.dtype, "x")
        axes = _arguments.known_axes(axes, x.shape.rank, "axes")
        return (
            reduce_mean(x, axes, keepdims, "mean", where=where),
            reduce_variance(x, axes, keepdims, "variance", where=where, ddof=ddof),
        )
