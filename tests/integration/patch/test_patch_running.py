"""Running reductions, positions and weighted moments under the patch."""

import logging

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import expect, modes

import tf_reduce_ops as tro


@pytest.fixture(autouse=True)
def patched():
    with tro.patched():
        yield


@pytest.mark.parametrize("cumsum", [lambda x: tf.cumsum(x), keras.ops.cumsum])
def test_long_running_sums(cumsum, mode):
    tenths = np.full(10**6, 0.1, np.float32)
    assert modes.run(mode, cumsum, tenths)[-1] == 100000
    ones = np.ones(1024, tf.bfloat16.as_numpy_dtype)
    assert modes.run(mode, cumsum, ones)[-1] == 1024


def test_a_running_product_comes_back_into_range(mode):
    x = np.float32([2.0**100, 2.0**100, 2.0**-120])
    for cumprod in (tf.math.cumprod, keras.ops.cumprod):
        expect.equal(modes.run(mode, cumprod, x), [2.0**100, np.inf, 2.0**80])


def test_the_logsumexp_of_no_elements(mode):
    def before(x):
        return tf.math.cumulative_logsumexp(x, exclusive=True)

    expect.equal(modes.run(mode, before, np.float32([1, 2])), [-np.inf, 1])


def test_weighted_moments_near_the_top_of_the_range(mode):
    def moments(x):
        return tf.nn.weighted_moments(x, [0], tf.constant([5.0, 5.0]))

    x = np.float32([1e38, 1e38])
    expect.equal(modes.run(mode, moments, x), [x[0], 0])


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("host", [tf, tf.compat.v1, keras.ops], ids=["tf", "v1", "ops"])
def test_the_first_nan_wins(host, name, mode):
    x = np.float32([1, 2, np.nan, np.nan])
    assert modes.run(mode, getattr(host, name), x) == 2


def test_a_position_may_give_a_shape_under_jit():
    """XLA needs the shape while it compiles, so it must evaluate our op."""

    @tf.function(jit_compile=True)
    def head(x, scores):
        return tf.zeros([tf.argmax(scores)]), x[: tf.argmax(scores)]

    zeros, first = head(tf.range(5.0), tf.constant([1.0, 0, 7, 2]))
    expect.equal(zeros, [0, 0])
    expect.equal(first, [0, 1])


def test_integers_stay_with_stock_and_are_no_cause_for_a_warning(caplog):
    caplog.set_level(logging.INFO, "tf_reduce_ops")
    before = tro.cpu_info().calls
    expect.equal(tf.cumsum([1, 2, 3]), [1, 3, 6])
    assert tf.argmax([False, True]) == 1
    assert tro.cpu_info().calls == before
    assert "left to stock" not in caplog.text
