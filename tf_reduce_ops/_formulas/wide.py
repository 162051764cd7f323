"""Differentiable arithmetic in float64, for gradients and for normalising.

Complex numbers are handled part by part, since TensorFlow's complex division and
absolute value overflow long before their results do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_reduce_ops import _ops, _stock_mode
from tf_reduce_ops._arguments import Axes
from tf_reduce_ops._formulas import scaling


def wide_dtype(dtype: tf.DType) -> tf.DType:
    return tf.complex128 if dtype.is_complex else tf.float64


def is_double(dtype: tf.DType) -> bool:
    """Whether the dtype is float64 or complex128, which cannot be widened further."""
    return dtype.real_dtype == tf.float64


def map_parts(f: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """Applies `f` to real `x`, or to the real and imaginary parts separately."""
    if x.dtype.is_complex:
        return tf.complex(f(tf.math.real(x)), f(tf.math.imag(x)))
    return f(x)


def cast(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Like `tf.cast`, but converts between real and complex explicitly.

    So neither the cast nor its gradient discards an imaginary part through `tf.cast`.
    """
    if x.dtype == dtype:
        return x
    if x.dtype.is_complex and not dtype.is_complex:
        x = tf.math.real(x)
    elif dtype.is_complex and not x.dtype.is_complex:
        x = cast(x, dtype.real_dtype)
        return tf.complex(x, tf.zeros_like(x))
    if x.dtype != dtype and {x.dtype, dtype} & {tf.float16, tf.bfloat16}:
        x = tf.cast(x, tf.float32)  # Processors convert 16-bit floats only to this.
    return tf.cast(x, dtype)


def widen(x: tf.Tensor) -> tf.Tensor:
    return cast(x, wide_dtype(x.dtype))


def widen_unless_exporting(x: tf.Tensor) -> tf.Tensor:
    """Widens a real float, but only to float32 while stock forms are in use.

    A formula that is built from our own ops can then serve as its op's stock form too.
    """
    if not _stock_mode.is_on():
        return widen(x)
    return tf.cast(x, tf.float32) if x.dtype.size == 2 else x


