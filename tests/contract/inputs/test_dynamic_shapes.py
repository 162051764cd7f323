"""Sizes that are unknown while tracing, or that XLA knows only at run time."""

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes

import tf_reduce_ops as tro

pytestmark = pytest.mark.sampled(3)

compiled = pytest.mark.parametrize("mode", ["jit", "portable", "as_gpu"])


@pytest.fixture
def masked(rng):
    """A matrix, and a mask that drops its 17 rows of NaN."""
    keep = rng.permutation(40) >= 17
    return np.where(keep[:, None], rng.standard_normal((40, 6)), np.nan).astype(
        "f4"
    ), keep


def assert_as_eager(mode, fn, *arrays, **options):
    """Of the value, and of the gradient to the first array."""

    def both(*arrays):
        return fn(*arrays), derivatives.gradient(fn)(*arrays)

    want = modes.run("eager", both, *arrays)
    for got, each in zip(modes.run(mode, both, *arrays, **options), want, strict=True):
        assert got.shape == each.shape
        expect.close(got, each, 2e-6, 2e-6 * abs(each).max(initial=0))


@compiled
@pytest.mark.parametrize("order", [2, "nuc"])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_matrix_norms_of_the_rows_that_a_mask_keeps(mode, order, axes, masked):
    def norm(x, keep):
        return tro.norm(tf.boolean_mask(x, keep) * np.arange(1, 7), order, axes)

    x, keep = masked
    want = np.linalg.norm(x[keep].astype(float) * np.arange(1, 7), order)
    expect.close(modes.run(mode, norm, x, keep), want, 2e-7)
    assert_as_eager(mode, norm, x, keep)


@pytest.mark.parametrize("order", [2, "nuc"])
def test_matrix_norms_of_a_dynamic_batch(order, masked):
    def norms(x, keep):
        return tro.norm(tf.boolean_mask(tf.reshape(x, [40, 2, 3]), keep), order, (1, 2))

    assert_as_eager("jit", norms, *masked)


@compiled
@pytest.mark.parametrize(
    "fn", [tro.cosine_similarity, lambda a, b: tro.cdist(a[:, 0], b[0])]
)
def test_all_pairs_of_the_rows_that_a_mask_keeps(mode, fn, masked):
    def squares(x, keep):
        a = tf.boolean_mask(x, keep)
        return fn(a[:, None], (a + 1)[None]) ** 2

    assert_as_eager(mode, squares, *masked)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a: tro.cosine_similarity(a, a * a),
        lambda a: tro.cosine_similarity(a[:, None], (a + 1)[None]),
        lambda a: tro.cdist(a, a + 1),
        pytest.param(
            lambda a: tro.norm(a, "nuc", (0, 1)),
            marks=pytest.mark.skipif(
                modes.VERSION < (2, 22), reason="TensorFlow 2.16 cannot compile it"
            ),
        ),
        lambda a: tro.layer_norm(a, axis=0),
        lambda a: tro.softmax(a, 0),
        lambda a: tro.clip_by_global_norm([a], 1.0)[0][0],
        lambda a: tro.reduce_std(a, 0),
        lambda a: tro.unsorted_segment_softmax(a, tf.range(tf.shape(a)[0]) % 3, 3),
    ],
)
def test_second_derivatives_of_the_rows_that_a_mask_keeps(fn, masked):
    slopes = derivatives.gradient(lambda x, keep: tf.sin(fn(tf.boolean_mask(x, keep))))
    x, keep = masked
    assert_as_eager(
        "jit", lambda x, keep: tf.sin(slopes(x, keep)), x.astype(float), keep
    )


@pytest.mark.parametrize("mode", ["jit", "as_gpu"])
@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
@pytest.mark.parametrize(
    "fn",
    [tro.log_softmax, tro.softmax, tro.l2_normalize, tro.reduce_max, tro.reduce_prod],
)
def test_ragged_values_of_dynamic_size(mode, dtype, fn, masked):
    def of_rows(x, keep):
        values = tf.cast(tf.boolean_mask(x[:, 0], keep), dtype)
        y = fn(
            tf.RaggedTensor.from_row_splits(values, [0, 5, 6, 23], validate=False), 1
        )
        return tf.sin(getattr(y, "flat_values", y))

    assert_as_eager(mode, of_rows, *masked)


def in_a_branch(fn):
    return lambda x, y: tf.cond(
        tf.reduce_sum(y) > -1e9, lambda: fn(x, y), lambda: 2 * fn(x, y)
    )


def in_a_loop(fn):
    def loop(x, y):
        def step(total):
            return [total + tf.reduce_sum(tf.sin(fn(x * (1 + total / 99), y)))]

        return tf.while_loop(lambda _: True, step, [0.0], maximum_iterations=2)[0]

    return loop


@pytest.mark.parametrize("within", [in_a_branch, in_a_loop])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: tro.cdist(x, y[None, 0]),
        lambda x, y: tro.clip_by_norm(x, abs(y[0]), -1),
        lambda x, y: tro.cosine_similarity(x[:, None], y[None]),
        tro.cosine_similarity,
    ],
    ids=["cdist", "clip", "all_cosines", "cosine"],
)
def test_gradients_through_control_flow_with_an_unknown_batch(within, fn, rng):
    x, y = rng.standard_normal((2, 5, 3, 4)).astype("f4")
    specs = [tf.TensorSpec([None, 3, 4])] * 2
    assert_as_eager("jit", within(fn), x, y, input_signature=specs)


