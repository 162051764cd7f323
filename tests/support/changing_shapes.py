"""Calls each kind of op on a run of batch lengths, and counts what XLA compiles."""

import json
import pathlib
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_reduce_ops as tro
from support import derivatives, expect, maps, oracle
from support.table import BY_NAME

rng = np.random.default_rng(0)
LENGTHS = rng.choice(np.arange(300, 1001), 40, replace=False).tolist()
layer_norm, softmax = maps.MAP_ROWS[0], maps.MAP_ROWS[4]
traced = tf.function(
    lambda x: tro.reduce_std(x, 1, ddof=1), input_signature=[tf.TensorSpec([None] * 2)]
)


def reduction(name, dtype, axis, masked=False):
    def check(n):
        x = oracle.sample(rng, (3, n, 5), dtype)
        where = rng.random((n, 1)) < 0.7 if masked else None
        row = BY_NAME[name]
        row.check(row(x, axis, where=where).numpy(), x, axis, where=where, mode="gpu")

    return check


def in_a_graph(n):
    x = oracle.sample(rng, (3, n), "float32")
    BY_NAME["sample_std"].check(traced(x).numpy(), x, 1)


def normalizing(n):
    x, g = oracle.sample(rng, (2, 7, n), "float32", 5)
    weights = list(oracle.sample(rng, (2, n), "float32"))
    arrays = list(map(tf.constant, [x, *weights]))
    y, slopes = derivatives.pulled_back(
        lambda x, *w: layer_norm(x, 1, *w), arrays, tf.constant(g)
    )
    layer_norm.check(y.numpy(), x, 1, weights)
    layer_norm.check_gradients([s.numpy() for s in slopes], x, g, 1, weights)


def masked_softmax(n):
    x, where = oracle.sample(rng, (2, n), "bfloat16"), np.array([[True], [False]])
    softmax.check(softmax(x, 1, where=where).numpy(), x, 1, where=where)


def distances(n):
    a, b = (oracle.sample(rng, (k, 3), "float64") for k in (n, 4))
    expect.close(tro.cdist(a, b), np.linalg.norm(a[:, None] - b, axis=2), 1e-14)


def like_stock(ours, stock, *shapes):
    """Values and gradients match those of a formula in float64."""

    def check(n):
        sizes = ([n if size is None else size for size in s] for s in shapes)
        arrays = [np.float32(rng.standard_normal(s)) for s in sizes]
        ids = rng.integers(0, 11, n)
        found = []
        for fn, dtype in [(ours, tf.float32), (stock, tf.float64)]:
            xs = [tf.constant(x, dtype) for x in arrays]
            with tf.GradientTape() as tape:
                tape.watch(xs)
                y = fn(ids, *xs)
                total = tf.reduce_sum(tf.sin(y))
            found.append([y, *map(tf.convert_to_tensor, tape.gradient(total, xs))])
        for got, want in zip(*found, strict=True):
            expect.close(got, want, atol=2e-5 * max(1, np.abs(want).max()))

    return check


def standardized(x, axes, scale, offset, shape=None):
    grouped = tf.reshape(x, shape or x.shape)
    mean, variance = tf.nn.moments(grouped, axes, keepdims=True)
    unit = (grouped - mean) * tf.math.rsqrt(variance + 1e-3)
    return tf.reshape(unit, x.shape) * scale + offset


def segment_softmax(ids, x):
    return tf.exp(x) / tf.gather(tf.math.unsorted_segment_sum(tf.exp(x), ids, 11), ids)


def ragged(ids, x):
    """A row for every five values or so."""
    return tf.RaggedTensor.from_value_rowids(x, np.cumsum(ids < 2))


def sparse(ids, x):
    indices = np.stack([ids, np.arange(len(ids)) % 97], 1)
    return tf.SparseTensor(indices, x, [11, 97])


def dense(t):
    return tf.scatter_nd(t.indices, t.values, t.dense_shape)


def sliced(ids, x):
    return tf.IndexedSlices(x, tf.constant(ids), tf.constant([11, 4]))


def clipped_slices(ids, x):
    (y,), _ = tro.clip_by_global_norm([sliced(ids, x)], 1.0)
    return y.values


def bags(lookup):
    def fn(ids, table, weights):
        given = ragged(ids, ids), ragged(ids, weights)
        return lookup(table, *(x.to_sparse() for x in given), "sum")

    return fn


def positions(n):
    x = -1 - np.float32(rng.random((3, n)))
    expect.equal(tro.argmax(x, 1), x.argmax(1))


def variable_bags(n):
    table, ids = tf.Variable(rng.random((11, 4))), rng.integers(0, 11, n)
    want = tf.nn.embedding_lookup_sparse(table, ragged(ids, ids), None)
    expect.close(tro.embedding_lookup_sparse(table, ragged(ids, ids)), want, 1e-14)


