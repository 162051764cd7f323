"""Rules for `tf.vectorized_map`, which `tape.jacobian` also uses."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat, _ops, _shapes
from tf_reduce_ops._families import checks, global_norms, segment_gradients
from tf_reduce_ops._families.fused import Call
from tf_reduce_ops._inputs.segments import Segments
from tf_reduce_ops._stock import marks


def _shifted_axes(axes: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The axes, counted so that none can land on the new batch axis of `x`."""
    static = tf.get_static_value(axes)
    if static is not None and x.shape.rank is not None:
        # The unbatched op has checked these. Constants keep the result's shape known.
        return tf.constant(static + (static >= 0), axes.dtype)
    rank = tf.cast(tf.rank(x) - 1, axes.dtype)
    return axes + tf.cast(axes >= 0, axes.dtype) - tf.cast(axes < -rank, axes.dtype)


def _with_rank_of(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`y`, with axes of size 1 after its batch axis until its rank is at least x's."""
    if y.shape.rank is not None and x.shape.rank is not None:
        return functools.reduce(tf.expand_dims, [1] * (x.shape.rank - y.shape.rank), y)
    shape = tf.shape(y)
    ones = tf.ones([tf.maximum(tf.rank(x) - tf.rank(y), 0)], shape.dtype)
    return tf.reshape(y, tf.concat([shape[:1], ones, shape[1:]], 0))


def _stacked_elements(batch: _compat.PforInput, count: int) -> list[tf.Tensor]:
    """One that the examples share is not tiled, unless all are."""
    if not any(x.is_stacked for x in batch.inputs[:count]):
        batch.stack_inputs([0])
    arrays = [x.t if x.is_stacked else x.t[None] for x in batch.inputs[:count]]
    # Arrays broadcast from the right, so each one's batch axis must be moved left.
    for i, j in itertools.permutations(range(count), 2):
        arrays[i] = _with_rank_of(arrays[i], arrays[j])
    return arrays


def _batch(op: _ops.Op, batch: _compat.PforInput) -> Any:
    arrays = _stacked_elements(batch, op.inputs)
    x = arrays[0]
    mask = None
    if batch.num_inputs > op.inputs + 1 + op.has_parameter:
        mask, is_stacked, _ = batch.input(batch.num_inputs - 1)
        mask = _with_rank_of(mask, x) if is_stacked else mask
    result = op(
        x if op.inputs == 1 else arrays,
        _shifted_axes(batch.unstacked_input(op.inputs), x),
        batch.get_attr("keep_dims"),
        mask=mask,
        dtype=batch.get_attr("out_type"),
        parameter=batch.unstacked_input(op.inputs + 1) if op.has_parameter else None,
        accuracy_bits=batch.get_attr("accuracy_bits"),
    )
    return [_compat.stacked(y, True) for y in tf.nest.flatten(result)]


def _batch_plainly(
    batch: _compat.PforInput, fn: Callable[[list[tf.Tensor]], list[tf.Tensor]]
) -> Any:
    """Batches `fn`, which gives the node's outputs from its inputs by other ops."""

    def each(example: list[tf.Tensor]) -> list[tf.Tensor]:
        rest = iter(example)
        return fn([next(rest) if x.is_stacked else x.t for x in batch.inputs])

    stacked = [x.t for x in batch.inputs if x.is_stacked]
    return [_compat.stacked(y, True) for y in tf.vectorized_map(each, stacked, False)]


def _batch_map(op: _ops.MapOp, batch: _compat.PforInput) -> Any:
    given = Call.of(op, batch.op, batch.inputs)
    positions = [x for x in given.positions if x is not None]
    # The kernels know one scale, and sum its gradient over the whole batch.
    if any(x.is_stacked or len(given.elements) > 1 for x in positions):
        return _batch_plainly(batch, lambda xs: Call.of(op, batch.op, xs).run_plainly())
    batch.stack_inputs(range(op.elements))
    elements = _stacked_elements(batch, op.elements)
    x = elements[0]

    def aligned(value: Any) -> tf.Tensor:
        return _with_rank_of(value.t, x) if value.is_stacked else value.t

    call = dataclasses.replace(
        given,
        elements=elements,
        axes=_shifted_axes(batch.unstacked_input(op.elements), x),
        parameter=batch.unstacked_input(op.elements + 1) if op.has_parameter else None,
        given=list(map(aligned, given.given)),
        positions=[None if value is None else value.t for value in given.positions],
        mask=None if given.mask is None else aligned(given.mask),
    )
    return [_compat.stacked(y, True) for y in call.run()]


def _batch_list(batch: _compat.PforInput) -> Any:
    return _batch_plainly(
        batch, lambda xs: global_norms.run_plainly(batch.op, xs, lambda x: x)
    )


def _batch_distances(batch: _compat.PforInput) -> Any:
    """A set that the examples share is not tiled, unless each has its gradient."""
    backward = batch.num_inputs == 4
    if backward:
        batch.stack_inputs([batch.get_attr("side"), 3])
    a, b = _stacked_elements(batch, 2)
    if not backward:
        return _compat.stacked(_ops.distances(a, b, batch.unstacked_input(2)), True)
    side = batch.get_attr("side")
    y = _ops.distances_grad(
        a, b, batch.unstacked_input(2), batch.stacked_input(3), side
    )
    return _compat.stacked(_shapes.reshape_like(y, batch.stacked_input(side)), True)


def _segments_of_batch(batch: _compat.PforInput) -> tuple[Segments, _shapes.Size]:
    """The examples' segments, one after another, and how many each has."""
    segments = Segments.of(batch.op)
    groups = batch.stacked_input(1)
    examples, rows, _ = _shapes.sizes(batch.stacked_input(0))
    each = tf.cast(tf.range(examples), tf.int64)[:, None]
    count = _shapes.known(batch.unstacked_input(2))
    if segments.grouping == "splits":
        count = _shapes.sizes(groups)[1] - 1
        matrix = tf.zeros([rows, 0])
        groups = tf.vectorized_map(
            lambda s: Segments("splits", s).ids(matrix), groups, False
        )
    total = _shapes.product([count, examples])
    if segments.grouping == "indices":
        rank = _shapes.sizes(groups)[2]
        owners = tf.broadcast_to(each[..., None], [examples, rows, 1])
        indices = tf.reshape(
            tf.concat([owners, groups], 2), [examples * rows, rank + 1]
        )
        shape = tf.concat([[_shapes.long(examples)], batch.unstacked_input(4)], 0)
        axes = tuple(a + 1 for a in segments.axes)
        return Segments("indices", indices, total, shape, axes), count
    ids, own, end = (_shapes.long(x) for x in (groups, count, total))
    # An id that is too large must not land in the next example.
    ids = tf.where(ids < 0, ids, tf.where(ids < own, ids + each * own, end))
    return Segments("ids", tf.reshape(ids, [-1]), total), count


def _batch_segments(batch: _compat.PforInput) -> Any:
    """The examples' rows go one after another."""
    first = 4 if batch.op_type == "TroSegmentSlopes" else 5
    places = [0, *range(first, batch.num_inputs)]
    shared = [i for i in places if batch.input(i)[0].shape.rank == 0]
    batch.stack_inputs([1, *(i for i in places if i not in shared)])
    segments, count = _segments_of_batch(batch)
    examples, rows, width = _shapes.sizes(batch.stacked_input(0))

    def joined(i: int) -> tf.Tensor:
        x = batch.input(i)[0]
        if x.shape.rank == 1:  # Each example has a scalar.
            x = _shapes.broadcast(x[:, None, None], [examples, count, width])
        if x.shape.rank == 0:
            return x
        return _shapes.reshape(x, [examples * _shapes.sizes(x)[1], width])

    x, *others = map(joined, places)
    kind, parameter = segment_gradients.kind_of(batch), batch.unstacked_input(3)
    lengths = [rows, count]
    if batch.op_type == "TroSegmentReduce":
        names = "accuracy_bits", "stock_empty"
        dtype, options = batch.get_attr("out_type"), map(batch.get_attr, names)
        results = segments.reduce(_ops.TABLE[kind], x, dtype, parameter, *options)
        lengths = [count, count]
    elif op := (
        _ops.MAPS[kind]
        if batch.op_type == "TroSegmentMap"
        else segment_gradients.program_of_slopes(kind, bool(others))
    ):
        elements = [x, *others[: op.elements - 1]]
        results = segments.map(op, elements, parameter, others[op.elements - 1 :])
    else:
        results = segments.spread(_ops.TABLE[kind], x, others[0])
    return [
        _compat.stacked(_shapes.reshape(y, [examples, length, width]), True)
        for y, length in zip(tf.nest.flatten(results), lengths, strict=False)
    ]


def _batch_check(batch: _compat.PforInput) -> Any:
    batch.stack_inputs([1])
    y = _ops.check(
        tf.reduce_all(batch.input(0)[0]),
        batch.stacked_input(1),
        message=checks.message_of(batch),
    )
    return _compat.stacked(y, True)


def _batch_remainder(batch: _compat.PforInput) -> Any:
    options = {"order": batch.get_attr("order"), "message": checks.message_of(batch)}
    return _compat.stacked(_ops.remainder(batch.stacked_input(0), **options), True)


def _batch_stock_norm(batch: _compat.PforInput) -> Any:
    result = tf.raw_ops.EuclideanNorm(
        input=batch.stacked_input(0),
        axis=_shifted_axes(batch.unstacked_input(1), batch.stacked_input(0)),
        keep_dims=batch.get_attr("keep_dims"),
    )
    return _compat.stacked(result, True)


def _batch_svd(batch: _compat.PforInput) -> Any:
    attrs = {k: v for k, v in batch.op.node_def.attr.items() if not k.startswith("_")}
    dtypes = [y.dtype for y in batch.op.outputs]
    node = _compat.create_op(
        batch.op_type, [batch.stacked_input(0)], dtypes, attrs=attrs
    )
    values, *vectors = node.outputs
    has_vectors = "compute_uv" not in attrs or attrs["compute_uv"].b
    stacked = [_compat.stacked(y, has_vectors) for y in vectors]
    return [_compat.stacked(values, True), *stacked]


def _batch_first_occurrence(batch: _compat.PforInput) -> Any:
    """One search over all rows, with each one's example as one more key."""
    keys = batch.stacked_input(0)
    examples, rows, columns = _shapes.sizes(tf.ensure_shape(keys, [None] * 3))
    starts = tf.range(examples)[:, None] * rows
    owners = tf.broadcast_to(tf.cast(starts, tf.int64)[..., None], [examples, rows, 1])
    keys = tf.reshape(tf.concat([owners, keys], 2), [examples * rows, columns + 1])
    positions = tf.reshape(_ops.first_occurrence(keys), [examples, rows])
    return _compat.stacked(positions - starts, True)


def _register(op_type: str, rule: Callable[[_compat.PforInput], Any]) -> None:
    """For one of our ops, whose batched form is marked if the node is."""

    def inherit(batch: _compat.PforInput) -> Any:
        return marks.inherited(lambda _: rule(batch))(batch.op)

    _compat.register_batching_rule(op_type, inherit)


for _op in _ops.TABLE.values():
    _register(_op.type, functools.partial(_batch, _op))
for _map in _ops.MAPS.values():
    _register(_map.type, functools.partial(_batch_map, _map))
for _type in _ops.LIST_TYPES:
    _register(_type, _batch_list)
for _type in ("TroDistances", "TroDistancesGrad"):
    _register(_type, _batch_distances)
for _type in ("TroSegmentReduce", "TroSegmentMap", "TroSegmentSlopes"):
    _register(_type, _batch_segments)
_register("TroCheck", _batch_check)
_register("TroRemainder", _batch_remainder)
_register("TroFirstOccurrence", _batch_first_occurrence)
_compat.register_batching_rule("EuclideanNorm", _batch_stock_norm)
for _type in ("Svd", "XlaSvd"):
    _compat.register_batching_rule(_type, _batch_svd)
