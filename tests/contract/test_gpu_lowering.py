"""What only the GPU's lowering has. The mode "as_gpu" runs all other tests on it."""

import numpy as np
import pytest
import tensorflow as tf
from support import maps, modes, oracle
from support.derivatives import gradient, pulled_back
from support.table import BY_NAME, every_row

import tf_reduce_ops as tro

NARROW = ["float16", "bfloat16", "float32"]
every_narrow = pytest.mark.parametrize("dtype", NARROW)
# Just past a resident row, a block and a window; and enough for long windows.
LAYOUTS = [
    ((2, 16385), 1),
    ((3, 2049), None),
    ((257, 3), 0),
    ((17, 2, 1, 5), (0, 2, 3)),
    ((5, 3, 300), (0, 2)),
    ((2051, 515), 0),
]


@pytest.mark.sampled(7)
@pytest.mark.parametrize("dtype", [*NARROW, "float64", "complex64"])
@pytest.mark.parametrize(
    "name", ["euclidean_norm", "prod", "moments_variance", "norm_3", "sum"]
)
def test_blocks_and_windows(name, dtype, rng):
    row = BY_NAME[name]
    spread = 2**-7 if name == "prod" else 1
    xs = [oracle.sample(rng, shape, dtype) for shape, _ in LAYOUTS]
    xs = [(1 + x * spread).astype(x.dtype) for x in xs]

    def fn(xs):
        return [row(x, axis) for x, (_, axis) in zip(xs, LAYOUTS, strict=True)]

    results = modes.run("as_gpu", fn, xs)
    for got, x, (_, axis) in zip(results, xs, LAYOUTS, strict=True):
        row.check(got, x, axis, mode="as_gpu")


@pytest.mark.sampled(11)
@every_row
@every_narrow
def test_values_at_every_scale(row, dtype, rng):
    x = maps.far_rows(rng, 37, dtype)
    rows, columns = modes.run("as_gpu", lambda x, t: (row(x, 1), row(t, 0)), x, x.T)
    row.check({"rows": rows, "columns": columns}, x, 1, mode="as_gpu")


@pytest.mark.sampled(7)
@every_narrow
@pytest.mark.parametrize(
    "name",
    [
        *("euclidean_norm", "variance", "sample_std", "logsumexp", "max"),
        *("norm_1", "norm_3", "norm_7.5", "norm_-1.5"),
    ],
)
def test_gradients_at_every_scale(name, dtype, rng):
    row = BY_NAME[name]
    x = maps.far_rows(rng, 37, dtype)
    upstreams = maps.far_upstreams(rng, (len(x), 1), dtype)
    x, g = np.tile(x, (len(upstreams), 1)), np.concatenate(upstreams)
    where = rng.random(x.shape) < 0.8

    def slopes(x, g, where, axis):
        return pulled_back(lambda x: row(x, axis, True, where=where), [x], g)[1][0]

    def fn(*arrays):
        turned = slopes(*map(tf.transpose, arrays), 0)
        return slopes(*arrays, 1), tf.transpose(turned)

    with np.errstate(all="ignore"):
        want = maps.reduction_slopes(row.kind, oracle.widen(x), where, row.parameter)
        for got in modes.run("as_gpu", fn, x, g, where):
            maps.check_slopes(got, want * oracle.widen(g), 0, name)


@pytest.mark.parametrize("order", [1.3, 2.1, 31.9, -1.1])
def test_an_order_that_is_no_float32(order, rng):
    x = np.float32(np.exp(rng.uniform(-8, 8, (50, 3))))
    got = modes.run("as_gpu", lambda x: tro.vector_norm(x, order, 1), x)
    oracle.assert_close(got, oracle.norm(oracle.widen(x), x > 0, order), 4)


def test_the_global_norm_of_every_bfloat16(rng):
    bits = np.arange(0x80, 0x7F80, 97, dtype=np.uint16)
    x = np.r_[np.float32(bits.view(oracle.dtype_of("bfloat16"))), 0, np.inf, np.nan]
    x = x.astype(oracle.dtype_of("bfloat16"))
    got = modes.run("as_gpu", lambda x: tf.map_fn(norm_of_one, x, tf.float32), -x)
    oracle.assert_close(got, x, 0, nan=np.isnan(np.float32(x)))


