"""The tree and the sequential order. Operands are [count, outputs] matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _shapes
from tf_reduce_ops._generic.program import Program

Tensors = list[tf.Tensor]
Combine = Callable[[Tensors, Tensors], Tensors]
MAX_LEVELS = 31
"""Enough for any count that is unknown while tracing, since those are int32."""


def combiner(program: Program, invariants: Tensors) -> Combine:
    return lambda a, b: program.map([*a, *b], invariants)


def tree_root(combine: Combine, xs: Tensors) -> Tensors:
    """Joins neighbours until one row is left, or none if there was none.

    An odd last row waits for the next level. The same ops serve every count, so an
    unknown one needs no loop, in which XLA would not let shapes change.
    """
    count, *rest = _shapes.sizes(xs[0])
    known = isinstance(count, int)
    for _ in range(max(count - 1, 0).bit_length() if known else MAX_LEVELS):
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


def _fold(
    program: Program, xs: Tensors, inits: Tensors, invariants: Tensors
) -> Tensors:
    count, outputs = _shapes.sizes(xs[0])
    state = [tf.broadcast_to(init, [outputs]) for init in inits]
    # One spare row, since XLA cannot compile a read from an empty list.
    rows = [
        tf.TensorArray(x.dtype, count + 1, element_shape=x.shape[1:]).unstack(
            tf.concat([x, spare[None]], 0)
        )
        for x, spare in zip(xs, state, strict=True)
    ]

    def step(i: tf.Tensor, state: Tensors) -> tuple[tf.Tensor, Tensors]:
        joined = combiner(program, invariants)(state, [row.read(i) for row in rows])
        return i + 1, joined

    return tf.while_loop(
        lambda i, _: i < count,
        step,
        (tf.constant(0), state),
        maximum_iterations=count + 1,
        parallel_iterations=1,
    )[1]


def sequential(
    program: Program, xs: Tensors, inits: Tensors, invariants: Tensors
) -> Tensors:
    """The left fold.

    Its gradient runs the loop again. A loop's saved steps could not leave a compiled
    function, so otherwise a tape outside one would fail.
    """
    n = len(xs)

    def fold(*flat: tf.Tensor) -> Tensors:
        return _fold(
            program, list(flat[:n]), list(flat[n : 2 * n]), list(flat[2 * n :])
        )

    @tf.custom_gradient
    def recomputed(*flat: tf.Tensor) -> tuple[Tensors, Any]:
        return fold(*flat), lambda *upstream: backward(fold, list(flat), list(upstream))

    return recomputed(*xs, *inits, *invariants)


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
    return [next(found) if is_differentiable(x) else None for x in inputs]
