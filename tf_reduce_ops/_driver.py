"""The one path from a public reduction's arguments to its op."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops
from tf_reduce_ops._arguments import AxisLike, TensorLike
from tf_reduce_ops._sparse import reductions
from tf_reduce_ops._sparse.entries import Entries, is_sparse


def operand(x: TensorLike, argument: str) -> tf.Tensor | Entries:
    return Entries.of(x, argument) if is_sparse(x) else _arguments.tensor(x, argument)


def run(
    op: _ops.Op,
    x: TensorLike,
    axis: AxisLike,
    keepdims: bool,
    name: str | None,
    where: TensorLike | None,
    dtype: Any = None,
    *,
    real: bool = False,
    parameter: float | None = None,
    argument: str = "input_tensor",
) -> tf.Tensor:
    """`real`: complex input gives a real result. `argument` names `x` in errors."""
    keepdims = _arguments.flag(keepdims, "keepdims")
    x = operand(x, argument)
    dtype = _arguments.result_dtype(op, x.dtype, dtype, real)
    if isinstance(x, Entries):
        if where is not None:
            raise TypeError(
                f"`where` cannot be used when `{argument}` is sparse; multiply by the"
                " mask under `tro.sparsify`, or use `tro.to_dense`"
            )
        with tf.name_scope(name or op.type):
            return reductions.reduce(op, x, axis, keepdims, dtype, parameter)
    result = op(
        x,
        _arguments.axes(axis, x),
        keepdims,
        mask=_arguments.mask(where, x),
        dtype=dtype,
        parameter=parameter,
        name=name,
    )
    if axis is None and not keepdims and tf.is_symbolic_tensor(result):
        result.set_shape([])  # Even if the input's rank is unknown.
    return result