CHECKS = {
    "norm": reduction("euclidean_norm", "float32", (0, 1)),
    "max": reduction("max", "int32", 1),
    "mean": reduction("mean", "complex64", None, masked=True),
    **{f.__name__: f for f in (in_a_graph, normalizing, masked_softmax, distances)},
    "batch_norm": like_stock(
        lambda _, x, *w: tro.batch_norm(x, *w, epsilon=1e-3)[0],
        lambda _, x, *w: standardized(x, [0, 1], *w),
        *[(None, 3, 6), (6,), (6,)],
    ),
    "group_norm": like_stock(
        lambda _, x, *w: tro.group_norm(x, 2, *w, epsilon=1e-3),
        lambda _, x, *w: standardized(x, [1, 3], *w, [2, -1, 2, 3]),
        *[(2, None, 6), (6,), (6,)],
    ),
    "cross-entropy": like_stock(
        tro.sparse_softmax_cross_entropy_with_logits,
        tf.nn.sparse_softmax_cross_entropy_with_logits,
        (None, 11),
    ),
    "segment mean": like_stock(
        lambda ids, x: tro.unsorted_segment_mean(x, ids, 11),
        lambda ids, x: tf.math.unsorted_segment_mean(x, ids, 11),
        (None, 4),
    ),
    "segment softmax": like_stock(
        lambda ids, x: tro.unsorted_segment_softmax(x, ids, 11),
        segment_softmax,
        (None, 4),
    ),
    "ragged": like_stock(
        lambda ids, x: tro.reduce_sum(ragged(ids, x), 1),
        lambda ids, x: tf.reduce_sum(ragged(ids, x), 1),
        (None,),
    ),
    "sparse": like_stock(
        lambda ids, x: tro.reduce_variance(sparse(ids, x), 1),
        lambda ids, x: tf.math.reduce_variance(dense(sparse(ids, x)), 1),
        (None,),
    ),
    "bags": like_stock(
        bags(tro.embedding_lookup_sparse),
        bags(tf.nn.embedding_lookup_sparse),
        *[(11, 4), (None,)],
    ),
    "variable_bags": variable_bags,
    "positions": positions,
    "cumsum": like_stock(
        lambda _, x: tro.cumsum(x, reverse=True),
        lambda _, x: tf.cumsum(x, reverse=True),
        (None, 3),
    ),
    "cumulative_logsumexp": like_stock(
        lambda _, x: tro.cumulative_logsumexp(x, 1, True, True)[:, :-1],
        lambda _, x: tf.math.cumulative_logsumexp(x, 1, reverse=True)[:, 1:],
        (2, None),
    ),
    "weighted_moments": like_stock(
        lambda _, x, w: tf.add(*tro.weighted_moments(x, [0], tf.exp(w))),
        lambda _, x, w: tf.add(*tf.nn.weighted_moments(x, [0], tf.exp(w))),
        *[(None, 3), (None, 1)],
    ),
    "IndexedSlices": like_stock(
        clipped_slices,
        lambda ids, x: x / tf.norm(tf.math.unsorted_segment_sum(x, ids, 11)),
        (None, 4),
    ),
}


def main(dumps):
    """Prints, for each check, the first parameter's sizes in each op's compiles."""
    seen = set()

    def compiled():
        sizes = {}
        for path in sorted(set(pathlib.Path(dumps).glob("*before_opt*.txt")) - seen):
            seen.add(path)
            text = path.read_text()
            first = re.search(r"entry_computation_layout={\(\w+\[([\d,]*)", text)[1]
            op = re.search(r'op_type="(Tro\w+)"', text)[1]
            if op in ("TroCumsum", "TroRecurrence"):  # A gradient runs the other way.
                op += str(text.count(" reverse("))
            if first in ("", "1"):  # A list's gradient also takes the norm of one norm.
                op += f"[{first}]"
            if op == "TroSegmentMap":  # Its backward program has more operands.
                op += str(text.partition("ENTRY")[2].count(" parameter("))
            if op == "TroBags":  # Its backward call has other dtypes.
                op += "".join(re.findall(r"(\w+)\[", text.splitlines()[0]))
            sizes.setdefault(op, []).append([int(n) for n in first.split(",") if n])
        return sizes

    found = {}
    for name, check in CHECKS.items():
        for n in LENGTHS:
            check(n)
        found[name] = compiled()
    for shape in [(2, 3, 100, 100), (3, 3, 130, 130)]:
        tro.softmax(tf.ones(shape))
    found["attention"] = compiled()

    # Sizes that do not match are an error, though both would be padded to 64.
    cosine = tro._ops.REDUCTIONS["cosine"]
    cosine((tf.ones([5]), tf.ones([5])), (0,))
    with pytest.raises(tf.errors.InvalidArgumentError, match="broadcast"):
        cosine((tf.ones([37]), tf.ones([38])), (0,))
    assert tro._cpu.calls() == 0
    print(json.dumps(found))