def constant_like(parameter: float | tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Returns an op's float64 parameter in the dtype of `x`."""
    return tf.cast(tf.convert_to_tensor(parameter, tf.float64), x.dtype)


def like(value: complex, x: tf.Tensor) -> tf.Tensor:
    """Returns `value` as a constant with the dtype of `x`."""
    return tf.convert_to_tensor(np.array(value, x.dtype.as_numpy_dtype))


def where(condition: tf.Tensor | None, x: tf.Tensor, fill: complex = 0) -> tf.Tensor:
    """Returns `x` where `condition` holds or is None, and `fill` elsewhere."""
    return x if condition is None else tf.where(condition, x, like(fill, x))


def is_narrow_float(dtype: tf.DType) -> bool:
    return dtype.is_floating and dtype.size <= 4


def is_nonzero(x: tf.Tensor) -> tf.Tensor:
    return tf.not_equal(x, like(0, x))


def scale(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return map_parts(lambda part: part * factor, x)


def rescale(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Like `scale`, but optimisers cannot regroup the product with its neighbours.

    A range-keeping factor from `scaling` works only if it is applied where written.
    """
    return map_parts(lambda part: scaling.opaque(scaling.opaque(part) * factor), x)


def unscale(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Undoes `rescale`.

    It multiplies by the reciprocal, since in forward mode a division's derivative by
    the factor overflows.
    """
    return rescale(x, 1 / factor)


def largest_part(x: tf.Tensor) -> tf.Tensor:
    """Returns max(|real|, |imag|), which unlike a complex magnitude cannot overflow."""
    if not x.dtype.is_complex:
        return tf.abs(x)
    return tf.maximum(tf.abs(tf.math.real(x)), tf.abs(tf.math.imag(x)))


def within_range(
    linear: Callable[[list[tf.Tensor]], list[tf.Tensor]],
    upstream: list[tf.Tensor],
    inputs: Sequence[tf.Tensor],
) -> list[tf.Tensor]:
    """Returns `linear(upstream)`, guarding the sums inside it against overflow.

    `linear` is a backward pass, so a huge `upstream` can be scaled down before it and
    the results scaled up after. This is done only if `inputs[0]` is float64 or
    complex128. For narrower input, float64 has range to spare.
    """
    if not (upstream and is_double(inputs[0].dtype)):
        return linear(upstream)
    factor = scaling.for_terms([largest_part(widen(g)) for g in upstream])

    def times(x: tf.Tensor, by: tf.Tensor) -> tf.Tensor:
        return cast(rescale(widen(x), by), x.dtype)

    return [times(y, 1 / factor) for y in linear([times(g, factor) for g in upstream])]


def divide(x: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    """`x / divisor`; or zero, with zero derivatives, where the divisor is zero."""
    nonzero = is_nonzero(divisor)
    safe = where(nonzero, divisor, 1)
    return where(nonzero, map_parts(lambda part: part / safe, x))


def reduce(op: _ops.Op, x: tf.Tensor, axes: Axes, **options: Any) -> tf.Tensor:
    """Runs a keepdims reduction with a float64 or complex128 result.

    By default the result is only as accurate as the dtype of `x` requires.
    """
    dtype = wide_dtype(x.dtype) if "complex_to_complex" in op.traits else tf.float64
    options.setdefault("accuracy_bits", 16)
    return op(x, axes, True, dtype=dtype, **options)


def squared(x: tf.Tensor) -> tf.Tensor:
    """Returns |x|^2 with no scaling, for `x` that was widened from a narrower dtype."""
    if not x.dtype.is_complex:
        return tf.square(x)
    return tf.square(tf.math.real(x)) + tf.square(tf.math.imag(x))


def root(x: tf.Tensor) -> tf.Tensor:
    """The square root, with zero derivatives at zero."""
    nonzero = is_nonzero(x)
    return where(nonzero, tf.sqrt(where(nonzero, x, 1)))


def log1p_of_sum(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Returns log(1 + a + b), for two tensors of one shape.

    The gradient adds 1 to the sum. If that sum were an `AddV2`, Grappler would move the
    constant into it, which makes a cycle in a graph of unknown shapes.
    """
    return tf.math.log1p(tf.add_n([a, b]))


def magnitude(x: tf.Tensor) -> tf.Tensor:
    if x.dtype.is_complex:
        return reduce(_ops.EUCLIDEAN_NORM, x, ())
    return tf.abs(widen(x))


def floor_to_uint64(x: tf.Tensor) -> tf.Tensor:
    """Floors non-negative float64 `x` to uint64, saturating at 2^64 - 1."""
    fits = x < 2.0**64
    return where(fits, tf.cast(where(fits, x), tf.uint64), 2**64 - 1)


def carrier(x: tf.Tensor) -> tf.Tensor:
    """Returns `x - stop_gradient(x)`: zero, but with the derivatives of `x`.

    Adding a multiple of it to a value sets the value's derivative without changing the
    value. An inf or NaN is returned as it is, so that inf does not turn into NaN.
    """
    return map_parts(
        lambda part: part - tf.stop_gradient(where(tf.math.is_finite(part), part)), x
    )


def tied_to_winner(
    gaps: tf.Tensor, total: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """Returns `gaps`, the logits less their maximum, with more accurate derivatives.

    Where a slice has a single maximum, that element's gap is subtracted from all. It is
    zero, and softmax ignores a shift, so in exact arithmetic nothing changes. But the
    gradient of the maximum is then computed as minus the sum of the others' gradients,
    which does not cancel as its probability nears 1. `total` sums each slice.
    """
    wins = tf.equal(gaps, 0)
    alone = wins & (total(tf.cast(wins, gaps.dtype)) < 1.5)
    return where(~alone, gaps - total(where(alone, gaps)))


def is_finite(x: tf.Tensor) -> tf.Tensor:
    real, imag = tf.math.real(x), tf.math.imag(x)
    return tf.logical_and(tf.math.is_finite(real), tf.math.is_finite(imag))


@dataclasses.dataclass
class Normed:
    """Values with their Euclidean norm, kept in range even if the true norm is not.

    Narrow input is only widened. For float64 or complex128 input, `values` and `norm`
    are both multiplied by `scale`, a power of two that brings the norm near 1.
    """

    values: tf.Tensor
    norm: tf.Tensor
    scale: tf.Tensor | None = None
    unscaled: tf.Tensor | None = None
    """If there is a `scale`: the original values' norm, which may have overflowed."""

    @classmethod
    def of(
        cls,
        x: tf.Tensor,
        axes: Axes,
        mask: tf.Tensor | None = None,
        double: bool = True,
    ) -> Normed:
        """Measures `x`. `double=False` says that it was widened, so needs no scale."""
        # Widen once, so that the terms of the gradient are summed before rounding.
        values = widen(where(mask, x))
        was_narrow = not (double and is_double(x.dtype))
        if was_narrow and x.dtype.is_complex and not isinstance(axes, _ops.Groups):
            return cls(values, root(tf.reduce_sum(squared(values), axes, True)))
        norm = reduce(_ops.EUCLIDEAN_NORM, values, axes)
        if was_narrow:
            return cls(values, norm)
        factor = scaling.to_one(norm)
        values = rescale(values, factor)
        return cls(values, reduce(_ops.EUCLIDEAN_NORM, values, axes), factor, norm)

    def true_norm(self) -> tf.Tensor:
        return self.norm if self.scale is None else self.norm / self.scale

    def with_norm(self, length: tf.Tensor) -> tf.Tensor:
        """The values rescaled to a norm of `length`. Zero stays zero."""
        if self.scale is None:  # One division a slice, not one an element.
            return scale(self.values, divide(length, self.norm))
        return scale(divide(self.values, self.norm), length)


def direction(x: tf.Tensor) -> tf.Tensor:
    """Returns x / |x|, the gradient of each element's magnitude, or 0 at zero."""
    if x.dtype.is_complex:
        return Normed.of(x, ()).with_norm(tf.constant(1.0, tf.float64))
    return tf.sign(widen(x))
