"""A sparse tensor as a list of entries, in any order and possibly repeated.

Nothing here sorts or removes entries, so every shape stays static under XLA.
"""

# No `from __future__ import annotations`: ExtensionType reads them as types.
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes, _wide
from tf_reduce_ops._sparse import refusal


def first_occurrences(keys: tf.Tensor) -> tf.Tensor:
    return _ops.first_occurrence(tf.cast(keys, tf.int64))


def add_at(values: tf.Tensor, ids: tf.Tensor, size: _shapes.Size = None) -> tf.Tensor:
    """Sums rows by id, into `size` rows or else as many as there are.

    A negative id drops its row. Narrow floats are summed in float64 and rounded once.
    """
    size = _shapes.sizes(values)[0] if size is None else size
    dtype = values.dtype
    if dtype == tf.bool:
        return add_at(tf.cast(values, tf.int32), ids, size) > 0
    work = tf.cast(values, tf.int64) if dtype.is_integer else _wide.widen(values)
    known = tf.get_static_value(size)
    spare = known is None or known == 0  # XLA cannot scatter into an empty array.
    rows = size + 1 if spare else size
    sums = _wide.map_parts(lambda x: tf.math.unsorted_segment_sum(x, ids, rows), work)
    sums = sums[:-1] if spare else sums
    return tf.cast(sums, dtype) if dtype.is_integer else _wide.cast(sums, dtype)


def is_sparse(x: Any) -> bool:
    return not isinstance(x, tf.Tensor) and isinstance(x, (Entries, tf.SparseTensor))


def _operator(api: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return (lambda x, y: api(y, x)) if reflected else (lambda x, *y: api(x, *y))


def _refused(name: str) -> Callable[..., Any]:
    return lambda *_, **__: refusal.refuse(name)


class Entries(tf.experimental.ExtensionType):
    """What a `tf.SparseTensor` is inside `tro.sparsify`."""

    __name__ = "tf_reduce_ops.Sparse"

    indices: tf.Tensor
    values: tf.Tensor
    dense_shape: tf.Tensor
    shape: tf.TensorShape
    """What is known of `dense_shape` while tracing. The rank always is."""

    @classmethod
    def of(cls, x: Any, argument: str, numeric: bool = True) -> "Entries":
        """Checks a `tf.SparseTensor`: its indices too, unless XLA will compile this."""
        if numeric or x.dtype != tf.bool:
            _arguments.check_numeric(x.dtype, argument)
        if isinstance(x, Entries):
            return x
        if x.shape.rank is None:
            raise ValueError(
                f"`{argument}` is sparse and of unknown rank; it must be known"
            )
        entries = cls(x.indices, x.values, x.dense_shape, x.shape)
        if _compat.tracing_for_xla():
            return entries
        inside = entries.in_range()
        message = [
            f"`{argument}` has an index out of range; each must be within",
            x.dense_shape,
        ]
        with tf.control_dependencies([tf.Assert(tf.reduce_all(inside), message)]):
            return entries.with_values(tf.identity(x.values))

    @classmethod
    def build(
        cls, indices: tf.Tensor, values: tf.Tensor, sizes: Sequence[Any]
    ) -> "Entries":
        static = tf.TensorShape([n if isinstance(n, int) else None for n in sizes])
        sizes = [tf.convert_to_tensor(n, tf.int64) for n in sizes]
        return cls(
            indices, values, tf.stack(sizes) if sizes else tf.zeros(0, tf.int64), static
        )

    @property
    def dtype(self) -> tf.DType:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.shape.rank

    def sizes(self) -> list[_shapes.Size]:
        known = self.shape.as_list()
        return [self.dense_shape[a] if n is None else n for a, n in enumerate(known)]

    def columns(self) -> list[tf.Tensor]:
        return [self.indices[:, a] for a in range(self.ndim)]

    def zeros(self) -> tf.Tensor:
        """An int64 zero for each entry."""
        return tf.zeros_like(self.values, tf.int64)

    def in_range(self) -> tf.Tensor:
        tests = [
            (c >= 0) & (c < n)
            for c, n in zip(self.columns(), self.sizes(), strict=True)
        ]
        return functools.reduce(tf.logical_and, tests, self.zeros() >= 0)

    def flat_positions(self, axes: Sequence[int]) -> tf.Tensor:
        """Each entry's row-major position along these axes, or -1 if out of range."""
        columns, sizes = self.columns(), self.sizes()
        positions = self.zeros()
        for a in axes:
            positions = positions * sizes[a] + columns[a]
        return _wide.where(self.in_range(), positions, -1)

    def with_values(self, values: tf.Tensor) -> "Entries":
        return Entries(self.indices, values, self.dense_shape, self.shape)

    def merged_values(self) -> tf.Tensor:
        """Each index's total at its first entry, and zero at its others."""
        return add_at(self.values, first_occurrences(self.indices))

    def map(self, fn: Callable[[tf.Tensor], tf.Tensor]) -> "Entries":
        """Applies a function that keeps zero to each element."""
        return self.with_values(fn(self.merged_values()))

    def to_dense(self) -> tf.Tensor:
        sizes = self.sizes()
        positions = self.flat_positions(range(self.ndim))
        flat = add_at(
            self.values,
            positions,
            tf.convert_to_tensor(_shapes.product(sizes), tf.int64),
        )
        return _shapes.reshape(flat, sizes)

    def to_sparse_tensor(self) -> tf.SparseTensor:
        dense_shape = Entries.build(self.indices, self.values, self.sizes()).dense_shape
        result = tf.SparseTensor(self.indices, self.values, dense_shape)
        result.set_shape(self.shape)
        return result

    # NumPy then leaves `array * sparse` to us.
    __array_ufunc__ = None
    __add__, __radd__ = _operator(tf.add), _operator(tf.add, True)
    __sub__, __rsub__ = _operator(tf.subtract), _operator(tf.subtract, True)
    __mul__, __rmul__ = _operator(tf.multiply), _operator(tf.multiply, True)
    __truediv__, __rtruediv__ = _operator(tf.truediv), _operator(tf.truediv, True)
    __matmul__, __rmatmul__ = _operator(tf.matmul), _operator(tf.matmul, True)
    __pow__, __rpow__ = _operator(tf.pow), _operator(tf.pow, True)
    __neg__, __abs__ = _operator(tf.negative), _operator(tf.abs)
    __lt__, __le__ = _refused("<"), _refused("<=")
    __gt__, __ge__ = _refused(">"), _refused(">=")
    __eq__, __ne__ = _refused("=="), _refused("!=")
    __floordiv__ = __rfloordiv__ = _refused("//")
    __mod__ = __rmod__ = _refused("%")
    __getitem__ = _refused("indexing")
    __hash__ = None  # type: ignore[assignment]

    def __pos__(self) -> "Entries":
        return self

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> NoReturn:
        refusal.refuse(refusal.calling_api())
