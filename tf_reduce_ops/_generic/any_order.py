"""`order="any"`: XLA's variadic reduce, with a gradient and a batching rule.

XLA's init values must be constants that it may use any number of times, and its
reducer can capture nothing. So a flag marks the real elements, the user's init is
applied afterwards, and captured scalars ride along as more operands.
"""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _shapes
from tf_reduce_ops._generic import orders
from tf_reduce_ops._generic.orders import Tensors
from tf_reduce_ops._generic.program import Program, split

_OP = "XlaVariadicReduceV2"
_LEVELS = "_tro_levels"
"""An attribute that bounds the depth of the gradient's tree, if sizes are unknown."""


def _flagged(program: Program, n: int, *leaves: tf.Tensor) -> Tensors:
    """The reducer on states of (*operands, *invariants, is_real)."""
    *a, a_is_real = leaves[: len(leaves) // 2]
    *b, b_is_real = leaves[len(leaves) // 2 :]
    either = [tf.where(a_is_real, x, y) for x, y in zip(a, b, strict=True)]
    both = tf.logical_and(a_is_real, b_is_real)
    joined = program([*a[:n], *b[:n], *either[n:]])
    values = [tf.where(both, y, x) for x, y in zip(either[:n], joined, strict=True)]
    return [*values, *either[n:], tf.logical_or(a_is_real, b_is_real)]


def _reduce_blocks(program: Program, xs: Tensors, invariants: Tensors) -> Tensors:
    """Reduces the last axis of a matrix per operand, a block at a time."""
    scalars = [*invariants, tf.constant(True)]
    specs = [tf.TensorSpec([], x.dtype) for x in [*xs, *scalars]]
    reducer = tf.function(
        lambda *leaves: _flagged(program, len(xs), *leaves), autograph=False
    ).get_concrete_function(*specs, *specs)

    def reduce_last(arrays: Tensors) -> Tensors:
        shape = _shapes.sizes(arrays[0])
        results = _compat.variadic_reduce(
            [*arrays, *(tf.broadcast_to(x, shape) for x in scalars)],
            [tf.zeros([], spec.dtype) for spec in specs],
            [len(shape) - 1],
            reducer,
        )
        _compat.set_int_attr(results[0].op, _LEVELS, 8)
        return [tf.reshape(y, shape[:-1]) for y in results[: len(arrays)]]

    # XLA's CPU backend reduces in series, and 256 bfloat16 ones fill that type.
    bits = 6 if any(x.dtype in (tf.float16, tf.bfloat16) for x in xs) else 8
    block = 1 << bits
    outputs, count = _shapes.sizes(xs[0])
    for _ in range(orders.MAX_LEVELS // bits):
        if isinstance(count, int) and count <= block:
            break
        blocks = _shapes.maximum(count - 1, 0) // block  # The last is never empty.
        heads = [
            tf.reshape(x[:, : blocks * block], [outputs, blocks, block]) for x in xs
        ]
        tails = reduce_last([x[:, blocks * block :] for x in xs])
        xs = [
            tf.concat([head, tail[:, None]], 1)
            for head, tail in zip(reduce_last(heads), tails, strict=True)
        ]
        count = blocks + 1
    return reduce_last(xs)


@functools.lru_cache(maxsize=64)
def _compiled(program: Program) -> Any:
    def run(xs: Tensors, invariants: Tensors) -> Tensors:
        return _reduce_blocks(program, [tf.transpose(x) for x in xs], invariants)

    return tf.function(run, jit_compile=True, autograph=False)


def any_order(
    program: Program, xs: Tensors, inits: Tensors, invariants: Tensors
) -> Tensors:
    dtypes = {x.dtype for x in [*xs, *invariants]}
    if not program.elementwise or not dtypes <= {*_arguments.NUMERIC, tf.bool}:
        return orders.tree(program, xs, inits, invariants)  # Which is an order too.
    rows = _shapes.minimum(_shapes.sizes(xs[0])[0], 1)
    roots = [y[None][:rows] for y in _compiled(program)(xs, invariants)]
    return orders.apply_init(orders.combiner(program, invariants), inits, roots)


def _gradient(node: tf.Operation, *upstream: Any) -> list[Any]:
    """That of the tree order. The init values are identities, and so get none."""
    if not isinstance(node, tf.Operation):
        raise LookupError(f"{_OP} has a gradient only inside a tf.function")
    n = len(node.outputs)
    _, program = split(_compat.called_graph(node, "reducer"), 2 * n)
    axes = list(node.get_attr("dimensions_to_reduce"))

    levels = (
        node.get_attr(_LEVELS) if _LEVELS in node.node_def.attr else orders.MAX_LEVELS
    )

    def forward(*xs: tf.Tensor) -> Tensors:
        dims = _shapes.sizes(xs[0])
        kept = [a for a in range(len(dims)) if a not in axes]
        shape = [_shapes.product(dims[a] for a in group) for group in (axes, kept)]
        rows = [tf.reshape(tf.transpose(x, axes + kept), shape) for x in xs]
        roots = orders.tree_root(orders.combiner(program, []), rows, levels)
        padded = [tf.concat([y, tf.zeros([1, shape[1]], y.dtype)], 0) for y in roots]
        return [tf.reshape(y[0], [dims[a] for a in kept]) for y in padded]

    return [
        *orders.backward(forward, list(node.inputs[:n]), list(upstream)),
        *[None] * n,
    ]


def _batch(batch: _compat.PforInput) -> list[Any]:
    n = batch.num_inputs // 2
    batch.stack_inputs(list(range(n)))
    inputs = [batch.stacked_input(i) for i in range(n)]
    inits = [batch.unstacked_input(n + i) for i in range(n)]
    _, program = split(_compat.called_graph(batch.op, "reducer"), 2 * n)
    specs = [tf.TensorSpec([], x.dtype) for x in inits] * 2
    reducer = tf.function(lambda *leaves: program(leaves), autograph=False)
    axes = [a + 1 for a in batch.get_attr("dimensions_to_reduce")]
    results = _compat.variadic_reduce(
        inputs, inits, axes, reducer.get_concrete_function(*specs)
    )
    return [_compat.stacked(y, True) for y in results]


_compat.register_gradient(_OP, _gradient)
_compat.register_batching_rule(_OP, _batch)
