"""`order="sequential"`: the left fold, as a loop with a backward loop of its own.

TensorFlow's gradient of a loop saves each step in lists. Those cannot leave a
compiled function, which would rule out a tape outside one, and XLA cannot compile
them once they are batched.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _shapes
from tf_reduce_ops._generic import orders
from tf_reduce_ops._generic.orders import Tensors, is_differentiable
from tf_reduce_ops._generic.program import Program


def _repeat(
    count: _shapes.Size, step: Callable[[tf.Tensor, Any], Any], state: Any
) -> Any:
    return tf.while_loop(
        lambda i, _: i < count,
        lambda i, state: (i + 1, step(i, state)),
        (tf.constant(0), state),
        maximum_iterations=count + 1,
        parallel_iterations=1,
    )[1]


def _write(rows: tf.Tensor, i: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    """In place, as a loop runs it."""
    return tf.tensor_scatter_nd_update(rows, tf.reshape(i, [1, 1]), row[None])


class _Fold:
    """`flat` holds `n` operands as [count, outputs], their inits, the invariants."""

    def __init__(self, program: Program, n: int, flat: Tensors) -> None:
        self.program = program
        self.n = n
        self.count, outputs = _shapes.sizes(flat[0])
        self.start = [tf.broadcast_to(init, [outputs]) for init in flat[n : 2 * n]]
        # One spare row, since XLA cannot compile a read from an empty array.
        self.xs = [
            tf.concat([x, row[None]], 0)
            for x, row in zip(flat, self.start, strict=False)
        ]
        self.invariants = flat[2 * n :]

    def inputs(self, i: tf.Tensor, state: Tensors) -> Tensors:
        return [*state, *(tf.gather(x, i) for x in self.xs), *self.invariants]

    def step(self, *inputs: tf.Tensor) -> Tensors:
        return self.program.map(inputs[: 2 * self.n], inputs[2 * self.n :])

    def forward(self) -> Tensors:
        return _repeat(
            self.count, lambda i, state: self.step(*self.inputs(i, state)), self.start
        )

    def backward(self, upstream: list[Any]) -> list[Any]:
        def record(i: tf.Tensor, carry: Any) -> Any:
            state, rows = carry
            rows = [_write(row, i, x) for row, x in zip(rows, state, strict=True)]
            return self.step(*self.inputs(i, state)), rows

        blanks = [tf.zeros_like(x) for x in self.xs]
        states = _repeat(self.count, record, (self.start, blanks))[1]
        floats = [k for k, x in enumerate(self.start) if is_differentiable(x)]
        shared = [k for k, x in enumerate(self.invariants) if is_differentiable(x)]

        def undo(j: tf.Tensor, carry: Any) -> Any:
            d_state, d_rows, d_shared = carry
            i = self.count - 1 - j
            given = dict(zip(floats, d_state, strict=True))
            d = orders.backward(
                self.step,
                self.inputs(i, [tf.gather(rows, i) for rows in states]),
                [given.get(k) for k in range(self.n)],
            )
            return (
                [tf.ensure_shape(d[k], self.start[k].shape) for k in floats],
                [
                    _write(rows, i, d[self.n + k])
                    for rows, k in zip(d_rows, floats, strict=True)
                ],
                [
                    sum_ + d[2 * self.n + k]
                    for sum_, k in zip(d_shared, shared, strict=True)
                ],
            )

        result: list[Any] = [None] * (2 * self.n + len(self.invariants))
        if not floats:
            return result
        zeros = [tf.zeros_like(self.start[k]) for k in floats]
        carry = (
            [
                z if upstream[k] is None else z + upstream[k]
                for z, k in zip(zeros, floats, strict=True)
            ],
            [blanks[k] for k in floats],
            [tf.zeros_like(self.invariants[k]) for k in shared],
        )
        d_state, d_rows, d_shared = _repeat(self.count, undo, carry)
        for k, state, rows in zip(floats, d_state, d_rows, strict=True):
            result[k] = rows[: self.count]
            result[self.n + k] = tf.reduce_sum(state)
        for k, total in zip(shared, d_shared, strict=True):
            result[2 * self.n + k] = total
        return result


def sequential(
    program: Program, xs: Tensors, inits: Tensors, invariants: Tensors
) -> Tensors:
    @tf.custom_gradient
    def fold(*flat: tf.Tensor) -> tuple[Tensors, Any]:
        def gradient(*upstream: Any) -> list[Any]:
            return _Fold(program, len(xs), list(flat)).backward(list(upstream))

        return _Fold(program, len(xs), list(flat)).forward(), gradient

    outer, count, inner = _shapes.sizes(xs[0])
    rows = [tf.reshape(tf.transpose(x, [1, 0, 2]), [count, outer * inner]) for x in xs]
    return fold(*rows, *inits, *invariants)
