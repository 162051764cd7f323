"""The tree order, and what the others share with it. Operands are [count, outputs]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _compat, _shapes
from tf_reduce_ops._generic.program import Program

Tensors = list[tf.Tensor]
Combine = Callable[[Tensors, Tensors], Tensors]
MAX_LEVELS = 31
"""Enough for any count that is unknown while tracing, since those are int32."""


def combiner(program: Program, invariants: Tensors) -> Combine:
    return lambda a, b: program.map([*a, *b], invariants)


def tree_root(combine: Combine, xs: Tensors, levels: int = MAX_LEVELS) -> Tensors:
    """Joins neighbours until one row is left, or none if there was none.

    An odd last row waits for the next level. The same ops serve every count, so an
    unknown one needs no loop, in which XLA would not let shapes change.
    """
    count, *rest = _shapes.sizes(xs[0])
    known = isinstance(count, int)
    for _ in range(max(count - 1, 0).bit_length() if known else levels):
        half = count // 2
        pairs = [tf.reshape(x[: 2 * half], [half, 2, *rest]) for x in xs]
        left, right = zip(*(tf.unstack(pair, 2, axis=1) for pair in pairs), strict=True)
        joined = combine(list(left), list(right))
        if not known or count % 2:
            joined = [
                tf.concat([y, x[2 * half :]], 0)
                for x, y in zip(xs, joined, strict=True)
            ]
        xs, count = joined, count - half
    return xs


def apply_init(combine: Combine, inits: Tensors, roots: Tensors) -> Tensors:
    """reducer(init, root); or init, if `roots` has no row."""
    count, outputs = _shapes.sizes(roots[0])
    count = _shapes.minimum(count, 1)
    rows = [tf.broadcast_to(init, [1, outputs]) for init in inits]
    joined = combine([row[:count] for row in rows], roots)
    return [tf.concat(pair, 0)[0] for pair in zip(joined, rows, strict=True)]


def tree(program: Program, xs: Tensors, inits: Tensors, invariants: Tensors) -> Tensors:
    combine = combiner(program, invariants)
    return apply_init(combine, inits, tree_root(combine, xs))


def is_differentiable(x: tf.Tensor) -> bool:
    return x.dtype.is_floating or x.dtype.is_complex


def backward(
    fn: Callable[..., Tensors], inputs: Tensors, upstream: list[Any]
) -> list[Any]:
    """The gradients of `fn` at `inputs`, from a new forward pass."""
    inputs = [tf.identity(x) for x in inputs]  # Distinct, if a tensor comes twice.
    sources = [x for x in inputs if is_differentiable(x)]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = fn(*inputs)
    pairs = [
        (y, g)
        for y, g in zip(outputs, upstream, strict=True)
        if is_differentiable(y) and g is not None
    ]
    if not pairs or not sources:
        return [None] * len(inputs)
    targets, weights = map(list, zip(*pairs, strict=True))
    found = iter(tape.gradient(targets, sources, weights, unconnected_gradients="zero"))
    return [
        tf.convert_to_tensor(next(found)) if is_differentiable(x) else None
        for x in inputs
    ]


def _update_slice_gradient(node: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    """Under XLA, the gradient of a concatenation's gradient needs this."""
    _, update, start = node.inputs
    rest = _compat.update_slice(upstream, tf.zeros_like(update), start)
    return [rest, tf.slice(upstream, start, tf.shape(update, start.dtype)), None]


_compat.register_gradient("XlaDynamicUpdateSlice", _update_slice_gradient)
