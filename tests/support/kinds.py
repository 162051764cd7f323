"""Each kind of input, made from the rows of a matrix, and the dense call that it means.

A function gets a value and an axis. Its slices are always columns, or parts of columns,
so that each column can hold special values of its own.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from support import maps, oracle, segments, table

ROWS, KEPT, COLUMNS = 40, 23, 24  # More elements than the lowerings take as tiny.
SPLITS = [0, 1, 1, 4, 15, KEPT]
DENSE_ROWS = 20


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    fn: Callable  # Of a value and an axis. A reduction keeps that axis.
    kinds: tuple
    ulps: tuple  # Up to 32 bits, and for float64.
    maps: bool = False  # Whether the result has the shape of the input.
    takes_complex: bool = False
    by_id: Callable | None = None  # Its `unsorted_segment_` form.
    relative: bool = True  # Whether a value's error is relative to that value alone.
    mixes: bool = False  # Whether one column's special values reach the others.


def _of_reduction(row):
    name = next((k for k, v in segments.ROW_OF.items() if v is row), None)
    return Function(
        row.name,
        lambda x, axis, **options: row(x, axis, True, **options),
        ("dense", "masked", "ragged", "sparse", "ordered", *["segment"] * bool(name)),
        (row.ulps[0], row.ulps[2]),
        takes_complex=bool(row.complex_result),
        by_id=name and segments.function(name),
        relative=not (row.cancels or row.least_scale),
    )


def _of_map(row):
    return Function(
        row.name,
        row,
        ("dense", *["masked"] * row.takes_mask, *row.kinds),
        (4, 32),
        maps=True,
        takes_complex=bool(row.given),
        by_id=tro.unsorted_segment_softmax if "segment" in row.kinds else None,
        relative=not row.least_scale,
    )


def _matrix_norm(order, *kinds):
    def fn(x, axis):
        if isinstance(x, tf.SparseTensor):
            return tro.norm(x, order, (axis, 1 - axis), True)
        # Each matrix has a special column twice, beside two of the plain ones.
        x = tf.transpose(x) if axis else x
        pairs = [x, x[:, :1] + 0 * x[:, 1:2], x[:, 1:2]]
        stack = tf.stack([y + tf.zeros_like(x) for y in pairs], -1)
        y = tro.norm(stack, order, (0, 2))[None]
        return tf.transpose(y) if axis else y

    return Function(
        f"matrix_norm_{order}", fn, ("dense", *kinds), (4, 32), False, True, mixes=True
    )


def _pairs(name, fn):
    """Of each column with the first three."""

    def of_columns(x, axis):
        points = x if axis else tf.transpose(x)
        y = fn(points, points[:3] * 2)
        return y if axis else tf.transpose(y)

    return Function(name, of_columns, ("dense",), (4, 32), relative=False, mixes=True)


def _among_rows(name, fn):
    """Of each row with each other, in the plain columns, so both sets are dynamic."""

    def of_rows(x, axis):
        points = (tf.transpose(x) if axis else x)[:, :3]
        return fn(points, points + 1)

    return Function(name, of_rows, ("dense",), (4, 32), relative=False)


def _all_cosines(a, b):
    return tro.cosine_similarity(a[:, None], b[None])


_LISTED = ("dense", "sparse", "slices")
FUNCTIONS = [
    *map(_of_reduction, table.ROWS),
    *map(_of_map, maps.MAP_ROWS),
    *(_matrix_norm(order) for order in (1, math.inf, 2, "nuc")),
    *(_pairs(f"cdist_{p}", lambda a, b, p=p: tro.cdist(a, b, p)) for p in (2, 1, 3)),
    _pairs("cosine", _all_cosines),
    _among_rows("cdist_of_rows", tro.cdist),
    _among_rows("cosine_of_rows", _all_cosines),
    Function(
        "cosine_of_equals",
        lambda x, axis: tro.cosine_similarity(x, x * x, axis, True),
        ("dense",),
        (4, 32),
        relative=False,
    ),
    Function(
        "global_norm",
        lambda x, _: tro.global_norm([x])[None, None],
        _LISTED,
        (1, 32),
        mixes=True,
        takes_complex=True,
    ),
    Function(
        "clip_by_global_norm",
        lambda x, _: tro.clip_by_global_norm([x], 4.5)[0][0],
        _LISTED,
        (4, 32),
        maps=True,
        takes_complex=True,
        mixes=True,
    ),
]


def draw(rng, dtype, special):
    """The kept rows. They are eighths, and two of them add up exactly."""
    x = rng.integers(1, 17, (KEPT, COLUMNS)) * rng.choice([-1, 1], (KEPT, COLUMNS)) / 8
    if dtype in oracle.COMPLEX:
        x = x + 1j * rng.integers(1, 17, x.shape) / 8
    if special:
        info = oracle.finfo(dtype)
        x[:, 3] = 0
        x[:, 4] = 0.5
        x[::2, 5] = 0
        x[:, 6] *= 2.0 ** (info.maxexp - 4)
        x[:, 7] *= 2.0 ** (info.minexp + 10)
        x[:, 8] *= 2.0 ** (info.maxexp // 2 + 1)
    if special and dtype not in oracle.COMPLEX:
        x[[2, 9], 9] = np.nan
        x[[5, 7, 20], 10] = np.inf
        x[[3, 6], 11] = -np.inf
        x[:, 12] = -np.inf
    return x.astype(oracle.dtype_of(dtype))


def labels(kind):
    """For each kept row: its segment, its row in the dense tensor, or its mask."""
    places = np.arange(KEPT)
    return {
        "segment": (places * 7) % 5 - 1,  # The first is dropped, and the last empty.
        "masked": places % 4 != 1,
        "ordered": places + places // 8,
    }.get(kind, (places * 11) % (DENSE_ROWS - 2))


def _entries(rows, label, transposed):
    """All the elements of these rows, which are at `label` in the dense tensor."""
    places = label[:, None] + tf.zeros([COLUMNS], tf.int64)
    columns = tf.range(COLUMNS, dtype=tf.int64) + 0 * places
    if not transposed:
        indices = tf.stack([tf.reshape(i, [-1]) for i in (places, columns)], 1)
        return tf.SparseTensor(indices, tf.reshape(rows, [-1]), [DENSE_ROWS, COLUMNS])
    columns, places, values = (
        tf.reshape(tf.transpose(x), [-1]) for x in (columns, places, rows)
    )
    return tf.SparseTensor(tf.stack([columns, places], 1), values, [COLUMNS, KEPT + 3])


def call(function, kind, rows, label):
    """The function of this kind of input, as a dense matrix."""
    fn = function.fn
    if kind == "dense":
        return fn(rows, 0)
    if kind == "masked":
        return fn(rows, 0, where=label[:, None])
    if kind == "ragged":
        y = fn(tf.RaggedTensor.from_row_splits(rows, SPLITS, validate=False), 1)
        return y.flat_values if isinstance(y, tf.RaggedTensor) else y[:, 0]
    if kind == "segment":
        return function.by_id(rows, label, 5)
    if kind == "slices":
        y = fn(tf.IndexedSlices(rows, label, [DENSE_ROWS, COLUMNS]), 0)
        return _added(y.values, y.indices, DENSE_ROWS) if function.maps else y
    y = fn(_entries(rows, label, kind == "ordered"), int(kind == "ordered"))
    y = tro.to_dense(y) if function.maps else y
    return tf.transpose(y) if kind == "ordered" else y


def _added(rows, label, count):
    return tf.math.unsorted_segment_sum(rows, label, count)


def call_densely(function, kind, rows, label):
    """What `call` means, from calls on dense tensors with no mask."""
    fn = function.fn
    if kind == "dense":
        return fn(rows, 0)
    if kind in ("sparse", "slices", "ordered"):
        x = _added(rows, label, KEPT + 3 if kind == "ordered" else DENSE_ROWS)
        y = fn(x, 0)
        if not function.maps:
            return y
        # What is not stored cannot become NaN, and a sparse total of zero acts as that.
        stored = (
            np.isin(np.arange(len(x)), label)[:, None] if kind == "slices" else x != 0
        )
        return tf.where(stored | (y == y), y, tf.zeros_like(y))
    if kind == "ragged":
        label = np.searchsorted(SPLITS, np.arange(KEPT), "right") - 1
    groups = [label] if kind == "masked" else [label == s for s in range(5)]
    members = [np.flatnonzero(group) for group in groups]
    results = [fn(tf.gather(rows, own), 0) for own in members]
    if function.maps:
        masked = -np.inf if function.name == "log_softmax" else 0
        return tf.tensor_scatter_nd_update(
            tf.fill(rows.shape, tf.cast(masked, rows.dtype)),
            np.concatenate(members)[:, None],
            tf.concat(results, 0),
        )
    if kind == "segment" and function.name in ("mean", "max", "min"):
        info = oracle.finfo(rows.dtype.name)
        empty = {"mean": 0, "max": float(info.min), "min": float(info.max)}
        results[-1] = tf.fill(
            [1, COLUMNS], tf.constant(empty[function.name], rows.dtype)
        )
    return tf.concat(results, 0)
