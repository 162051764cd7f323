"""The reductions with float or complex results, and argmax and argmin, in stock ops.

Each takes the `StockSlices` and the dtype to compute in, and then the op's parameter.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat
from tf_reduce_ops._formulas.scaling import clamp
from tf_reduce_ops._formulas.wide import is_nonzero, like, log1p_of_sum, root, where
from tf_reduce_ops._stock import integers, slices
from tf_reduce_ops._stock.slices import Scale, StockSlices, magnitudes


def _joined(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    return parts[0] if len(parts) == 1 else tf.complex(*parts)


def _euclidean_norm(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return s.norm(s.parts(dtype))


def _scaled_sum(s: StockSlices, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `(total, unit)`, where sum(x) = total * unit and `total` is in range."""
    scale = Scale.for_sums(s.peak([x]))
    return s.sum(x * scale.factor), scale.inverse


def _sum(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return _joined([tf.multiply(*_scaled_sum(s, part)) for part in s.parts(dtype)])


def _mean(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    """Returns sum / count. It divides before unscaling, as the sum may not fit."""
    sums = [_scaled_sum(s, part) for part in s.parts(dtype)]
    return _joined([total / s.count(dtype) * unit for total, unit in sums])


def _scaled_product(
    s: StockSlices, parts: list[tf.Tensor]
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Returns the parts of m, and k, where the product is m * 2^k and m is in range.

    It multiplies the elements' mantissas, and adds their exponents.
    """
    dtype = parts[0].dtype
    parts = [s.keep(parts[0], 1), *parts[1:]]
    exponents = slices.exponent(StockSlices(s.x, ()).peak(parts))
    parts = [part * slices.exp2(-exponents) for part in parts]
    sizes = magnitudes(parts)
    ordinary = (sizes > 0) & (sizes < math.inf)
    logs = slices.log2(where(ordinary, sizes, 1))
    # The mantissas are near 1, but the product of enough of them could still leave the
    # range. Such a slice multiplies only their directions, m / |m|, and sums log2 |m|.
    limit = slices.largest_exponent(logs)
    far = ordinary & (s.sum(tf.abs(logs)) > limit / 2)
    directions = _joined([part / where(far, sizes, 1) for part in parts])
    product = s.fold("prod", directions)
    excess = s.sum(where(far, logs))
    whole = tf.stop_gradient(tf.round(excess))
    total = tf.cast(s.sum(tf.cast(exponents, tf.int64)), dtype) + whole
    fraction = slices.exp2(excess - whole)
    return [part * fraction for part in slices.parts_of(product, dtype)], total


def _prod(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    results, total = _scaled_product(s, s.parts(dtype))
    # 2^total may be out of range where the result is not, so apply it in two halves.
    limit = slices.largest_exponent(total)
    half = clamp(tf.floor(total / 2), limit)
    for step in half, clamp(total - half, limit):
        results = [part * slices.exp2(step) for part in results]
    return _joined(results)


def _split_prod(s: StockSlices, dtype: tf.DType) -> list[tf.Tensor]:
    (x,) = s.parts(dtype)
    ordinary = is_nonzero(x) & (tf.abs(x) < math.inf)
    (product,), total = _scaled_product(s, [where(ordinary, x, 1)])
    exponent = slices.exponent(tf.abs(product))
    return [product * slices.exp2(-exponent), total + exponent]


def _peak(s: StockSlices, x: tf.Tensor) -> tf.Tensor:
    """Returns the maximum with no gradient, testing for NaN and -inf explicitly."""
    best = where(s.any(x > -math.inf), s.max(x), -math.inf)
    return tf.stop_gradient(where(~s.any(tf.not_equal(x, x)), best, math.nan))


def _mean_of(s: StockSlices, flags: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Returns the mean of the flagged, unmasked elements, or 0 if there are none.

    For equal infinities or NaNs this gives that value, and shares the gradient evenly.
    """
    flags = flags if s.mask is None else flags & s.mask
    return slices.over(s.sum(where(flags, x)), s.sum(tf.cast(flags, x.dtype)))


def _largest(s: StockSlices, x: tf.Tensor) -> tf.Tensor:
    """Returns the maximum, which is NaN if any element is, and -inf for no elements.

    LiteRT's maximum gives neither NaN nor -inf, so those results come from `_mean_of`.
    """
    nans = tf.not_equal(x, x)
    has_nan, has_value = s.any(nans), s.any(x > -math.inf)
    special = _mean_of(s, nans | ~(has_nan | has_value), x)
    special = where(s.count(x.dtype) > 0, special, -math.inf)
    return tf.where(has_value & ~has_nan, s.max(where(~nans, x)), special)


def _max(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return _largest(s, tf.cast(s.x, dtype))


def _min(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return -_largest(s, -tf.cast(s.x, dtype))


def _scaled_variances(
    s: StockSlices, dtype: tf.DType, ddof: tf.Tensor
) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Returns `(v, unit)` for the real part, and for any imaginary part.

    The part's variance, sum((x - mean)^2) / max(count - ddof, 0), is v * unit^2.
    """
    freedom = tf.maximum(s.count(dtype) - tf.cast(ddof, dtype), tf.zeros([], dtype))

    def over_freedom(squares: tf.Tensor) -> tf.Tensor:
        """Divides by count - ddof. At 0 that gives NaN or inf, with a zero gradient."""
        usual = squares / where(freedom > 0, freedom, 1)
        is_free = (freedom > 0) & tf.ones_like(squares, tf.bool)
        return tf.where(is_free, usual, tf.stop_gradient(squares / freedom))

    return [
        (over_freedom(s.sum(tf.square(deviations))), scale.inverse)
        for deviations, scale in map(s.deviations, s.parts(dtype))
    ]


def _variance(s: StockSlices, dtype: tf.DType, ddof: tf.Tensor) -> tf.Tensor:
    return tf.add_n([v * unit * unit for v, unit in _scaled_variances(s, dtype, ddof)])


def _std(s: StockSlices, dtype: tf.DType, ddof: tf.Tensor) -> tf.Tensor:
    """Returns sqrt(v) * unit, which may fit the dtype where the variance does not."""
    spreads = [root(v) * unit for v, unit in _scaled_variances(s, dtype, ddof)]
    return spreads[0] if len(spreads) == 1 else magnitudes(spreads)


def _moments(s: StockSlices, dtype: tf.DType, ddof: tf.Tensor) -> list[tf.Tensor]:
    return [_mean(s, dtype), _variance(s, dtype, ddof)]


def log_of_total(s: StockSlices, gaps: tf.Tensor) -> tf.Tensor:
    """The logsumexp of values whose largest is 0. It is 0 if they are all -inf."""
    # log(sum) = log1p(sum - 1). A maximum's term is exactly 1, and is taken out before
    # summing, where it would round the small terms away. If several elements tie for
    # the maximum, the 1s of all but one are added back.
    wins = tf.cast(tf.equal(gaps, 0), gaps.dtype)
    return log1p_of_sum(s.sum(tf.exp(gaps) - wins), tf.nn.relu(s.sum(wins) - 1))


def _logsumexp(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    """Returns max + log(sum(exp(x - max))), or the maximum if that is infinite."""
    x = tf.cast(s.x, dtype)
    peak = _peak(s, x)
    counts = (tf.abs(peak) < math.inf) | tf.not_equal(peak, peak)
    gaps = where(counts, s.keep(x, -math.inf) - where(counts, peak), -math.inf)
    # The +inf elements share the gradient. The test finds them with no inf constant.
    infinite = _mean_of(s, x * 0.5 > dtype.max / 2, x)
    return tf.where(~counts & (peak > 0), infinite, peak + log_of_total(s, gaps))


def _abs_sum(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return s.sum(magnitudes(s.parts(dtype)))


def _abs_max(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return where(s.count(dtype) > 0, _largest(s, magnitudes(s.parts(dtype))))


def _abs_min(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    return where(s.count(dtype) > 0, -_largest(s, -magnitudes(s.parts(dtype))))


def _count_nonzero(s: StockSlices, dtype: tf.DType) -> tf.Tensor:
    parts = s.parts(dtype)
    sizes = tf.stop_gradient(magnitudes(parts))
    count = tf.cast(s.sum(tf.cast(is_nonzero(sizes), tf.int32)), dtype)
    # The first term makes the result NaN if an element is. The second is always zero,
    # and connects the input, so that its gradient is zero and not None.
    return count + s.sum(
        where(tf.not_equal(sizes, sizes), sizes) + where(sizes < 0, parts[0])
    )


def _p_norm(s: StockSlices, dtype: tf.DType, order: tf.Tensor) -> tf.Tensor:
    """Returns m sum((|x| / m)^p)^(1/p), where m is the magnitude with the largest term.

    So m is the largest magnitude for p > 0, and the smallest for p < 0. Every term is
    then at most 1, and the sum cannot overflow.
    """
    p = tf.cast(order, dtype)
    sizes = magnitudes(s.parts(dtype))
    sign = tf.sign(p)
    leader = where(s.count(dtype) > 0, _peak(s, sizes * sign) * sign)
    ordinary = (leader > 0) & (leader < math.inf)
    counted = ordinary & (sizes > 0) & (sizes < math.inf)
    scale = Scale.for_squares(leader)
    unit = where(ordinary, leader, 1)
    # |x| / m may be out of range while a small power of it is not. So for |p| < 1,
    # raise both to |p| before dividing. Otherwise scale both by `lift`.
    first = tf.minimum(tf.abs(p), like(1, p))
    # `lift` is the scale if |p| >= 1, and otherwise 1. It is not chosen by `tf.where`,
    # since DTensor crashes on a scalar condition with a sharded branch.
    lift = tf.pow(scale.factor, tf.cast(first >= 1, dtype))
    ratios = tf.pow(tf.where(counted, sizes, unit) * lift, first) / tf.pow(
        unit * lift, first
    )
    total = where(ordinary, s.sum(where(counted, tf.pow(ratios, p / first))), 1)
    # total^(1/p) may be out of range where the norm is not, so apply its root twice.
    half = tf.pow(total, 0.5 / p)
    # If m is 0, inf or NaN, so is the norm. Squaring keeps that value, and makes the
    # gradient of inf or NaN not finite either.
    special = tf.square(s.sum(where(~ordinary & is_nonzero(leader), sizes)))
    return tf.where(ordinary, unit * lift * half * (1 / lift) * half, special)


def weighted_moments(s: StockSlices, weights: tf.Tensor) -> list[tf.Tensor]:
    """Centres on the heaviest element, so equal elements give exactly zero."""
    w = s.keep(weights)
    heaviest = s.peak([w])
    wins = tf.equal(tf.abs(w), heaviest) & is_nonzero(w)
    w *= Scale.for_squares(heaviest).factor

    def mean_of(weighted: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
        total = s.sum(w)
        return where(
            is_nonzero(total), s.sum(weighted) / where(is_nonzero(total), total, 1)
        )

    def counted(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `x` and `w`, with no infinity or NaN that has a weight of zero."""
        counts = is_nonzero(w) | (tf.abs(x) <= x.dtype.max)
        return where(counts, x), where(counts, w)

    peak = s.peak([where(is_nonzero(w), s.x)])
    scale = Scale.for_squares(peak)
    x, own = counted(s.x * scale.factor)
    mean = mean_of(own * x, own) * scale.inverse
    centre = s.fold("max", where(wins, tf.stop_gradient(s.x), s.x.dtype.min))
    centre = where(is_nonzero(heaviest), centre)
    # Equal elements need no scale, whose square could overflow the upstream gradient.
    varies = s.any(is_nonzero(w) & tf.not_equal(s.x, centre))
    scale = Scale.for_squares(where(varies, peak))
    d, w = counted(s.x * scale.factor - centre * scale.factor)
    # Centring a second time corrects the rounding error of the first mean.
    for _ in range(2):
        d -= mean_of(w * d, w)
    return [mean, mean_of(w * d * d, w) * scale.inverse * scale.inverse]


def first_extreme(largest: bool, s: StockSlices) -> tf.Tensor:
    """Returns the position of the first element that is NaN, or else extreme."""
    x = tf.stop_gradient(s.x)
    if x.dtype.is_integer:
        x = integers.ordered(s) if largest else -1 - integers.ordered(s)
        ties = tf.equal(x, s.max(x, tf.int64.min))
    else:
        x = tf.cast(x, slices.work_dtype(x.dtype))
        x, nans = x if largest else -x, tf.not_equal(x, x)
        is_best = (x >= s.max(where(~nans, x))) | ~s.any(x > -math.inf)
        ties = nans | (is_best & ~s.any(nans))
    axis = s.axes[0] if isinstance(s.axes, tuple) else tf.reshape(s.axes, [])
    flags = s.keep(tf.cast(ties, tf.float32))
    firsts = tf.expand_dims(_compat.argmax(flags, axis), axis)
    return firsts if s.mask is None else where(s.any(ties), firsts, -1)


FORMS: dict[str, Callable[..., Any]] = {
    "euclidean_norm": _euclidean_norm,
    "sum": _sum,
    "mean": _mean,
    "prod": _prod,
    "split_prod": _split_prod,
    "max": _max,
    "min": _min,
    "variance": _variance,
    "std": _std,
    "logsumexp": _logsumexp,
    "abs_sum": _abs_sum,
    "abs_max": _abs_max,
    "abs_min": _abs_min,
    "count_nonzero": _count_nonzero,
    "p_norm": _p_norm,
    "moments": _moments,
}
