"""The sweep's calls on segments, ragged and sparse tensors, and `IndexedSlices`."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks.contenders import Fn, elements
from benchmarks.measure import Array
from benchmarks.suites import segments
from benchmarks.suites.reductions import FLOATS
from benchmarks.suites.sweep.draws import Draw, in_both_modes, values


class _Rows:
    """Rows of one width, in segments of a random mean length."""

    def __init__(self, rng: np.random.Generator, megabytes: float, most: int) -> None:
        self.dtype = str(rng.choice(FLOATS))
        width = 1 if rng.random() < 0.3 else int(most ** rng.random())
        # Each row has an id too.
        rows = elements(megabytes, "int8") // (width * tf.as_dtype(self.dtype).size + 4)
        self.shape = (rows, width)[: 1 + (width > 1)]
        self.count = int(rows / 1000 ** rng.random())
        self.is_shuffled = rng.random() < 0.5

    def __str__(self) -> str:
        order = ", shuffled" * self.is_shuffled
        return f"{self.dtype}, {list(self.shape)} in {self.count}{order}"

    def arrays(self, function: str) -> list[Array]:
        ids = np.random.default_rng(0).integers(0, self.count, self.shape[0], np.int32)
        ids = ids if self.is_shuffled else np.sort(ids)
        return [values(function, self.shape, self.dtype), ids]


def by_segment(rng: np.random.Generator, megabytes: float) -> Draw:
    twins = segments.TWINS | segments.COMPOSED
    name, rows = str(rng.choice(list(twins))), _Rows(rng, megabytes, 256)
    ours = getattr(tro, f"unsorted_segment_{name}")
    return Draw(
        f"segment {name}, {rows}",
        lambda: rows.arrays(name),
        lambda x, ids: ours(x, ids, rows.count),
        in_both_modes(lambda x, ids: twins[name](x, ids, rows.count)),
    )


def ragged(rng: np.random.Generator, megabytes: float) -> Draw:
    name = str(rng.choice(["sum", "mean", "max", "variance"]))
    rows = _Rows(rng, megabytes, 256)
    rows.is_shuffled = False

    def arrays() -> list[Array]:
        x, ids = rows.arrays(name)
        return [x, np.r_[0, np.bincount(ids, minlength=rows.count).cumsum()]]

    def of_rows(module: object) -> Fn:
        reduce = getattr(module, f"reduce_{name}")
        return lambda x, splits: reduce(
            tf.RaggedTensor.from_row_splits(x, splits, validate=False), 1
        )

    # Stock's ragged reductions do not compile.
    return Draw(
        f"ragged {name}, {rows}", arrays, of_rows(tro), {"eager": of_rows(tf.math)}
    )


def sparse(rng: np.random.Generator, megabytes: float) -> Draw:
    rows, axis = _Rows(rng, megabytes / 4, 1), int(rng.integers(2))
    rows.dtype = str(rng.choice(["float32", "float64"]))
    columns = 1 + rows.shape[0] // rows.count * 100

    def arrays() -> list[Array]:
        draw = np.random.default_rng(0)
        places = draw.integers(1, 198, rows.shape).cumsum() % (rows.count * columns)
        places = draw.permutation(places) if rows.is_shuffled else places
        indices = np.stack(np.divmod(places, columns), 1)
        return [values("sum", rows.shape, rows.dtype), indices]

    def of_matrix(reduce: Fn) -> Fn:
        return lambda x, indices: reduce(
            tf.SparseTensor(indices, x, [rows.count, columns]), axis
        )

    # Without our kernels, stock's does not compile.
    return Draw(
        f"sparse sum, {rows}, over {axis}",
        arrays,
        of_matrix(tro.reduce_sum),
        {"eager": of_matrix(tf.sparse.reduce_sum)},
    )


def indexed_slices(rng: np.random.Generator, megabytes: float) -> Draw:
    """Stock is wrong unless the repeated rows are summed first, so here they are."""
    rows = _Rows(rng, megabytes, 1024)
    rows.is_shuffled = True

    def stock(x: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        norm = tf.norm(segments.merged(x, ids))
        return x * (1 / tf.maximum(norm, 1))

    return Draw(
        f"clipped IndexedSlices, {rows}",
        lambda: rows.arrays("clip"),
        lambda x, ids: tro.clip_by_norm(tf.IndexedSlices(x, ids), 1.0).values,
        in_both_modes(stock),
        differentiable=False,
    )
