"""The weighted moments and their gradients, in every mode."""

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes, oracle, table

import tf_reduce_ops as tro

SHAPE = (6, 130, 9)
LAYOUTS = [((1,), SHAPE), ((0, 2), (6, 1, 9)), ((2,), (9,)), (None, (130, 1))]


def weights(rng, shape, dtype):
    w = np.exp(rng.uniform(-4, 4, shape)) * (rng.random(shape) < 0.8)
    return w.astype(oracle.dtype_of(dtype))


def gradients(x, w, axes, of_mean, of_variance):
    """Those of `x` and of the broadcast weights, in long double."""
    x, w = np.broadcast_arrays(oracle.widen(x), oracle.widen(w))
    with np.errstate(all="ignore"):
        sliced = (oracle.slices(a, axes, True) for a in (x, w))
        mean, variance = oracle.weighted_moments(*sliced)
        total = w.sum(axes, keepdims=True)
        d = x - mean
        d -= np.where(w != 0, w * d, 0).sum(axes, keepdims=True) / total
        g, h = (
            oracle.widen(y).reshape(total.shape) / total for y in (of_mean, of_variance)
        )
        counts = (total != 0) & np.isfinite(x)
        return (
            np.where(counts, w * (g + 2 * h * d), 0),
            np.where(counts, g * d + h * (d * d - variance), 0),
        )


def check_all(rng, mode, x, w, axes, upstream=1):
    shape = oracle.slices(x, axes).shape[:-1]
    g = [
        (oracle.sample(rng, shape, "float64") * upstream).astype(x.dtype) for _ in "gh"
    ]

    def fn(x, w, g):
        return derivatives.pulled_back(
            lambda x, w: list(tro.weighted_moments(x, axes, w)), [x, w], g
        )

    got, found = modes.run(mode, fn, x, w, g)
    table.check_weighted_moments(got, x, w, axes, mode=mode)
    ulps = 32 if oracle.is_double(x.dtype) else 4
    for y, want in zip(found, gradients(x, w, axes, *g), strict=True):
        scale = np.broadcast_to(abs(want).max(axes, keepdims=True), want.shape)
        if y.shape != want.shape:
            own = (1,) * (x.ndim - y.ndim) + y.shape
            shared = tuple(a for a, n in enumerate(own) if n == 1)
            scale = np.sqrt((scale**2).sum(shared)).reshape(y.shape)
            want = want.sum(shared).reshape(y.shape)
        oracle.assert_close(y, want, ulps, scale=np.maximum(scale, abs(want)))


@pytest.mark.sampled(5)
@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize(("axes", "shape"), LAYOUTS)
def test_values_and_gradients(rng, axes, shape, dtype, kernel_mode):
    x, w = oracle.sample(rng, SHAPE, dtype, center=20), weights(rng, shape, dtype)
    hidden = np.where(w == 0, np.array(np.nan).astype(x.dtype), x)
    check_all(rng, kernel_mode, hidden, w, axes)
    check_all(rng, kernel_mode, x, w, axes)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("of_x", [-0.49, 0, 0.49])
@pytest.mark.parametrize("of_w", [-0.97, 0.99])
def test_the_whole_range(rng, dtype, of_x, of_w, kernel_mode):
    most = float(oracle.finfo(dtype).max)
    x = (rng.standard_normal((3, 50)) * most**of_x).astype(oracle.dtype_of(dtype))
    w = (rng.uniform(0.5, 2, x.shape) * most**of_w).astype(x.dtype)
    got = modes.run(kernel_mode, lambda x, w: tro.weighted_moments(x, 1, w), x, w)
    table.check_weighted_moments(got, x, w, 1, mode=kernel_mode)
    if of_x * of_w >= 0:  # The gradient of the weights is then in range too.
        check_all(rng, kernel_mode, x, w, (1,))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_slices(dtype, kernel_mode):
    big = float(oracle.finfo(dtype).max) * 0.9
    x = [
        [big] * 3,
        [1, 2, 3],
        [1, 2, np.nan],
        [1, np.inf, 3],
        [big, -big, 0],
        [1, 2, 4],
    ]
    w = [[5, 5, 3], [0, 0, 0], [1, -1, 0], [1, 1, 1], [1, 1, 2], [1, -1, 2]]
    x, w = np.array(x, dtype), np.array(w, dtype)
    mean, variance = modes.run(
        kernel_mode, lambda x, w: tro.weighted_moments(x, [1], w), x, w
    )
    oracle.assert_close(mean, [big, 0, 0, np.inf, 0, 3.5], 1)
    expect.equal(variance, [0, 0, 0, np.nan, np.inf, 2.25], nan=True)


