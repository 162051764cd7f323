"""Checks and normalises the arguments that the public functions share."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_reduce_ops._ops import DTYPES, Op

TensorLike: TypeAlias = Any
"""Whatever `tf.convert_to_tensor` takes."""
DTypeLike: TypeAlias = Any
"""Whatever `tf.as_dtype` takes, or None."""
AxisLike: TypeAlias = "int | Sequence[int] | tf.Tensor | None"
Axes: TypeAlias = "tuple[int, ...] | tf.Tensor"
"""A tuple if the axes are known while tracing. If the rank is too, none is negative."""

FLOATS = frozenset([tf.float16, tf.bfloat16, tf.float32, tf.float64])
_NUMERIC_NAMES = "float16, bfloat16, float32, float64, a complex or an integer dtype"


def check_numeric(dtype: tf.DType, argument: str) -> None:
    if dtype not in DTYPES:
        raise TypeError(
            f"`{argument}` has dtype {dtype.name}; it must be {_NUMERIC_NAMES}"
        )


def any_tensor(x: TensorLike, argument: str, hint: tf.DType | None = None) -> tf.Tensor:
    if isinstance(x, tf.Tensor):
        return x
    try:
        return tf.convert_to_tensor(x, dtype_hint=hint)
    except (TypeError, ValueError) as error:
        is_composite = isinstance(x, (tf.RaggedTensor, tf.SparseTensor))
        reason = "this function takes none" if is_composite else error
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"`{argument}` is a {type(x).__name__} that does not convert to a dense"
            f" tensor: {reason}"
        ) from None


def tensor(x: TensorLike, argument: str) -> tf.Tensor:
    x = any_tensor(x, argument)
    check_numeric(x.dtype, argument)
    return x


def check_inexact(dtype: tf.DType, argument: str) -> None:
    if dtype.is_integer:
        raise TypeError(
            f"`{argument}` has dtype {dtype.name}; it must be float or complex"
        )


def inexact_tensor(x: TensorLike, argument: str) -> tf.Tensor:
    x = tensor(x, argument)
    check_inexact(x.dtype, argument)
    return x


def float_tensor(
    x: TensorLike, argument: str, hint: tf.DType | None = None
) -> tf.Tensor:
    x = any_tensor(x, argument, hint)
    if x.dtype not in FLOATS:
        raise TypeError(
            f"`{argument}` has dtype {x.dtype.name}; it must be float16, bfloat16,"
            " float32 or float64"
        )
    return x


def at_least_float32(dtype: tf.DType) -> tf.DType:
    return tf.float32 if dtype.size == 2 else dtype


def weights(value: TensorLike, argument: str, x: tf.Tensor) -> tf.Tensor:
    """A scale or an offset, which may be float32 beside `x` of 16 bits."""
    widest = at_least_float32(x.dtype)
    value = any_tensor(value, argument, widest)
    if value.dtype not in (x.dtype, widest):
        allowed = " or ".join(dict.fromkeys([x.dtype.name, widest.name]))
        raise TypeError(
            f"`{argument}` has dtype {value.dtype.name}; beside `x` of"
            f" {x.dtype.name} it must be {allowed}"
        )
    return value


def integer(value: Any, argument: str) -> int:
    """Converts to an int a whole number that is constant while tracing."""
    static = tf.get_static_value(value) if tf.is_tensor(value) else value
    if isinstance(static, np.ndarray) and static.ndim == 0:
        static = static.item()
    if isinstance(static, bool) or not isinstance(static, numbers.Integral):
        raise TypeError(f"`{argument}` is {value!r}; it must be a constant integer")
    return int(static)


def one_axis(axis: Any, x: tf.Tensor) -> int:
    """A constant axis of `x`. If the rank is known, it is not negative."""
    (axis,) = known_axes(integer(axis, "axis"), x.shape.rank)  # type: ignore[misc]
    return axis


def flag(value: Any, argument: str) -> bool:
    if value is True or value is False:
        return value
    static = tf.get_static_value(value) if tf.is_tensor(value) else value
    if value is None or (isinstance(static, (int, np.bool_, np.integer))):
        return bool(static)
    raise TypeError(f"`{argument}` is {value!r}; it must be True or False")


def real_number(value: Any, argument: str) -> float:
    """Converts to a float a number that is constant while tracing, and is not NaN."""
    is_tensor = type(value) not in (int, float) and tf.is_tensor(value)
    static = tf.get_static_value(value) if is_tensor else value
    if isinstance(static, np.ndarray) and static.ndim == 0:
        static = static.item()
    if isinstance(static, bool) or not isinstance(static, numbers.Real):
        raise TypeError(f"`{argument}` is {value!r}; it must be a constant real number")
    if math.isnan(static):
        raise ValueError(f"`{argument}` is NaN; it must be a number")
    return float(static)


def order(value: Any) -> float:
    """The order of a vector's norm."""
    euclidean = isinstance(value, str) and value == "euclidean"
    return 2.0 if euclidean else real_number(value, "ord")


def non_negative(value: Any, argument: str) -> float:
    number = real_number(value, argument)
    if not 0 <= number < math.inf:
        raise ValueError(f"`{argument}` is {value}; it must be finite and not negative")
    return number


def _axis_tensor(axis: Any, argument: str) -> tf.Tensor:
    axis = any_tensor(axis, argument)
    if axis.dtype not in (tf.int32, tf.int64):
        raise TypeError(
            f"`{argument}` has dtype {axis.dtype.name}; it must be int32 or int64"
        )
    if (axis.shape.rank or 0) > 1:
        raise ValueError(
            f"`{argument}` has shape {axis.shape}; it must be a scalar or a vector"
        )
    return axis


