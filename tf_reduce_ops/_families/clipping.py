"""Normalising and clipping, by norms that are never rounded to the input's dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._arguments import Axes, AxisLike, TensorLike
from tf_reduce_ops._formulas import parts, scaling, wide
from tf_reduce_ops._formulas.folding import Folding
from tf_reduce_ops._formulas.fused import Call, formula_of, pull_back
from tf_reduce_ops._formulas.members import Members
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._formulas.wide import Normed, like
from tf_reduce_ops._inputs import indexed_slices, ragged
from tf_reduce_ops._inputs.indexed_slices import (
    Entry,
    values_of,
    with_values,
)
from tf_reduce_ops._inputs.sparse import entries as _sparse
from tf_reduce_ops._inputs.sparse import zeros
from tf_reduce_ops._sparsify import arithmetic
from tf_reduce_ops._sparsify.clipping import with_clipped

_L2_NORMALIZE, _CLIP_BY_NORM = _ops.MAPS["l2_normalize"], _ops.MAPS["clip_by_norm"]
_RESCALE = _ops.MAPS["rescale"]


def l2_normalize(
    x: TensorLike,
    axis: AxisLike = None,
    epsilon: TensorLike | None = None,
    name: str | None = None,
    dim: AxisLike = None,
) -> tf.Tensor | tf.SparseTensor:
    """`x` over its Euclidean norm along `axis`, even if that overflows the dtype.

    Args:
      x: A float or complex tensor, dense, ragged or sparse.
      axis: The axes of the norm, negative ones counting from the end. None means all.
      epsilon: If given, the divisor is at least its root, as in `tf.math.l2_normalize`.
        If it is negative or NaN, a constant raises an error and a tensor makes every
        element NaN.
      name: A name for the op.
      dim: TensorFlow's old name for `axis`.

    Returns:
      A tensor like `x`. A slice of zeros stays zero. Without `epsilon`, its gradient
      is zero too.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or `epsilon` is a negative or
        NaN constant.

    >>> x = tf.constant([[300, 400], [0, 0]], tf.float16)
    >>> print(tro.l2_normalize(x, 1).numpy())
    [[0.6 0.8]
     [0.  0. ]]
    """
    if dim is not None:
        if axis is not None:
            raise ValueError("`axis` and `dim` are both given; `dim` is its old name")
        axis = dim
    least = bound(0.0 if epsilon is None else epsilon, "epsilon")
    if _sparse.is_sparse(x):
        with tf.name_scope(name or "l2_normalize"):
            return _of_entries(_L2_NORMALIZE, x, "x", axis, least)
    if isinstance(x, tf.RaggedTensor):
        with tf.name_scope(name or "l2_normalize"):
            return _l2_normalize_ragged(x, axis, least)
    x = _arguments.inexact_tensor(x, "x")
    _arguments.check_broadcasts(least, x, "epsilon")
    return _run(_L2_NORMALIZE, x, _arguments.axes(axis, x), least, name)


def _l2_normalize_ragged(
    x: tf.RaggedTensor, axis: AxisLike, epsilon: tf.Tensor
) -> tf.RaggedTensor:
    _arguments.inexact_tensor(x.flat_values, "x")
    if epsilon.shape.rank != 0:
        raise ValueError(
            f"`epsilon` has shape {epsilon.shape}; for ragged `x` it must be a scalar"
        )
    return ragged.normalize(
        x, axis, None, lambda v, axes, _: _run(_L2_NORMALIZE, v, axes, epsilon, None)
    )


def _of_entries(
    op: _ops.MapOp, given: Any, argument: str, axis: AxisLike, limit: tf.Tensor
) -> Any:
    """Normalises or clips a sparse tensor, keeping its indices.

    Implicit zeros add nothing to a norm, so each slice is a segment of stored totals.
    """
    x = _sparse.Entries.of(given, argument)
    dtype = x.dtype
    _arguments.check_inexact(dtype, argument)
    axes = _arguments.constant_axes(axis, x.ndim)
    x, limits = arithmetic.at_entries(limit, x.widened(), op.key)
    # Segments are numbered by their first entry, so an empty slice costs nothing.
    kept = tf.constant([a for a in range(x.ndim) if a not in axes], tf.int32)
    segments = Segments.by_key(tf.gather(x.indices, kept, axis=1))
    totals = x.values[:, None]

    def run(values: tf.Tensor) -> tf.Tensor:
        if limit.shape.rank == 0:
            return _run(op, values, segments, limit, None)
        members = Members.of(segments, values)
        return _limit_norm(Call(op, [values], members, None, [limits[:, None]]))

    # A stored zero must act as an implicit one: its upstream gradient, even if
    # infinite, must not reach the other entries through the norm. So its result is 0 *
    # factor, where the slice's factor is found as the op's derivative at that zero.
    stored = wide.is_nonzero(totals)
    ones = wide.cast(tf.cast(~stored, tf.float64), totals.dtype)
    (factors,) = pull_back(lambda xs: [run(xs[0])], [totals], [ones])
    y = tf.where(stored, run(totals), zeros.times(wide.where(~stored, totals), factors))
    return with_clipped(given, x, wide.cast(tf.squeeze(y, 1), dtype))


def clip_by_norm(
    t: TensorLike,
    clip_norm: TensorLike,
    axes: AxisLike = None,
    name: str | None = None,
) -> Entry:
    """`t`, scaled down where its Euclidean norm along `axes` exceeds `clip_norm`.

    Args:
      t: A float or complex tensor. An `IndexedSlices` or a sparse tensor is clipped as
        the dense tensor that it means.
      clip_norm: A scalar, or a tensor that broadcasts against the norms of the dense
        tensor. If it is negative or NaN, a constant raises an error and a tensor makes
        every element NaN.
      axes: The axes of the norm, negative ones counting from the end. None means all.
      name: A name for the op.

    Returns:
      A value like `t`. Slices within the limit are unchanged.

    Raises:
      TypeError: If an argument has a type or dtype that is not allowed.
      ValueError: If an axis is out of range or repeated, or `clip_norm` does not
        broadcast or is a negative or NaN constant.

    >>> print(tro.clip_by_norm([3e19, 4e19], 1.0).numpy())
    [0.6 0.8]
    """
    limit = bound(clip_norm, "clip_norm")
    if _sparse.is_sparse(t):
        with tf.name_scope(name or "clip_by_norm"):
            return _of_entries(_CLIP_BY_NORM, t, "t", axes, limit)
    t = indexed_slices.checked(t, "t")
    x = _arguments.inexact_tensor(values_of(t), "t")
    reduced = _arguments.axes(axes, x, "axes")
    if not isinstance(t, tf.IndexedSlices):
        _arguments.check_broadcasts(limit, x, "clip_norm")
        return _run(_CLIP_BY_NORM, x, reduced, limit, name)
    with tf.name_scope(name or "clip_by_norm"):
        limit = indexed_slices.at_rows(limit, t, "clip_norm")
        return clip_rows(t, limit, None if axes is None else reduced)


def clip_rows(
    t: tf.IndexedSlices, limit: tf.Tensor, axes: Axes | None
) -> tf.IndexedSlices:
    """Clips `IndexedSlices` by the norm that it has once repeated rows are summed.

    `limit` broadcasts against the stored rows.
    """
    _arguments.check_broadcasts(limit, t.values, "clip_norm")
    x, is_double = t.values, wide.is_double(t.dtype)
    if axes is None and limit.shape.rank == 0 and x.dtype.is_floating:
        measured, limit = t, wide.widen(limit)
        if is_double:  # Only the ratio of the limit to the norm matters.
            shrink = _shrink_for_totals(x)
            measured = with_values(t, scaling.opaque(x * shrink))
            limit = wide.rescale(limit, shrink)
        dtype = tf.float64 if is_double else tf.float32
        (clipped,), _ = _ops.clip_together(
            [indexed_slices.measured(measured)], [x], limit, dtype, 1
        )
        return with_values(t, clipped)
    if not is_double:
        return _clip_rows_plainly(t, limit, axes)
    # The sum of the rows at one index may overflow float64. If so, scale the rows and
    # the limit down together, and the result back up.
    finite = tf.stop_gradient(wide.where(wide.is_finite(x), x))
    totals = indexed_slices.merged_values(with_values(t, finite))
    fits = tf.reduce_all(wide.is_finite(totals))
    shrink = wide.where(fits, _ops.double(1.0), scaling.SHRINK)
    small = with_values(t, wide.rescale(x, shrink))
    clipped = _clip_rows_plainly(small, wide.rescale(wide.widen(limit), shrink), axes)
    return with_values(t, wide.unscale(clipped.values, shrink))


def _shrink_for_totals(rows: tf.Tensor) -> tf.Tensor:
    """A power of two at which no sum of float64 rows overflows; if possible, 1."""
    peak = _ops.ABS_MAX(tf.stop_gradient(rows), _arguments.axes(None, rows))
    count = 4 * tf.cast(tf.shape(rows)[0], tf.float64)
    return tf.where(peak * count < math.inf, _ops.double(1.0), scaling.to_one(count))


def _clip_rows_plainly(
    t: tf.IndexedSlices, limit: tf.Tensor, axes: Axes | None
) -> tf.IndexedSlices:
    x = t.values
    widened = wide.widen(x)
    ids = indexed_slices.first_rows(t)
    merged = Normed.of(
        indexed_slices.merge_rows(widened, ids), _arguments.axes(axes, x)
    )

    def per_row(value: tf.Tensor) -> tf.Tensor:
        """Gives each row the value at its index's first row, or the only value."""
        return tf.gather(value, tf.minimum(ids, tf.shape(value)[0] - 1))

    normed = Normed(
        widened, *map(per_row, (merged.norm, merged.scale, merged.unscaled))
    )
    clip = clipper(normed, nan_if_negative(limit))
    return with_values(t, wide.cast(clip(widened), x.dtype))


