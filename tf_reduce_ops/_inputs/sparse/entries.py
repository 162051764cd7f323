"""A sparse tensor as a list of entries, in any order and possibly repeated.

Nothing here sorts or removes entries, so every shape stays static under XLA.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes, _wide


def first_occurrences(keys: tf.Tensor) -> tf.Tensor:
    return _ops.first_occurrence(tf.cast(keys, tf.int64))


def add_at(
    values: tf.Tensor,
    ids: tf.Tensor,
    size: _shapes.Size = None,
    dtype: tf.DType | None = None,
) -> tf.Tensor:
    """Sums rows by id, into `size` rows or else as many as there are.

    A negative id drops its row. Floats are summed in float64, and rounded once to
    `dtype` or else to their own.
    """
    size = _shapes.sizes(values)[0] if size is None else size
    dtype = dtype or values.dtype
    if dtype == tf.bool:
        return add_at(tf.cast(values, tf.int32), ids, size) > 0
    if _wide.is_double(values.dtype):  # Only our own sum keeps these in range.
        return _wide.cast(sum_rows(values, ids, size), dtype)
    work = tf.cast(values, tf.int64) if dtype.is_integer else _wide.widen(values)
    known = tf.get_static_value(size)
    spare = known is None or known == 0  # XLA cannot scatter into an empty array.
    rows = size + 1 if spare else size
    sums = _wide.map_parts(lambda x: tf.math.unsorted_segment_sum(x, ids, rows), work)
    sums = sums[:-1] if spare else sums
    return tf.cast(sums, dtype) if dtype.is_integer else _wide.cast(sums, dtype)


def sum_rows(values: tf.Tensor, ids: tf.Tensor, size: _shapes.Size) -> tf.Tensor:
    """`add_at` by our segment op, which takes a matrix. The sums are in float64."""
    inner = (
        tf.shape(values)[1:] if values.shape.rank is None else _shapes.sizes(values)[1:]
    )
    width = _shapes.product(inner) if isinstance(inner, list) else tf.reduce_prod(inner)
    (sums,) = _ops.segment_reduce(
        _shapes.reshape(values, [_shapes.sizes(ids)[0], width]),
        ids,
        size if isinstance(size, int) else _shapes.long(size),
        0.0,
        (),
        kind="sum",
        grouping="ids",
        out_type=_wide.wide_dtype(values.dtype),
        num_outputs=1,
        axes=(),
        accuracy_bits=32,
    )
    if isinstance(inner, list):
        return _shapes.reshape(sums, [size, *inner])
    return tf.reshape(sums, tf.concat([tf.shape(sums)[:1], inner], 0))


def take(values: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """Elements of a vector, which may be empty. An id of -1 gives zero."""
    # The gradient of a `concat` would filter the ids, which XLA cannot always compile.
    return tf.gather(tf.pad(values, [[1, 0]]), ids + 1)


def resized(values: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
    """A vector, cut or padded with zeros to the length of `model`."""
    positions = tf.range(tf.shape(model)[0])
    return take(values, _wide.where(positions < tf.size(values), positions, -1))


def is_sparse(x: Any) -> bool:
    return not isinstance(x, tf.Tensor) and isinstance(x, (Entries, tf.SparseTensor))


class Entries:
    """Each element is the total of the entries at its index.

    An element whose total is zero acts as one that is not stored; see `zeros.py`.
    """

    def __init__(
        self,
        indices: tf.Tensor,
        values: tf.Tensor,
        sizes: Sequence[_shapes.Size],
        merged: bool = False,
    ) -> None:
        self.indices = indices
        self.values = values
        self._sizes = list(sizes)
        self.shape = tf.TensorShape([n if isinstance(n, int) else None for n in sizes])
        self.merged = merged
        """Whether each index's total is known to be at its first entry."""

    @staticmethod
    def of(
        x: Any, argument: str, numeric: bool = True, check_indices: bool = True
    ) -> Entries:
        """Checks a `tf.SparseTensor`."""
        if numeric or x.dtype != tf.bool:
            _arguments.check_numeric(x.dtype, argument)
        if isinstance(x, Entries):
            return x
        if x.shape.rank is None:
            raise ValueError(
                f"`{argument}` is sparse and of unknown rank; it must be known"
            )
        known = x.shape.as_list()
        sizes = [x.dense_shape[a] if n is None else n for a, n in enumerate(known)]
        entries = Entries(x.indices, x.values, sizes)
        if not check_indices:
            return entries
        inside = tf.reduce_all(entries.in_range())
        message = (
            f"`{argument}` has an index out of range; each must be within its shape"
        )
        return entries.with_values(_ops.check(inside, x.values, message=message))

    @property
    def dtype(self) -> tf.DType:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.shape.rank

    @property
    def dense_shape(self) -> tf.Tensor:
        sizes = [tf.convert_to_tensor(n, tf.int64) for n in self.sizes()]
        return tf.stack(sizes) if sizes else tf.zeros(0, tf.int64)

    def sizes(self) -> list[_shapes.Size]:
        """Ints where they are known while tracing, and otherwise int64 scalars."""
        return list(self._sizes)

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

    def with_values(self, values: tf.Tensor, merged: bool = False) -> Entries:
        result = copy.copy(self)
        result.values, result.merged = tf.convert_to_tensor(values), merged
        return result

    def merged_values(self) -> tf.Tensor:
        """Each index's total at its first entry, and zero at its others."""
        return add_at(self.values, first_occurrences(self.indices))

    def totals(self) -> tf.Tensor:
        """`merged_values`, for a step that is linear in them and may meet inf or NaN.

        Such a step has one derivative for all the entries at an index, so it need not
        merge them again.
        """
        return self.values if self.merged else self.merged_values()

    def map(self, fn: Callable[[tf.Tensor], tf.Tensor]) -> Entries:
        """Applies a function that keeps zero to each element."""
        return self.with_values(fn(self.merged_values()), merged=True)

    def widened(self) -> Entries:
        """With the totals in float64, since they need not fit the dtype."""
        values = _wide.widen(self.values) if self.dtype.is_integer else self.values
        firsts = first_occurrences(self.indices)
        totals = add_at(values, firsts, dtype=_wide.wide_dtype(self.dtype))
        return self.with_values(totals, merged=True)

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
        result = tf.SparseTensor(self.indices, self.values, self.dense_shape)
        result.set_shape(self.shape)
        return result