def _axis_values(axis: Any, argument: str) -> Axes:
    if type(axis) is int:
        return (axis,)
    # The usual case goes first, since `tf.is_tensor` costs as much as a small op.
    if type(axis) in (list, tuple) and all(type(a) is int for a in axis):
        return tuple(axis)
    if isinstance(axis, (list, tuple)) and any(map(tf.is_tensor, axis)):
        axis = any_tensor(axis, argument)
    if tf.is_tensor(axis):
        axis = _axis_tensor(axis, argument)
        static = tf.get_static_value(axis)
        return axis if static is None else tuple(np.ravel(static).tolist())
    if isinstance(axis, np.ndarray):
        axis = axis.tolist()
    values = axis if isinstance(axis, (Sequence, range)) else [axis]
    if isinstance(axis, (str, bytes)) or not all(
        isinstance(a, (int, np.integer)) and not isinstance(a, bool) for a in values
    ):
        raise TypeError(
            f"`{argument}` is {axis!r}; it must be None, an int, a sequence of ints or"
            " an int32 or int64 tensor"
        )
    return tuple(map(operator.index, values))


def known_axes(axis: AxisLike, rank: int | None, argument: str = "axis") -> Axes | None:
    """Like `axes`, but None for all axes of an unknown rank."""
    if axis is None:
        return None if rank is None else tuple(range(rank))
    values = _axis_values(axis, argument)
    if not isinstance(values, tuple):
        return values
    limit = 2**31 if rank is None else rank
    for a in values:
        if not -limit <= a < limit:
            raise ValueError(
                f"`{argument}` holds {a}, which is out of range for an input of rank"
                f" {rank}; it must be in [{-limit}, {limit})"
            )
    if rank is not None:
        values = tuple([a % rank for a in values])
    if len(set(values)) != len(values):
        raise ValueError(
            f"`{argument}` is {axis}, where an axis is repeated; each may come once"
        )
    return values


def single_axis(axis: Any, rank: int | None) -> Axes:
    """Like `known_axes`, for an argument that must name one axis."""
    if type(axis) is not int:
        shape = tf.TensorShape(axis.shape) if hasattr(axis, "shape") else None
        is_integer = isinstance(axis, np.integer) or shape is not None
        if not is_integer or (shape and shape.rank):
            raise TypeError(
                f"`axis` is {axis!r}; it must be an int, or an int32 or int64 scalar"
            )
    if rank == 0:
        raise ValueError("the input is a scalar; it must have an axis")
    return known_axes(axis, rank)


def constant_axes(axis: AxisLike, rank: int, argument: str = "axis") -> tuple[int, ...]:
    """Like `known_axes`, but requires constants, as sparse and ragged input do."""
    known = known_axes(axis, rank, argument)
    if not isinstance(known, tuple):
        raise TypeError(
            f"`{argument}` is a tensor whose value is unknown while tracing; for a"
            " sparse or ragged input it must be constant"
        )
    return known


def axes(axis: AxisLike, x: tf.Tensor, argument: str = "axis") -> Axes:
    known = known_axes(axis, x.shape.rank, argument)
    return tf.range(tf.rank(x)) if known is None else known


def check_broadcasts(value: tf.Tensor, x: tf.Tensor, argument: str) -> None:
    if value.shape.rank is None or x.shape.rank is None:
        return
    sizes = zip(value.shape.as_list()[::-1], x.shape.as_list()[::-1], strict=False)
    if value.shape.rank > x.shape.rank or any(
        m not in (None, 1, n) and n is not None for m, n in sizes
    ):
        raise ValueError(
            f"`{argument}` has shape {value.shape}; it must broadcast to the input's"
            f" shape {x.shape}"
        )


def mask(where: TensorLike | None, x: tf.Tensor) -> tf.Tensor | None:
    if where is None:
        return None
    where = any_tensor(where, "where", None if hasattr(where, "dtype") else tf.bool)
    if where.dtype != tf.bool:
        raise TypeError(f"`where` has dtype {where.dtype.name}; it must be bool")
    check_broadcasts(where, x, "where")
    return where


def as_dtype(dtype: Any) -> tf.DType:
    try:
        result = tf.as_dtype(dtype)
    except (TypeError, ValueError):
        result = None
    if result not in DTYPES:
        raise TypeError(f"`dtype` is {dtype!r}; it must be {_NUMERIC_NAMES}")
    return result


def result_dtype(op: Op, source: tf.DType, dtype: Any, real: bool = False) -> tf.DType:
    """The result's dtype: `dtype`, or else the input's, made real if `real`."""
    if source.is_floating and dtype is None:
        return source
    is_bool = source == tf.bool
    if is_bool and dtype is None:
        raise TypeError(
            "the input has dtype bool; it must be numeric, or count as 0 and 1 in a"
            " function that is given a `dtype`"
        )
    result = (
        (source.real_dtype if real else source) if dtype is None else as_dtype(dtype)
    )
    if allowed := op.refusal(tf.uint8 if is_bool else source, result):
        hint = ", so give a float `dtype`" if result.is_integer else ""
        asked = "" if dtype is None else f" and `dtype` is {result.name}"
        raise TypeError(f"the input has dtype {source.name}{asked}; {allowed}{hint}")
    return result
