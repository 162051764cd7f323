"""Elementwise ops, shape ops and matrix products on sparse operands."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from tf_reduce_ops import _arguments, _shapes, _wide
from tf_reduce_ops._sparse import entries, loops
from tf_reduce_ops._sparse.entries import Entries, is_sparse
from tf_reduce_ops._sparse.refusal import refuse


def _operand(value: Any, like: Entries, op: str) -> Any:
    """The other operand of a binary op, sparse or dense, in the same dtype."""
    if is_sparse(value):
        value = Entries.of(value, "y", numeric=False)
    else:
        value = _arguments.any_tensor(value, "y", like.dtype)
        if value.shape.rank is None:
            raise ValueError(f"`{op}` needs to know the rank of its dense operand")
    if value.dtype != like.dtype:
        raise TypeError(
            f"`{op}` got dtypes {like.dtype.name} and {value.dtype.name};"
            " they must be equal"
        )
    return value


def _matrix(columns: Sequence[tf.Tensor], x: Entries) -> tf.Tensor:
    return tf.stack(columns, 1) if columns else x.indices[:, :0]


def _rearranged(x: Entries, axes: Sequence[int | None]) -> Entries:
    """The result has these axes of `x`; None is a new one of size 1."""
    columns, sizes = x.columns(), x.sizes()
    values = x.values
    if len(set(axes) - {None}) < x.ndim:  # An index out of range may be dropped here.
        values = _wide.where(x.in_range(), values)
    indices = _matrix([x.zeros() if a is None else columns[a] for a in axes], x)
    return Entries.build(indices, values, [1 if a is None else sizes[a] for a in axes])


def transpose(x: Entries, perm: Any = None, conjugate: bool = False) -> Entries:
    axes = _arguments.constant_axes(
        range(x.ndim)[::-1] if perm is None else perm, x.ndim, "perm"
    )
    if len(axes) != x.ndim:
        raise ValueError(f"`perm` is {list(axes)}; it must hold all {x.ndim} axes")
    return _rearranged(x.with_values(tf.math.conj(x.values)) if conjugate else x, axes)


def expand_dims(x: Entries, axis: Any) -> Entries:
    (position,) = _arguments.constant_axes(axis, x.ndim + 1)
    return _rearranged(x, [*range(position), None, *range(position, x.ndim)])


def squeeze(x: Entries, axis: Any = None) -> Entries:
    axes = () if axis is None else _arguments.constant_axes(axis, x.ndim)
    if not axes and x.shape.is_fully_defined():
        axes = tuple(a for a, n in enumerate(x.shape) if n == 1)
    elif not axes or any(x.shape[a] != 1 for a in axes):
        raise ValueError(
            f"`squeeze` got axis {axis} and shape {x.shape}; each squeezed size must be"
            " known to be 1"
        )
    return _rearranged(x, [a for a in range(x.ndim) if a not in axes])


def _fits(shape: tf.TensorShape, target: tf.TensorShape) -> bool:
    """Whether the last axes of `shape` broadcast to `target` without enlarging it."""
    pairs = zip(shape.as_list()[::-1], target.as_list()[::-1], strict=False)
    return all(m in (1, n, None) or n is None for m, n in pairs)


def _refuse_to_broadcast(op: str, x: Entries, y: Any) -> NoReturn:
    refuse(f"`{op}` of a sparse {x.shape} by a {y.shape}, which does not fit in it,")


def _lookup(y: Any, columns: Sequence[tf.Tensor], x: Entries) -> tf.Tensor:
    """`y` at each entry's coordinates along its first axes, which may broadcast."""
    sizes = y.sizes() if is_sparse(y) else _shapes.sizes(y)
    limits = [
        tf.cast(tf.convert_to_tensor(n, dtype_hint=tf.int64), tf.int64) - 1
        for n in sizes
    ]
    keys = _matrix([tf.minimum(c, n) for c, n in zip(columns, limits, strict=False)], x)
    if not is_sparse(y):
        return tf.gather_nd(y, tf.maximum(keys, 0))
    count = _shapes.sizes(y.values)[0]
    first = entries.first_occurrences(tf.concat([y.indices, keys], 0))
    totals = tf.concat(
        [entries.add_at(y.values, first[:count]), tf.zeros([1], y.dtype)], 0
    )
    return tf.gather(totals, tf.minimum(first[count:], count))


