"""The cross-entropies, against long double."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, maps, modes, oracle

import tf_reduce_ops as tro

DENSE = tro.softmax_cross_entropy_with_logits
SPARSE = tro.sparse_softmax_cross_entropy_with_logits


def check(got, labels, x, g, counted=True):
    """`got` is the loss and the gradient of `x`, for these long double labels."""
    loss, (gradient,) = got
    assert loss.dtype == gradient.dtype == x.dtype
    x, g = oracle.widen(x), oracle.widen(g)[..., None]
    with np.errstate(all="ignore"):
        logs = maps.log_shares(x, counted)
        want = -maps.total(labels * logs, (labels != 0) & counted)[..., 0]
        oracle.assert_close(loss, want, maps.bound(loss.dtype), "loss")
        # The others' shares add up to 1 - p with no cancellation.
        p, weight = np.exp(logs), maps.total(labels)
        wins = p > 0.5
        slopes = np.where(
            wins,
            maps.total(labels, ~wins) - weight * maps.total(p, ~wins),
            weight * p - labels,
        )
        terms = np.where(
            wins, maps.total(labels, ~wins), np.maximum(labels, weight * p)
        )
        maps.check_slopes(
            gradient,
            np.where(counted, g * slopes, 0),
            np.where(counted, abs(g) * terms, 0),
            "gradient",
        )


def hard_logits(rng, classes, dtype):
    """Rows that are plain, confident, far from zero, tied, huge, and partly -inf."""
    most = float(oracle.finfo(dtype).max)
    noise = rng.standard_normal((8, classes))
    first = np.arange(classes) == 0
    rows = [
        noise[0],
        noise[1] + 9 * first,
        noise[2] * 8,
        noise[3] + 3000,
        0 * noise[4] - 7,
        np.clip(noise[5], -1, 1) * most / 2.1,
        np.where((noise[6] > 0) | first, noise[7], -np.inf),
    ]
    return np.array(rows * 2).astype(oracle.dtype_of(dtype))


def smoothed(labels, classes, smoothing):
    one_hot = np.arange(classes) == labels[..., None]
    return one_hot * (1 - oracle.LONG(smoothing)) + oracle.LONG(smoothing) / classes


def test_second_derivatives_of_an_unknown_batch_are_optimised_in_silence(rng, capfd):
    x, labels = np.float32(rng.standard_normal((2, 3, 5))), rng.integers(5, size=(2, 3))

    def fn(x, labels):
        slopes = derivatives.gradient(lambda x: SPARSE(labels, x))
        return derivatives.gradient(lambda x: tf.square(slopes(x)))(x)

    specs = [tf.TensorSpec((None, 3, 5)), tf.TensorSpec((None, 3), tf.int64)]
    got = modes.run("graph", fn, x, labels, input_signature=specs)
    assert "topological" not in capfd.readouterr().err
    expect.close(got, modes.run("eager", fn, x, labels), 1e-5, 1e-7)


@pytest.mark.parametrize("ties", [1, 4000])
def test_a_small_slope_at_the_label_keeps_its_digits(ties, kernel_mode):
    x = np.float64([np.arange(9000) < ties] * 2) / 8
    labels, g = np.array([0, 8999]), np.ones(2)

    def fn(x):
        loss = functools.partial(SPARSE, labels, label_smoothing=1)
        return derivatives.pulled_back(loss, [x], None)

    check(modes.run(kernel_mode, fn, x), smoothed(labels, 9000, 1), x, g)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("smoothing", [0, 0.1, 1])
@pytest.mark.parametrize("classes", [1, 5, 70, 9000])
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_sparse(rng, dtype, classes, smoothing, kernel_mode):
    x = hard_logits(rng, classes, dtype)
    labels = rng.integers(0, classes, len(x)) * (np.arange(len(x)) >= len(x) // 2)
    x, labels = np.insert(x, 3, np.nan, 0), np.insert(labels, 3, -100)
    g = oracle.sample(rng, len(x), dtype)

    def fn(x, labels, g):
        loss = functools.partial(
            SPARSE, labels, ignore_class=-100, label_smoothing=smoothing
        )
        return derivatives.pulled_back(loss, [x], g)

    got = modes.run(kernel_mode, fn, x, labels, g)
    check(got, smoothed(labels, classes, smoothing), x, g, labels[:, None] >= 0)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("classes", [1, 5, 70, 9000])
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_dense(rng, dtype, classes, axis, kernel_mode):
    x = hard_logits(rng, classes, dtype)
    labels = rng.random(x.shape) * (rng.random(x.shape) < 0.5) * (x > -np.inf) / classes
    labels[: len(x) // 2] = np.arange(classes) == 0
    labels[-1] = 0
    labels, g = labels.astype(x.dtype), oracle.sample(rng, len(x), dtype)
    move = tf.transpose if axis == 0 else tf.identity

    def fn(x, labels, g):
        return derivatives.pulled_back(
            lambda x: DENSE(move(labels), move(x), axis), [x], g
        )

    check(modes.run(kernel_mode, fn, x, labels, g), oracle.widen(labels), x, g)


def test_a_small_loss_keeps_its_digits(mode):
    def fn(x):
        return (
            DENSE([[1.0, 0]], x),
            SPARSE([0], x),
            derivatives.gradient(lambda x: SPARSE([0], x))(x),
        )

    dense, sparse, gradient = modes.run(mode, fn, np.float32([[20, 0]]))
    expect.close([dense, sparse], [[2.0611536e-9]] * 2, 3e-7)
    expect.close(gradient, [[-2.0611536e-9, 2.0611536e-9]], 3e-7)


def test_special_rows(kernel_mode):
    x = np.float32([[0, np.nan], [0, np.inf], [-np.inf, 0], [-np.inf, -np.inf]])
    for loss in (lambda x: SPARSE([0] * 4, x), lambda x: DENSE([1.0, 0], x)):
        y, (gradient,) = modes.run(
            kernel_mode,
            lambda x, loss=loss: derivatives.pulled_back(loss, [x], None),
            x,
        )
        expect.equal(y, [np.nan, np.nan, np.inf, np.inf], nan=True)
        expect.close(gradient, [[np.nan] * 2] * 2 + [[-1, 1], [0, 0]], nan=True)


@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_a_label_out_of_range(label, kernel_mode):
    def fn(labels, x):
        return derivatives.pulled_back(functools.partial(SPARSE, labels), [x], None)

    args = np.array([1, label]), np.zeros((2, 3), "f4")
    if kernel_mode == "eager":
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf"{label}.*\[0, 3\)"):
            modes.run(kernel_mode, fn, *args)
        return
    loss, (gradient,) = modes.run(kernel_mode, fn, *args)
    expect.close(loss, [np.log(3), np.nan], 1e-6, nan=True)
    expect.close(gradient, [[1 / 3, -2 / 3, 1 / 3], [np.nan] * 3], 1e-6, nan=True)


def test_float32_labels_are_not_rounded_to_the_logits():
    logits = tf.constant([0, -6e4], tf.float16)
    assert DENSE(np.float32([0, 1e-8]), logits).numpy() == np.float16(6e-4)


@pytest.mark.parametrize("mode", ["eager", "jit"])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: DENSE(x[:1] ** 2, x),
        lambda x: DENSE(tf.sin(x), x, 0),
        lambda x: SPARSE([1, 7, 0], x, ignore_class=7, label_smoothing=0.2),
    ],
    ids=["shared labels", "columns", "sparse"],
)
def test_derivatives_of_every_order(rng, fn, mode):
    derivatives.check(
        lambda *args: modes.run(mode, *args), fn, rng.standard_normal((3, 4)), rng
    )


@pytest.mark.parametrize("shape", [[None, None, 6], None, "dynamic"])
def test_unknown_and_dynamic_shapes(rng, shape):
    x, labels = oracle.sample(rng, (4, 3, 6), "f4"), rng.integers(-1, 6, (4, 3))

    def losses(labels, x):
        if shape == "dynamic":
            labels, x = (tf.boolean_mask(each, x[:, 0, 0] > 0) for each in (labels, x))
        return SPARSE(labels, x, ignore_class=-1) + DENSE(tf.one_hot(labels, 6), x)

    def fn(labels, x):
        return derivatives.pulled_back(functools.partial(losses, labels), [x], None)

    known = x.shape if shape == "dynamic" else shape
    specs = [tf.TensorSpec(known and known[:-1], tf.int64), tf.TensorSpec(known)]
    wanted = tf.nest.flatten(modes.run("eager", fn, labels, x))
    for jit in (False, True):
        got = tf.function(fn, input_signature=specs, jit_compile=jit)(labels, x)
        for y, want in zip(tf.nest.flatten(got), wanted, strict=True):
            expect.close(y, want, 1e-6, 1e-6)


def test_one_label_does_not_broadcast_at_run_time():
    specs = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, 3])]
    fn = tf.function(lambda labels, x: SPARSE(labels, x), input_signature=specs)
    with pytest.raises(tf.errors.InvalidArgumentError):
        fn([1], tf.zeros([2, 3]))


def test_no_rows_and_no_classes(mode):
    none = modes.run(mode, SPARSE, np.zeros(0, "i4"), np.zeros((0, 3), "f4"))
    assert none.shape == (0,)
    empty = np.zeros((2, 0), "f4")
    expect.equal(modes.run(mode, DENSE, empty, empty), [0, 0])


X = np.ones((2, 3), "f4")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: SPARSE([0.0, 1.0], X), TypeError, "integer dtype"),
        (lambda: SPARSE([0], X), ValueError, "less its last axis"),
        (lambda: SPARSE(0, 1.0), ValueError, "is a scalar"),
        (lambda: SPARSE([0, 1], X, label_smoothing=1.5), ValueError, "from 0 to 1"),
        (lambda: SPARSE([0, 1], X, ignore_class=0.5), TypeError, "constant integer"),
        (lambda: DENSE(X, X.astype(int)), TypeError, "`logits` has dtype"),
        (lambda: DENSE(tf.constant(X * 1j), X), TypeError, "real or bool"),
        (lambda: DENSE(X.T, X), ValueError, "must broadcast"),
        (lambda: DENSE(X, X, 2), ValueError, "out of range"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_logits_that_were_just_narrowed(rng, kernel_mode):
    """XLA may drop the cast, and the largest logit must still equal the peak."""
    x = rng.standard_normal((2, 5))
    got = modes.run(kernel_mode, lambda x: SPARSE([0, 1], tf.cast(x, tf.float32)), x)
    expect.close(got, -np.diag(maps.log_shares(x, True)), 1e-6)
