"""Shape arithmetic that stays in Python as far as sizes are known while tracing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import tensorflow as tf

Size: TypeAlias = Any
"""A Python int, or an integer scalar tensor."""


def sizes(x: tf.Tensor) -> list[Size]:
    """The sizes of a tensor of known rank."""
    return [tf.shape(x)[a] if n is None else n for a, n in enumerate(x.shape.as_list())]


def product(factors: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, factors, 1)


def minimum(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tf.minimum(a, b)


def maximum(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tf.maximum(a, b)


def result_sizes(dims: list[Size], axes: tuple[int, ...], keepdims: bool) -> list[Size]:
    return [
        1 if a in axes else n for a, n in enumerate(dims) if keepdims or a not in axes
    ]


def reshape(x: tf.Tensor, dims: list[Size]) -> tf.Tensor:
    """For sizes that mix ints with tensors of either width, or for none."""
    if all(isinstance(n, int) and n < 2**31 for n in dims):
        return tf.reshape(x, tf.constant(dims, tf.int32))
    wide = [
        tf.cast(tf.convert_to_tensor(n, dtype_hint=tf.int64), tf.int64) for n in dims
    ]
    known = [n if isinstance(n, int) else None for n in dims]
    return tf.ensure_shape(tf.reshape(x, tf.stack(wide)), known)
