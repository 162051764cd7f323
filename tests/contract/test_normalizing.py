"""Every function that reduces and then maps, through TensorFlow, in every mode."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, maps, modes, oracle
from support.derivatives import gradient, pulled_back
from support.maps import every_map
from support.table import every_row

import tf_reduce_ops as tro


def check_all(row, mode, cases):
    """Runs (x, upstream, axis, weights, where) cases as one function."""

    def fn(arrays):
        return [
            pulled_back(
                lambda x, *w, axis=axis, where=where: row(x, axis, *w, where=where),
                [x, *weights],
                g,
            )
            for (x, g, weights, where), (_, _, axis, _, _) in zip(
                arrays, cases, strict=True
            )
        ]

    results = modes.run(mode, fn, [(x, g, w, where) for x, g, _, w, where in cases])
    for (y, slopes), (x, g, axis, weights, where) in zip(results, cases, strict=True):
        row.check(y, x, axis, weights, where, mode)
        row.check_gradients(slopes, x, g, axis, weights, where, mode)


def draw(row, rng, shape, axis, dtype="float32", weight_dtype=None):
    x, g = (oracle.sample(rng, shape, dtype) for _ in "xg")
    sizes = [shape[a] for a in sorted(a % len(shape) for a in np.atleast_1d(axis))]
    weights = [
        oracle.sample(rng, sizes, weight_dtype or dtype, 1) for _ in range(row.weights)
    ]
    where = None
    if row.takes_mask:
        where = rng.random([n if rng.random() < 0.7 else 1 for n in shape]) < 0.7
        x, g = (np.where(where, a, a.dtype.type("nan")) for a in (x, g))
    return x, g, axis, weights, where


@pytest.mark.sampled(5)
@every_map
def test_dtypes_axes_and_masks(row, kernel_mode, rng):
    cases = [draw(row, rng, (5, 40), -1, dtype) for dtype in oracle.FLOATS]
    cases += [
        draw(row, rng, (33, 4), 0, "bfloat16", "float32"),
        draw(row, rng, (3, 4, 5), [2, 0], "float16", "float32"),
        draw(row, rng, (2,) * 10, [0, 2, 4, 6, 9]),
        draw(row, rng, (0, 5), 1),
        draw(row, rng, (3, 0), 1),
    ]
    check_all(row, kernel_mode, cases)


@pytest.mark.sampled(5)
@every_map
@pytest.mark.parametrize("mode", ["graph", "call", "portable", "as_gpu", *modes.GPU])
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_offsets_scales_and_loss_scales(row, dtype, mode, rng):
    x = maps.far_rows(rng, 21, dtype)
    upstreams = maps.far_upstreams(rng, x.shape, dtype)
    check_all(row, mode, [(np.vstack([x] * 4), np.vstack(upstreams), 1, [], None)])


@pytest.mark.sampled(5)
@modes.needs_export
@every_map
def test_the_gpu_lowering_on_cpu(row, rng):
    x, g, axis, weights, _ = draw(row, rng, (6, 50), 1)
    x, g = np.nan_to_num(x), np.nan_to_num(g)

    def fn(x, g, *weights):
        return pulled_back(lambda x, *w: row(x, axis, *w), [x, *weights], g)

    y, slopes = modes.run("exported", fn, x, g, *weights)
    row.check(y, x, axis, weights)
    row.check_gradients(slopes, x, g, axis, weights)


def test_a_gradient_is_not_rounded_on_the_way(mode):
    x, g = np.float16([0.25, 0.01]), np.float16([32768, 0])

    def fn(x, g):
        clips = [
            lambda x: tro.clip_by_norm(x, 0.125),
            lambda x: tro.clip_by_global_norm([x], 0.125)[0][0],
        ]
        return [pulled_back(f, [x], g)[1][0] for f in (tro.l2_normalize, *clips)]

    unit, *clipped = modes.run(mode, fn, x, g)
    oracle.assert_close(unit, np.array([209.3, -5231]), 1, scale=5231)
    for got in clipped:
        oracle.assert_close(got, np.array([26.16, -653.9]), 1, scale=653.9)


@every_row
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_gradients_of_reductions_over_alternating_axes(row, dtype, rng):
    x = oracle.sample(rng, (2,) * 9, dtype if dtype in row.dtypes else "float64", 1)
    where = rng.random((2, 1, 2, 1, 2, 1, 2)) < 0.9
    axes = [0, 2, 4, 6]
    got = gradient(lambda x: row(x, axes, where=where))(tf.constant(x)).numpy()
    rows, mask = (
        oracle.slices(a, axes).reshape(32, 16)
        for a in (x, np.broadcast_to(where, x.shape))
    )
    want = gradient(lambda x: row(x, 1, where=mask))(tf.constant(rows)).numpy()
    scale = np.abs(want).max(1, keepdims=True)
    oracle.assert_close(oracle.slices(got, axes).reshape(32, 16), want, 4, scale=scale)


def test_complex_input_and_second_derivatives_at_rank_9():
    x = tf.ones([2] * 9, tf.complex64)
    oracle.assert_close(tro.l2_normalize(x, -1).numpy(), np.full(x.shape, 0.5**0.5), 1)
    sines = lambda x: tf.sin(tro.l2_normalize(x, [0, 2, 4, 6]))  # noqa: E731
    assert gradient(gradient(sines))(tf.math.real(x)).shape == x.shape


@pytest.mark.parametrize("fn", [tro.reduce_max, tro.reduce_min, tro.reduce_sum])
@pytest.mark.parametrize("keepdims", [False, True])
def test_the_gradient_of_a_scalar_is_a_scalar(fn, keepdims):
    _, (got,) = pulled_back(
        lambda x: fn(x, None, keepdims), [tf.constant(2.0)], tf.ones([1])
    )
    expect.equal(got, np.float32(1), strict=True)


@pytest.mark.sampled(13)
@every_map
@pytest.mark.parametrize("mode", ["eager", "jit", *modes.GPU])
def test_derivatives_match_finite_differences(row, mode, rng):
    where = np.array([True, True, False, True]) if row.takes_mask else None

    def fn(z):
        y = row(z[:2] * [[1], [9]], 1, *[z[2], z[3]][: row.weights], where=where)
        return y if where is None else tf.where(where, y, 0)

    derivatives.check(
        functools.partial(modes.run, mode), fn, rng.standard_normal((4, 4)), rng
    )


@pytest.mark.sampled(11)
@every_map
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_derivatives_are_finite_for_flat_and_masked_slices(row, dtype):
    x = np.array([[0, 0, 0], [2, 2, 2], [1, 5, 1]], dtype)
    where = np.array([[True], [True], [False]]) if row.takes_mask else None

    def loss(x):
        y = row(x, 1, where=where)
        return tf.reduce_sum(tf.where(tf.math.is_finite(y), y, 0) * [1, 2, 4])

    for got in modes.run("eager", derivatives.all_orders(loss), x, x[::-1] ** 2):
        assert np.isfinite(got).all()


@pytest.mark.sampled(5)
@every_map
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_batching_needs_no_fallback(row, mode, rng):
    x, g, axis, weights, where = draw(row, rng, (3, 4, 5), -1)
    where = None if where is None else np.broadcast_to(where, x.shape)
    batch = functools.partial(tf.vectorized_map, fallback_to_while_loop=False)

    def fn(x, g, weights, where):
        def example(x, g, *mask):
            return pulled_back(
                lambda x, *w: row(x, axis, *w, where=mask[0] if mask else None),
                [x, *weights],
                g,
            )

        each_weight = batch(lambda w: row(x[0], axis, w), x[:, 0]) if weights else x
        return batch(
            lambda a: example(*a), (x, g, *[where] * row.takes_mask)
        ), each_weight

    (y, slopes), each_weight = modes.run(mode, fn, x, g, weights, where)
    row.check(y, x, axis, weights, where)
    for i in range(3):
        mask = None if where is None else where[i]
        row.check_gradients([s[i] for s in slopes], x[i], g[i], axis, weights, mask)
        if weights:
            row.check(each_weight[i], x[0], axis, [x[i, 0]])


@pytest.mark.sampled(3)
@every_map
def test_unknown_and_dynamic_shapes(row, rng):
    x, g, _, weights, _ = draw(row, rng, (6, 5), 1)
    x, g = np.nan_to_num(x), np.nan_to_num(g)
    keep = np.array([1, 0, 1, 1, 0, 1], bool)

    def unknown(x, g, axis):
        return pulled_back(
            lambda x, *w: row(x, axis, *w), [x, *map(tf.constant, weights)], g
        )

    specs = [tf.TensorSpec(None), tf.TensorSpec(None), tf.TensorSpec([], tf.int32)]
    for mode in ("graph", "jit"):
        y, slopes = modes.run(mode, unknown, x, g, np.int32(1), input_signature=specs)
        row.check(y, x, 1, weights)
        row.check_gradients(slopes, x, g, 1, weights)

    def dynamic(x, g, keep):
        x, g = tf.boolean_mask(x, keep), tf.boolean_mask(g, keep)
        return unknown(x, g, 1), row(x, 0)

    (y, slopes), columns = modes.run("jit", dynamic, x, g, keep)
    row.check(y, x[keep], 1, weights)
    row.check_gradients(slopes, x[keep], g[keep], 1, weights)
    row.check(columns, x[keep], 0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_softmax_of_what_is_not_finite(dtype, kernel_mode):
    inf, nan = np.inf, np.nan
    x = np.array([[-inf, -inf], [0, -inf], [inf, 1], [nan, -inf], [0, 0]], dtype)
    where = np.array([[1, 1]] * 3 + [[1, 0], [0, 0]], bool)

    def fn(x):
        fns = [
            functools.partial(f, where=where) for f in (tro.softmax, tro.log_softmax)
        ]
        return [pulled_back(f, [x], tf.ones_like(x)) for f in fns]

    (y, (dy,)), (log, (dlog,)) = modes.run(kernel_mode, fn, x)
    expect.equal(y, [[0, 0], [1, 0], [nan, nan], [nan, 0], [0, 0]], nan=True)
    expect.equal(
        log, [[-inf] * 2, [0, -inf], [nan] * 2, [nan, -inf], [-inf] * 2], nan=True
    )
    expect.equal(dy[[0, 1, 4]], 0)
    expect.equal(dlog[[0, 1, 4]], [[0, 0], [-1, 1], [0, 0]])


def exact_softmax_gradients(x, g):
    """Of the softmax and its logarithm, as sums in which nothing cancels."""
    x, g = oracle.widen(x), oracle.widen(g)
    p = np.exp(x - x.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    own, other = (..., slice(None), None), (..., None, slice(None))
    return [
        p * (p[other] * (g[own] - g[other])).sum(-1),
        (g[own] * p[other] - p[own] * g[other]).sum(-1),
    ]


@pytest.mark.parametrize(
    ("dtype", "gap"),
    [("float16", 7), ("bfloat16", 40), ("float32", 60), ("float64", 60)],
)
def test_softmax_gradients_keep_the_small_term_of_a_winner(dtype, gap, kernel_mode):
    x = np.array([[gap, 0, -1], [-2, 300 + gap, 300], [gap, 0, gap]]).astype(dtype)
    g = np.array([[3, 0, 0], [0, 1, 0], [1, 0, 1]]).astype(dtype)

    def fn(x, g):
        def columns(f):
            return lambda x: tf.transpose(f(tf.transpose(x), 0))

        fns = tro.softmax, tro.log_softmax
        return [pulled_back(f, [x], g)[1][0] for f in (*fns, *map(columns, fns))]

    info = oracle.finfo(dtype)
    wants = exact_softmax_gradients(x, g) * 2
    for got, want in zip(modes.run(kernel_mode, fn, x, g), wants, strict=True):
        ulps = 32 if dtype == "float64" else 4
        expect.close(oracle.widen(got), want, ulps * float(info.eps), float(info.tiny))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("way", ["ragged", "stock_ops"])
def test_other_softmaxes_keep_the_small_term_too(dtype, way):
    x, g = np.array([[40], [0], [-1]], dtype), np.array([[3], [0], [0]], dtype)

    def ragged(f, x):
        return f(tf.RaggedTensor.from_row_splits(x, [0, 3]), 1).values

    def exported(f, x):
        with tro.stock_ops():
            return f(x, 0)

    run = ragged if way == "ragged" else exported
    wants = exact_softmax_gradients(x.T, g.T)
    for f, want in zip((tro.softmax, tro.log_softmax), wants, strict=True):
        _, (got,) = pulled_back(functools.partial(run, f), [tf.constant(x)], g)
        expect.close(got, want.T, 32 * np.finfo(dtype).eps)


@every_map
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_training_makes_no_float64_array(row, dtype, rng):
    x, g, axis, weights, _ = draw(row, rng, (64, 48), 1, dtype)

    def fn(x, g, *weights):
        return pulled_back(lambda x, *w: row(x, axis, *w), [x, *weights], g)

    graph = modes.function("graph", fn).get_concrete_function(x, g, *weights).graph
    arrays = [y for op in graph.get_operations() for y in op.outputs if y.shape.rank]
    assert {y.dtype for y in arrays if y.shape == x.shape} == {tf.as_dtype(dtype)}


X = tf.ones([2, 3])


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: tro.layer_norm([1, 2]), TypeError, "`x` has dtype int32"),
        (lambda: tro.layer_norm(X, tf.ones(2)), ValueError, r"`scale`.*\(3,\)"),
        (lambda: tro.layer_norm(X, None, tf.ones(3, "float64")), TypeError, "`offset`"),
        (lambda: tro.rms_norm(X, epsilon=-1), ValueError, "`epsilon`"),
        (lambda: tro.rms_norm(X, axis=2), ValueError, "`axis`"),
        (lambda: tro.softmax(1.0), ValueError, "`axis`"),
        (lambda: tro.softmax([1j]), TypeError, "`logits`"),
        (lambda: tro.log_softmax(X, where=[True] * 2), ValueError, "`where`"),
        (lambda: tro.l2_normalize(X, 0, dim=1), ValueError, "`dim`"),
        (
            lambda: tro.clip_by_norm(tf.sparse.from_dense([1]), 1.0),
            TypeError,
            "`t` has dtype int32",
        ),
    ],
)
def test_bad_arguments(call, error, match):
    with pytest.raises(error, match=match):
        call()


def test_bad_shapes_at_run_time(mode):
    fn = modes.function(
        "graph" if mode == "eager" else mode,
        tro.layer_norm,
        input_signature=[tf.TensorSpec(None)] * 2,
    )
    with (
        modes.lowering(mode),
        pytest.raises(tf.errors.InvalidArgumentError, match="scale has shape"),
    ):
        fn(X, tf.ones(2))


def test_a_limit_cannot_enlarge_the_result():
    clip = lambda x, limit: tro.clip_by_norm(x, limit, 1)  # noqa: E731
    fn = modes.function(
        "graph", clip, input_signature=[tf.TensorSpec([None, None])] * 2
    )
    with pytest.raises(tf.errors.InvalidArgumentError):
        fn(tf.ones([1, 3]), tf.ones([2, 1]))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_slice_without_a_gradient_ignores_an_infinite_upstream(dtype, kernel_mode):
    cases = [(tro.reduce_euclidean_norm, 0), (tro.reduce_std, 1)]
    cases += [(tro.softmax, -np.inf), (tro.reduce_logsumexp, -np.inf)]

    def fn(xs):
        pairs = zip(cases, xs, strict=True)
        return [gradient(lambda x, f=f: f(x) * np.inf)(x) for (f, _), x in pairs]

    expect.equal(
        modes.run(kernel_mode, fn, [np.full(2, x, dtype) for _, x in cases]), 0
    )


def test_a_gradient_below_the_range_is_not_made_larger(kernel_mode):
    fn = gradient(lambda x: tro.reduce_euclidean_norm(x) * 1e-307)
    got = modes.run(kernel_mode, fn, np.full(400, 1e308))
    oracle.assert_close(got, np.full(400, oracle.LONG(1e-307) / 20), 0.001)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_norm_at_the_root_of_epsilon_has_stock_s_gradient(dtype, kernel_mode):
    slope = gradient(lambda x: tro.l2_normalize(x, 0, 0.25))
    expect.equal(modes.run(kernel_mode, slope, dtype([0, -0.5])), [2, 0])
