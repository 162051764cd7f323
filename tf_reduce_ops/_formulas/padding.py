"""Keeps the padding of XLA's dynamic dimensions out of stock ops that would read it.

After `tf.boolean_mask`, say, XLA stores a tensor at the bound of its size, with any
values beyond that size. Our ops mask those, but decompositions and matrix products do
not, and up to TensorFlow 2.21 a cumulative sum may crash or lose its size. So such ops
get static tensors that are padded with zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat, _shapes
from tf_reduce_ops._formulas.wide import where
from tf_reduce_ops._shapes import Size


def bound(size: Size) -> Size:
    """Returns the static upper bound of a dynamic size under XLA, or else the size."""
    if isinstance(size, int) or not _compat.tracing_for_xla():
        return size
    return tf.shape(_compat.at_bound(tf.zeros([size])))[0]


def at_bounds(x: tf.Tensor, bounds: Sequence[Size] | None = None) -> tf.Tensor:
    """Pads each dynamic dimension of `x` with zeros, up to its static bound.

    Under XLA, `bounds` may give larger sizes to pad to.
    """
    for axis, size in enumerate(_shapes.sizes(x) if x.shape.rank else ()):
        end = bound(size) if bounds is None else bounds[axis]
        if isinstance(size, int) and isinstance(end, int) and size == end:
            continue
        # A graph that is traced without jit may still be compiled later. It keeps its
        # sizes, and the `where` below zeroes whatever padding XLA then adds.
        places = tf.range(end if _compat.tracing_for_xla() else size)
        if _compat.tracing_for_xla():
            paddings = [[0, int(a == axis)] for a in range(x.shape.rank)]
            x = tf.gather(tf.pad(x, paddings), tf.minimum(places, size), axis=axis)
        inside = tf.reshape(places < size, [-1, *[1] * (x.shape.rank - axis - 1)])
        x = where(inside, x)
    return x


def cut(y: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    """Undoes `at_bounds`, for a result that should have these sizes."""
    static = [n if isinstance(n, int) else None for n in sizes]
    if not _compat.tracing_for_xla() or None not in static:
        return y
    return _shapes.having(tf.slice(y, [0] * len(sizes), sizes), static)


def cumsum(
    x: tf.Tensor, axis: Any = 0, exclusive: bool = False, reverse: bool = False
) -> tf.Tensor:
    """TensorFlow's cumulative sum, for sizes that may be dynamic."""
    if not (_compat.tracing_for_xla() and x.shape.rank):
        return _compat.cumsum(x, axis, exclusive, reverse)
    y = _compat.cumsum(at_bounds(x), axis, exclusive, reverse)
    # Unlike `cut`, a gather has a gradient at a dynamic size.
    for each, size in enumerate(_shapes.sizes(x)):
        if not isinstance(size, int):
            y = tf.gather(y, tf.range(size), axis=each)
    return _shapes.having(y, x.shape)
