"""Answers that fit, whose terms or partial sums do not."""

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, maps, modes, oracle

import tf_reduce_ops as tro

pytestmark = pytest.mark.sampled(3)

INF = np.inf
BFLOAT = oracle.dtype_of("bfloat16")


def slopes_of(fn):
    """Takes the upstream gradient, and then the arguments of `fn`."""
    return lambda g, *arrays: derivatives.pulled_back(fn, arrays, g)[1]


SUMS = {
    "dense": tro.reduce_sum,
    "columns": lambda x: tro.reduce_sum(tf.stack([x] * 9, 1), 0)[8],
    "complex": lambda x: tf.math.imag(tro.reduce_sum(tf.complex(0 * x, x))),
    "segment": lambda x: tro.unsorted_segment_sum(x, tf.zeros(x.shape, tf.int32), 1)[0],
    "to_dense": lambda x: tro.to_dense(tf.SparseTensor([[0]] * x.shape[0], x, [1]))[0],
    "entries": lambda x: tro.reduce_max(tf.SparseTensor([[0]] * x.shape[0], x, [1])),
    "slices": lambda x: tro.global_norm([tf.IndexedSlices(x, [0] * x.shape[0])]),
}


@pytest.mark.parametrize("name", SUMS)
def test_float64_sums(name, kernel_mode):
    for terms, want in [
        ([1, 1, -1], 1e308),
        ([1] * 40 + [-1] * 40, 0),
        ([1, -1] * 40, 0),
    ]:
        got = modes.run(kernel_mode, SUMS[name], np.array(terms) * 1e308)
        expect.close(got, want, 2e-16, 2.0**-49 * 1e308)
    expect.equal(modes.run(kernel_mode, SUMS[name], np.array([1e308] * 2)), INF)


@pytest.mark.parametrize(("dtype", "size"), [(BFLOAT, 3e38), (np.float64, 1.5e308)])
def test_the_gradients_of_an_offset_and_a_scale(dtype, size, kernel_mode):
    x = np.array([[-1, 1]] * 3).astype(dtype)
    g = np.array([[size] * 2, [size] * 2, [-size] * 2]).astype(dtype)
    weights = [np.ones(2, dtype), np.zeros(2, dtype)]
    fn = slopes_of(lambda *arrays: tro.layer_norm(*arrays, epsilon=0))
    _, of_scale, of_offset = modes.run(kernel_mode, fn, g, x, *weights)
    oracle.assert_close(of_offset, g[0], 1)
    oracle.assert_close(of_scale, oracle.widen(g[0]) * [-1, 1], 2)


@pytest.mark.parametrize("row", maps.MAP_ROWS[:4:3], ids=lambda row: row.name)
@pytest.mark.parametrize(("dtype", "size"), [(BFLOAT, 3e38), (np.float64, 1.5e308)])
def test_the_input_gradient_beside_the_largest_scale(
    row, dtype, size, kernel_mode, rng
):
    x, g = (
        (rng.uniform(1, 2, (3, 40)) * [[1e3], [1e9], [-1e20]]).astype(dtype),
        rng.uniform(1, 2, (3, 40)).astype(dtype),
    )
    scale = np.full(40, size).astype(dtype)
    fn = slopes_of(lambda x, scale: row(x, -1, scale))
    row.check_gradients(modes.run(kernel_mode, fn, g, x, scale), x, g, -1, [scale])


@pytest.mark.parametrize(("dtype", "size"), [(BFLOAT, 3e38), (np.float64, 1.5e308)])
def test_the_gradient_of_distances(dtype, size, kernel_mode):
    a, b = np.ones((1, 1), dtype), np.zeros((3, 1), dtype)
    g = np.array([[size, size, -size]]).astype(dtype)
    of_a, of_b = modes.run(kernel_mode, slopes_of(tro.cdist), g, a, b)
    oracle.assert_close(of_a, g[:, :1], 1)
    oracle.assert_close(of_b, -oracle.widen(g).T, 1)


@pytest.mark.parametrize(
    "clip",
    [
        lambda x: tro.clip_by_global_norm([x], 1e160)[0][0],
        lambda x: (
            tro.clip_by_global_norm([tf.IndexedSlices(x, [0, 1])], 1e160)[0][0].values
        ),
        lambda x: tro.clip_by_norm(x, [1e160, 1e160]),
    ],
    ids=["list", "slices", "limits"],
)
def test_a_clipped_gradient_whose_product_with_the_result_overflows(clip, mode):
    (got,) = modes.run(
        mode, slopes_of(clip), np.array([1e160, 0]), np.array([1e200, 2e200])
    )
    oracle.assert_close(got, np.array([0.8, -0.4]) * 1e120 / oracle.LONG(5) ** 0.5, 32)


