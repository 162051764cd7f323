"""Derivatives and batching of every row of the table."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes, oracle
from support.derivatives import gradient
from support.table import every_row

import tf_reduce_ops as tro
from tf_reduce_ops import _ops

WHERE = np.array([[1, 1, 0, 1], [1, 0, 1, 1], [1, 1, 1, 1]], bool)


@pytest.mark.sampled(19)
@every_row
@pytest.mark.parametrize("mode", ["eager", "jit", *modes.GPU])
def test_derivatives_match_finite_differences(row, mode, rng):
    run = functools.partial(modes.run, mode)
    x = oracle.sample(rng, (3, 4), "float64")
    derivatives.check(run, lambda x: row(x, 0), x, rng)
    z = oracle.sample(rng, (3, 4), "complex128" if row.complex_result else "float64")
    derivatives.check(run, lambda x: row(x, -1, True, where=WHERE), z, rng)


@pytest.mark.sampled(5)
@every_row
def test_narrow_gradients_are_the_rounded_wide_ones(row, mode, rng):
    dtypes = [
        d for d in ("float16", "bfloat16", "float32", "complex64") if d in row.dtypes
    ]
    xs = [oracle.sample(rng, (2, 3, 4), dtype) for dtype in dtypes]
    fn = gradient(lambda x: row(x, [0, 2]))
    for x, got in zip(
        xs, modes.run(mode, lambda xs: list(map(fn, xs)), xs), strict=True
    ):
        want = fn(
            tf.constant(x.astype(complex if x.dtype.kind == "c" else float))
        ).numpy()
        assert got.dtype == x.dtype
        oracle.assert_close(got, want, 4, str(x.dtype), scale=np.abs(want).max())


@pytest.mark.sampled(19)
@every_row
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_derivatives_are_finite_at_zeros_and_under_masks(row, mode):
    x = np.array([[0, 0, 0], [2, 2, 2], [np.nan, np.inf, 1], [np.nan, 3, 1], [0, 1, 2]])
    where = np.isfinite(x) & (np.arange(5) != 2)[:, None]

    def loss(x):
        return tf.reduce_sum(tf.where(where.any(1), row(x, 1, where=where), 0))

    def derive(x):
        everywhere = gradient(lambda x: row(x, 1, where=where))(x)
        return everywhere, *derivatives.all_orders(loss)(x, tf.ones_like(x))

    for dtype in ("float32", "float64"):
        for got in modes.run(mode, derive, x.astype(dtype)):
            assert np.isfinite(got).all()
            assert got.ndim == 0 or not got[~where].any()


@pytest.mark.parametrize(
    ("fn", "x", "want"),
    [
        (tro.reduce_max, [3, 1, 3], [0.5, 0, 0.5]),
        (tro.reduce_min, [1, 1, 1, 1], [0.25] * 4),
        (functools.partial(tro.vector_norm, ord=np.inf), [-3, 1, 3], [-0.5, 0, 0.5]),
        (tro.reduce_logsumexp, [1e30, 1e30], [0.5, 0.5]),
        (tro.reduce_logsumexp, [np.inf, 1, np.inf], [0.5, 0, 0.5]),
        (tro.reduce_prod, [2, 0, 3], [0, 6, 0]),
        (tro.reduce_prod, [0, 0, 3], [0, 0, 0]),
        (tro.reduce_prod, [np.inf, -2], [-2, np.inf]),
        (tro.reduce_prod, [2.0**100, 2.0**100], [2.0**100] * 2),
        (tro.reduce_variance, [1e10] * 49, [0] * 49),
        (tro.reduce_std, [-3e38, 3e38], [-0.5, 0.5]),
        (tro.reduce_euclidean_norm, [3e38] * 4, [0.5] * 4),
    ],
)
def test_gradients_at_special_points(fn, x, want, kernel_mode):
    got = modes.run(kernel_mode, gradient(fn), np.float32(x))
    expect.equal(got, np.float32(want))


@pytest.mark.parametrize("size", [1e-307, 1e-200, 1e200, 4e307])
@pytest.mark.parametrize("order", [2, 3])
def test_float64_norm_gradient_over_the_whole_range(size, order, kernel_mode):
    fn = gradient(lambda x: tro.vector_norm(x, order))
    got = modes.run(kernel_mode, fn, np.array([3, 4]) * size)
    want = (np.array([3, 4]) / np.linalg.norm([3, 4], order)) ** (order - 1)
    expect.close(got, want, rtol=2e-15)


def test_second_derivative_of_a_product_at_zeros(rng):
    for x in ([2.0, 0, 3], [0.0, 0, 3], [0.0, 0, 0]):
        run = functools.partial(modes.run, "eager")
        derivatives.check(run, tro.reduce_prod, np.array(x), rng)


@pytest.mark.parametrize("mode", ["eager", "jit"])
@pytest.mark.parametrize("upstream", [0, -1.5, 2.0**-1000, 2.0**1000])
@pytest.mark.parametrize("exponent", [0, 170, -170, 180, -180, 300, -300])
def test_the_gradient_of_a_float64_product_at_any_size(rng, exponent, upstream, mode):
    x = np.ldexp(rng.uniform(0.9, 1.1, (3, 5)), exponent)
    where = np.arange(5) != 2
    g = np.full(3, upstream, np.float64)

    def gradient(x, g):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tro.reduce_prod(x, 1, where=where)
        return tape.gradient(y, x, g)

    kept = oracle.widen(np.where(where, x, 1))
    want = where * kept.prod(1, keepdims=True) / kept * upstream
    oracle.assert_close(modes.run(mode, gradient, x, g), want, 4)


def factors_over_the_range(rng, dtype):
    """Rows of any sizes, most of them with a zero, an infinity or a NaN somewhere."""
    limit = oracle.finfo(dtype).maxexp - 2
    x = np.ldexp(rng.uniform(1, 2, (300, 5)), rng.integers(-limit, limit, (300, 5)))
    special = rng.choice([0, np.inf, np.nan], x.shape, p=[0.5, 0.4, 0.1])
    x = np.where(rng.random(x.shape) < 0.15, special, x) * rng.choice([-1, 1], x.shape)
    return x.astype(oracle.dtype_of(dtype))


def check_product_gradient(got, x, g):
    wide = oracle.widen(x)
    with np.errstate(all="ignore"):
        others = [np.delete(wide, i, 1).prod(1) for i in range(x.shape[1])]
    want = np.stack(others, 1) * oracle.widen(g)[:, None]
    oracle.assert_close(got, want, 2, nan=True)


@pytest.mark.parametrize("by_ids", [False, True])
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_the_gradient_of_a_product_over_the_range(rng, dtype, by_ids, kernel_mode):
    x = factors_over_the_range(rng, dtype)
    g = rng.choice(x[np.isfinite(x) & (x != 0)], len(x))

    def gradient(x, g, ids):
        with tf.GradientTape() as tape:
            tape.watch(x)
            if by_ids:
                y = tro.unsorted_segment_prod(tf.reshape(x, [-1]), ids, x.shape[0])
            else:
                y = tro.reduce_prod(x, 1)
        return tape.gradient(y, x, g)

    ids = np.arange(x.size, dtype=np.int32) // x.shape[1]
    check_product_gradient(modes.run(kernel_mode, gradient, x, g, ids), x, g)


@pytest.mark.parametrize("length", [3, 100])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_the_gradient_at_a_subnormal_factor(dtype, length, kernel_mode):
    """That gradient is the same whether or not the factor counts as zero."""
    tiny = float(oracle.finfo(dtype).smallest_normal) / 4
    x = np.array([tiny, 3, 2] + [1] * (length - 3)).astype(oracle.dtype_of(dtype))
    assert modes.run(kernel_mode, gradient(tro.reduce_prod), x)[0] == 6


def test_the_gradient_of_a_sparse_product_at_a_nan(mode):
    def product(values):
        return tro.reduce_prod(tf.SparseTensor([[0], [1], [2]], values, [3]))

    got = modes.run(mode, gradient(product), np.float32([np.inf, np.nan, -2]))
    expect.equal(got, [np.nan, -np.inf, np.nan], nan=[True, False, True])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_product_gradient_that_stored_graphs_hold(rng, dtype, kernel_mode):
    x = factors_over_the_range(rng, dtype)
    wide = x.astype(np.float64)
    product = np.where(np.isfinite(wide) & (wide != 0), wide, 1).prod(1, keepdims=True)
    g = rng.uniform(-2, 2, product.shape)

    def backward(x, *given):
        return _ops.MAPS["prod_grad"]([x], (1,), None, given, (), None)[0]

    check_product_gradient(modes.run(kernel_mode, backward, x, product, g), x, g[:, 0])


@pytest.mark.parametrize("mode", ["eager", "jit"])
@pytest.mark.parametrize("size", [1.2e308, 1.79e308, 2.3e-308, 3.1e-308])
def test_the_tangent_of_a_product_at_the_ends_of_the_range(size, mode):
    def tangent(x, v):
        with tf.autodiff.ForwardAccumulator(x, v) as accumulator:
            y = tro.reduce_prod(x)
        return accumulator.jvp(y)

    got = modes.run(mode, tangent, np.full(2, size), np.array([1.0, 0]))
    oracle.assert_close(got, np.float64(size), 4)


def test_gradient_of_a_real_input_with_a_complex_result(rng):
    for fn in (tro.reduce_sum, tro.reduce_prod, tro.reduce_euclidean_norm):
        fn = functools.partial(fn, dtype=tf.complex128)
        derivatives.check(functools.partial(modes.run, "eager"), fn, rng.random(3), rng)


@pytest.mark.sampled(7)
@every_row
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_batching_needs_no_fallback(row, mode, rng):
    x = oracle.sample(rng, (5, 3, 4), "float64")
    where = rng.random((5, 4)) < 0.8
    where[:, :2] = True
    batch = functools.partial(tf.vectorized_map, fallback_to_while_loop=False)

    def fn(x, where):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = row(x, [0, 1])
        return (
            batch(lambda x: row(x, 0, True), x),
            batch(lambda xw: row(xw[0], -1, where=xw[1]), (x, where)),
            batch(lambda w: row(x[0], where=w), where),
            batch(gradient(lambda x: row(x, 1, where=WHERE)), x),
            tape.jacobian(y, x),
        )

    plain, masked, only_mask, per_example, jacobian = modes.run(mode, fn, x, where)
    row.check(plain, x, 1, True)
    row.check(masked, x, 2, where=where[:, None])
    row.check(only_mask, np.broadcast_to(x[0], x.shape), [1, 2], where=where[:, None])
    want = gradient(lambda x: row(x, 2, where=WHERE))(tf.constant(x))
    expect.close(per_example, want, atol=1e-14)
    want = gradient(lambda x: row(x, [0, 1]))(tf.constant(x))
    expect.close(jacobian, np.eye(4)[:, None, None] * want, atol=1e-14)


@every_row
def test_jacobian_has_no_loop(row):
    @tf.function(autograph=False)
    def jacobian(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = row(x, 1, where=WHERE)
        return tape.jacobian(y, x)

    graph = jacobian.get_concrete_function(tf.ones((3, 4))).graph.as_graph_def()
    assert "While" not in str(graph)