def _run(
    op: _ops.MapOp, x: tf.Tensor, axes: Any, limit: tf.Tensor, name: str | None
) -> tf.Tensor:
    """Runs `op` by its kernel where possible, and otherwise by its plain formula.

    The kernels take only real input, with a limit that is constant within each slice.
    """
    if not is_one_per_slice(limit, x, axes):
        with tf.name_scope(name or op.key):
            f = Folding(x, axes)
            limit = _shapes.broadcast_like(limit, x)
            call = Call(op, [f.elements(x)], f.axes, None, [f.elements(limit)])
            return f.restore(_limit_norm(call))
    if x.dtype.is_complex:
        with tf.name_scope(name or op.key):
            if parts.should_split(x, axes):
                both = (*axes, x.shape.rank)
                return parts.join(
                    _run(op, parts.split(x), both, parts.shared(limit), None)
                )
            return Call(op, [x], axes, None, [limit]).run_plainly()[0]
    return op([x], axes, None, [limit], (), None, name)[0]


def is_one_per_slice(limit: tf.Tensor, x: tf.Tensor, axes: Axes | None) -> bool:
    """Whether static shapes show that `limit` is constant within each slice."""
    if limit.shape.rank == 0:
        return True
    if None in (limit.shape.rank, x.shape.rank) or not isinstance(axes, tuple):
        return False
    sizes = [1] * (x.shape.rank - limit.shape.rank) + limit.shape.as_list()
    return all(sizes[a] == 1 for a in axes)


