"""The one path from a public reduction's arguments to its op."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops
from tf_reduce_ops._arguments import AxisLike, TensorLike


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
    x = _arguments.tensor(x, argument)
    keepdims = _arguments.flag(keepdims, "keepdims")
    result = op(
        x,
        _arguments.axes(axis, x),
        keepdims,
        mask=_arguments.mask(where, x),
        dtype=_arguments.result_dtype(op, x.dtype, dtype, real),
        parameter=parameter,
        name=name,
    )
    if axis is None and not keepdims and tf.is_symbolic_tensor(result):
        result.set_shape([])  # Even if the input's rank is unknown.
    return result