@pytest.mark.parametrize("spec", [[None, 2], None, "static"])
@pytest.mark.parametrize("mode", ["graph", "jit"])
def test_cosines_whose_gradients_overflow_and_cancel(spec, mode):
    a, b = np.float32([[1e-30, 0]]), np.float32([[0, 1], [0, -1]])
    specs = [
        tf.TensorSpec([None]),
        *[tf.TensorSpec(spec if spec != "static" else None)] * 2,
    ]
    options = {} if spec == "static" else {"input_signature": specs}
    fn = slopes_of(tro.cosine_similarity)
    of_a, of_b = modes.run(mode, fn, np.float32([1e10] * 2), a, b, **options)
    expect.equal(of_a, [[0, 0]])
    expect.equal(of_b, np.float32([[1e10, 0]] * 2))


@pytest.mark.parametrize(
    "x",
    [
        np.float32([[1, 1], [1e-8, 0]]),
        np.float32([[3e38, 2e38]] * 2),
        np.array([[1.5e308, 1e308]] * 2),
    ],
)
def test_only_the_largest_column_has_the_gradient_of_the_matrix_1_norm(x, mode):
    for order, matrix in [(1, x), (INF, x.T)]:
        fn = derivatives.gradient(lambda x, order=order: tro.norm(x, order, (0, 1)))
        got = modes.run(mode, fn, matrix)
        expect.equal(got if order == 1 else got.T, [[1, 0], [1, 0]])


@pytest.mark.parametrize("axes", [None, 0])
def test_clipping_rows_whose_total_is_beyond_float64(axes, mode):
    def clip(x):
        return tro.clip_by_norm(
            tf.IndexedSlices(x, tf.constant([0, 0, 1])), 1, axes
        ).values

    got = modes.run(mode, clip, np.array([1.5e308, 1.5e308, 1e308]))
    oracle.assert_close(got, np.array([1.5, 1.5, 1]) / oracle.LONG(10) ** 0.5, 32)


@pytest.mark.parametrize("order", [2, "nuc"])
@pytest.mark.parametrize("value", [np.nan, INF])
def test_a_matrix_that_is_not_finite_has_no_finite_gradient(order, value, mode):
    fn = derivatives.gradient(lambda x: tro.norm(x, order, (0, 1)))
    assert not np.isfinite(modes.run(mode, fn, np.float32([[value, 1], [2, 3]]))).all()


def test_the_gradient_of_a_small_order_of_distance_at_a_huge_ratio(kernel_mode):
    a, b = np.array([[1e215, 1.3]]), np.zeros((1, 2))
    got = modes.run(
        kernel_mode, derivatives.gradient(lambda a, b: tro.cdist(a, b, 0.5)), a, b
    )
    roots = np.sqrt(oracle.widen(a))
    oracle.assert_close(got, roots.sum() / roots, 32)


@pytest.mark.parametrize("row", maps.MAP_ROWS[::2], ids=lambda row: row.name)
def test_the_largest_float64_tangent(row, rng):
    """Forward mode goes by the plain formula."""
    x = tf.constant(rng.uniform(1, 2, 40) * (1 if "softmax" in row.name else 1e3))
    v = rng.uniform(1, 1.9, 40)

    def tangent(v):
        with tf.autodiff.ForwardAccumulator(x, tf.constant(v)) as forward:
            y = row(x, -1)
        return forward.jvp(y).numpy()

    want = tangent(v) * 2.0**1023
    oracle.assert_close(tangent(v * 2.0**1023), want, 32, scale=abs(want).max())


@pytest.mark.parametrize("mode", ["eager", "graph", "jit"])
@pytest.mark.parametrize("order", [2, "nuc"])
def test_a_third_derivative_of_a_matrix_norm_is_an_error(order, mode, rng):
    x, v = rng.standard_normal((2, 3, 4))

    def along(fn):
        return lambda x: tf.reduce_sum(derivatives.gradient(fn)(x) * v)

    second = along(along(lambda x: tro.norm(x, order, (0, 1))))
    first = along(lambda x: tro.norm(x, order, (0, 1)))
    want = derivatives.along(lambda x: first(tf.constant(x)), x, v)
    expect.close(modes.run(mode, second, x), want, 1e-6)
    with pytest.raises(modes.RAISED, match="only two derivatives"):
        modes.run(mode, along(second), x)
    with tro.stock_ops():
        expect.close(modes.run(mode, second, x), want, 1e-6)
        assert np.isnan(modes.run(mode, along(second), x))
