"""The ops of the op library, as the table in cc/core/ops.h defines them."""

from __future__ import annotations

import abc
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_reduce_ops import _compat, _marks, _stock_mode
from tf_reduce_ops._native import loader
from tf_reduce_ops._table import Operand, Row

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
    if _stock_mode.is_on():
        with tf.name_scope(name or op_type.removeprefix("Tro")):
            return STOCK_FORMS[op_type](*inputs, **attrs)
    if not _marks.is_on():
        return _wrapper(op_type)(*inputs, name=name, **attrs)
    # Saving keeps a node's name, which should then not be that of our op.
    name = name or op_type.removeprefix("Tro")
    results = _wrapper(op_type)(*inputs, name=name, **attrs)
    _marks.mark(results)
    return results


def gradient(op_type: str) -> Callable[[Callable[..., Any]], Any]:
    """`tf.RegisterGradient`, for one of our ops."""
    return lambda rule: tf.RegisterGradient(op_type)(_marks.inherited(rule))


first_occurrence = functools.partial(_add, "TroFirstOccurrence")
"""For each row of an int64 matrix, the position of the first equal row."""
tf.no_gradient("TroFirstOccurrence")
merged_norm = functools.partial(_add, "TroMergedNorm")
global_norm = functools.partial(_add, "TroGlobalNorm")
clip_by_global_norm = functools.partial(_add, "TroClipByGlobalNorm")
clip_together = functools.partial(_add, "TroClipTogether")
distances = functools.partial(_add, "TroDistances")
distances_grad = functools.partial(_add, "TroDistancesGrad")
segment_reduce = functools.partial(_add, "TroSegmentReduce")
segment_map = functools.partial(_add, "TroSegmentMap")
segment_slopes = functools.partial(_add, "TroSegmentSlopes")
bags = functools.partial(_add, "TroBags")
variable_bags = functools.partial(_add, "TroVariableBags")
row_dots = functools.partial(_add, "TroRowDots")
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
        per_slice: Sequence[tf.Tensor],
    ) -> list[tf.Tensor]:
        """Stands in for a map, unless these groups serve only plain formulas."""
        raise TypeError(f"{op.key} has no op for {type(self).__name__}")


class Op(Row):
    """A reduction. Calling it adds the op, with no check of the arguments."""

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
        arrays = (x,) if self.count("element") == 1 else x
        by_role = {
            "element": arrays,
            "axes": (_axes(axes),),
            "parameter": (_parameter(parameter),),
            "mask": (mask,),
        }
        return _add(
            self.type,
            *self.arguments(by_role),
            out_type=arrays[0].dtype if dtype is None else dtype,
            keep_dims=keepdims,
            accuracy_bits=accuracy_bits,
            name=name,
        )


class MapOp(Row):
    """A map. Calling it adds the op, with no check of the arguments."""

    @functools.cached_property
    def takes_out_type(self) -> bool:
        """Whether an attribute chooses the dtype of its first result."""
        return any(a.name == "out_type" for a in _compat.op_def(self.type).attr)

    def __call__(
        self,
        elements: Sequence[tf.Tensor],
        axes: Any,
        parameter: Any,
        per_slice: Sequence[tf.Tensor],
        positions: Sequence[tf.Tensor | None],
        mask: tf.Tensor | None,
        name: str | None = None,
        **attributes: Any,
    ) -> list[tf.Tensor]:
        if type(axes) is not tuple and isinstance(axes, Groups):
            return axes.map(self, elements, parameter, per_slice)
        by_role = {
            "element": elements,
            "axes": (_axes(axes),),
            "parameter": (_parameter(parameter),),
            "per_slice": per_slice,
            "per_position": positions,
            "mask": (mask,),
        }
        results = _add(self.type, *self.arguments(by_role), name=name, **attributes)
        return (
            tf.nest.flatten(results)
            if isinstance(results, (tuple, list))
            else [results]
        )


class ScanOp(Row):
    """A scan. Calling it adds the op, with no check of the arguments."""

    def __call__(
        self,
        elements: Sequence[tf.Tensor],
        axes: Any,
        starts: tf.Tensor | None,
        mask: tf.Tensor | None,
        **attributes: Any,
    ) -> Any:
        by_role = {
            "element": elements,
            "axes": (_axes(axes),),
            "starts": (starts,),
            "mask": (mask,),
        }
        return _add(self.type, *self.arguments(by_role), **attributes)


def _row(fields: Sequence[Any]) -> Row:
    key, name, family, *lists, traits = fields
    operands, results = (tuple(Operand(*each) for each in one) for one in lists)
    make = {"reduction": Op, "map": MapOp, "scan": ScanOp}.get(family, Row)
    return make(key, name, family, operands, results, frozenset(traits))


ROWS = {row.type: row for row in map(_row, _cpu.ops())}
"""Every op, by the type of its nodes."""
REDUCTIONS = {row.key: row for row in ROWS.values() if isinstance(row, Op)}
MAPS = {row.key: row for row in ROWS.values() if isinstance(row, MapOp)}
SCANS = {row.key: row for row in ROWS.values() if isinstance(row, ScanOp)}


def of_family(family: str) -> list[Row]:
    return [row for row in ROWS.values() if row.family == family]


def operands_of(node: Any, inputs: Sequence[Any] | None = None) -> dict[str, Any]:
    """The node's inputs, or else these values for them, by their operands' names."""
    return ROWS[node.type].name_inputs(node, node.inputs if inputs is None else inputs)


def places(node: Any, role: str) -> list[int]:
    """The indices of the node's inputs that have this role."""
    roles = [
        each.role
        for each in ROWS[node.type].operands
        for _ in range(each.count_in(node))
    ]
    return [i for i, each in enumerate(roles) if each == role]


def input_gradients(node: Any, **gradients: Any) -> list[Any]:
    """What a gradient rule returns, from the gradients of these operands."""
    return ROWS[node.type].for_inputs(node, gradients)


DTYPES = frozenset(map(tf.as_dtype, _cpu.dtypes()))

# Gradients and other functions compute with these.
EUCLIDEAN_NORM = REDUCTIONS["euclidean_norm"]
SUM, MEAN, PROD = REDUCTIONS["sum"], REDUCTIONS["mean"], REDUCTIONS["prod"]
MAX, MIN = REDUCTIONS["max"], REDUCTIONS["min"]
ABS_MAX, ABS_MIN = REDUCTIONS["abs_max"], REDUCTIONS["abs_min"]
