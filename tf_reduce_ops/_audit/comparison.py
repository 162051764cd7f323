"""Tells a fault of stock's from ordinary rounding. docs/audit.md states the rule.

An element is off if |stock - ours| > threshold * size. The size is the largest
magnitude in our result, but at least a floor. The floor is there for a true result near
zero, such as the mean of centred data, of which any formula's rounding is a large
share.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import tensorflow as tf

from tf_reduce_ops import _compat
from tf_reduce_ops._audit.tallies import Tally, Worst
from tf_reduce_ops._families.extremes import reduce_max
from tf_reduce_ops._families.moments import moments
from tf_reduce_ops._families.norms import vector_norm

Pair = tuple[tf.Tensor, tf.Tensor]
"""Stock's and ours."""

THRESHOLDS = {
    tf.bfloat16: 2.0**-3,
    tf.float16: 2.0**-5,
    tf.float32: 2.0**-9,
    tf.float64: 2.0**-23,
}
_FLOOR = 1 / 8
"""As a share of the magnitude that a result would have if nothing cancelled."""


@dataclasses.dataclass(frozen=True)
class Traits:
    """What is known of a function. The defaults are the least likely to report."""

    cancels: bool = True
    """Whether a sound formula's result can be mere rounding."""
    is_norm: bool = False
    is_held_alone: bool = False
    """Whether a sound formula gets each element right, however large the others are."""
    is_cosine: bool = False
    is_positive: bool = False
    """Whether a result of all zeros, where ours is not, has lost its digits."""
    takes_logits: bool = False
    """Whether -inf is valid input, and only the differences of the input matter."""
    is_loss: bool = False
    is_scan: bool = False
    is_position: bool = False
    """Whether the result is an index, of which any difference counts."""

    @staticmethod
    @functools.cache
    def of(name: str) -> Traits:
        def says(pattern: str) -> bool:
            return bool(re.search(pattern, name))

        is_norm = says(r"\.(norm|reduce_euclidean_norm|global_norm|cdist|Adafactor)$")
        rescales = says(r"normalize$|clip|constraints|Unit|rms_|\.[sS]oftmax$")
        return Traits(
            cancels=not (is_norm or rescales),
            is_norm=is_norm,
            is_held_alone=is_norm or says("variance|std|var$|cumprod"),
            is_cosine=says("[cC]osine"),
            is_positive=says("entropy|variance|std|var$"),
            takes_logits=says("[sS]oftmax|logsumexp|entropy|attention"),
            is_loss=says("entropy"),
            is_scan=says(r"\.cum"),
            is_position=says("argm"),
        )


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a comparison reads of its call."""

    traits: Traits
    arrays: Sequence[tf.Tensor]
    main: tf.Tensor
    """The largest array."""
    dtype: tf.DType
    """The least precise float of the call, which sets the threshold."""


def compare_values(inputs: Inputs, pairs: Sequence[Pair], tally: Tally) -> None:
    def floors() -> list[tf.Tensor]:
        return [_floor_of_values(inputs)] * len(pairs)

    _compare(inputs, inputs.traits, pairs, floors, [], tally)


def compare_gradients(
    inputs: Inputs,
    pairs: Sequence[Pair],
    result: tf.Tensor,
    upstream: tf.Tensor,
    tally: Tally,
) -> tf.Operation | None:
    """`result` is ours, and the pairs are the gradients that `upstream` gives by it.

    If the result y were proportional to x, the slope would be |y| / |x|. That of a
    weight or a logit is about 1. A gradient that sums n terms, or spreads one over n
    elements, is sqrt(n) times as large or as small. A cosine's gradient cancels in full
    wherever a model has converged, so its floor is the whole of that size.
    """

    def floors() -> list[tf.Tensor]:
        size = tf.maximum(_largest_finite(result), _floor_of_values(inputs))
        x = _largest_finite(inputs.main)
        slope = tf.where(x > 0, size / x, 1)
        each = []
        for _, ours in pairs:
            share = _count(result) / tf.maximum(_count(ours), 1)
            is_about_one = (share > 1) | inputs.traits.takes_logits
            each.append(
                tf.where(is_about_one, tf.maximum(slope, 1), slope) * share**0.5
            )
        floor = 1 if inputs.traits.is_cosine else _FLOOR
        return [floor * _largest_finite(upstream) * factor for factor in each]

    return _compare(inputs, Traits(), pairs, floors, [upstream], tally)


def _compare(
    inputs: Inputs,
    traits: Traits,
    pairs: Sequence[Pair],
    floors: Callable[[], list[tf.Tensor]],
    upstream: list[tf.Tensor],
    tally: Tally,
) -> tf.Operation | None:
    """Screens the pairs in a few passes, and examines them only if one may be off."""
    threshold = 0 if traits.is_position else THRESHOLDS[inputs.dtype]
    pairs = [(_real(stock), _real(tf.cast(ours, stock.dtype))) for stock, ours in pairs]

    def is_close(stock: tf.Tensor, ours: tf.Tensor) -> tf.Tensor:
        if traits.is_held_alone:
            return tf.reduce_all(abs(stock - ours) <= threshold * _finite(abs(ours)))
        gap, size = (vector_norm(x, math.inf) for x in (stock - ours, ours))
        return (gap <= threshold * size) & (size < math.inf)

    def examine() -> tuple[tf.Tensor, Worst, tf.Tensor]:
        arrays = list(map(_real, inputs.arrays))
        is_tainted = tf.reduce_any(
            [_has_bad_value(x, inputs.traits.takes_logits) for x in arrays]
            + [_has_bad_value(_real(g), False) for g in upstream]
        )
        found = [
            _worst_element(*pair, floor, traits, is_tainted)
            for pair, floor in zip(pairs, floors(), strict=True)
        ]
        errors, stocks, ours, are_lost = map(tf.stack, zip(*found, strict=True))
        error, stock, own = tf.unstack(
            tf.gather([errors, stocks, ours], _compat.argmax(errors), axis=1)
        )
        norms = [vector_norm(_finite(x), dtype=tf.float64) for x in arrays]
        mean, variance = moments(_finite(_real(inputs.main)), dtype=tf.float64)
        worst = Worst(error, stock, own, vector_norm(norms), mean, variance**0.5)
        is_off = (error > threshold) | tf.reduce_any(are_lost)
        if traits.is_position:  # Without NaN, only subnormal ties can differ.
            is_off &= is_tainted
        return is_off, worst, tf.shape(inputs.main)

    return tally.count(~tf.reduce_all([is_close(*pair) for pair in pairs]), examine)


def _worst_element(
    stock: tf.Tensor,
    ours: tf.Tensor,
    floor: tf.Tensor,
    traits: Traits,
    is_tainted: tf.Tensor,
) -> tuple[tf.Tensor, ...]:
    """The largest error, the two values there, and whether stock has only zeros."""
    info = finfo(ours.dtype)
    # Subnormal terms may count as zero, except in float16.
    least = float(info.smallest_normal) * (1 if ours.dtype == tf.float16 else 2**16)
    most = float(info.max)
    stock, ours = tf.cast(stock, tf.float64), tf.cast(ours, tf.float64)
    largest = _largest_finite(ours)
    a, b = (tf.clip_by_value(x, -most, most) for x in (stock, ours))
    size = tf.maximum(floor, least)
    size = tf.maximum(
        abs(b), size if traits.is_held_alone else tf.maximum(size, largest)
    )
    errors = tf.where(tf.math.is_finite(stock), abs(a / size - b / size), math.inf)
    is_excused = tf.equal(stock, ours) | tf.math.is_nan(ours)
    is_excused |= is_tainted & (tf.math.is_nan(stock) | ~tf.math.is_finite(ours))
    errors = tf.where(is_excused, tf.zeros([], tf.float64), errors)
    error = tf.maximum(reduce_max(errors), 0)
    # XLA may compute `errors` twice, with other roundings.
    is_worst = errors >= error * (1 - 2.0**-40)
    own = reduce_max(ours, where=is_worst)
    theirs = reduce_max(stock, where=is_worst & tf.equal(ours, own))
    is_lost = tf.reduce_all(tf.equal(stock, 0)) & (largest > least) & traits.is_positive
    return error, theirs, own, is_lost


def finfo(dtype: tf.DType) -> Any:
    return ml_dtypes.finfo(dtype.as_numpy_dtype)  # type: ignore[no-untyped-call, unused-ignore]


def _floor_of_values(inputs: Inputs) -> tf.Tensor:
    """It stops at 1, so that the rounding of a huge input is not excused for ever."""
    if not inputs.traits.cancels:
        return tf.zeros([], tf.float64)
    if inputs.traits.takes_logits:
        return tf.constant(_FLOOR, tf.float64)
    return _FLOOR * tf.minimum(_largest_finite(inputs.main), 1)


def _has_bad_value(x: tf.Tensor, allows_minus_inf: bool) -> tf.Tensor:
    largest = reduce_max(x if allows_minus_inf else abs(x))
    # Not `~(largest < inf)`, which TensorFlow's graph optimiser makes false for NaN.
    return tf.math.is_nan(largest) | tf.equal(largest, math.inf)


def _largest_finite(x: tf.Tensor) -> tf.Tensor:
    return vector_norm(_finite(_real(x)), math.inf, dtype=tf.float64)


def _finite(x: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_finite(x), x, tf.zeros([], x.dtype))


def _count(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.size(x, tf.int64), tf.float64)


def _real(x: tf.Tensor) -> tf.Tensor:
    if x.dtype.is_complex:
        return tf.stack([tf.math.real(x), tf.math.imag(x)])
    return x if x.dtype.is_floating else tf.cast(x, tf.float64)
