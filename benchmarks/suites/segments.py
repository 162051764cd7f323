"""Reductions by segment, ragged rows, and the clipping of `IndexedSlices`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks import contenders
from benchmarks.contenders import Fn, in_every_mode
from benchmarks.inputs import data
from benchmarks.measure import Array, Call, Case
from benchmarks.suites import training

Built = tuple[dict[str, Call], None]
_ELEMENTS = 10**7
_MIXES = {"4": 4, "100": 100, "10^4": 10**4, "a power law": 0}


def _ids(mean: int, rows: int) -> Array:
    """In order. A mean of 0 gives the n-th longest segment 1 / n of the longest's."""
    rng = np.random.default_rng(0)
    if mean:
        return np.sort(rng.integers(0, rows // mean, rows, np.int32))
    count = rows // 100
    ranks = (count ** rng.random(rows)).astype(np.int32) - 1
    return np.sort(rng.permutation(count).astype(np.int32)[ranks])


def stock_norm(x: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    return tf.sqrt(tf.math.unsorted_segment_sum(x * x, ids, count))


def stock_variance(x: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    mean = tf.math.unsorted_segment_mean(x, ids, count)
    return tf.math.unsorted_segment_mean(
        tf.square(x - tf.gather(mean, ids)), ids, count
    )


def _terms(x: tf.Tensor, ids: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    peak = tf.stop_gradient(tf.math.unsorted_segment_max(x, ids, count))
    return peak, tf.exp(x - tf.gather(peak, ids))


def stock_logsumexp(x: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    peak, terms = _terms(x, ids, count)
    return peak + tf.math.log(tf.math.unsorted_segment_sum(terms, ids, count))


def stock_softmax(x: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    _, terms = _terms(x, ids, count)
    return terms / tf.gather(tf.math.unsorted_segment_sum(terms, ids, count), ids)


TWINS: dict[str, Fn] = {
    name: getattr(tf.math, f"unsorted_segment_{name}")
    for name in ("sum", "mean", "max", "prod")
}
COMPOSED: dict[str, Fn] = {
    "euclidean_norm": stock_norm,
    "variance": stock_variance,
    "logsumexp": stock_logsumexp,
    "softmax": stock_softmax,
}


def _by_ids(name: str, mean: int, shuffled: bool, width: int, size: int) -> Built:
    rows = size // width
    ids = _ids(mean, rows)
    count = rows // (mean or 100)
    ids = tf.constant(np.random.default_rng(1).permutation(ids) if shuffled else ids)
    inner = (width,) * (width > 1)
    x = tf.constant(data((rows, *inner)))
    upstream = x if name == "softmax" else tf.constant(data((count, *inner), seed=1))
    calls: dict[str, Call] = {}
    if name in TWINS:
        calls["floor"] = contenders.floor([x, ids], 4 * count * width)
    ours = getattr(tro, f"unsorted_segment_{name}")
    for side, fn in [("ours", ours), ("stock", (TWINS | COMPOSED)[name])]:

        def run(x: tf.Tensor, ids: tf.Tensor, g: tf.Tensor, fn: Fn = fn) -> object:
            if name in TWINS:
                return fn(x, ids, count)
            return training.with_gradients(lambda x: fn(x, ids, count))(g, x)

        calls |= in_every_mode(side, run, x, ids, upstream)
    return calls, None


def _ragged(norms: bool, mean: int, size: int) -> Built:
    splits = np.r_[0, np.bincount(_ids(mean, size)).cumsum()]
    values = data((size,))
    x = tf.RaggedTensor.from_row_splits(values, splits)
    ours = functools.partial(
        tro.reduce_euclidean_norm if norms else tro.reduce_sum, axis=1
    )
    calls: dict[str, Call] = {
        "floor": contenders.floor([x.values, x.row_splits], 4 * len(splits)),
        "ours jit": contenders.jit(ours, x),
        "ours eager": functools.partial(ours, x),
    }
    if mean:  # Stock takes memory for the longest row times the number of rows.
        calls["stock eager"] = lambda: (
            tf.sqrt(tf.reduce_sum(x * x, 1)) if norms else tf.reduce_sum(x, 1)
        )
    if scipy := contenders.optional("scipy.sparse"):
        csr = scipy.csr_array((values, np.arange(size), splits))
        calls["scipy csr"] = lambda: (
            np.sqrt(csr.power(2).sum(1)) if norms else csr.sum(1)
        )
    return calls, None


def merged(values: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    unique, places = tf.unique(ids)
    return tf.math.unsorted_segment_sum(values, places, tf.size(unique))


def _clipping(rows: int, vocabulary: int) -> Built:
    ids = tf.constant(np.random.default_rng(0).integers(0, vocabulary, rows))

    def ours(values: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        return tro.clip_by_norm(tf.IndexedSlices(values, ids), 1.0).values

    def stock(values: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_norm(merged(values, ids), 1.0)

    values = tf.constant(data((rows, _ELEMENTS // rows)))
    calls = in_every_mode("ours", ours, values, ids)
    return calls | in_every_mode("stock", stock, values, ids), None


def cases(_: float) -> Iterator[Case]:
    for label, mean in _MIXES.items():
        for norms in (False, True):
            name = f"{'norms' if norms else 'sums'}, lengths of {label}"
            yield Case(
                "ragged", name, functools.partial(_ragged, norms, mean, _ELEMENTS)
            )
    layouts = [(label, mean, 1) for label, mean in _MIXES.items()]
    layouts.append(("16, rows of 64", 16, 64))
    for name, (label, mean, width), shuffled in itertools.product(
        TWINS | COMPOSED, layouts, (False, True)
    ):
        yield Case(
            "segments" if name in TWINS else "segments with gradient",
            f"{name}, lengths of {label}" + ", shuffled" * shuffled,
            functools.partial(_by_ids, name, mean, shuffled, width, _ELEMENTS),
        )
    for power in (6, 7):
        build = functools.partial(_by_ids, "variance", 4, True, 1, 10**power)
        yield Case("segment growth", f"variance of 10^{power}, shuffled", build)
        build = functools.partial(_by_ids, "sum", 4, True, 1, 10**power)
        yield Case("segment growth", f"sum of 10^{power}, shuffled", build)
        build = functools.partial(_by_ids, "sum", 16, True, 24, 10**power)
        yield Case("segment growth", f"sum of 10^{power}, rows of 24, shuffled", build)
    for rows, vocabulary in [
        (4 * 10**5, 10**6),
        (10**5, 10**6),
        (10**5, 10**4),
        (10**4, 3 * 10**4),
    ]:
        name = f"{rows} rows, of {vocabulary}"
        yield Case("slices", name, functools.partial(_clipping, rows, vocabulary))