@formula_of(_L2_NORMALIZE, _CLIP_BY_NORM)
def _limit_norm(call: Call) -> tf.Tensor:
    """The plain formula of `l2_normalize` and `clip_by_norm`. With n = norm(x):

      l2_normalize: x / max(n, sqrt(epsilon)), or 0 if both are 0
      clip_by_norm: x * limit / n if n > limit, and otherwise x

    A negative or NaN epsilon or limit gives NaN.
    """
    x = wide.widen(wide.where(call.mask, call.x))
    normed = Normed.of(x, call.axes, double=wide.is_double(call.x.dtype))
    limit = nan_if_negative(call.per_slice[0])
    if call.op is _CLIP_BY_NORM:
        result = clipper(normed, limit)(x)
    else:
        floor = wide.root(limit)
        small = normed.true_norm() < floor
        floored = wide.divide(wide.where(small, x), floor)
        unit = normed.with_norm(like(1, normed.norm))
        result = _nan_unless_valid(tf.where(small, floored, unit), floor)
    return wide.cast(wide.where(call.mask, result), call.x.dtype)


def clipper(normed: Normed, limit: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function that multiplies a tensor by min(1, limit / norm).

    The norm comes from `normed`, whose `values` are not read.
    """
    norm, scale = normed.norm, normed.scale
    # Not `~(norm <= limit)`, which TensorFlow's graph optimiser makes false for NaN.
    over = (normed.true_norm() > limit) | tf.math.is_nan(norm) | tf.math.is_nan(limit)
    # An infinite limit would put NaN in the gradient of the branch that is not taken.
    limit = wide.where(over, limit)
    if scale is None:
        factor = wide.where(over, wide.divide(limit, norm), 1)
        factor = _nan_unless_valid(factor, limit)
        return functools.partial(_rescaled, factor=factor)

    # Autodiff of x * (limit / n) would form sum(upstream * x), which can overflow
    # float64. So use a form with the same value and derivatives. With u = x / n, and n0
    # and limit0 the values of n and limit held constant,
    #   x limit / n = (x - u (n - n0)) limit0 / n0 + u (limit - limit0).
    # Both differences are zero, and their gradients sum upstream * u, where u is a unit
    # vector. `growth` is n - n0, and limit0 / n0 is mantissa * 2^exponent.
    fits = tf.math.is_finite(normed.unscaled)
    growth = wide.carrier(wide.where(fits, normed.unscaled))
    growth += wide.carrier(wide.where(~fits & tf.math.is_finite(norm), norm)) / scale
    exponent = scaling.exponent(limit)
    mantissa = wide.divide(limit * scaling.power_of_two(-exponent), norm)
    exponent += scaling.exponent(scale)

    def clip_part(x: tf.Tensor) -> tf.Tensor:
        unit = wide.divide(wide.rescale(x, scale), norm)
        y = scaling.multiply(x - unit * growth, tf.stop_gradient(mantissa), exponent)
        # As in the kernels, an infinite norm gives its slice a gradient of NaN. The
        # term sqrt(|0|) does that: its value is zero and its derivative is NaN.
        non_finite = over & ~tf.math.is_finite(norm)
        y += wide.where(
            non_finite, tf.sqrt(tf.abs(wide.where(non_finite, wide.carrier(x), 1)))
        )
        return _nan_unless_valid(y + unit * wide.carrier(limit), limit)

    def clip(x: tf.Tensor) -> tf.Tensor:
        clipped = wide.map_parts(clip_part, wide.widen(x))
        return tf.where(over, wide.cast(clipped, x.dtype), x)

    return clip


def _rescaled(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Returns `x` times a float64 factor, which is not rounded to the dtype of `x`."""
    if factor.shape.rank == 0 and wide.is_narrow_float(x.dtype):
        return Call(_RESCALE, [x], _arguments.axes(None, x), None, [factor]).run()[0]
    return _rescale_plainly(Call(_RESCALE, [x], None, None, [factor]))


@formula_of(_RESCALE)
def _rescale_plainly(call: Call) -> tf.Tensor:
    y = wide.scale(wide.widen(wide.where(call.mask, call.x)), call.per_slice[0])
    return wide.cast(wide.where(call.mask, y), call.x.dtype)


def _nan_unless_valid(x: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    """Returns `x`, or NaN where `limit` is NaN.

    It multiplies rather than selects, so that the gradient is NaN too.
    """
    return wide.scale(x, wide.where(~tf.math.is_nan(limit), like(1, limit), math.nan))


def bound(value: TensorLike, argument: str) -> tf.Tensor:
    """Converts a limit on a norm to a float tensor, rejecting an invalid constant.

    The limit is not cast to the input's dtype, which it need not fit.
    """
    is_number = type(value) in (int, float)
    if is_number:
        limit = _ops.double(float(value))
    else:
        limit = _arguments.any_tensor(value, argument, tf.float64)
    if not (limit.dtype.is_floating or limit.dtype.is_integer):
        raise TypeError(f"`{argument}` has dtype {limit.dtype.name}; it must be real")
    is_constant = is_number or not any(map(tf.is_tensor, tf.nest.flatten(value)))
    if is_constant and not (np.asarray(value) >= 0).all():
        raise ValueError(f"`{argument}` is {value}; it must not be negative or NaN")
    return limit if limit.dtype.is_floating else tf.cast(limit, tf.float64)


def nan_if_negative(limit: tf.Tensor) -> tf.Tensor:
    """Returns `limit` in float64, with NaN in place of a negative value.

    A GPU cannot raise an error at run time, so every device gives NaN instead.
    """
    limit = wide.widen(limit)
    return wide.where(limit >= 0, limit, math.nan)
