"""The scans, in stock ops.

TensorFlow's own scans know no ragged rows, and LiteRT has only its sum. So all but a
dense sum go by doubling, in log2(n) passes.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._formulas import padding, wide
from tf_reduce_ops._formulas.scaling import clamp
from tf_reduce_ops._formulas.scans import Order, unmasked
from tf_reduce_ops._formulas.wide import where
from tf_reduce_ops._stock import slices

State = list[tf.Tensor]
_MOST_STEPS = 31


def _axis_of(order: Order) -> Any:
    axes = order.axes
    return axes[0] if isinstance(axes, tuple) else tf.reshape(axes, [])


def _by_doubling(
    order: Order,
    state: State,
    identity: Sequence[complex],
    merge: Callable[[State, State], State],
) -> State:
    """Hillis and Steele's scan: step k merges in the state from 2^k places before."""
    x, axis = state[0], _axis_of(order)
    is_known = isinstance(axis, int) and x.shape.rank is not None
    length = _shapes.sizes(x)[axis] if is_known else tf.shape(x)[axis]
    along = where(_shapes.is_reduced(x, order.axes), tf.shape(x), 1)
    rows = None
    if order.starts is not None:
        starts = tf.cast(order.starts, tf.int32) + tf.zeros_like(x, tf.int32)
        rows = padding.cumsum(starts, axis)

    def earlier(state: State, distance: Any) -> State:
        places = tf.range(length) + (distance if order.reverse else -distance)
        inside = tf.maximum(tf.minimum(places, length - 1), 0)
        exists = tf.reshape(tf.equal(places, inside), along)
        if rows is not None:
            exists &= tf.equal(tf.gather(rows, inside, axis=axis), rows)
        return [
            _shapes.having(
                where(exists, tf.gather(y, inside, axis=axis), fill), x.shape
            )
            for y, fill in zip(state, identity, strict=True)
        ]

    if isinstance(length, int):
        for k in range(max(length - 1, 0).bit_length()):
            state = merge(earlier(state, 2**k), state)
    else:
        _, state = tf.while_loop(
            lambda distance, _: distance < length,
            lambda d, state: (2 * d, merge(earlier(state, d), state)),
            (1, state),
            maximum_iterations=_MOST_STEPS,
        )
    return earlier(state, 1) if order.exclusive else state


def _totals(order: Order, x: tf.Tensor) -> tf.Tensor:
    if order.starts is None:
        return padding.cumsum(x, _axis_of(order), order.exclusive, order.reverse)
    return _by_doubling(order, [x], [0], lambda a, b: [a[0] + b[0]])[0]


def _sum(order: Order, x: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """A sum that is not finite is taken from a second scan, of shrunken elements."""
    x = unmasked(mask, x)
    if x.dtype.is_integer:
        return _totals(order, x)

    def of_part(part: tf.Tensor) -> tf.Tensor:
        plain = _totals(order, part)
        shrunk = _totals(order, part * 2.0**-40)
        return tf.where(tf.abs(plain) <= part.dtype.max, plain, shrunk * 2.0**40)

    return wide.map_parts(of_part, x)


def _prod(order: Order, x: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """The state is a mantissa near 1 and an exponent."""
    x = unmasked(mask, x, 1)
    if x.dtype.is_integer:
        return _by_doubling(order, [x], [1], lambda a, b: [a[0] * b[0]])[0]

    def normalized(value: tf.Tensor, exponent: Any) -> State:
        k = slices.exponent(wide.largest_part(value))
        return [wide.rescale(value, slices.exp2(-k)), exponent + k]

    y, rest = _by_doubling(
        order,
        normalized(x, 0),
        [1, 0],
        lambda a, b: normalized(a[0] * b[0], a[1] + b[1]),
    )
    # 2^exponent may be out of range where the result is not, so it takes two steps.
    for _ in range(2):
        step = clamp(rest, slices.largest_exponent(rest))
        y, rest = wide.rescale(y, slices.exp2(step)), rest - step
    return y


def _logsumexp(order: Order, x: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """The state is that of `ReferencedSumReduction`, in cc/tf2xla/reductions.

    The reference has no gradient. So `others` is the sum of all terms less 1, and is
    differentiated through every element, the reference's own too.
    """
    x = unmasked(mask, x, -math.inf)

    def gap(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return where(tf.not_equal(a, b), a - b)

    def merge(a: State, b: State) -> State:
        rises = b[0] > a[0]
        high, low = (
            [tf.where(flags, *pair) for pair in zip(b, a, strict=True)]
            for flags in (rises, ~rises)
        )
        return [high[0], high[1] + (1 + low[1]) * tf.exp(gap(low[0], high[0]))]

    own = tf.exp(where(x > -math.inf, wide.carrier(where(x < math.inf, x)))) - 1
    state = [tf.stop_gradient(x), own]
    peak, others = _by_doubling(order, state, [-math.inf, 0], merge)
    return peak + tf.math.log1p(others)


def _max(order: Order, x: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    least = x.dtype.min if x.dtype.is_integer else -math.inf

    def merge(a: State, b: State) -> State:
        return [tf.where((a[0] > b[0]) | tf.not_equal(a[0], a[0]), a[0], b[0])]

    return _by_doubling(order, [unmasked(mask, x, least)], [least], merge)[0]


def _recurrence(
    order: Order, a: tf.Tensor, b: tf.Tensor, mask: tf.Tensor | None
) -> tf.Tensor:
    """The state is the gain and the offset of an affine map."""
    a, b = unmasked(mask, a, 1), unmasked(mask, b)
    gain, offset = _by_doubling(
        order.as_exclusive() if order.terms_first else order,
        [a, a * b if order.terms_first else b],
        [1, 0],
        lambda s, t: [s[0] * t[0], s[1] * t[0] + t[1]],
    )
    offset = offset + gain if order.from_one else offset
    return offset + b if order.terms_first else offset


_FORMS: dict[str, Callable[..., tf.Tensor]] = {
    "running_sum": _sum,
    "running_prod": _prod,
    "running_logsumexp": _logsumexp,
    "running_max": _max,
    "recurrence": _recurrence,
    "split_recurrence": _recurrence,
}


def form(op: _ops.ScanOp, *inputs: Any, out_type: tf.DType, **flags: bool) -> Any:
    named = op.name_arguments(inputs)
    arrays = [named[name] for name in op.names("element")]
    order = Order(named["axes"], starts=named["starts"], **flags)
    order = dataclasses.replace(order, axes=_arguments.axes(order.axes, arrays[0]))
    work = slices.work_dtype(arrays[0].dtype, out_type)
    if out_type.is_integer:
        work = tf.int64
    elif out_type.is_complex:
        work = tf.complex64 if work == tf.float32 else tf.complex128
    y = _FORMS[op.key](
        order,
        *(wide.cast(x, work) for x in arrays),
        named["mask"],
    )
    y = wide.cast(y, out_type)
    return y if len(op.results) == 1 else (y, tf.zeros_like(y))
