"""Rules for `tf.vectorized_map`, which `tape.jacobian` also uses."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat, _marks, _ops, _shapes
from tf_reduce_ops._families import global_norms
from tf_reduce_ops._formulas import checks, segment_gradients
from tf_reduce_ops._formulas.bags.derivatives import plain_bags, plain_row_dots
from tf_reduce_ops._formulas.fused import Call
from tf_reduce_ops._formulas.scans import Order
from tf_reduce_ops._formulas.segments import Segments
from tf_reduce_ops._inputs.indexed_slices import plain_merged_norm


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


def _stacked_elements(batch: _compat.PforInput, places: list[int]) -> list[tf.Tensor]:
    """These inputs, with a batch axis. A shared one is not tiled, unless all are."""
    if not any(batch.inputs[i].is_stacked for i in places):
        batch.stack_inputs(places[:1])
    arrays = [
        x.t if x.is_stacked else x.t[None] for x in (batch.inputs[i] for i in places)
    ]
    # Arrays broadcast from the right, so each one's batch axis must be moved left.
    for i, j in itertools.permutations(range(len(places)), 2):
        arrays[i] = _with_rank_of(arrays[i], arrays[j])
    return arrays


def _constant(batch: _compat.PforInput, role: str) -> tf.Tensor | None:
    """The input with this role, if there is one. All examples must share it."""
    return next(map(batch.unstacked_input, _ops.places(batch.op, role)), None)


def _aligned(batch: _compat.PforInput, role: str, x: tf.Tensor) -> list[tf.Tensor]:
    """The inputs with this role, made to broadcast against the stacked `x`."""
    inputs = (batch.inputs[i] for i in _ops.places(batch.op, role))
    return [_with_rank_of(y.t, x) if y.is_stacked else y.t for y in inputs]


def _batch_reduction(batch: _compat.PforInput) -> Any:
    op = _ops.REDUCTIONS[_ops.ROWS[batch.op_type].key]
    arrays = _stacked_elements(batch, _ops.places(batch.op, "element"))
    x = arrays[0]
    result = op(
        x if len(arrays) == 1 else arrays,
        _shifted_axes(_constant(batch, "axes"), x),
        batch.get_attr("keep_dims"),
        mask=next(iter(_aligned(batch, "mask", x)), None),
        dtype=batch.get_attr("out_type"),
        parameter=_constant(batch, "parameter"),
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


def _batch_map(batch: _compat.PforInput) -> Any:
    op = _ops.MAPS[_ops.ROWS[batch.op_type].key]

    def call_on(inputs: list[tf.Tensor]) -> Call:
        attributes = {"out_type": batch.op.outputs[0].dtype}
        return Call.of(op, _ops.operands_of(batch.op, inputs) | attributes)

    # The kernels know one scale, and sum its gradient over the whole batch.
    positions = [batch.inputs[i] for i in _ops.places(batch.op, "per_position")]
    if any(x.is_stacked or op.gives("per_position") for x in positions):
        return _batch_plainly(batch, lambda inputs: call_on(inputs).run_plainly())
    batch.stack_inputs(_ops.places(batch.op, "element"))
    elements = _stacked_elements(batch, _ops.places(batch.op, "element"))
    x = elements[0]
    call = dataclasses.replace(
        call_on([each.t for each in batch.inputs]),
        elements=elements,
        axes=_shifted_axes(_constant(batch, "axes"), x),
        parameter=_constant(batch, "parameter"),
        per_slice=_aligned(batch, "per_slice", x),
        mask=next(iter(_aligned(batch, "mask", x)), None),
    )
    return [_compat.stacked(y, True) for y in call.run()]


def _batch_scan(batch: _compat.PforInput) -> Any:
    places = _ops.places(batch.op, "element")
    batch.stack_inputs(places)
    elements = list(map(batch.stacked_input, places))
    x = elements[0]
    order = dataclasses.replace(
        Order.of(batch.op),
        axes=_shifted_axes(_constant(batch, "axes"), x),
        starts=next(iter(_aligned(batch, "starts", x)), None),
    )
    results = order.run(
        _ops.SCANS[_ops.ROWS[batch.op_type].key],
        *elements,
        mask=next(iter(_aligned(batch, "mask", x)), None),
        dtype=batch.get_attr("out_type"),
    )
    return [_compat.stacked(y, True) for y in tf.nest.flatten(results)]


def _batch_list(batch: _compat.PforInput) -> Any:
    return _batch_plainly(
        batch, lambda xs: global_norms.run_plainly(batch.op, xs, lambda x: x)
    )


def _batch_distances(batch: _compat.PforInput) -> Any:
    """A set that the examples share is not tiled, unless each has its gradient."""
    sets, upstream = _ops.places(batch.op, "points"), _ops.places(batch.op, "per_pair")
    order = _constant(batch, "parameter")
    if not upstream:
        return _compat.stacked(
            _ops.distances(*_stacked_elements(batch, sets), order), True
        )
    side = batch.get_attr("side")
    batch.stack_inputs([sets[side], *upstream])
    a, b = _stacked_elements(batch, sets)
    y = _ops.distances_grad(a, b, order, batch.stacked_input(upstream[0]), side)
    return _compat.stacked(
        _shapes.reshape_like(y, batch.stacked_input(sets[side])), True
    )


def _segments_of_batch(batch: _compat.PforInput) -> tuple[Segments, _shapes.Size]:
    """The examples' segments, one after another, and how many each has."""
    segments = Segments.of(batch.op)
    groups = batch.stacked_input(*_ops.places(batch.op, "groups"))
    examples, rows, _ = _shapes.sizes(
        batch.stacked_input(_ops.places(batch.op, "element")[0])
    )
    each = tf.cast(tf.range(examples), tf.int64)[:, None]
    count = _shapes.known(_constant(batch, "segment_count"))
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
        shape = tf.concat(
            [[_shapes.long(examples)], _constant(batch, "dense_shape")], 0
        )
        axes = tuple(a + 1 for a in segments.axes)
        return Segments("indices", indices, total, shape, axes), count
    ids, own, end = (_shapes.long(x) for x in (groups, count, total))
    # An id that is too large must not land in the next example.
    ids = tf.where(ids < 0, ids, tf.where(ids < own, ids + each * own, end))
    return Segments("ids", tf.reshape(ids, [-1]), total), count


