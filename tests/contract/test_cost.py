"""No tensor is far larger than the job. benchmarks/memory.py measures the peaks."""

import gc
import math
import re
import weakref

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes, oracle

import tf_reduce_ops as tro

POINTS, DEPTH = 300, 64


def largest_array(fn, *arrays, **options):
    """The most elements that any array has in the HLO, before fusion hides some."""
    compiled = modes.function("jit", fn, **options)
    text = compiled.experimental_get_compiler_ir(*map(tf.constant, arrays))(stage="hlo")
    shapes = re.findall(r"\b[fsu]\d+\[([\d,<=]+)\]", text)
    return max(math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes)


@pytest.mark.parametrize("order", [2, "nuc"])
@pytest.mark.parametrize("shape", [(5000, 8), (8, 5000)])
def test_a_matrix_norm_makes_no_square_factor(order, shape, rng):
    x = rng.standard_normal(shape).astype("f4")
    fn = derivatives.gradient(lambda x: tro.norm(x, order, (0, 1)))
    assert (
        largest_array(fn, x, input_signature=[tf.TensorSpec([None, None])]) < 2 * x.size
    )
    u, _, v = np.linalg.svd(x.astype(float), full_matrices=False)
    want = u @ v if order == "nuc" else u[:, :1] @ v[:1]
    oracle.assert_close(modes.run("jit", fn, x), want, 4, scale=abs(want).max())


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: tro.cdist(tf.boolean_mask(a, a[:, 0] > 0), b),
        lambda a, b: tro.cdist(a[:, None], b[None]),
        lambda a, b: tf.vectorized_map(lambda x: tro.cdist(x[None], b), a),
    ],
    ids=["dynamic", "batch", "vectorized"],
)
def test_distances_store_no_differences_and_tile_no_set(fn, rng):
    def slopes(a, b):
        return derivatives.pulled_back(lambda a, b: fn(a, b) ** 2, [a, b], None)

    a, b = rng.standard_normal((2, POINTS, DEPTH)).astype("f4")
    assert largest_array(slopes, a, b) <= POINTS**2


@pytest.mark.parametrize("vectorized", [False, True])
def test_cosines_of_all_pairs_whose_broadcast_would_not_fit_in_memory(vectorized, rng):
    """The pairs' elements would take 64 GB."""
    a, b = rng.standard_normal((2, 1000, 16_000), "f4")

    def cosines(a, b):
        if vectorized:
            return tf.vectorized_map(lambda x: tro.cosine_similarity(x, b[0]), a[:, 0])
        return tro.cosine_similarity(a, b)

    specs = [tf.TensorSpec([None, None, 16_000])] * 2
    got = modes.run(
        "graph",
        derivatives.gradient(cosines),
        a[:, None],
        b[None],
        input_signature=specs,
    )
    pull = (b / np.linalg.norm(b.astype(float), axis=1, keepdims=True)).sum(0)
    length = np.linalg.norm(a[0].astype(float))
    want = (pull - a[0] * (a[0] @ pull) / length**2) / length
    oracle.assert_close(got[0, 0], want, 4, scale=abs(want).max())


@pytest.mark.parametrize("stock", [False, True])
def test_unused_segments_cost_a_softmax_nothing(mode, stock):
    count = 10**12

    def softmax(x, ids):
        if not stock:
            return tro.unsorted_segment_softmax(x, ids, count)
        with tro.stock_ops():
            return tro.unsorted_segment_softmax(x, ids, count)

    def results(x, ids):
        slopes = derivatives.gradient(lambda x: softmax(x, ids)[0])
        return (
            softmax(x, ids),
            slopes(x),
            derivatives.gradient(lambda x: slopes(x)[0])(x),
        )

    ids = np.array([count - 1, 5, count - 1, -1])
    y, first, second = modes.run(mode, results, np.float32([1, 2, 1, np.nan]), ids)
    expect.equal(y, [0.5, 1, 0.5, 0])
    oracle.assert_close(first, [0.25, 0, -0.25, 0], 4)
    oracle.assert_close(second, [0, 0, 0, 0], 4, scale=0.25)


def test_an_id_that_is_too_large_is_an_error_among_unused_segments():
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds 1000"):
        tro.unsorted_segment_softmax([1.0, 2.0], [0, 1000], 1000)


@pytest.mark.parametrize("order", ["sequential", "tree", "any"])
def test_a_dropped_function_frees_its_graphs(order):
    def graph_of_a_gradient():
        fn = derivatives.gradient(
            lambda x: tro.reduce(x, 1.0, tf.multiply, 0, order=order)
        )
        function = tf.function(fn, autograph=False)
        expect.equal(function(tf.constant([2.0, 3.0])), [3, 2])
        return weakref.ref(function.get_concrete_function(tf.TensorSpec([2])).graph)

    graphs = [graph_of_a_gradient() for _ in range(3)]
    gc.collect()
    assert not any(graph() for graph in graphs)