@pytest.mark.parametrize("mode", ["graph", "jit"])
@pytest.mark.parametrize(
    ("first", "second", "specs"),
    [
        ((1, 3, 1, 4), (2, 1, 5, 4), [[None, 3, 1, 4], [None, 1, 5, 4]]),
        ((2, 3, 1, 4), (1, 1, 5, 4), [[None, 3, 1, 4], [None, 1, 5, 4]]),
        ((3, 1, 4), (1, 5, 4), [[None, None, 4]] * 2),
        ((3, 5, 4), (3, 5, 4), [[None, None, 4]] * 2),
        ((3, 1, 1), (5, 4), [None, None]),
        ((1, 4), (0, 4), [[None, None]] * 2),
    ],
)
def test_the_cosine_whatever_is_known_of_what_broadcasts(
    mode, first, second, specs, rng
):
    a, b = (rng.standard_normal(shape).astype("f4") for shape in (first, second))
    signature = list(map(tf.TensorSpec, specs))

    def plain(a, b):
        a, b = (tf.cast(x, tf.float64) for x in (a + 0 * b, b + 0 * a))
        return tf.reduce_sum(a * b, -1) / tf.norm(a, axis=-1) / tf.norm(b, axis=-1)

    def slopes(fn):
        return lambda *pair: derivatives.pulled_back(
            lambda *x: tf.sin(fn(*x)), pair, None
        )[1]

    got = modes.run(
        mode, slopes(tro.cosine_similarity), a, b, input_signature=signature
    )
    for y, want in zip(got, modes.run("eager", slopes(plain), a, b), strict=True):
        assert y.shape == want.shape
        expect.close(y, want, 1e-5, 1e-6)


@pytest.mark.parametrize("mode", ["jit", "as_gpu"])
@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: tro.cdist(a[None], b[None]),
        tro.cosine_similarity,
        lambda a, b: tro.layer_norm(b, a),
        lambda a, b: tro.reduce_sum(b, where=a > 0),
        lambda a, b: tro.softmax(b, where=a > 0),
    ],
)
def test_dynamic_sizes_that_do_not_match_are_bad_input(fn, mode):
    def call(x, keep):
        return fn(tf.boolean_mask(x, keep), x)

    x = np.float32([1, 2, 4])
    expect.close(modes.run(mode, call, x, x > 0), fn(x, x), 1e-6)
    if mode == "as_gpu":
        assert np.isnan(modes.run(mode, call, x, x > 1)).all()
        return
    with pytest.raises(modes.RAISED, match="do not match"):
        modes.run(mode, call, x, x > 1)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: tro.global_norm([tf.IndexedSlices(x, tf.constant([2, 0, 2]))]),
        lambda x: tro.norm(x, 2, (0, 1)),
        lambda x: tro.unsorted_segment_softmax(x, [0, 1, 0], 2),
        lambda x: tro.cosine_similarity(x[:, None], x[None] + 1),
        lambda x: tro.clip_by_norm(x, [1.0, 2.0], 1),
    ],
)
def test_forward_mode_with_unknown_sizes(fn, rng):
    def tangent(x, v):
        with tf.autodiff.ForwardAccumulator(x, v) as forward:
            y = fn(x)
        return forward.jvp(y)

    x, v = rng.standard_normal((2, 3, 2))
    specs = [tf.TensorSpec([None, 2], tf.float64)] * 2
    got = modes.run("graph", tangent, x, v, input_signature=specs)
    expect.close(got, derivatives.along(lambda x: fn(tf.constant(x)), x, v), 1e-6, 1e-9)


@pytest.mark.parametrize(
    "fn", [tro.cosine_similarity, lambda a, b: tro.clip_by_norm(b, abs(a[:, :1]), 1)]
)
def test_a_dynamic_size_that_broadcasts_has_no_gradient(fn, rng):
    a, b = rng.standard_normal((2, 3, 4)).astype("f4")

    def masked(a, b, keep):
        return fn(tf.boolean_mask(a, keep), b)

    assert_as_eager("jit", masked, a, b, np.ones(3, bool))
    with pytest.raises(modes.RAISED, match="dynamic size broadcasts"):
        modes.run("jit", derivatives.gradient(masked), a, b, np.arange(3) == 0)


@pytest.mark.parametrize("mode", ["call", "portable"])
@pytest.mark.parametrize("kept", [1, 3])
def test_a_dynamic_batch_of_distances_broadcasts_if_it_is_one(mode, kept, rng):
    a, b = rng.standard_normal((2, 3, 7, 4)).astype("f4")
    keep = np.arange(3) < kept
    a[~keep] = np.nan
    assert_as_eager(
        mode, lambda a, b, k: tro.cdist(tf.boolean_mask(a, k), b) ** 2, a, b, keep
    )


@pytest.mark.parametrize("rows", [30, 960])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_stock_form_of_a_running_sum(rng, rows, reverse):
    """Up to TensorFlow 2.21, stock's own loses a dynamic size at these bounds."""
    x = rng.integers(-9, 9, (rows, 2)).astype("float32")
    keep = rng.random(rows) < 0.7

    def fn(x, keep):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tro.cumsum(tf.boolean_mask(x, keep), reverse=reverse)
        return y, tf.convert_to_tensor(tape.gradient(y, x))

    with tro.stock_ops():
        y, dx = modes.run("jit", fn, x, keep)
    step = -1 if reverse else 1
    assert np.array_equal(y, x[keep][::step].cumsum(0)[::step])
    assert np.array_equal(dx[keep, 0], np.arange(keep.sum(), 0, -1)[::step])