@pytest.mark.parametrize(("dtype", "value"), [("float32", 1e30), ("float64", 1e300)])
def test_large_equal_elements_have_no_slope(rng, dtype, value, kernel_mode):
    def slopes(x, w):
        def variance(x, w):
            return tro.weighted_moments(x, [1], w)[1]

        return derivatives.pulled_back(variance, [x, w], tf.ones([9], dtype))[1]

    for length in (5, 301):
        x, w = np.full((9, length), value, dtype), rng.random((9, length), dtype)
        expect.equal(modes.run(kernel_mode, slopes, x, w), np.zeros((2, *x.shape)))
    with tro.stock_ops():
        expect.equal(modes.run("eager", slopes, x, w), np.zeros((2, *x.shape)))


def test_an_unused_variance_does_not_spoil_the_gradient(mode):
    def mean(x):
        return tro.weighted_moments(x, [0], [1.0, 3.0])[0]

    got = modes.run(mode, derivatives.gradient(mean), np.float32([np.inf, 1]))
    expect.equal(got, [0.25, 0.75])


def test_every_order_of_derivative(rng, mode):
    def fn(both):
        return tf.stack(tro.weighted_moments(both[1:], [1], both[0], keepdims=True))

    both = rng.uniform(0.5, 2, (3, 5))
    both[0, 2] = 0
    derivatives.check(lambda fn, *args: modes.run(mode, fn, *args), fn, both, rng)


def test_weights_of_other_dtypes_and_larger_shapes(rng):
    x = oracle.sample(rng, (4, 1), "float16")
    for w in (np.float32([7e4, 1, 3]), [70000, 1, 3], np.array([True, False, True])):
        w = np.asarray(w)[:, None, None] * np.ones((4, 2), np.asarray(w).dtype)
        got = [y.numpy() for y in tro.weighted_moments(x, [0, 1], w)]
        table.check_weighted_moments(got, x, w, (0, 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unknown_shapes_dynamic_sizes_and_batching(rng, dtype):
    x, w = oracle.sample(rng, (20, 4, 3), dtype), weights(rng, (20, 1, 3), dtype)

    def fn(x, w):
        return derivatives.pulled_back(
            lambda x, w: list(tro.weighted_moments(x, [0], w)), [x, w], None
        )

    def same(got, want):
        for a, b in zip(*map(tf.nest.flatten, (got, want)), strict=True):
            expect.close(a, b, 1e-5, 1e-6)

    specs = [tf.TensorSpec(None, dtype)] * 2
    same(
        modes.run("graph", fn, x, w, input_signature=specs),
        modes.run("eager", fn, x, w),
    )
    kept = rng.random(20) < 0.5
    got = modes.run("jit", lambda x, w, kept: fn(x[kept], w[kept]), x, w, kept)
    same(got, modes.run("eager", fn, x[kept], w[kept]))
    got = tf.vectorized_map(
        lambda pair: fn(*pair), (x, w), fallback_to_while_loop=False
    )
    same(tf.nest.map_structure(lambda y: y[7], got), modes.run("eager", fn, x[7], w[7]))


def test_the_form_for_export(rng):
    x, w = (
        oracle.sample(rng, (4, 30), "float32", 1000),
        weights(rng, (4, 30), "float32"),
    )
    x[0], w[1] = 3e38, 0
    x[2] = np.where(w[2] == 0, np.nan, x[2])

    def fn():
        return derivatives.pulled_back(
            lambda x, w: list(tro.weighted_moments(x, [1], w)),
            [tf.constant(x), tf.constant(w)],
            None,
        )

    with tro.stock_ops():
        got = fn()
    want = fn()
    for a, b in zip(got[0], want[0], strict=True):
        expect.close(a, b, 1e-5)
    for a, b in zip(got[1], want[1], strict=True):
        expect.close(a[1:], b[1:], 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, 2], [0], [1, 1]), TypeError, "`x` has dtype int32"),
        (([1.0, 2.0], [0], [1j, 1j]), TypeError, "real or bool"),
        (([1.0, 2.0], [0], [1, 1, 1]), ValueError, "must broadcast"),
        (([1.0, 2.0], [1], [1, 1]), ValueError, "out of range"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        tro.weighted_moments(*arguments)
