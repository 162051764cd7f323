"""Infers why stock was off, from the few numbers that were kept of the worst call."""

from __future__ import annotations

import enum
import math
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _logits
from tf_reduce_ops._audit.comparison import Traits, finfo
from tf_reduce_ops._audit.ledger import Part, Place
from tf_reduce_ops._audit.tallies import Totals

_CLIPPED_LOSS = -math.log(1e-7)


class Cause(enum.Enum):
    """A name, and an explanation. docs/audit.md lists each name."""

    OVERFLOW = "overflow", "a square or a sum on the way passed the dtype's range"
    UNDERFLOW = (
        "underflow",
        "a square or a power on the way was too small for the dtype",
    )
    CANCELLATION = "cancellation", "nearly equal numbers were subtracted"
    STALLED = "stalled sum", "the sum grew until its terms were rounded away"
    REPEATED = (
        "repeated rows",
        "the rows of one index were measured apart, not added up",
    )
    NAN = "NaN", "the formula met 0 / 0, 0 * inf or inf - inf"
    SKIPPED = "NaN", "a NaN was not taken for the extreme, or not the first NaN"
    DRIFTED = "stalled sum", "the rounding of each step built up along the axis"
    CONJUGATE = "wrong gradient", "the gradient's formula lacks a complex conjugate"
    NAN_GRADIENT = "NaN gradient", "the gradient's formula met 0 / 0 or 0 * inf"
    LOST_GRADIENT = "lost gradient", "the gradient came out as zero"
    CLIPPED = (
        "lost gradient",
        "a cast or a mask hid the logits, so the loss clipped a probability at 1e-7",
    )
    ROUNDED = (
        "underflow",
        "a cast hid the logits, so the loss read rounded probabilities",
    )
    LABEL = "rounded label", "the label was cast to a float that cannot hold it"
    LABELS = "wrong gradient", "the formula takes the labels to add up to 1"
    EMPTY = "no elements", "the formula has no case for an empty input"


def oddity_of(arguments: Any, traits: Traits) -> str | None:
    """The name of a cause that the arguments' form makes likely."""
    leaves = tf.nest.flatten(arguments)
    if any(isinstance(x, tf.IndexedSlices) for x in leaves):
        return Cause.REPEATED.name
    if not traits.is_loss:
        return None
    if any(map(_logits.are_hidden, leaves)):
        return Cause.CLIPPED.name
    labels = leaves[0]
    if _logits.source_of(labels) is not labels and labels.dtype.size == 2:
        return Cause.LABEL.name
    return None


def cause_of(place: Place, part: Part, totals: Totals) -> Cause:
    traits, worst = Traits.of(place.function), totals.worst
    count = math.prod(totals.shape)
    if count == 0:
        return Cause.EMPTY
    if traits.is_position:
        return Cause.SKIPPED
    if traits.is_scan:
        return _of_scan(place, part, worst, count)
    if place.oddity == Cause.CLIPPED.name and math.isfinite(worst.stock):
        is_clipped = part == "gradient" or worst.stock > 0.99 * _CLIPPED_LOSS
        return Cause.CLIPPED if is_clipped else Cause.ROUNDED
    if cause := _of_range(place, totals, traits):
        return cause
    if not math.isfinite(worst.stock):
        if math.isnan(worst.stock):
            return Cause.NAN_GRADIENT if part == "gradient" else Cause.NAN
        # No square overflowed, so a function that rescales divided by a lost one.
        rescales = not (traits.cancels or traits.is_norm)
        return Cause.UNDERFLOW if rescales and part == "value" else Cause.OVERFLOW
    if place.oddity:
        return Cause[place.oddity]
    if traits.is_loss and part == "gradient":
        return Cause.LABELS
    if traits.is_norm and worst.stock == 0:
        return Cause.UNDERFLOW
    # The gradient of x / |x| has a factor of |x|^-3.
    most = float(finfo(place.least_precise).max)
    if part == "gradient" and not traits.cancels and worst.norm > most ** (1 / 3):
        return Cause.UNDERFLOW
    if part == "gradient" and worst.stock == 0:
        return Cause.LOST_GRADIENT
    # Subtracting the mean costs up to (mean / std)^2 roundings, and a sum of n terms n.
    rounding = float(finfo(place.least_precise).eps)
    error = min(worst.error, 1)
    if (
        traits.cancels
        and worst.std
        and (worst.mean / worst.std) ** 2 * rounding > error
    ):
        return Cause.CANCELLATION
    # Too few terms to stall so far: the squares of a small slice were lost.
    squares = not (traits.cancels or traits.takes_logits)
    if squares and part == "value" and count * rounding < error:
        return Cause.UNDERFLOW
    if not traits.cancels or (count >= 64 and count * rounding > error):
        return Cause.STALLED
    return Cause.CANCELLATION


def _of_scan(place: Place, part: Part, worst: Any, count: int) -> Cause:
    """A scan squares nothing, so stock's result tells more than the input's size."""
    stock = worst.stock
    if math.isnan(stock) and part == "gradient":
        return Cause.NAN_GRADIENT
    if not math.isfinite(stock):
        return Cause.OVERFLOW
    if stock == 0:
        return Cause.LOST_GRADIENT if part == "gradient" else Cause.UNDERFLOW
    if count * float(finfo(place.least_precise).eps) > min(worst.error, 1):
        return Cause.DRIFTED
    # Too few steps to drift so far.
    is_conjugate = place.dtype.is_complex and part == "gradient"
    return Cause.CONJUGATE if is_conjugate else Cause.CANCELLATION


def _of_range(place: Place, totals: Totals, traits: Traits) -> Cause | None:
    """Whether the squares of the input leave the dtype's range."""
    worst, info = totals.worst, finfo(place.least_precise)
    if traits.takes_logits:
        return None
    # Keras clips a variance of 16 bits to float16's range.
    is_clipped = abs(worst.stock) in (65504, 65536) and abs(worst.ours) > 65536
    is_extreme = worst.stock == 0 or not math.isfinite(worst.stock)
    size = worst.norm if is_extreme else worst.std
    if is_clipped or size > math.sqrt(float(info.max)):
        return Cause.OVERFLOW
    typical = worst.norm / math.sqrt(math.prod(totals.shape))
    if 0 < typical < math.sqrt(float(info.smallest_normal)):
        return Cause.UNDERFLOW
    return None
