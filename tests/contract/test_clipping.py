"""Normalising, clipping, global norms and moments."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes, oracle
from support.derivatives import gradient

import tf_reduce_ops as tro

INEXACT = oracle.FLOATS + oracle.COMPLEX


def norms(x, axis=None):
    return np.sqrt((np.abs(oracle.widen(x)) ** 2).sum(axis, keepdims=True))


def across_the_range(rng, dtype):
    """Rows that are tiny, ordinary, and so large that their norm overflows."""
    info = oracle.finfo(dtype)
    sizes = np.array([[float(info.smallest_normal) * 4], [1], [float(info.max)]])
    x = rng.uniform(0.5, 1, (3, 8)) * rng.choice([-1, 1], (3, 8)) * sizes
    return (x + 1j * x[:, ::-1] if dtype in oracle.COMPLEX else x).astype(
        oracle.dtype_of(dtype)
    )


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", INEXACT)
def test_values_across_the_range(dtype, mode, rng):
    x = across_the_range(rng, dtype)

    def fn(x):
        together, _ = tro.clip_by_global_norm([x[2], x[2]], 2.0)
        return tro.l2_normalize(x, 1), tro.clip_by_norm(x, 1.5, 1), together[0]

    unit, clipped, together = modes.run(mode, fn, x)
    assert unit.dtype == clipped.dtype == together.dtype == x.dtype
    want = oracle.widen(x) / norms(x, 1)
    oracle.assert_close(unit, want, 4)
    oracle.assert_close(clipped[1:], 1.5 * want[1:], 4)
    assert clipped[0].tobytes() == x[0].tobytes()
    oracle.assert_close(together, want[2] * np.sqrt(oracle.LONG(2)), 4)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zero_has_finite_derivatives(dtype, mode):
    def fn(x):
        return [
            tro.l2_normalize(x),
            gradient(tro.l2_normalize)(x),
            gradient(gradient(tro.l2_normalize))(x),
            gradient(lambda x: tro.global_norm([x]))(x),
            gradient(lambda x: tro.clip_by_norm(x, 1.0))(x) - 1,
            gradient(lambda x: tro.clip_by_norm(x + 1, np.inf))(x) - 1,
            gradient(lambda x: tro.clip_by_global_norm([x], 1.0)[0][0])(x) - 1,
        ]

    expect.equal(modes.run(mode, fn, np.zeros(3, dtype)), 0)


@pytest.mark.sampled(17)
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: tro.l2_normalize(x, 1),
        lambda x: tro.l2_normalize(x, 1, epsilon=4.0),
        lambda x: tro.clip_by_norm(x, 2.0, 1),
        lambda x: tro.clip_by_norm(x[1:], tf.math.real(x[0, 0]) ** 2),
        lambda x: tro.global_norm([x[0], x[1:]]),
        lambda x: tro.global_norm([tf.IndexedSlices(x, tf.constant([4, 1, 4]))]),
        lambda x: tro.clip_by_global_norm([x[0], None, x[1:]], 1.0)[0][2],
        lambda x: tro.moments(x, [0])[1],
    ],
)
@pytest.mark.parametrize(
    ("mode", "dtype"), [("eager", "complex128"), ("jit", "float64")]
)
def test_derivatives_match_finite_differences(fn, mode, dtype, rng):
    x = oracle.sample(rng, (3, 3), dtype) * np.array([[0.3], [1], [3]])
    derivatives.check(functools.partial(modes.run, mode), fn, x, rng)


def test_same_meaning_as_tensorflow(mode, rng):
    x = oracle.sample(rng, (4, 5), "float32") * np.float32([[0.01], [0.1], [1], [10]])
    limit = np.float32(0.5)

    def fn(module, normalize, moments, x):
        return (
            normalize(x, 1, epsilon=0.25),
            module.clip_by_norm(x, limit, [1]),
            module.clip_by_global_norm([x, x[0]], 3.0),
            module.clip_by_global_norm([x], 3.0, use_norm=tf.constant(6.0)),
            module.clip_by_global_norm([x], 1000.0),
            moments(x, [0], keepdims=True),
        )

    got = modes.run(mode, functools.partial(fn, tro, tro.l2_normalize, tro.moments), x)
    want = fn(tf, tf.math.l2_normalize, tf.nn.moments, tf.constant(x))
    for a, b in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        expect.close(a, b, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtypes", "want"),
    [
        ([], "float32"),
        (["float16", "bfloat16"], "float32"),
        (["float16", "complex64", "int32"], "float32"),
        (["float32", "float64"], "float64"),
        (["float16", "complex128"], "float64"),
    ],
)
def test_global_norm_of_mixed_dtypes(dtypes, want, mode, rng):
    xs = [oracle.sample(rng, (70, 101), dtype) for dtype in dtypes]
    got = modes.run(mode, lambda xs: tro.global_norm([None, *xs]), xs)
    assert got.dtype == want
    exact = np.sqrt(sum((norms(x).item() ** 2 for x in xs), oracle.LONG(0)))
    oracle.assert_close(got, exact, 4 if want == "float64" else 1)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_indexed_slices_count_as_their_dense_tensor(dtype, mode, rng):
    values = (oracle.sample(rng, (7, 3), "float64") * 10).astype(dtype)
    indices = np.array([5, 0, 5, 2, 0, 5, 9])

    def dense(rows):
        result = np.zeros((10, 3), oracle.LONG)
        np.add.at(result, indices, oracle.widen(rows))
        return result

    def fn(values, indices):
        t = tf.IndexedSlices(values, indices, tf.constant([10, 3]))
        (clipped, nothing), norm = tro.clip_by_global_norm([t, None], 1.0)
        assert nothing is None
        assert isinstance(clipped, tf.IndexedSlices)
        by_axes = [tro.clip_by_norm(t, 1.0, axes).values for axes in (None, 0, 1)]
        return norm, clipped.values, *by_axes

    norm, *results = modes.run(mode, fn, values, indices)
    oracle.assert_close(norm, norms(dense(values))[0, 0], 4)
    for got, axis in zip(results, (None, None, 0, 1), strict=True):
        divisors = np.broadcast_to(norms(dense(values), axis), (10, 3))[indices]
        oracle.assert_close(got, oracle.widen(values) / divisors, 4)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_many_rows_add_up_beyond_their_dtype(dtype, kernel_mode, rng):
    def norm(values, indices):
        return tro.global_norm([tf.IndexedSlices(values, indices)])

    size = min(float(oracle.finfo(dtype).max) / 8, 1e33)
    for shape in [(40_000, 3), (3000, 2, 21), (5, 5000), (70,), (0, 4), (4, 0)]:
        values = (rng.uniform(-0.5, 1, shape) * size).astype(oracle.dtype_of(dtype))
        indices = rng.zipf(1.2, shape[0]) % 5000
        dense = np.zeros((indices.max(initial=0) + 1, *shape[1:]), oracle.LONG)
        np.add.at(dense, indices, oracle.widen(values))
        got = modes.run(kernel_mode, norm, values, indices << 40)
        oracle.assert_close(got, norms(dense).item(), 1)
    for rows, want in [([np.inf, 1], np.inf), ([np.inf, -np.inf], np.nan)]:
        values = np.array(rows, oracle.dtype_of(dtype))
        got = modes.run(kernel_mode, norm, values, np.int32([7, 7]))
        expect.equal(got, want, nan=True)


def test_a_list_may_be_clipped_where_it_lies(rng):
    """In a graph nothing else holds the doubled tensors, so the op overwrites them."""
    xs = [oracle.sample(rng, (n,), "float32") for n in (3, 17, 100, 70_001)]

    def fn(xs):
        twice = [x * 2 for x in xs]
        return tro.clip_by_global_norm([*twice, twice[1]], 1.0)[0]

    xs = [*xs, xs[1]]
    for got, x in zip(modes.run("graph", fn, xs[:-1]), xs, strict=True):
        oracle.assert_close(got, oracle.widen(x) / norms(np.concatenate(xs)), 1)


def test_per_example_clipping_writes_no_float64_copy():
    def each(x):
        return tro.clip_by_global_norm([x, x[1:]], 1.0)[0]

    function = tf.function(lambda x: tf.vectorized_map(each, x, False))
    graph = function.get_concrete_function(tf.TensorSpec([4, 50])).graph
    tensors = [y for node in graph.get_operations() for y in node.outputs]
    assert any(y.op.type == "TroRescale" for y in tensors)
    assert not [y for y in tensors if y.dtype == tf.float64 and 50 in y.shape]


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_non_finite_gradient_stays_visible(bad, dtype, mode):
    xs = [np.array([1, bad], dtype), np.array([2], dtype)]
    clipped, norm = modes.run(mode, lambda xs: tro.clip_by_global_norm(xs, 1.0), xs)
    expect.equal(norm, bad, nan=True)
    assert np.isnan(np.concatenate(clipped)).all()


@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_per_example_clipping_needs_no_fallback(mode, rng):
    x = oracle.sample(rng, (4, 6), "float32") * 3

    def each(x):
        clipped, _ = tro.clip_by_global_norm([x[:2], x[2:]], 1.0)
        return tro.l2_normalize(x), tro.clip_by_norm(x, 1.0), tf.concat(clipped, 0)

    for got in modes.run(mode, lambda x: tf.vectorized_map(each, x, False), x):
        oracle.assert_close(got, oracle.widen(x) / norms(x, 1), 1)


def test_each_slice_can_have_its_own_limit(mode):
    x, limits = np.float32([[3, 4], [3, 4]]), np.float32([[10], [2.5]])
    got = modes.run(mode, lambda x, limits: tro.clip_by_norm(x, limits, 1), x, limits)
    expect.equal(got, [[3, 4], [1.5, 2]])


CLIPS = [
    tro.clip_by_norm,
    lambda x, limit: tro.clip_by_global_norm([x], limit)[0][0],
    lambda x, limit: (
        tro.clip_by_norm(tf.IndexedSlices(x, tf.constant([1, 0])), limit).values
    ),
    lambda x, limit: tro.l2_normalize(x, epsilon=limit),
]


@pytest.mark.sampled(17)
@pytest.mark.parametrize("clip", CLIPS)
def test_a_bad_limit_gives_nan_if_it_is_a_tensor(clip, mode):
    xs = [np.array(x, d) for x in ([3, 4], [0, 0]) for d in ("f2", "f4", "f8", "c16")]
    limits = [np.float32(-1), np.float32(np.nan), np.float64(-np.inf), np.int32(-1)]
    results = modes.run(
        mode, lambda xs, limits: [clip(x, c) for x in xs for c in limits], xs, limits
    )
    assert all(np.isnan(got).all() for got in results)


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("limit", [-1, -1e-300, np.nan, np.float32("nan")])
def test_a_bad_limit_is_an_error_if_it_is_a_constant(clip, limit):
    with pytest.raises(ValueError, match="must not be negative or NaN"):
        clip(tf.constant([3.0, 4.0]), limit)


def test_a_bad_limit_spoils_only_its_own_slice(mode):
    x, limits = np.float32([[3, 4], [3, 4]]), np.float32([[-1], [2.5]])
    got = modes.run(mode, lambda x, limits: tro.clip_by_norm(x, limits, 1), x, limits)
    expect.equal(got, [[np.nan, np.nan], [1.5, 2]], nan=True)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_per_example_norms_of_embedding_gradients(dtype, mode, rng):
    ids = np.array([[0, 0, 3], [1, 2, 1], [3, 2, 0], [2, 2, 2]])
    weights = rng.standard_normal((4, 3, 2)).astype(dtype)

    def fn(table, ids, weights):
        def per_example(example):
            with tf.GradientTape() as tape:
                tape.watch(table)
                loss = tf.gather(table, example[0]) * example[1]
            slices = tape.gradient(loss, table)
            assert isinstance(slices, tf.IndexedSlices)
            (clipped,), norm = tro.clip_by_global_norm([slices], 0.5)
            rows = tro.clip_by_norm(slices, 0.5).values
            return tro.global_norm([slices]), norm, clipped.values, rows

        return tf.vectorized_map(per_example, (ids, weights), False)

    results = modes.run(mode, fn, np.ones((4, 2), dtype), ids, weights)
    dense = np.einsum("bij,bik->bjk", np.eye(4)[ids], oracle.widen(weights))
    norms = np.sqrt((dense**2).sum((1, 2)))
    clipped = weights * np.minimum(0.5 / norms, 1)[:, None, None]
    for got, want in zip(results, [norms, norms, clipped, clipped], strict=True):
        oracle.assert_close(got, want, 4)
