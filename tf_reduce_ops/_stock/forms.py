"""Registers each op's stock form, with the arguments of the op's generated function."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes
from tf_reduce_ops._families import distances
from tf_reduce_ops._families.norms import vector_norm
from tf_reduce_ops._formulas import fused, gradients, padding, wide
from tf_reduce_ops._formulas.bags.derivatives import plain_bags, plain_row_dots
from tf_reduce_ops._formulas.folding import Folding
from tf_reduce_ops._formulas.fused import Call
from tf_reduce_ops._formulas.segment_gradients import program_of_slopes
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._inputs.indexed_slices import plain_merged_norm
from tf_reduce_ops._stock import integers, maps, reductions, scans
from tf_reduce_ops._stock.segments import StockSegments
from tf_reduce_ops._stock.slices import Scale, StockSlices, work_dtype

_STOCK_EMPTY: dict[str, Callable[[tf.DType], Any]] = {
    "stock_empty_is_zero": lambda dtype: 0,
    "stock_empty_is_lowest": lambda dtype: dtype.min,
    "stock_empty_is_highest": lambda dtype: dtype.max,
}


def _folded(
    x: tf.Tensor, axes: Any, masks: Sequence[tf.Tensor]
) -> tuple[Folding, StockSlices]:
    f = Folding(x, _arguments.axes(axes, x))
    return f, StockSlices(
        f.elements(x), f.axes, f.elements(masks[0]) if masks else None
    )


def _reduce(
    key: str,
    x: tf.Tensor,
    axes: Any,
    *rest: Any,
    out_type: tf.DType,
    keep_dims: bool,
    accuracy_bits: int,
) -> Any:
    *parameter, masks = rest
    f, s = _folded(x, axes, masks)
    results = _results(key, s, out_type, parameter)
    return tf.nest.map_structure(
        lambda y: _rounded(f.restore_result(y, keep_dims), out_type), results
    )


def _results(
    key: str, s: StockSlices, dtype: tf.DType, parameter: Sequence[Any]
) -> Any:
    if "finds_position" in _ops.REDUCTIONS[key].traits:
        return reductions.first_extreme(key == "argmax", s)
    if dtype.is_integer:
        return integers.FORMS[key](s, dtype)
    return reductions.FORMS[key](s, work_dtype(s.x.dtype, dtype), *parameter)


def _rounded(y: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(y, dtype) if dtype.is_integer else wide.cast(y, dtype)


def _segment_reduce(
    x: tf.Tensor,
    groups: tf.Tensor,
    count: Any,
    parameter: Any,
    dense_shape: Any,
    kind: str,
    grouping: str,
    out_type: tf.DType,
    axes: tuple[int, ...],
    stock_empty: bool = False,
    **_: Any,
) -> list[tf.Tensor]:
    segments = Segments(grouping, groups, _shapes.known(count), dense_shape, axes)
    s = StockSegments.of(segments, x)
    op = _ops.REDUCTIONS[kind]
    given = [tf.convert_to_tensor(parameter, tf.float64)] * op.count("parameter")
    results = tf.nest.flatten(_results(kind, s, out_type, given))
    if stock_empty and not out_type.is_integer:
        for trait in op.traits & _STOCK_EMPTY.keys():
            empty = float(_STOCK_EMPTY[trait](out_type))
            results = [wide.where(s.count(tf.int32) > 0, results[0], empty)]
    return [_rounded(s.of_segments(y), out_type) for y in results]


def _segment_map(
    x: tf.Tensor,
    groups: tf.Tensor,
    count: Any,
    parameter: Any,
    dense_shape: Any,
    upstream: Sequence[tf.Tensor],
    given: Sequence[tf.Tensor],
    kind: str,
    grouping: str,
    axes: tuple[int, ...] = (),
    **_: Any,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    segments = Segments(grouping, groups, _shapes.known(count), dense_shape, axes)
    if kind in maps.FORMS:  # Any limit is a scalar, or has a row for each segment.
        is_shared = all(value.shape.rank == 0 for value in given)
        segments = segments.used(x) if is_shared else segments
        s = StockSegments.of(segments, tf.cast(x, work_dtype(x.dtype)))
        y = maps.FORMS[kind](s, *map(s.spread, given))
        return tf.cast(s.of_elements(y), x.dtype), []
    parameter = tf.convert_to_tensor(parameter, tf.float64)
    call = Call(_ops.MAPS[kind], [x, *upstream], segments, parameter, given)
    y, *others = (
        fused.backward_through(Call.run, call) if upstream else call.run_plainly()
    )
    return y, others


def _segment_slopes(
    x: tf.Tensor,
    groups: tf.Tensor,
    count: Any,
    parameter: Any,
    upstream: Sequence[tf.Tensor],
    kind: str,
    grouping: str,
) -> tf.Tensor:
    """The form of `TroSegmentSlopes`. See `program_of_slopes` for what that runs."""
    if op := program_of_slopes(kind, bool(upstream)):
        inputs = x, groups, count, parameter, (), (), upstream
        return _segment_map(*inputs, op.key, grouping)[0]
    segments = Segments(grouping, groups, _shapes.known(count))
    s = gradients.ForwardPass(x, segments, None, _ops.REDUCTIONS[kind])
    return gradients.DERIVATIVES[s.op].by_rule(s, upstream)


def _check(condition: tf.Tensor, x: tf.Tensor, message: str) -> tf.Tensor:
    """Returns `x` after an assertion.

    XLA drops assertions, so there a failed check turns a float or complex `x` to NaN.
    """
    if not _compat.tracing_for_xla():
        with tf.control_dependencies([tf.Assert(condition, [message])]):
            return tf.identity(x)
    if not (x.dtype.is_floating or x.dtype.is_complex):
        return x
    return x * wide.where(condition, wide.like(1, x), math.nan)


def _remainder(zero: tf.Tensor, order: int, message: str) -> tf.Tensor:
    """Returns a difference of two powers, whose derivatives below `order` are zero.

    The derivative of that order is inf - inf, or NaN, since stock ops cannot raise an
    error for one derivative alone.
    """
    return tf.pow(zero, order - 0.75) - tf.pow(zero, order - 0.25)


def _folded_pair(
    a: tf.Tensor, b: tf.Tensor, axes: Any, masks: Sequence[tf.Tensor], dtype: tf.DType
) -> tuple[Folding, StockSlices, StockSlices]:
    """Like `_folded`, for two inputs that broadcast against each other."""
    a, b = (tf.cast(x, work_dtype(dtype)) for x in (a, b))
    if not (a.shape.is_fully_defined() and a.shape == b.shape):
        a, b = a + tf.zeros_like(b), b + tf.zeros_like(a)
    return *_folded(a, axes, masks), _folded(b, axes, masks)[1]


def _weighted_moments(
    *inputs: Any, out_type: tf.DType, keep_dims: bool, accuracy_bits: int
) -> list[tf.Tensor]:
    x, weights, axes, masks = inputs
    f, s, other = _folded_pair(x, weights, axes, masks, out_type)
    return [
        wide.cast(f.restore_result(y, keep_dims), out_type)
        for y in reductions.weighted_moments(s, other.x)
    ]


def _cosine(
    a: tf.Tensor,
    b: tf.Tensor,
    axes: Any,
    masks: Sequence[tf.Tensor],
    out_type: tf.DType,
    keep_dims: bool,
    accuracy_bits: int,
) -> tf.Tensor:
    """Returns sum((a / |a|) (b / |b|)), clamped to [-1, 1] against rounding."""
    f, s, other = _folded_pair(a, b, axes, masks, out_type)
    u, v = (maps.l2_normalize(each, wide.like(0, s.x)) for each in (s, other))
    cosine = s.sum(u * v)
    cosine = tf.where(tf.abs(cosine) > 1, tf.sign(cosine), cosine)
    return wide.cast(f.restore_result(cosine, keep_dims), out_type)


def _call_of(op: _ops.MapOp, arguments: Sequence[Any], **attributes: Any) -> Call:
    return Call.of(op, op.name_arguments(arguments) | attributes)


def _map(op: _ops.MapOp, *inputs: Any) -> tf.Tensor:
    """Runs a map's form from maps.py, and applies any scale and offset."""
    call = _call_of(op, inputs)
    dtype = work_dtype(call.x.dtype)
    masks = [] if call.mask is None else [call.mask]
    f, s = _folded(tf.cast(call.x, dtype), call.axes, masks)
    given = (
        [call.parameter] if op.count("parameter") else map(f.per_slice, call.per_slice)
    )
    y = maps.FORMS[op.key](s, *given)
    for weights, apply in zip(call.positions, (tf.multiply, tf.add), strict=False):
        if weights is not None:
            y = apply(y, f.per_position(tf.cast(weights, dtype)))
    return tf.cast(f.restore(y), call.x.dtype)


