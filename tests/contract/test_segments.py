"""The `unsorted_segment_*` functions."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import derivatives, expect, maps, modes, oracle, segments
from support.segments import ROW_OF, function

import tf_reduce_ops as tro
from tf_reduce_ops import _ops

every_reduction = pytest.mark.parametrize("name", ROW_OF)
every_function = pytest.mark.parametrize("name", [*ROW_OF, "softmax"])


@pytest.mark.sampled(21)
@every_reduction
def test_every_dtype_with_empty_segments_dropped_ids_and_nan(name, mode, rng):
    row, ids = ROW_OF[name], segments.draw_ids(rng, 60, 7, "any")
    dtypes = row.dtypes if mode == "eager" else row.dtypes[::3]
    arrays = [oracle.sample(rng, (60, 2), dtype) for dtype in dtypes]
    for x in arrays:
        if not oracle.is_integer(x.dtype):
            x[ids < 0], x[np.flatnonzero(ids == 2)[:1], 0] = np.nan, np.nan
    results = modes.run(
        mode, lambda ids, *xs: [function(name)(x, ids, 7) for x in xs], ids, *arrays
    )
    for got, x in zip(results, arrays, strict=True):
        segments.check(row, got, x, ids, 7, mode, stock_empty=True)


@pytest.mark.sampled(21)
@every_reduction
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_values_and_gradients_equal_a_loop(name, mode, seed):
    rng = np.random.default_rng(seed)
    rows, count, width = rng.integers(0, 50), rng.integers(1, 9), rng.integers(1, 4)
    dtype = rng.choice(oracle.FLOATS)
    ids = segments.draw_ids(rng, rows, count, rng.choice(["sorted", "any"]))
    ids = ids.astype(rng.choice(["int32", "int64"]))
    x = oracle.sample(rng, (rows, width), dtype, center=name == "prod")
    x[ids < 0] = np.nan
    g = oracle.sample(rng, (count, width), dtype)

    def fn(x, ids, g):
        return derivatives.pulled_back(lambda x: function(name)(x, ids, count), [x], g)

    got, (slopes,) = modes.run(mode, fn, x, ids, g)
    segments.check(ROW_OF[name], got, x, ids, count, mode, stock_empty=True)
    segments.check_gradient(ROW_OF[name], slopes, x, ids, count, g)


@pytest.mark.sampled(33)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [n for n in ROW_OF if n not in ("sum", "prod")])
@pytest.mark.parametrize("mode", ["eager", "as_gpu"])
def test_the_whole_range(name, dtype, mode, rng):
    x = maps.far_rows(rng, 6, dtype)
    order = rng.permutation(x.size)
    count, ids, x = len(x), order // 6, x.reshape(-1, 1)[order]
    g = np.ones((count, 1), dtype)

    def fn(x, ids, g):
        return derivatives.pulled_back(lambda x: function(name)(x, ids, count), [x], g)

    got, (slopes,) = modes.run(mode, fn, x, ids, g)
    segments.check(ROW_OF[name], got, x, ids, count, mode)
    segments.check_gradient(ROW_OF[name], slopes, x, ids, count, g)


@pytest.mark.sampled(9)
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_softmax(dtype, mode, rng):
    x = np.r_[
        maps.far_rows(rng, 6, dtype),
        np.full((2, 6), -np.inf, x_type := oracle.dtype_of(dtype)),
    ]
    x[-1, 0] = 1
    ids = np.r_[np.arange(x.size) // 6, -1]
    order = rng.permutation(len(ids))
    flat = np.r_[x.ravel(), np.array([np.nan], x_type)]
    g = oracle.sample(rng, flat.shape, dtype)

    def fn(flat, ids, g):
        shares = lambda y: tro.unsorted_segment_softmax(y, ids, len(x))  # noqa: E731
        return derivatives.pulled_back(shares, [flat], g)

    y, (slopes,) = modes.run(mode, fn, flat[order], ids[order], g[order])
    y, slopes = (a[np.argsort(order)] for a in (y, slopes))
    assert y[-1] == slopes[-1] == 0
    (row,) = (row for row in maps.MAP_ROWS if row.name == "softmax")
    row.check(y[:-1].reshape(x.shape), x, 1)
    row.check_gradients([slopes[:-1].reshape(x.shape)], x, g[:-1].reshape(x.shape), 1)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_softmax_of_a_segment_that_is_not_finite(odd, mode):
    fn = lambda x: tro.unsorted_segment_softmax(x, [0, 1, 0], 2)  # noqa: E731
    expect.equal(
        modes.run(mode, fn, np.float32([odd, 5, 1])), [np.nan, 1, np.nan], nan=True
    )


@pytest.mark.sampled(21)
@pytest.mark.parametrize("mode", ["eager", "jit"])
@every_function
def test_every_order_of_derivative(name, mode, rng):
    ids = np.array([2, 0, -1, 2, 0, 2])
    x = rng.standard_normal((6, 2))
    fn = lambda x: function(name)(x, ids, 3)[::2]  # noqa: E731
    derivatives.check(lambda *args: modes.run(mode, *args), fn, x, rng)
    # Float32 has a backward op, whose derivatives must agree with those.
    orders = derivatives.all_orders(lambda x: tf.reduce_sum(tf.sin(fn(x))))
    v = rng.standard_normal(x.shape)
    narrow = modes.run(mode, orders, np.float32(x), np.float32(v))
    for got, want in zip(narrow, modes.run("eager", orders, x, v), strict=True):
        expect.close(got, want, 1e-4, 1e-5)


@pytest.mark.sampled(15)
@every_function
def test_batching(name, rng):
    x = np.float32(rng.standard_normal((3, 8, 2)))
    ids = np.array([rng.permutation([0, 0, 0, 1, 1, 2, 2, -1]) for _ in range(3)])

    def fn(x, ids):
        each = lambda x: tf.square(function(name)(x, ids, 3))  # noqa: E731
        return each(x), derivatives.gradient(each)(x)

    want = [np.stack(y) for y in zip(*map(fn, tf.constant(x), ids), strict=True)]
    got = tf.vectorized_map(lambda pair: fn(*pair), (x, ids), False)
    one = tf.vectorized_map(lambda x: fn(x, ids[0]), tf.constant(x), False)
    for ours, shared, each in zip(got, one, want, strict=True):
        expect.close(ours, each, 1e-5, 1e-6)
        expect.close(shared[0], each[0], 1e-5, 1e-6)


@pytest.mark.sampled(9)
@every_function
def test_under_stock_ops(name, rng):
    ids = segments.draw_ids(rng, 40, 6, "any")
    x = np.float32(rng.uniform(0.5, 1.5, (40, 2)) * (1 if name == "prod" else 1e18))
    x[ids < 0] = np.nan
    fn = tf.function(lambda x: function(name)(x, ids, 6), autograph=False)
    with tro.stock_ops():
        got = fn(x)
        assert "Tro" not in str(fn.get_concrete_function(x).graph.as_graph_def())
    expect.close(got, fn(x), 1e-5, nan=True)


def test_stock_is_wrong_here():
    x = tf.constant([1, 2, 6] * 400, tf.bfloat16)
    assert tro.unsorted_segment_mean(x, tf.zeros(1200, tf.int32), 1) == [3]


@pytest.mark.parametrize("ids_shape", [(), (2,), (2, 3), (2, 3, 4)])
@pytest.mark.parametrize("known", [True, False])
def test_shapes_are_those_of_stock(ids_shape, known, rng):
    x, ids = rng.standard_normal((2, 3, 4)), rng.integers(0, 5, ids_shape)
    signature = [tf.TensorSpec(a.shape if known else None, a.dtype) for a in (x, ids)]

    def fn(x, ids):
        y = tro.unsorted_segment_sum(x, ids, 5)
        assert not known or y.shape == (5, *x.shape[len(ids_shape) :])
        return y, tro.unsorted_segment_softmax(x, ids, 5)

    got, shares = modes.run("graph", fn, x, ids, input_signature=signature)
    expect.close(got, tf.math.unsorted_segment_sum(x, ids, 5), 1e-14, 1e-15)
    assert shares.shape == x.shape


def test_nothing_to_reduce(mode):
    def fn(none, ids, some):
        return [
            tro.unsorted_segment_prod(none, ids, 2),
            tro.unsorted_segment_softmax(none, ids, 2),
            tro.unsorted_segment_sum(some, [-1, -1], 0),
            tro.unsorted_segment_softmax(some, [-1, -1], 0),
            tro.unsorted_segment_sum(some[:, :0], [0, 1], 3),
        ]

    got = modes.run(
        mode, fn, np.zeros((0, 1), "f4"), np.zeros(0, "i4"), np.ones((2, 1), "f4")
    )
    wants = [
        np.ones((2, 1)),
        np.ones((0, 1)),
        np.ones((0, 1)),
        [[0], [0]],
        np.ones((3, 0)),
    ]
    for y, want in zip(got, wants, strict=True):
        expect.equal(y, np.float32(want), strict=True)


@pytest.mark.parametrize("mode", ["jit", "as_gpu"])
def test_a_size_that_xla_learns_at_run_time(mode):
    def fn(x, ids):
        x, ids = tf.boolean_mask(x, x > 0), tf.boolean_mask(ids, x > 0)
        return tro.unsorted_segment_mean(x, ids, 2), tro.unsorted_segment_softmax(
            x, ids, 2
        )

    got = modes.run(mode, fn, np.float32([-1, 2, -3, 2, 5]), np.int32([0, 1, 1, 1, 0]))
    expect.equal(got[0], [5, 2])
    expect.equal(got[1], [0.5, 0.5, 1])


@pytest.mark.parametrize("ids", [[0, 1, 2], [2, 0, 1], [0, 2**40, 1]])
def test_an_id_that_is_too_large(ids, mode):
    def fn(x, ids):
        return derivatives.pulled_back(
            lambda x: tro.unsorted_segment_sum(x, ids, 2), [x], None
        )

    args = np.ones(3, np.float32), np.int64(ids)
    if mode in ("eager", "graph"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"holds {max(ids)};"):
            modes.run(mode, fn, *args)
        return
    got, (slopes,) = modes.run(mode, fn, *args)
    expect.equal(got, [1, 1])
    expect.equal(slopes, np.array(ids) < 2)


@pytest.mark.parametrize(
    ("args", "error", "words"),
    [
        (([1.0], [0.0], 1), TypeError, "`segment_ids` has dtype float32"),
        (([1.0], [0, 0], 1), ValueError, "first axes"),
        (([1.0], [0], -1), ValueError, "`num_segments` is -1"),
        (([1.0], [0], 1.0), TypeError, "`num_segments` has dtype"),
        (([1.0], [0], [1]), ValueError, "must be a scalar"),
        (([1], [0], 1), TypeError, "`data` has dtype int32"),
        (([True], [0], 1), TypeError, "`data` has dtype bool"),
    ],
)
def test_errors(args, error, words):
    with pytest.raises(error, match=words):
        tro.unsorted_segment_std(*args)


@pytest.mark.parametrize(
    "changes",
    [
        {"data": tf.ones(2)},
        {"groups": tf.zeros(3, tf.int64)},
        {"num_segments": -1},
        {"num_segments": 2**62},
        {"num_segments": np.zeros(0, np.int64)},
        {"kind": "cosine"},
        {"num_outputs": 2},
        {"grouping": "splits", "groups": np.int64([0, 3])},
        {"grouping": "splits", "groups": np.int64([])},
        {"grouping": "indices"},
        {"grouping": "indices", "groups": np.int64([[0], [1]]), "dense_shape": [3]},
        {
            "grouping": "indices",
            "groups": np.int64([[0], [1]]),
            "dense_shape": [2],
            "axes": [1],
        },
    ],
)
def test_the_raw_op_checks_its_input(changes):
    good = {
        "data": tf.ones([2, 1]),
        "groups": tf.zeros(2, tf.int64),
        "num_segments": 2,
        "parameter": 0,
        "dense_shape": [],
        "kind": "sum",
        "grouping": "ids",
        "out_type": tf.float32,
        "num_outputs": 1,
    }
    expect.equal(_ops.segment_reduce(**good)[0], [[2], [0]])
    with pytest.raises(tf.errors.InvalidArgumentError):
        _ops.segment_reduce(**good | changes)


def test_the_number_of_segments_may_be_a_dynamic_size(kernel_mode):
    def fn(x, keys):
        unique, ids = tf.unique(keys)
        count = tf.size(unique)
        softmax = tro.unsorted_segment_softmax(x, ids, count)
        return tro.unsorted_segment_euclidean_norm(x, ids, count), softmax

    x, keys = np.float32([3, 7, 4, 7]), np.int32([9, 2, 9, 2])
    norms, shares = modes.run(kernel_mode, fn, x, keys)
    expect.close(norms, [5, 98**0.5], 1e-6)
    expect.close(shares, [1 / (1 + np.e), 0.5, 1 / (1 + 1 / np.e), 0.5], 1e-6)