def norm_of_one(x):
    return tro.global_norm([x])


@pytest.mark.sampled(3)
@every_narrow
def test_the_gradient_of_a_product_with_odd_factors(dtype, kernel_mode):
    special = [np.nan, np.inf, -np.inf, 0, -2, 0.5]
    x = np.array([(a, b, c) for a in special for b in special for c in special])
    with np.errstate(all="ignore"):
        want = np.stack([np.delete(x, i, 1).prod(1) for i in range(3)], 1)
    fn = gradient(lambda x: tro.reduce_prod(x, 1))
    got = modes.run(kernel_mode, fn, x.astype(oracle.dtype_of(dtype)))
    oracle.assert_close(got, want, 0, nan=np.isnan(want))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_gradient_of_a_product_at_the_ends_of_the_range(dtype, kernel_mode):
    sizes = [3e38, -1.71e38, 1e38, 3e19, 3, -0.5, 2e-19, 3e-38, 1.2e-38]
    x = np.array([(a, b, c) for a in sizes for b in sizes for c in [1, *sizes]])
    x = x.astype(oracle.dtype_of(dtype))
    want = np.stack([np.delete(oracle.widen(x), i, 1).prod(1) for i in range(3)], 1)
    got = modes.run(kernel_mode, gradient(lambda x: tro.reduce_prod(x, 1)), x)
    oracle.assert_close(got, want, 4)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_first_element_far_from_the_rest(axis, rng):
    """The sums of float32 are centred on it, and must not cancel."""
    x = np.float32(rng.standard_normal((5, 1 << 18)))
    x[2] += 1e3
    x[3:] = [[7e11], [3e-30]]
    x[:, 0] = 1e6, 1e30, 0, np.nextafter(x[3, 0], np.float32(np.inf)), 3e38
    x[0, -1] = -1e6
    x = x if axis else x.T.copy()
    for name in ("variance", "sample_std"):
        row = BY_NAME[name]
        row.check(modes.run("as_gpu", lambda x, row=row: row(x, axis), x), x, axis)
    mean, _ = modes.run("as_gpu", lambda x: tro.moments(x, axis), x)
    BY_NAME["mean"].check(mean, x, axis)

    def normalized(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tro.batch_norm(x, axis=1 - axis, epsilon=0)[0]
        return y, tape.gradient(y, x, tf.constant(upstream))

    upstream = np.float32(rng.standard_normal(x.shape))
    y, dx = modes.run("as_gpu", normalized, x)
    wide, g = np.longdouble(x), np.longdouble(upstream)
    d = wide - wide.mean(axis, keepdims=True)
    std = np.sqrt((d * d).mean(axis, keepdims=True))
    unit = d / std
    oracle.assert_close(y, unit, 4, "y", scale=np.maximum(abs(unit), 1))
    along = unit * (unit * g).mean(axis, keepdims=True)
    slopes = (g - g.mean(axis, keepdims=True) - along) / std
    scale = abs(g).max(axis, keepdims=True) / std
    oracle.assert_close(dx, slopes, 4, "dx", scale=scale, slack=2.0**-126)


@pytest.mark.parametrize("mode", ["portable", "as_gpu"])
def test_a_masked_float64_channel_keeps_its_centre(mode, rng):
    noise = rng.standard_normal(64)
    x = np.stack([noise + 1e14, noise + 1e8, noise * 0 + 1e30, noise * 0 + 1e200], 1)
    where = np.arange(64)[:, None] < 53
    y, _, variance = modes.run(
        mode, lambda x, where: tro.batch_norm(x, where=where), x, where
    )
    d = np.longdouble(x[:53] - x[0])
    want = (d - d.mean(0)) / np.sqrt(d.var(0) + 1e-3)
    oracle.assert_close(y[:53], want, 32, "y", scale=np.maximum(abs(want), 1))
    oracle.assert_close(variance, d.var(0), 32, "variance")