def _by_formula(op: _ops.MapOp, *inputs: Any, **attributes: Any) -> list[tf.Tensor]:
    """Runs the plain formula of a map that has no form in maps.py."""
    return _call_of(op, inputs, **attributes).run_plainly()


def _backward(op: _ops.MapOp, *inputs: Any) -> list[tf.Tensor]:
    """The form of a backward op: differentiates the form of its forward op.

    Reductions of two inputs, or of float64 input, use the plain formula instead.
    """
    call, key = _call_of(op, inputs), op.key.partition("_grad")[0]
    axes = _arguments.axes(call.axes, call.x)
    if key in _ops.MAPS:
        return fused.backward_through(Call.run, dataclasses.replace(call, axes=axes))
    if op.count("element") > 1 or call.x.dtype == tf.float64:
        return call.run_plainly()
    forward = _ops.REDUCTIONS[key]
    dtype = work_dtype(call.x.dtype)
    options = {"mask": call.mask, "dtype": dtype, "parameter": call.parameter}
    shape = _shapes.kept_shape(call.x, axes)
    upstream = call.per_slice[-len(forward.results) :]
    return fused.pull_back(
        lambda xs: tf.nest.flatten(forward(xs[0], axes, True, **options)),
        [call.x],
        [_shapes.broadcast(tf.cast(g, dtype), shape) for g in upstream],
    )


