"""The product."""

from __future__ import annotations

import math

import tensorflow as tf

from tf_reduce_ops import _ops
from tf_reduce_ops._arguments import AxisLike, DTypeLike, TensorLike
from tf_reduce_ops._formulas import scaling, wide
from tf_reduce_ops._formulas.gradients import ForwardPass, gradient_of
from tf_reduce_ops._formulas.wide import like
from tf_reduce_ops._inputs.driver import run

_SPLIT_PROD = _ops.REDUCTIONS["split_prod"]
tf.no_gradient(_SPLIT_PROD.type)


def reduce_prod(
    input_tensor: TensorLike,
    axis: AxisLike = None,
    keepdims: bool = False,
    name: str | None = None,
    *,
    where: TensorLike | None = None,
    dtype: DTypeLike = None,
) -> tf.Tensor:
    """The product, with no overflow on the way.

    Args:
      input_tensor: A float, complex or integer tensor. A `tf.SparseTensor` counts as
        the dense tensor that it means.
      axis: The axes to reduce, negative ones counting from the end. None means all.
      keepdims: Whether reduced axes stay, with size 1.
      name: A name for the op.
      where: A bool mask that broadcasts to the input. Elements where it is False affect
        neither the result nor its gradient. Sparse input takes none.
      dtype: The result's dtype, if not the input's. Bool input needs one. It can be an
        integer only for integer or bool input.

    Returns:
      A dense tensor of products, which are 1 for no elements. Integers wrap in the
      result's dtype.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or `where` does not broadcast.

    >>> print(tro.reduce_prod([2.0**100, 2.0**100, 2.0**-100, 2.0**-99]).numpy())
    2.0
    """
    return run(_ops.PROD, input_tensor, axis, keepdims, name, where, dtype)


def _split_product(s: ForwardPass) -> list[tf.Tensor]:
    """The mantissa and exponent of each slice's product of finite, nonzero elements."""
    return list(s.reduce(_SPLIT_PROD, tf.stop_gradient(s.x)))


@gradient_of(_ops.PROD, helper=_split_product)
def _prod_gradient(s: ForwardPass, g: tf.Tensor) -> tf.Tensor:
    """Returns g times the conjugate of the product of the slice's other elements.

    That product is mostly prod(x) / x. But inf, NaN and zeros (`apart`) cannot be
    divided out, so they are left out of prod(x), and multiplied back in for the other
    elements. A unique smallest element is kept `apart` too, since its second derivative
    would otherwise cancel.

    For float64 and complex input, powers of two are split off into `exponents` and
    applied last, so that only the final result can leave the range.
    """
    x = wide.where(s.mask, wide.widen(s.x), 1)
    non_finite = tf.logical_not(wide.is_finite(x))
    sizes = tf.stop_gradient(wide.largest_part(wide.where(~non_finite, x, math.inf)))
    least = tf.equal(sizes, s.reduce(_ops.ABS_MIN, sizes)) & ~non_finite
    lone = tf.equal(s.count_true(s.unmasked(least)), 1)
    apart = tf.equal(x, like(0, x)) | s.unmasked(least & lone)
    others, exponents = _product_of_others(s, wide.where(~(apart | non_finite), x, 1))

    def count_others(flags: tf.Tensor) -> tf.Tensor:
        return s.count_true(flags) - tf.cast(flags, tf.float64)

    # `factor` is the product of the other elements that are apart. With none it is 1.
    # With one it is that element, as a differentiable value, for the second derivative.
    # Two or more are all zeros, so it is 0.
    kept, count = wide.where(apart, x), count_others(apart)
    factor = wide.where(count < 1.5, s.reduce(_ops.SUM, kept, mask=None) - kept)
    factor = wide.where(count > 0.5, factor, 1)
    if exponents is not None:
        # Forward mode applies 2^exponents before the mantissas. With a few bits moved
        # into the mantissas, that leaves the range only if the tangent does.
        shift = scaling.exponent(wide.largest_part(factor))
        exponents += shift
        moved = scaling.clamp(exponents, 8)
        factor = wide.rescale(factor, scaling.power_of_two(-shift))
        factor = wide.rescale(
            wide.map_parts(scaling.opaque, factor), scaling.power_of_two(moved)
        )
        exponents -= moved
    others = wide.map_parts(scaling.opaque, others) * factor

    # The product of the other infinities and NaNs. Multiplying by an infinity's own
    # sign takes that sign out again. A NaN cannot be taken out, so NaNs are counted.
    nans = tf.not_equal(x, x)
    infinite = non_finite & ~nans
    special = tf.stop_gradient(wide.where(infinite, x, 1))
    of_infinite = s.reduce(_ops.PROD, special, mask=None) * tf.sign(special)
    of_infinite = wide.where(count_others(infinite) > 0.5, of_infinite, 1)
    others *= wide.where(count_others(nans) < 0.5, of_infinite, math.nan)
    others = tf.math.conj(others)
    if exponents is None:
        return others * g
    g_exponent = scaling.exponent(wide.largest_part(g))
    others *= wide.rescale(g, scaling.power_of_two(-g_exponent))
    exponents += g_exponent
    return wide.map_parts(
        lambda part: scaling.multiply(part, like(1, part), exponents), others
    )


def _product_of_others(
    s: ForwardPass, x: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Returns `(m, k)`, such that prod(x) / x = m * 2^k and m is finite.

    `x` must be finite and have no zeros. For narrow real input, k is None, meaning 0.
    """
    if s.x.dtype.is_floating and (s.is_widened or not wide.is_double(s.x.dtype)):
        # Beyond 2^800 the gradient overflows a narrow dtype whichever element is
        # divided out, so clamping changes no result and keeps the quotient finite.
        product = scaling.clamp(s.reduce(_ops.PROD, x, mask=None), 2.0**800)
        return product / x, None
    # The whole product may be out of range where that of the others is not. So split
    # each element into a mantissa near 1 and an exponent. The product of many mantissas
    # can still drift, to about 2^excess. So `excess` is also divided among the
    # elements, as whole `shifts` that sum to it, which leaves a product near 1.
    exponents = scaling.exponent(wide.largest_part(x))
    x = wide.rescale(x, scaling.power_of_two(-exponents))
    logs = tf.math.log(tf.stop_gradient(wide.magnitude(x))) * (1 / math.log(2))
    excess = tf.round(s.reduce(_ops.SUM, logs, mask=None))
    shifts = tf.floor((excess + s.positions()) / tf.maximum(s.length(), 1))
    counts = tf.math.is_finite(shifts)
    if isinstance(s.axes, _ops.Groups):  # A dropped row has no place in a slice.
        counts = s.unmasked(counts)
    shifts = tf.stop_gradient(wide.where(counts, shifts))
    x = wide.rescale(x, scaling.power_of_two(-shifts))
    exponents += shifts
    total = s.reduce(_ops.SUM, exponents, mask=None)
    return s.reduce(_ops.PROD, x, mask=None) / x, tf.stop_gradient(total - exponents)
