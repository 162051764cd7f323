"""TensorFlow's private modules, and what differs between its versions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorflow.python.ops.parallel_for import pfor as _pfor

PforInput = Any
stacked = _pfor.wrap


def register_batching_rule(op_type: str, rule: Callable[[PforInput], Any]) -> None:
    """Teaches `tf.vectorized_map` an op, unless it has a rule for it."""
    if op_type not in _pfor._pfor_converter_registry:
        _pfor.RegisterPFor(op_type)(rule)