def _scaled_global_norm(tensors: Sequence[tf.Tensor]) -> tuple[tf.Tensor, Scale]:
    """Returns the global norm times `scale.factor`, and that scale."""
    dtype = work_dtype(*(x.dtype for x in tensors))
    tensors = [tf.cast(x, dtype) for x in tensors]
    scale = Scale.for_squares(tf.reduce_max([tf.reduce_max(abs(x)) for x in tensors]))
    squares = [tf.reduce_sum(tf.square(x * scale.factor)) for x in tensors]
    return wide.root(tf.add_n(squares)), scale


def _global_norm(tensors: Sequence[tf.Tensor], out_type: tf.DType) -> tf.Tensor:
    norm, scale = _scaled_global_norm(tensors)
    return tf.cast(norm * scale.inverse, out_type)


def _clip_by_global_norm(
    measured: Sequence[tf.Tensor],
    tensors: Sequence[tf.Tensor],
    limit: tf.Tensor,
    out_type: tf.DType,
    unmeasured: int,
    spoils: bool = True,
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Returns each tensor times min(1, limit / norm), and the global norm.

    With `spoils`, an infinite norm makes every element NaN.
    """
    norm, scale = _scaled_global_norm(
        [*measured, *tensors[: len(tensors) - unmeasured]]
    )
    # norm - norm is NaN for an infinite norm, and otherwise 0. This avoids a NaN
    # constant, which LiteRT's quantiser would see.
    finite = norm + tf.stop_gradient(norm - norm) if spoils else norm
    clipped = [
        wide.cast(maps.clip(tf.cast(x, norm.dtype), finite, scale, limit), x.dtype)
        for x in tensors
    ]
    return clipped, tf.cast(norm * scale.inverse, out_type)


def _distances(a: tf.Tensor, b: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    rows, columns = (tf.cast(x, work_dtype(x.dtype)) for x in (a, b))
    differences = tf.expand_dims(rows, -2) - tf.expand_dims(columns, -3)
    return vector_norm(differences, order, -1, dtype=a.dtype)


def _first_occurrence(keys: tf.Tensor) -> tf.Tensor:
    """Returns, for each row of `keys`, the position of the first equal row.

    A stable sort by each column brings equal rows together, and each run takes its
    smallest position. No shape depends on the values, so XLA can compile it.
    """
    positions = tf.range(tf.shape(keys)[0])
    order = positions
    for column in tf.unstack(keys, axis=1):
        order = tf.gather(order, tf.argsort(tf.gather(column, order), stable=True))
    rows = tf.gather(keys, order)
    before = tf.gather(rows, tf.maximum(positions - 1, 0))
    runs = padding.cumsum(tf.cast(tf.reduce_any(rows != before, 1), tf.int32))
    firsts = tf.math.unsorted_segment_min(order, runs, tf.size(order))
    return tf.gather(tf.gather(firsts, runs), tf.argsort(order))


def register() -> None:
    """Fills `_ops.STOCK_FORMS`, and fails the import if an op has no stock form."""
    forms: dict[str, Callable[..., Any]] = {
        "TroCosine": _cosine,
        "TroWeightedMoments": _weighted_moments,
        "TroGlobalNorm": _global_norm,
        "TroClipByGlobalNorm": _clip_by_global_norm,
        "TroClipTogether": functools.partial(_clip_by_global_norm, spoils=False),
        "TroMergedNorm": plain_merged_norm,
        "TroDistances": _distances,
        "TroDistancesGrad": distances.plain_distances_gradient,
        "TroSegmentReduce": _segment_reduce,
        "TroSegmentMap": _segment_map,
        "TroSegmentSlopes": _segment_slopes,
        "TroBags": plain_bags,
        "TroVariableBags": plain_bags,
        "TroRowDots": plain_row_dots,
        "TroCheck": _check,
        "TroRemainder": _remainder,
        "TroFirstOccurrence": _first_occurrence,
    }
    for key, op in _ops.REDUCTIONS.items():
        has_integers = key in integers.FORMS or "integer_to_integer" not in op.traits
        if (key in reductions.FORMS and has_integers) or "finds_position" in op.traits:
            forms[op.type] = functools.partial(_reduce, key)
    for scan in _ops.SCANS.values():
        forms[scan.type] = functools.partial(scans.form, scan)
    for key, map_op in _ops.MAPS.items():
        has_forward_input = "_grad" in key and "shares" not in map_op.names("element")
        other = _backward if has_forward_input else _by_formula
        forms[map_op.type] = functools.partial(
            _map if key in maps.FORMS else other, map_op
        )
    if missing := [name for name in _ops.ROWS if name not in forms]:
        raise NotImplementedError(f"These ops have no stock form: {missing}")
    _ops.STOCK_FORMS.update(forms)
