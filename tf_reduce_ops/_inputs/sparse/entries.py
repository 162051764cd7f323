"""A sparse tensor as a list of entries, in any order and possibly repeated.

Nothing here sorts or removes entries, so every shape stays static under XLA.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _ops, _shapes
from tf_reduce_ops._formulas import wide
from tf_reduce_ops._formulas.by_id import add_at
from tf_reduce_ops._formulas.indices import first_occurrences, flat_positions, in_range


def is_sparse(x: Any) -> bool:
    return not isinstance(x, tf.Tensor) and isinstance(x, (Entries, tf.SparseTensor))


class Entries:
    """A sparse tensor in which each element is the total of the entries at its index.

    An element whose total is zero acts as one that is not stored; see zeros.py.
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
        """Checks and converts a `tf.SparseTensor`. `Entries` pass through."""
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
        return entries.checked(argument) if check_indices else entries

    def checked(self, argument: str) -> Entries:
        """Returns the entries, with a run-time check that each is within the shape."""
        inside = tf.reduce_all(self.in_range())
        message = (
            f"`{argument}` has an index out of range; each must be within its shape"
        )
        return self.with_values(_ops.check(inside, self.values, message=message))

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
        return in_range(self.indices, self.sizes(), self.zeros())

    def flat_positions(self, axes: Sequence[int]) -> tf.Tensor:
        """Each entry's row-major position along these axes, or -1 if out of range."""
        return flat_positions(self.indices, self.sizes(), axes, self.zeros())

    def with_values(self, values: tf.Tensor, merged: bool = False) -> Entries:
        result = copy.copy(self)
        result.values, result.merged = tf.convert_to_tensor(values), merged
        return result

    def merged_values(self) -> tf.Tensor:
        """Each index's total at its first entry, and zero at its others."""
        return add_at(self.values, first_occurrences(self.indices))

    def totals(self) -> tf.Tensor:
        """Like `merged_values`, but skips the merge if the entries are already merged.

        Use it only for a step that is linear in the values. Such a step has the same
        derivative for every entry at an index, so it does not need the merge's
        gradient, which copies the first entry's gradient to the others.
        """
        return self.values if self.merged else self.merged_values()

    def map(self, fn: Callable[[tf.Tensor], tf.Tensor]) -> Entries:
        """Applies `fn`, which must map 0 to 0, to the total at each index."""
        return self.with_values(fn(self.merged_values()), merged=True)

    def widened(self) -> Entries:
        """Returns merged entries in float64 or complex128, as totals may overflow."""
        values = wide.widen(self.values) if self.dtype.is_integer else self.values
        firsts = first_occurrences(self.indices)
        totals = add_at(values, firsts, dtype=wide.wide_dtype(self.dtype))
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
