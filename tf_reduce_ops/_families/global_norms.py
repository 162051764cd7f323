"""The norm of a list of tensors, and clipping to it. Each is one op for the list."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_reduce_ops import _arguments, _compat, _ops, _shapes
from tf_reduce_ops._arguments import TensorLike
from tf_reduce_ops._families.clipping import bound, clipper, nan_if_negative
from tf_reduce_ops._formulas import scaling, wide
from tf_reduce_ops._formulas.fused import pull_back
from tf_reduce_ops._inputs import indexed_slices
from tf_reduce_ops._inputs.indexed_slices import (
    Entry,
    values_of,
    with_values,
)
from tf_reduce_ops._inputs.sparse.entries import is_sparse
from tf_reduce_ops._sparsify.clipping import with_clipped

_CLIP_GRAD, _NORM_GRAD = (
    _ops.MAPS["clip_by_norm_grad"],
    _ops.MAPS["euclidean_norm_grad"],
)


def global_norm(t_list: Iterable[Any], name: str | None = None) -> tf.Tensor:
    """The Euclidean norm of all the tensors together, with no concatenated copy.

    Args:
      t_list: Tensors, whose dtypes may differ. None entries are skipped. The repeated
        rows of an `IndexedSlices` and entries of a `SparseTensor` add up first.
      name: A name for the op.

    Returns:
      A scalar: float64 if any tensor is float64 or complex128, and otherwise float32.

    Raises:
      TypeError: If `t_list` is not a sequence of numeric tensors.

    >>> print(tro.global_norm([tf.constant([3], tf.float16), None, [4.0]]).numpy())
    5.0
    """
    entries = [e for e in indexed_slices.checked_list(t_list) if e is not None]
    dtype = _norm_dtype(entries)
    measured = _real_parts(map(indexed_slices.measured, entries)) or [
        tf.zeros([0], dtype)
    ]
    return _ops.global_norm(measured, dtype, name=name)


def clip_by_global_norm(
    t_list: Iterable[Any],
    clip_norm: TensorLike,
    use_norm: TensorLike | None = None,
    name: str | None = None,
) -> tuple[list[Entry | None], tf.Tensor]:
    """The tensors, scaled down together to a global norm of at most `clip_norm`.

    Args:
      t_list: Float or complex tensors, dense or sparse; `IndexedSlices`; and None. The
        dtypes may differ.
      clip_norm: A scalar. If it is negative or NaN, a constant raises an error and a
        tensor makes every element NaN.
      use_norm: The global norm, if it is known already.
      name: A name for the op.

    Returns:
      The list of clipped tensors, each in its own dtype, and the global norm as
      `global_norm` gives it. If that is infinite or NaN because an element or
      `use_norm` is, all clipped elements are NaN.

    Raises:
      TypeError: If `t_list` is not a sequence of float or complex tensors.
      ValueError: If `clip_norm` or `use_norm` is not a scalar, or is a negative or NaN
        constant.

    >>> gradients = [tf.constant([300], tf.float16), tf.constant([400], tf.float16)]
    >>> clipped, norm = tro.clip_by_global_norm(gradients, 1.0)
    >>> print(clipped[0].numpy(), clipped[1].numpy(), norm.numpy())
    [0.6] [0.8] 500.0
    """
    given = list(t_list) if isinstance(t_list, Iterator) else t_list
    entries: list[Any] = indexed_slices.checked_list(given)
    present = {i: entry for i, entry in enumerate(entries) if entry is not None}
    for entry in present.values():
        _arguments.check_inexact(entry.dtype, "t_list")
    dtype = _norm_dtype(present.values())
    # A sparse tensor is measured and clipped as the vector of its totals.
    sparse = {i: e.widened() for i, e in present.items() if is_sparse(e)}
    present |= {i: totals.values for i, totals in sparse.items()}
    limit = _scalar_bound(clip_norm, "clip_norm")
    # An IndexedSlices counts towards the norm with its repeated rows summed, but its
    # rows are clipped as stored. So it comes last in `tensors`, where the op skips the
    # final `unmeasured` for the norm, and the norm of its summed rows
    # goes in `measured`.
    sliced = [i for i in present if isinstance(present[i], tf.IndexedSlices)]
    order = sorted(present, key=set(sliced).__contains__)
    tensors = _real_parts(values_of(present[i]) for i in order)
    if use_norm is None:
        measured = _real_parts(indexed_slices.measured(present[i]) for i in sliced)
        unmeasured = len(measured)
    else:
        measured = [nan_if_negative(_scalar_bound(use_norm, "use_norm"))]
        unmeasured = len(tensors)
    results, norm = _ops.clip_by_global_norm(
        measured, tensors or [tf.zeros([0], dtype)], limit, dtype, unmeasured, name=name
    )
    parts = iter(results)
    for i in order:
        is_complex = present[i].dtype.is_complex
        values = tf.complex(next(parts), next(parts)) if is_complex else next(parts)
        entries[i] = with_values(present[i], values)
    for i, original in enumerate(given if sparse else ()):
        if i in sparse:
            entries[i] = with_clipped(
                original, sparse[i], wide.cast(entries[i], original.dtype)
            )
    return entries, norm


def _scalar_bound(value: TensorLike, argument: str) -> tf.Tensor:
    limit = wide.cast(bound(value, argument), tf.float64)
    if limit.shape.rank == 0:
        return limit
    if limit.shape.num_elements() not in (None, 1):
        raise ValueError(f"`{argument}` has shape {limit.shape}; it must be a scalar")
    return tf.reshape(limit, [])


def _norm_dtype(entries: Iterable[Entry]) -> tf.DType:
    dtypes = {entry.dtype for entry in entries}
    return tf.float64 if any(map(wide.is_double, dtypes)) else tf.float32


def _real_parts(tensors: Iterable[tf.Tensor]) -> list[tf.Tensor]:
    """Returns real float tensors with the same global norm as `tensors`."""
    parts = []
    for x in tensors:
        if x.dtype.is_floating:
            parts.append(x)
        elif x.dtype.is_complex:
            parts += [tf.math.real(x), tf.math.imag(x)]
        else:
            parts.append(tf.cast(x, tf.float64))
    return parts


def run_plainly(
    node: Any,
    inputs: Sequence[tf.Tensor],
    prepare: Callable[[tf.Tensor], tf.Tensor] = wide.widen,
) -> list[tf.Tensor]:
    """Computes the outputs of a list op in differentiable ops.

    The norm is n = sqrt(sum_i |x_i|^2), and a clipped tensor is x_i min(1, limit / n).
    `prepare` is applied to each tensor first. By default it widens, so that the terms
    of the tensor's gradient are summed before they are rounded.
    """
    row, named = _ops.ROWS[node.type], _ops.operands_of(node, inputs)
    clips = row.gives("element")
    first = len(named["measured"])
    originals = named["measured"] + named.get("tensors", [])
    tensors = list(map(prepare, originals))
    measured = tensors[: len(tensors) - (node.get_attr("unmeasured") if clips else 0)]
    dtype = node.get_attr("out_type")
    norm = true_norm = unscaled = _joint_norm(measured, dtype, dtype == tf.float64)
    scale = None
    # A float64 norm may have overflowed, so measure again at a scale that brings it
    # towards 1.
    if dtype == tf.float64:
        scale = scaling.to_one(norm)
        norm = _joint_norm(
            [wide.rescale(wide.widen(x), scale) for x in measured], dtype
        )
        true_norm = tf.where(
            tf.math.is_finite(unscaled), unscaled, wide.unscale(norm, scale)
        )
    if not clips:
        return [tf.cast(true_norm, dtype)]
    if "infinity_spoils_all" in row.traits:
        norm = wide.where(tf.math.is_finite(norm), norm, math.nan)
    clip = clipper(
        wide.Normed(norm, norm, scale, unscaled), nan_if_negative(named["clip_norm"])
    )
    pairs = zip(tensors[first:], originals[first:], strict=True)
    return [
        *(wide.cast(clip(x), t.dtype) for x, t in pairs),
        tf.cast(true_norm, dtype),
    ]


def _joint_norm(
    tensors: Sequence[tf.Tensor], dtype: tf.DType, is_attempt: bool = False
) -> tf.Tensor:
    """Returns the norm of all the tensors in float64, with the accuracy of `dtype`.

    With `is_attempt`, the caller discards a result that overflows. A tensor whose norm
    is not finite then gets no gradient here, which could only be NaN.
    """
    is_widened = dtype == tf.float32 and {x.dtype for x in tensors} == {tf.float64}
    if is_widened and _compat.tracing_for_xla():
        # Widened values can be squared without the scaling that our op applies to
        # float64, and XLA fuses the stock ops.
        return wide.root(tf.add_n([tf.reduce_sum(wide.squared(x)) for x in tensors]))
    norms = [
        _ops.EUCLIDEAN_NORM(
            x, _arguments.axes(None, x), dtype=tf.float64, accuracy_bits=8 * dtype.size
        )
        for x in tensors
    ]
    each = tf.stack(norms) if norms else tf.zeros(0, tf.float64)
    if is_attempt:
        each = tf.where(tf.math.is_finite(each), each, tf.stop_gradient(each))
    return _ops.EUCLIDEAN_NORM(each, 0)


def _gradient_as_one_tensor(node: Any, upstream: Sequence[Any]) -> list[tf.Tensor]:
    """Returns the gradients of a list that is clipped by its own norm.

    That equals `clip_by_norm` of the concatenated tensors, with their norm as a second
    output. So the gradient is the sum of what those two dense backward ops give.
    """
    named = _ops.operands_of(node)
    tensors, limit = named["tensors"], named["clip_norm"]
    dtypes = {x.dtype for x in tensors}
    # The two terms of a 16-bit gradient may overflow where their sum does not.
    dtype = tf.float64 if tf.float64 in dtypes else tf.float32

    def joined(arrays: Sequence[Any]) -> tf.Tensor:
        return tf.concat(
            [
                tf.reshape(wide.cast(tf.convert_to_tensor(x), dtype), [-1])
                for x in arrays
            ],
            0,
        )

    x = joined(tensors)
    if "infinity_spoils_all" in _ops.ROWS[node.type].traits:
        is_finite = tf.math.is_finite(_ops.ABS_MAX(tf.stop_gradient(x), (0,)))
        limit *= wide.where(is_finite, wide.like(1, limit), math.nan)
    options = (0,), None, [limit], (), None
    grads, of_limit = _CLIP_GRAD([x, joined(upstream[:-1])], *options)
    grads += _NORM_GRAD([x], (0,), None, [upstream[-1]], (), None)[0]
    pieces = tf.split(grads, [tf.size(t, tf.int64) for t in tensors], num=len(tensors))
    return [
        *(
            _shapes.reshape_like(wide.cast(piece, t.dtype), t)
            for piece, t in zip(pieces, tensors, strict=True)
        ),
        tf.reshape(of_limit, []),
    ]


def _gradient(node: tf.Operation, *upstream: Any) -> list[tf.Tensor]:
    clips = _ops.ROWS[node.type].gives("element")
    is_whole = clips and not (node.get_attr("Tmeasured") or node.get_attr("unmeasured"))
    # XLA fuses the plain formula, and would write the concatenation to memory. In
    # float64, though, the formula has many more passes. XLA cannot split a tensor at
    # sizes that are dynamic.
    is_static = all(x.shape.is_fully_defined() for x in node.inputs)
    is_double = node.get_attr("out_type") == tf.float64
    is_fused = _compat.tracing_for_xla() and not (is_double and is_static)
    if is_whole and not is_fused:
        return _gradient_as_one_tensor(node, upstream)
    # Without clipping, a tensor's gradient is the single term g x / n, so there is no
    # sum to protect by widening.
    prepare = wide.widen if clips else tf.identity
    return pull_back(lambda xs: run_plainly(node, xs, prepare), node.inputs, upstream)


for _row in _ops.of_family("list"):
    _ops.gradient(_row.type)(_gradient)
