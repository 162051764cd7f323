"""Under jit, slices of one element have closed forms.

Each must give what the CPU kernels do, which the other tests hold to the oracle.
"""

import functools
import itertools

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from support import modes, oracle

import tf_reduce_ops as tro


def of_one(fn, **options):
    return lambda x, _: fn(x, axis=1, **options)


SCANS = {
    f"{fn.__name__}, exclusive={exclusive}": of_one(fn, exclusive=exclusive)
    for fn in (tro.cumsum, tro.cumprod, tro.cumulative_logsumexp)
    for exclusive in (False, True)
}
FUNCTIONS = {
    **{
        fn.__name__: of_one(fn)
        for fn in (
            tro.reduce_max,
            tro.reduce_min,
            tro.reduce_prod,
            tro.reduce_logsumexp,
            tro.reduce_euclidean_norm,
            tro.reduce_variance,
            tro.reduce_std,
            tro.softmax,
            tro.log_softmax,
            tro.layer_norm,
        )
    },
    **SCANS,
    "variance with ddof": of_one(tro.reduce_variance, ddof=1),
    "mean of moments": lambda x, _: tro.moments(x, [1])[0],
    "moments": lambda x, _: tf.stack(tro.moments(x, [1])),
    "weighted mean": lambda x, w: tro.weighted_moments(x, [1], w)[0],
    "weighted moments": lambda x, w: tf.stack(tro.weighted_moments(x, [1], w)),
    "l2_normalize": lambda x, epsilon: tro.l2_normalize(x, 1, epsilon),
    "clip_by_norm": lambda x, limit: tro.clip_by_norm(x, limit, 1),
    "cosine": functools.partial(tro.cosine_similarity, axis=1),
    "cross-entropy": lambda x, labels: tro.softmax_cross_entropy_with_logits(labels, x),
}


def grid(dtype):
    """Columns of every input, second operand and upstream gradient."""
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.25, 0.5, 3, float(info.max) / 4, float(info.tiny) * 2**8, np.inf]
    firsts = [*sizes, *(-size for size in sizes), np.nan]
    rows = itertools.product(firsts, [0, 0.25, 1, 7], [0, -1.5])
    return np.array(list(rows), dtype).T[..., None]


def with_gradients(name):
    def run(x, second, g):
        with tf.GradientTape() as tape:
            tape.watch([x, second])
            y = tf.reshape(FUNCTIONS[name](x, second), [-1, *x.shape])
        upstream = tf.broadcast_to(g, y.shape)
        return y, *tape.gradient(y, [x, second], upstream, tf.UnconnectedGradients.ZERO)

    return run


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, dtype):
    arrays = grid(tf.as_dtype(dtype).as_numpy_dtype)
    results = (
        modes.run(mode, with_gradients(name), *arrays) for mode in ("jit", "eager")
    )
    x, second, _ = abs(oracle.widen(arrays))
    # The gradient of a direction is zero, as the difference of two terms of this size.
    # Only the closed form has that zero exactly.
    directed = name in ("l2_normalize", "clip_by_norm", "cosine")
    with np.errstate(all="ignore"):
        terms = [0, np.maximum(second, 1) / x, (name == "cosine") / second]
    for got, want, size in zip(*results, terms, strict=True):
        cancels = directed & (got == 0) & np.isfinite(size)
        oracle.assert_close(
            got,
            want,
            2,
            nan=True,
            scale=np.where(cancels, size, abs(oracle.widen(want))),
        )


@pytest.mark.parametrize("name", ["softmax", "cross-entropy", *SCANS])
def test_no_kernel_is_called(name):
    arrays = grid(np.float32)
    assert "custom-call" not in modes.hlo(with_gradients(name), *arrays)
    assert "custom-call" in modes.hlo(with_gradients(name), *arrays, mode="call")


@pytest.mark.parametrize("fn", [tro.argmax, tro.argmin])
def test_the_position_is_zero(fn):
    x = grid(np.float32)[0]
    got = modes.run("jit", lambda x: fn(x, 1), x)
    assert got.dtype == np.int64
    assert got.tolist() == [0] * len(x)


@pytest.mark.parametrize("mode", ["eager", "jit", "portable", "as_gpu"])
def test_an_infinite_weight_or_label_gives_nan(mode):
    def fn(x, infinite):
        loss = tro.softmax_cross_entropy_with_logits(infinite, x)
        return loss, *tro.weighted_moments(x, [1], infinite)

    x = np.float32([[3], [-np.inf]])
    assert np.isnan(modes.run(mode, fn, x, np.full_like(x, np.inf))).all()


def test_a_scalar_and_a_broadcast_bound(rng):
    x = oracle.sample(rng, (50, 1, 7), "float32")
    for limit in np.float32(0.5), abs(x[:, :, :1]):
        got = modes.run("jit", lambda x, c: tro.clip_by_norm(x, c, 1), x, limit)
        assert np.array_equal(got, np.clip(x, -limit, limit))
