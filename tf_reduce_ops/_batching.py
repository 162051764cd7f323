"""Rules for `tf.vectorized_map`, which `tape.jacobian` also uses."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat, _ops, _shapes
from tf_reduce_ops._families import global_norms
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
    batch.stack_inputs(range(count))
    arrays = [batch.stacked_input(i) for i in range(count)]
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
    backward = batch.num_inputs == 4
    batch.stack_inputs([0, 1, 3] if backward else [0, 1])
    inputs = [batch.stacked_input(0), batch.stacked_input(1), batch.unstacked_input(2)]
    if not backward:
        return _compat.stacked(_ops.distances(*inputs), True)
    y = _ops.distances_grad(*inputs, batch.stacked_input(3), batch.get_attr("side"))
    return _compat.stacked(y, True)


def _batch_segments(batch: _compat.PforInput) -> Any:
    """The examples' rows go one after another, and so do their segments."""
    segments = Segments.of(batch.op)
    is_sparse = segments.grouping == "indices"
    is_slopes = batch.op_type == "TroSegmentSlopes"
    has_upstream = is_slopes and batch.num_inputs == 5
    batch.stack_inputs([0, 1, 4] if has_upstream else [0, 1])
    x, groups = batch.stacked_input(0), batch.stacked_input(1)
    examples, rows, width = _shapes.sizes(x)
    each = tf.range(tf.cast(examples, tf.int64))[:, None]
    count = batch.unstacked_input(2)
    if segments.grouping == "splits":
        count = tf.shape(groups, tf.int64)[1] - 1
        matrix = tf.zeros([rows, 0])
        groups = tf.vectorized_map(
            lambda s: Segments("splits", s).ids(matrix), groups, False
        )
    total = count * tf.cast(examples, tf.int64)
    if is_sparse:
        rank = _shapes.sizes(groups)[2]
        owners = tf.broadcast_to(each[..., None], [examples, rows, 1])
        indices = tf.reshape(
            tf.concat([owners, groups], 2), [examples * rows, rank + 1]
        )
        shape = tf.concat([[tf.cast(examples, tf.int64)], batch.unstacked_input(4)], 0)
        axes = tuple(a + 1 for a in segments.axes)
        segments = Segments("indices", indices, total, shape, axes)
    else:
        ids = tf.cast(groups, tf.int64)
        # An id that is too large must not land in the next example.
        ids = tf.where(ids < 0, ids, tf.where(ids < count, ids + each * count, total))
        segments = Segments("ids", tf.reshape(ids, [-1]), total)

    op = _ops.TABLE[tf.compat.as_str(batch.get_attr("kind"))]
    x, parameter = (
        _shapes.reshape(x, [examples * rows, width]),
        batch.unstacked_input(3),
    )
    if is_slopes:
        upstream = (
            _shapes.reshape(batch.stacked_input(4), [total, width])
            if has_upstream
            else None
        )
        results = segments.slopes(op, x, upstream, parameter)
    else:
        options = {
            name: batch.get_attr(name) for name in ("accuracy_bits", "stock_empty")
        }
        results = segments.reduce(
            op, x, batch.get_attr("out_type"), parameter, **options
        )
    known = tf.get_static_value(count)
    shape = [
        examples,
        rows if is_slopes else count if known is None else int(known),
        width,
    ]
    return [
        _compat.stacked(_shapes.reshape(y, shape), True)
        for y in tf.nest.flatten(results)
    ]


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
for _type in ("TroSegmentReduce", "TroSegmentSlopes"):
    _register(_type, _batch_segments)
_register("TroFirstOccurrence", _batch_first_occurrence)
_compat.register_batching_rule("EuclideanNorm", _batch_stock_norm)
for _type in ("Svd", "XlaSvd"):
    _compat.register_batching_rule(_type, _batch_svd)
