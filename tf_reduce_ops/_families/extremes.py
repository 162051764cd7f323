"""The largest and the smallest element, and their positions."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _ops
from tf_reduce_ops._arguments import AxisLike, DTypeLike, TensorLike
from tf_reduce_ops._formulas import wide
from tf_reduce_ops._formulas.gradients import ForwardPass, gradient_of
from tf_reduce_ops._inputs.driver import run
from tf_reduce_ops._inputs.positions import find


def reduce_max(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> tf.Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient evenly.

    Args:
      input_tensor: A float or integer tensor. A `tf.SparseTensor` counts as the dense
        tensor that it means.
      axis: The axes to reduce, negative ones counting from the end. None means all.
      keepdims: Whether reduced axes stay, with size 1.
      name: A name for the op.
      where: A bool mask that broadcasts to the input. Elements where it is False affect
        neither the result nor its gradient. Sparse input takes none.

    Returns:
      A dense tensor of the input's dtype. The maximum of no elements is -inf, or an
      integer dtype's minimum.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or `where` does not broadcast.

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

    Args:
      input_tensor: A float or integer tensor. A `tf.SparseTensor` counts as the dense
        tensor that it means.
      axis: The axes to reduce, negative ones counting from the end. None means all.
      keepdims: Whether reduced axes stay, with size 1.
      name: A name for the op.
      where: A bool mask that broadcasts to the input. Elements where it is False affect
        neither the result nor its gradient. Sparse input takes none.

    Returns:
      A dense tensor of the input's dtype. The minimum of no elements is inf, or an
      integer dtype's maximum.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or `where` does not broadcast.

    >>> print(tro.reduce_min([3, 1, 2], where=[True, False, True]).numpy())
    2
    """
    return run(_ops.MIN, input_tensor, axis, keepdims, name, where)


def argmax(
    input: TensorLike,
    axis: int | tf.Tensor | None = None,
    output_type: DTypeLike = tf.int64,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> Any:
    """The position of the first largest element, or of the first NaN if there is one.

    Args:
      input: A float, integer or bool tensor, dense, ragged or sparse. A
        `tf.SparseTensor` counts as the dense tensor that it means.
      axis: The axis to reduce, a negative one counting from the end. None means 0.
      output_type: int64, int32, int16 or, if no result can be -1, uint16.
      name: A name for the op.
      where: A bool mask that broadcasts to the input. Elements where it is False are
        passed over, but count towards the positions. Sparse input takes none.

    Returns:
      The positions along `axis`. A fully masked slice or an empty ragged row gives -1.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If `axis` is out of range or empty, or `where` does not broadcast.

    >>> print(tro.argmax([[1.0, 2.0, np.nan], [3.0, 3.0, 0.0]], axis=1).numpy())
    [2 0]
    """
    return find(_ops.REDUCTIONS["argmax"], input, axis, output_type, name, where)


def argmin(
    input: TensorLike,
    axis: int | tf.Tensor | None = None,
    output_type: DTypeLike = tf.int64,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
) -> Any:
    """The position of the first smallest element, or of the first NaN if there is one.

    Args:
      input: A float, integer or bool tensor, dense, ragged or sparse. A
        `tf.SparseTensor` counts as the dense tensor that it means.
      axis: The axis to reduce, a negative one counting from the end. None means 0.
      output_type: int64, int32, int16 or, if no result can be -1, uint16.
      name: A name for the op.
      where: A bool mask that broadcasts to the input. Elements where it is False are
        passed over, but count towards the positions. Sparse input takes none.

    Returns:
      The positions along `axis`. A fully masked slice or an empty ragged row gives -1.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If `axis` is out of range or empty, or `where` does not broadcast.

    >>> print(tro.argmin([3, 1, 2], where=[True, False, True]).numpy())
    2
    """
    return find(_ops.REDUCTIONS["argmin"], input, axis, output_type, name, where)


@gradient_of(_ops.MAX, _ops.MIN)
def _extreme_gradient(s: ForwardPass, g: tf.Tensor) -> tf.Tensor:
    """Returns g / k at each of the k elements that tie for the result, 0 elsewhere."""
    ties = s.ties(s.x, s.op(tf.stop_gradient(s.x), s.axes, True, mask=s.mask))
    return wide.where(ties, wide.cast(wide.divide(g, s.count_true(ties)), s.x.dtype))


tf.no_gradient("TroArgmax")
tf.no_gradient("TroArgmin")