def multiply(x: Any, y: Any) -> Entries:
    x, y = (x, y) if isinstance(x, Entries) else (y, x)
    y = _operand(y, x, "multiply")
    if is_sparse(y) and y.indices is x.indices and x.shape == y.shape:
        return x.with_values(x.merged_values() * y.merged_values())
    if is_sparse(y) and not (y.ndim <= x.ndim and _fits(y.shape, x.shape)):
        x, y = y, x
    x = (
        _rearranged(x, [*[None] * (y.shape.rank - x.ndim), *range(x.ndim)])
        if y.shape.rank > x.ndim
        else x
    )
    if not _fits(y.shape, x.shape):
        _refuse_to_broadcast("multiply", x, y)
    if not is_sparse(y) and y.shape.rank == 0:
        return x.with_values(x.values * y)
    x = _with_sizes_of(x, y, "multiply")
    return x.with_values(x.values * _lookup(y, x.columns()[x.ndim - y.shape.rank :], x))


def _with_sizes_of(x: Entries, y: Any, op: str, broadcast: bool = True) -> Entries:
    """Checks at run time the last sizes of two operands, where they are unknown."""
    if x.shape.is_fully_defined() and y.shape.is_fully_defined():
        return x
    theirs = y.dense_shape if is_sparse(y) else tf.shape(y, tf.int64)
    agree = tf.equal(x.dense_shape[x.ndim - y.shape.rank :], theirs)
    agree = agree | tf.equal(theirs, 1) if broadcast else agree
    message = [f"`{op}` got shapes that do not match:", x.dense_shape, theirs]
    with tf.control_dependencies([tf.Assert(tf.reduce_all(agree), message)]):
        return x.with_values(tf.identity(x.values))


def add(
    x: Any, y: Any, op: str = "add", sign: Callable[..., Any] = tf.identity
) -> Entries:
    if not (is_sparse(x) and is_sparse(y)):
        dense, sparse = (y, x) if is_sparse(x) else (x, y)
        if not (isinstance(dense, numbers.Number) and not dense):  # As in `sum`.
            refuse(f"`{op}` of a sparse and a dense operand")
        return sparse if sparse is x else sparse.with_values(sign(sparse.values))
    x = Entries.of(x, "x")
    y = _operand(y, x, op)
    if not x.shape.is_compatible_with(y.shape):
        raise ValueError(
            f"`{op}` got sparse shapes {x.shape} and {y.shape}; they must be equal"
        )
    x = _with_sizes_of(x, y, op, broadcast=False)
    if x.indices is y.indices:
        return x.with_values(x.values + sign(y.values))
    indices = tf.concat([x.indices, y.indices], 0, name=loops.JOIN)
    return Entries(
        indices, tf.concat([x.values, sign(y.values)], 0), x.dense_shape, x.shape
    )


def subtract(x: Any, y: Any) -> Entries:
    return add(x, y, "subtract", lambda values: tf.zeros_like(values) - values)


def divide(x: Any, y: Any) -> Entries:
    if is_sparse(y):
        refuse("`divide` by a sparse operand")
    y = _operand(y, x, "divide")
    if y.shape.rank > x.ndim or not _fits(y.shape, x.shape):
        _refuse_to_broadcast("divide", x, y)
    x = _with_sizes_of(x, y, "divide")
    divisors = (
        _lookup(y, x.columns()[x.ndim - y.shape.rank :], x) if y.shape.rank else y
    )
    return x.with_values(
        tf.truediv(x.merged_values() if x.dtype.is_integer else x.values, divisors)
    )


