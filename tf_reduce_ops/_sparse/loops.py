"""Finds a sparse loop carry whose stored count grows, which XLA cannot compile.

TensorFlow lets the count vary, and XLA's own error does not say what went wrong.
"""

from __future__ import annotations

from collections.abc import Iterable

import tensorflow as tf

from tf_reduce_ops import _compat

JOIN = "join_sparse_entries"
"""The name of the op that joins the indices of two operands."""
GROWING_CARRY = (
    "A sparse loop carry's stored count differs between iterations, and under jit it"
    " must stay the same. Adding operands that do not share their indices joins their"
    " entries: derive both from the carry, or add them before the loop."
)
_KEEP_COUNT = {"Identity", "IdentityN", "Pack", "StridedSlice", "ConcatV2"}


def _grows(carry: tf.Tensor, result: tf.Tensor) -> bool:
    pending, seen = [(result, False)], set()
    while pending:
        x, joined = pending.pop()
        if x is carry and joined:
            return True
        if (x.name, joined) not in seen and x.op.type in _KEEP_COUNT:
            seen.add((x.name, joined))
            pending += [(source, joined or JOIN in x.op.name) for source in x.op.inputs]
    return False


def check_carries(ops: Iterable[tf.Operation]) -> None:
    for op in ops:
        if op.type in ("While", "StatelessWhile"):
            body = _compat.called_graph(op, "body")
            if any(map(_grows, body.inputs, body.outputs)):
                raise ValueError(GROWING_CARRY)
            check_carries(body.get_operations())