def _batch_segments(batch: _compat.PforInput) -> Any:
    """The examples' rows go one after another."""
    element_places, slice_places = (
        _ops.places(batch.op, "element"),
        _ops.places(batch.op, "per_slice"),
    )
    places = element_places + slice_places
    shared = [i for i in places if batch.input(i)[0].shape.rank == 0]
    batch.stack_inputs(
        [*_ops.places(batch.op, "groups"), *(i for i in places if i not in shared)]
    )
    segments, count = _segments_of_batch(batch)
    examples, rows, width = _shapes.sizes(batch.stacked_input(places[0]))

    def joined(i: int) -> tf.Tensor:
        x = batch.input(i)[0]
        if x.shape.rank == 1:  # Each example has a scalar.
            x = _shapes.broadcast(x[:, None, None], [examples, count, width])
        if x.shape.rank == 0:
            return x
        return _shapes.reshape(x, [examples * _shapes.sizes(x)[1], width])

    elements, per_slice = (
        list(map(joined, element_places)),
        list(map(joined, slice_places)),
    )
    row, parameter = _ops.ROWS[batch.op_type], _constant(batch, "parameter")
    if program := segment_gradients.program_of(batch.op):
        results = segments.map(program, elements, parameter, per_slice)
    else:
        op = _ops.REDUCTIONS[segment_gradients.kind_of(batch)]
        if row.gives("element"):
            results = segments.spread(op, elements[0], per_slice[0])
        else:
            options = map(batch.get_attr, ("accuracy_bits", "stock_empty"))
            results = segments.reduce(
                op, elements[0], batch.get_attr("out_type"), parameter, *options
            )
    lengths = [
        rows if each.role == "element" else count
        for each in row.results
        for _ in range(each.count_in(batch))
    ]
    return [
        _compat.stacked(_shapes.reshape(y, [examples, length, width]), True)
        for y, length in zip(tf.nest.flatten(results), lengths, strict=True)
    ]


def _batch_bags(batch: _compat.PforInput) -> Any:
    def run(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        named = _ops.operands_of(batch.op, inputs)
        weights, table = named.pop("weights"), named["table"]
        if table.dtype == tf.resource:  # TensorFlow 2.16 cannot batch a gather from it.
            named["table"] = tf.raw_ops.ReadVariableOp(
                resource=table, dtype=batch.get_attr("T")
            )
        y = plain_bags(
            **named,
            weights=[] if weights is None else [weights],
            out_type=batch.get_attr("out_type"),
            grouping=tf.compat.as_str(batch.get_attr("grouping")),
            combiner=tf.compat.as_str(batch.get_attr("combiner")),
            sparse_gradient=False,
            T=batch.get_attr("T"),
        )
        return [y]

    return _batch_plainly(batch, run)


def _batch_row_dots(batch: _compat.PforInput) -> Any:
    return _batch_plainly(batch, lambda xs: [plain_row_dots(*xs)])


def _batch_merged_norm(batch: _compat.PforInput) -> Any:
    return _batch_plainly(batch, lambda xs: [plain_merged_norm(*xs)])


def _batch_check(batch: _compat.PforInput) -> Any:
    """A condition must hold for every example."""
    batch.stack_inputs(_ops.places(batch.op, "element"))
    x = batch.stacked_input(*_ops.places(batch.op, "element"))
    message = checks.message_of(batch)
    if places := _ops.places(batch.op, "condition"):
        y = _ops.check(tf.reduce_all(batch.inputs[places[0]].t), x, message=message)
    else:
        y = _ops.remainder(x, order=batch.get_attr("order"), message=message)
    return _compat.stacked(y, True)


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
        return _marks.inherited(lambda _: rule(batch))(batch.op)

    _compat.register_batching_rule(op_type, inherit)


_RULES = {
    "reduction": _batch_reduction,
    "map": _batch_map,
    "scan": _batch_scan,
    "list": _batch_list,
    "pairs": _batch_distances,
    "segments": _batch_segments,
    "bags": _batch_bags,
    "row_dots": _batch_row_dots,
    "merged_norm": _batch_merged_norm,
    "first_occurrence": _batch_first_occurrence,
    "check": _batch_check,
}
for _row in _ops.ROWS.values():
    _register(_row.type, _RULES[_row.family])
_compat.register_batching_rule("EuclideanNorm", _batch_stock_norm)
for _type in ("Svd", "XlaSvd"):
    _compat.register_batching_rule(_type, _batch_svd)