def power(x: Any, y: Any) -> Entries:
    exponent = None if is_sparse(y) else tf.get_static_value(y)
    if not (isinstance(exponent, numbers.Real) and float(exponent) > 0):
        refuse("`pow`, unless the exponent is a positive constant scalar,")
    return x.map(lambda values: tf.pow(values, y))


def _swap_last(x: Any, conjugate: bool = False) -> Any:
    rank = x.shape.rank
    return tf.transpose(x, [*range(rank - 2), rank - 1, rank - 2], conjugate=conjugate)


def matmul(a: Any, b: Any, **options: Any) -> tf.Tensor:
    if is_sparse(a) and is_sparse(b):
        refuse("`matmul` of two sparse operands")
    a, b = (
        (a, _operand(b, a, "matmul")) if is_sparse(a) else (_operand(a, b, "matmul"), b)
    )
    if min(a.shape.rank, b.shape.rank) < 2:
        raise ValueError(
            f"`matmul` got shapes {a.shape} and {b.shape}; it needs matrices"
        )
    if options.get("output_type") not in (None, a.dtype):
        refuse("`matmul` with an `output_type`")
    a, b = (
        _swap_last(x, options.get(f"adjoint_{side}", False))
        if options.get(f"transpose_{side}") or options.get(f"adjoint_{side}")
        else x
        for side, x in (("a", a), ("b", b))
    )
    if not a.shape[-1:].is_compatible_with(b.shape[-2:-1]):
        raise ValueError(
            f"`matmul` got shapes {a.shape} and {b.shape}, whose inner sizes differ"
        )
    if is_sparse(a):
        return _sparse_times_dense(a, b)
    return _swap_last(_sparse_times_dense(_swap_last(b), _swap_last(a)))


def _sparse_times_dense(a: Entries, b: tf.Tensor) -> tf.Tensor:
    sizes, (*batch, inner, width) = a.sizes(), _shapes.sizes(b)
    if a.ndim == 2 and batch:  # The batch joins the columns.
        n = len(batch)
        flat = tf.transpose(b, [n, *range(n), n + 1])
        flat = tf.reshape(flat, [inner, _shapes.product(batch) * width])
        result = _shapes.reshape(
            _sparse_times_dense(a, flat), [sizes[0], *batch, width]
        )
        return tf.transpose(result, [*range(1, n + 1), 0, n + 1])
    if len(batch) > a.ndim - 2 or not _fits(b.shape[:-2], a.shape[:-2]):
        _refuse_to_broadcast("matmul", a, b)
    if a.shape[-1] is None or b.shape[-2] is None:
        same = tf.equal(a.dense_shape[-1], tf.cast(inner, tf.int64))
        with tf.control_dependencies(
            [tf.Assert(same, ["`matmul`: inner sizes differ"])]
        ):
            b = tf.identity(b)
    *outer, _, column = a.columns()
    rows = _lookup(b, [*outer[len(outer) - len(batch) :], column], a)
    # Narrower floats are multiplied and summed in float32, as a dense product would be.
    work = tf.float32 if a.dtype in (tf.float16, tf.bfloat16) else a.dtype
    terms = tf.cast(a.values, work)[:, None] * tf.cast(rows, work)
    count = tf.convert_to_tensor(_shapes.product(sizes[:-1]), tf.int64)
    sums = tf.math.unsorted_segment_sum(
        terms, a.flat_positions(range(a.ndim - 1)), count
    )
    return _shapes.reshape(tf.cast(sums, a.dtype), [*sizes[:-1], width])


def matvec(a: Any, b: Any, **options: Any) -> tf.Tensor:
    column = tf.expand_dims(b if is_sparse(b) else _operand(b, a, "matvec"), -1)
    return tf.squeeze(matmul(a, column, **options), -1)
