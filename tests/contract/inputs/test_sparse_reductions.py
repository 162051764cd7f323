"""Our reductions on sparse tensors, and the stock sparse reductions under jit."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import expect, modes, oracle
from support.derivatives import gradient
from support.sparse import Sample
from support.table import ROWS, every_row

import tf_reduce_ops as tro
from tf_reduce_ops import _ops

two_modes = pytest.mark.parametrize("mode", ["eager", "jit", *modes.GPU])


def check_all(row, mode, cases):
    def fn(xs):
        return [row(x, *args) for x, (_, *args) in zip(xs, cases, strict=True)]

    results = modes.run(mode, fn, [x.tensor() for x, *_ in cases])
    for got, (x, *args) in zip(results, cases, strict=True):
        row.check(got, x.dense(), *args, mode="portable")


@pytest.mark.sampled(13)
@every_row
@two_modes
def test_dtypes(row, mode, rng):
    # From rows with no entries to rows that store every element.
    dtypes = row.dtypes if mode == "eager" else row.dtypes[1::2]
    check_all(row, mode, [(Sample.draw(rng, (9, 2), 14, d), 1) for d in dtypes])


@pytest.mark.sampled(19)
@every_row
@two_modes
@settings(max_examples=3)
@given(data=st.data())
def test_values_and_gradients_equal_the_dense_ones(row, mode, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    shape = rng.integers(1, 4, rng.integers(1, 4))
    x = Sample.draw(rng, shape, rng.integers(1, 12))
    axis = data.draw(st.none() | arrays.valid_tuple_axes(len(shape)))
    keepdims = data.draw(st.booleans())

    def fn(x):
        return row(x, axis, keepdims), gradient(lambda v: row(x.with_values(v), axis))(
            x.values
        )

    got, grad = modes.run(mode, fn, x.tensor())
    row.check(got, x.dense(), axis, keepdims, mode="portable")
    if np.isfinite(got).all():
        want = gradient(lambda x: row(x, axis))(tf.constant(x.dense())).numpy()
        expect.close(grad, x.at_entries(want), atol=1e-13)


@pytest.mark.sampled(13)
@every_row
@two_modes
def test_edges(row, mode, rng):
    special = [np.nan, np.inf, -np.inf, 0, 3e38, -2]
    pairs = np.float32([(a, b) for a in special for b in special])
    full = Sample(np.argwhere(np.ones_like(pairs)), pairs.ravel(), pairs.shape)
    cases = [(full, 1), (Sample(full.indices, full.values, (36, 3)), 1)]
    cases += [
        (Sample.draw(rng, shape, 0, "float32"), 1) for shape in [(2, 3), (2, 0), (0, 2)]
    ]
    check_all(row, mode, cases)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("name", ["sum", "mean", "euclidean_norm", "variance"])
def test_float64_error_does_not_grow_with_length(name):
    (row,) = (row for row in ROWS if row.name == name)
    n = 2**20
    values = np.r_[1, np.full(n - 1, 1.1e-8)]
    x = tf.SparseTensor(np.arange(n)[:, None], values, [n + 1])
    row.check(modes.run("jit", row, x), np.r_[values, 0], mode="portable")


@two_modes
def test_the_dense_size_does_not_matter(mode):
    indices = [[0, 10**9 - 1, 10**12], [2, 5, 0], [0, 10**9 - 1, 10**12], [0, 7, 1]]
    x = tf.SparseTensor(indices, [1.0, -2.0, 2.0, 4.0], [10**6, 10**9, 10**13])

    def fn(x):
        rows = [1, 2]
        names = "euclidean_norm", "min", "prod", "mean"
        return [getattr(tro, f"reduce_{name}")(x, rows)[:3] for name in names]

    want = [[5, 0, 2], [0, 0, -2], [0, 0, 0], [7e-22, 0, -2e-22]]
    expect.close(modes.run(mode, fn, x), want, rtol=1e-6)


@pytest.mark.sampled(5)
def test_moments_and_global_norm(mode, rng):
    x = Sample.draw(rng, (4, 3), 9)

    def fn(x):
        return tro.moments(x, [0]), tro.global_norm([x, None, tf.constant([2.0])])

    (mean, variance), norm = modes.run(mode, fn, x.tensor())
    expect.close([mean, variance], [x.dense().mean(0), x.dense().var(0)])
    expect.close(norm, np.sqrt((x.dense() ** 2).sum() + 4))


@pytest.mark.sampled(13)
@every_row
@pytest.mark.parametrize("mode", ["graph", "jit"])
def test_unknown_count_and_batch(row, mode, rng):
    x = Sample.draw(rng, (5, 2), 9, "float32")

    def fn(x):
        assert row(x, 0).shape == [2]
        return row(x, 0), row(x, 1)

    spec = [tf.SparseTensorSpec([None, 2])]
    for axis, got in enumerate(modes.run(mode, fn, x.tensor(), input_signature=spec)):
        row.check(got, x.dense(), axis)


def test_a_count_that_xla_learns_only_at_run_time():
    def fn(x):
        sparse = tf.sparse.from_dense(x)
        return tro.reduce_euclidean_norm(sparse, 1), tf.sparse.reduce_max(sparse, 1)

    got = modes.run("jit", fn, np.float32([[3, 0, 4], [0, -2, 0]]))
    expect.equal(got, [[5, 2], [4, -2]])


def test_an_index_out_of_range(mode):
    indices = [[0, 3], [2, 0], [-1, 4], [2**62, 2**62]]
    calls = [
        lambda x: tro.reduce_euclidean_norm(x, 1),
        lambda x: tro.reduce_sum(x, 1),
        lambda x: tro.global_norm([x]) * tf.constant([0.0, 1]),
        lambda x: tro.to_dense(x)[:, 0],
        tro.sparsify(lambda x: tf.linalg.matvec(x * tf.ones([2, 3]), tf.ones(3))),
    ]
    if mode not in ("eager", "graph", "gpu"):
        calls.append(lambda x: tf.sparse.reduce_sum(x, 1))
    with modes.lowering(mode):
        for call in (modes.function(mode, call) for call in calls):
            for index in indices:
                x = tf.SparseTensor([[1, 0], index], [2.0, 7.0], [2, 3])
                if mode in ("as_gpu", "gpu_jit"):  # Nothing can raise there.
                    assert np.isnan(call(x)).any()
                    continue
                with pytest.raises(modes.RAISED, match="out of range"):
                    call(x)
            expect.equal(
                call(tf.SparseTensor([[1, 0], [0, 0]], [2.0, 0], [2, 3])), [0, 2]
            )


def test_bad_arguments():
    x = tf.SparseTensor([[0]], [1.0], [2])
    with pytest.raises(TypeError, match="`where` cannot be used"):
        tro.reduce_sum(x, where=[True, False])
    with pytest.raises(ValueError, match="out of range"):
        tro.reduce_sum(x, 1)
    with pytest.raises(TypeError, match="dtype string"):
        tro.reduce_sum(x.with_values(["a"]))
    with pytest.raises(TypeError, match="must be constant"):
        modes.run("graph", tro.reduce_sum, x, np.int32(0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be a matrix"):
        _ops.first_occurrence(tf.zeros(3, tf.int64))


def test_keys_whose_hashes_collide_stay_apart(rng):
    """Among so many keys, some in one bucket share all 32 bits of their hash."""
    keys = rng.integers(0, 2**62, 2_000_000)
    keys[1::7] = keys[:-1:7][::-1]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    expect.equal(_ops.first_occurrence(keys[:, None]), firsts[places])


@pytest.mark.sampled(5)
@pytest.mark.parametrize(
    ("rows", "columns", "span"), [(0, 2, 3), (5, 0, 3), (300, 3, 5), (70_000, 2, 300)]
)
@pytest.mark.parametrize("ordered", [False, True])
def test_first_occurrence(rows, columns, span, ordered, kernel_mode, rng):
    keys = rng.integers(-span, span, (rows, columns))
    keys = (
        np.array(sorted(keys.tolist()), np.int64).reshape(keys.shape)
        if ordered
        else keys
    )
    seen = {}
    want = [seen.setdefault(tuple(key), i) for i, key in enumerate(keys.tolist())]
    assert modes.run(kernel_mode, _ops.first_occurrence, keys).tolist() == want


@pytest.mark.sampled(5)
@pytest.mark.parametrize("stock", [tf.sparse.reduce_sum, tf.sparse.reduce_max])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "uint8"])
def test_stock_reductions_compile_and_equal_eager(stock, dtype, rng):
    xs = [Sample.draw(rng, (3, 4, 2), count, dtype).tensor() for count in (0, 15)]

    def fn(xs):
        axes = [None, 0, -1, [0, 2], []]
        return [
            stock(x, a, keepdims=i % 2 == 1) for x in xs for i, a in enumerate(axes)
        ]

    for got, want in zip(
        modes.run("jit", fn, xs), modes.run("eager", fn, xs), strict=True
    ):
        expect.equal(got, want, strict=True)


def test_stock_sum_of_complex_values_and_its_gradient(rng):
    x = Sample.draw(rng, (3, 4), 8, "complex64")

    def fn(x):
        def total(values):
            return tf.sparse.reduce_sum(x.with_values(values), 0) * tf.constant(
                [1, 2, 3, 4], tf.complex64
            )

        return total(x.values), gradient(total)(x.values)

    got, grad = modes.run("jit", fn, x.tensor())
    oracle.assert_close(got, x.dense().sum(0) * [1, 2, 3, 4], 0)
    expect.equal(grad, x.indices[:, 1] + 1)


@pytest.mark.parametrize(
    ("indices", "shape", "axes"),
    [([[0, 0]], [2], [0]), ([[0]], [-2], [0]), ([[0]], [2], [1]), ([0], [2], [0])],
)
def test_stock_ops_refuse_bad_input_under_jit(indices, shape, axes):
    def fn(indices):
        return tf.raw_ops.SparseReduceSum(
            input_indices=indices,
            input_values=[1.0],
            input_shape=shape,
            reduction_axes=axes,
        )

    with pytest.raises(tf.errors.InvalidArgumentError, match="must"):
        modes.run("jit", fn, np.array(indices))


@pytest.mark.sampled(7)
@pytest.mark.parametrize("axis", [None, 0, 1, [1, -1], [0, 2], []])
@pytest.mark.parametrize("keepdims", [False, True])
def test_stock_max_gives_its_gradient_to_the_stored_maxima(axis, keepdims, mode, rng):
    stored = rng.random((3, 4, 2)) < 0.6
    x = np.where(stored, rng.integers(-3, 0, stored.shape), -np.inf)
    axes = None if axis is None else tuple({a % 3 for a in np.atleast_1d(axis)})
    ties = stored & (x == x.max(axes, keepdims=True))
    weights = rng.random(x.max(axes, keepdims=True).shape)
    want = ties * weights / np.maximum(ties.sum(axes, keepdims=True), 1)

    def fn(values, indices, is_sparse=False):
        sparse = tf.SparseTensor(indices, values, x.shape)
        y = tf.sparse.reduce_max(sparse, axis, keepdims, output_is_sparse=is_sparse)
        if is_sparse:
            return y.values * weights[stored.any(axes, keepdims=True)]
        return tf.reshape(y, weights.shape) * weights

    order = rng.permutation(stored.sum())
    values, indices = x[stored][order], np.argwhere(stored)[order]
    got = modes.run(mode, gradient(fn), values, indices)
    expect.close(got, want[stored][order], rtol=1e-15)
    if mode in ("eager", "graph"):  # XLA has no kernel for a sparse result.
        got = modes.run(mode, gradient(lambda *a: fn(*a, True)), values, indices)
        expect.close(got, want[stored][order], rtol=1e-15)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "fn", [tro.reduce_sum, tro.reduce_mean, tro.reduce_max, tro.reduce_variance]
)
def test_a_value_that_is_not_finite_has_the_dense_gradient(fn, dtype, bad):
    def sparse(values):
        return fn(tf.SparseTensor([[0], [1], [2]], values, [4]))

    x = tf.constant([1, bad, 4, 0], dtype)
    expect.equal(sparse(x[:3]), fn(x), nan=True)
    got, want = gradient(sparse)(x[:3]), gradient(fn)(x)[:3]
    if fn is tro.reduce_variance:
        assert not np.isfinite([got, want]).any()
    else:
        expect.equal(got, want)


@pytest.mark.sampled(9)
@pytest.mark.parametrize("sparsified", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@two_modes
def test_clipping_equals_that_of_the_dense_tensor(dtype, sparsified, mode, rng):
    x = Sample.draw(rng, (4, 3), 9, dtype)

    def clip(x):
        (first, _), norm = tro.clip_by_global_norm([x, tf.ones(2, dtype)], 0.5)
        return first, tro.clip_by_norm(x, 0.7, 1), tro.clip_by_norm(x, 1e9), norm

    def loss(x):
        *clipped, norm = tro.sparsify(clip)(x) if sparsified else clip(x)
        dense = [
            tro.to_dense(y) if isinstance(y, tf.SparseTensor) else y for y in clipped
        ]
        return tf.sin(tf.stack(dense) + norm)

    def fn(x):
        return loss(x), gradient(lambda v: loss(x.with_values(v)))(x.values)

    got, slopes = modes.run(mode, fn, x.tensor())
    dense, tolerance = tf.constant(x.dense()), 1e-5 if dtype == "float32" else 1e-13
    expect.close(got, loss(dense), tolerance, tolerance)
    expect.close(
        slopes, x.at_entries(gradient(loss)(dense).numpy()), tolerance, tolerance
    )


def test_padding_stays_zero_when_clipping_gives_nan():
    x = tro.pad_sparse(tf.SparseTensor([[1]], [np.nan], [3]), 2)
    for y in (tro.clip_by_norm(x, 1.0), tro.clip_by_global_norm([x], 1.0)[0][0]):
        expect.equal(tro.to_dense(y), [0, np.nan, 0], nan=True)


@pytest.mark.sampled(9)
@every_row
def test_batching_and_stock_ops(row, rng):
    x = Sample.draw(rng, (3, 4), 7).tensor()
    values = rng.standard_normal((2, 7))

    def fn(v):
        return row(x.with_values(v), 1)

    want = [fn(v) for v in tf.constant(values)]
    expect.close(tf.vectorized_map(fn, tf.constant(values), False), want, 1e-13)
    with tro.stock_ops():
        expect.close(fn(tf.constant(values[0])), want[0], 1e-13)


def test_normalising_totals_that_do_not_fit_the_dtype():
    x = tf.SparseTensor([[0], [0], [1]], np.float16([3e4, 5e4, 6e4]), [2])
    (clipped,), norm = tro.clip_by_global_norm([x], 1.0)
    for y in (clipped, tro.clip_by_norm(x, 1.0), tro.l2_normalize(x)):
        expect.close(tro.to_dense(y), [0.8, 0.6], 1e-3)
    expect.close([norm, tro.global_norm([x])], [1e5, 1e5], 1e-3)


@two_modes
def test_normalising_does_not_pay_for_empty_slices(mode):
    x = tf.SparseTensor([[1, 5], [0, 9], [0, 5]], [3.0, 2.0, 4.0], [2, 10**12])
    got = modes.run(
        mode,
        lambda x: [tro.l2_normalize(x, 0).values, tro.clip_by_norm(x, 1, 0).values],
        x,
    )
    expect.close(got, [[0.6, 1, 0.8]] * 2, 1e-7)
