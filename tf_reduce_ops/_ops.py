"""The ops of the op library, as the tables in `cc/core` define them."""

from __future__ import annotations

import abc
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_reduce_ops._native import loader
from tf_reduce_ops._stock import marks
from tf_reduce_ops._stock import mode as stock_mode

_WRAPPERS, LIBRARY_PATH, REGISTRY_FAULT = loader.load()

# The loader has imported this, and explained any failure to.
from tf_reduce_ops import _cpu  # noqa: E402

STOCK_FORMS: dict[str, Callable[..., Any]] = {}
"""What stands in for each op inside `tro.stock_ops()`. See `_stock/forms.py`."""


@functools.cache
def _wrapper(op_type: str) -> Callable[..., Any]:
    """The Python function that TensorFlow generates for an op."""
    return getattr(_WRAPPERS, re.sub(r"(?<!^)([A-Z])", r"_\1", op_type).lower())


def _add(op_type: str, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
    """The one way in which our ops come to be run or traced."""
    if stock_mode.is_on():
        with tf.name_scope(name or op_type.removeprefix("Tro")):
            return STOCK_FORMS[op_type](*inputs, **attrs)
    if not marks.is_on():
        return _wrapper(op_type)(*inputs, name=name, **attrs)
    # Saving keeps a node's name, which should then not be that of our op.
    name = name or op_type.removeprefix("Tro")
    results = _wrapper(op_type)(*inputs, name=name, **attrs)
    marks.mark(results)
    return results


def gradient(op_type: str) -> Callable[[Callable[..., Any]], Any]:
    """`tf.RegisterGradient`, for one of our ops."""
    return lambda rule: tf.RegisterGradient(op_type)(marks.inherited(rule))


first_occurrence = functools.partial(_add, "TroFirstOccurrence")
"""For each row of an int64 matrix, the position of the first equal row."""
tf.no_gradient("TroFirstOccurrence")
global_norm = functools.partial(_add, "TroGlobalNorm")
clip_by_global_norm = functools.partial(_add, "TroClipByGlobalNorm")
clip_together = functools.partial(_add, "TroClipTogether")
LIST_TYPES = ("TroGlobalNorm", "TroClipByGlobalNorm", "TroClipTogether")
distances = functools.partial(_add, "TroDistances")
distances_grad = functools.partial(_add, "TroDistancesGrad")
segment_reduce = functools.partial(_add, "TroSegmentReduce")
segment_map = functools.partial(_add, "TroSegmentMap")
segment_slopes = functools.partial(_add, "TroSegmentSlopes")
check = functools.partial(_add, "TroCheck")
"""`check(condition, x, message=...)` is `x`, or an error that XLA does not drop."""
remainder = functools.partial(_add, "TroRemainder")
"""`remainder(zero, order=..., message=...)` is zero, but that derivative raises."""


@functools.lru_cache(maxsize=256)
def _constant(value: tuple[int, ...] | float, dtype: str) -> tf.Tensor:
    """Converting a Python value on each eager call would double the call's cost."""
    with tf.device("/CPU:0"):
        return tf.convert_to_tensor(np.array(value, dtype))


def double(value: float) -> tf.Tensor:
    if tf.executing_eagerly():
        return _constant(value, "float64")
    return tf.constant(value, tf.float64)


def _axes(axes: Any) -> Any:
    if type(axes) is tuple and tf.executing_eagerly():
        return _constant(axes, "int32")
    return axes


def _parameter(value: Any) -> Any:
    return double(value) if type(value) is float else value


class Groups(abc.ABC):
    """What an op may have in place of axes. It masks the elements by itself."""

    @abc.abstractmethod
    def reduce(
        self,
        op: Op,
        x: tf.Tensor,
        dtype: tf.DType | None = None,
        parameter: Any = None,
        accuracy_bits: int = 0,
    ) -> Any:
        """Stands in for a reduction that keeps its axes."""

    def map(
        self,
        op: MapOp,
        elements: Sequence[tf.Tensor],
        parameter: Any,
        given: Sequence[tf.Tensor],
    ) -> list[tf.Tensor]:
        """Stands in for a map, unless these groups serve only plain formulas."""
        raise TypeError(f"{op.key} has no op for {type(self).__name__}")


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    """One row of the table. Calling it adds the op, with no check of the arguments."""

    key: str
    type: str
    inputs: int
    outputs: int
    has_parameter: bool
    integer_results: bool
    """Whether integer input can give an integer result."""
    complex_results: bool
    """Whether the result for complex input has an imaginary part."""

    @functools.cache  # noqa: B019  (The ops last as long as the process.)
    def refusal(self, source: tf.DType, result: tf.DType) -> str | None:
        """None if the op takes these dtypes, and otherwise what it would take."""
        return _cpu.refuse_dtypes(self.key, source.name, result.name)

    def __call__(
        self,
        x: Any,
        axes: Any,
        keepdims: bool = False,
        *,
        mask: tf.Tensor | None = None,
        dtype: tf.DType | None = None,
        parameter: Any = None,
        accuracy_bits: int = 0,
        name: str | None = None,
    ) -> Any:
        """`x` is a tuple for an op of two inputs, as is the result for two outputs."""
        if type(axes) is not tuple and isinstance(axes, Groups):
            return axes.reduce(self, x, dtype, parameter, accuracy_bits)
        arrays = (x,) if self.inputs == 1 else x
        return _add(
            self.type,
            *arrays,
            _axes(axes),
            *([_parameter(parameter)] if self.has_parameter else ()),
            [] if mask is None else [mask],
            out_type=arrays[0].dtype if dtype is None else dtype,
            keep_dims=keepdims,
            accuracy_bits=accuracy_bits,
            name=name,
        )


@dataclasses.dataclass(frozen=True, eq=False)
class MapOp:
    """One row of the table of maps. Calling it adds the op, with no checks."""

    key: str
    type: str
    elements: int
    has_parameter: bool
    per_slice: int
    per_position: Sequence[str]

    def __call__(
        self,
        elements: Sequence[tf.Tensor],
        axes: Any,
        parameter: Any,
        given: Sequence[tf.Tensor],
        positions: Sequence[tf.Tensor | None],
        mask: tf.Tensor | None,
        name: str | None = None,
    ) -> list[tf.Tensor]:
        if type(axes) is not tuple and isinstance(axes, Groups):
            return axes.map(self, elements, parameter, given)
        results = _add(
            self.type,
            *elements,
            _axes(axes),
            *([_parameter(parameter)] if self.has_parameter else ()),
            *given,
            *([] if x is None else [x] for x in (*positions, mask)),
            name=name,
        )
        return (
            tf.nest.flatten(results)
            if isinstance(results, (tuple, list))
            else [results]
        )


TABLE = {row["key"]: Op(**row) for row in _cpu.ops()}
MAPS = {row["key"]: MapOp(**row) for row in _cpu.maps()}
DTYPES = frozenset(map(tf.as_dtype, _cpu.dtypes()))

# Gradients and other functions compute with these.
EUCLIDEAN_NORM = TABLE["euclidean_norm"]
SUM, MEAN, PROD = TABLE["sum"], TABLE["mean"], TABLE["prod"]
MAX, MIN = TABLE["max"], TABLE["min"]
ABS_MAX, ABS_MIN = TABLE["abs_max"], TABLE["abs_min"]
