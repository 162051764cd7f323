"""The patch says what it did, and hides nothing."""

import functools
import inspect
import logging

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tf_reduce_ops as tro
from tf_reduce_ops import __main__ as command_line
from tf_reduce_ops._families import matrix_norms
from tf_reduce_ops._patch import log, switch


@pytest.fixture(name="lines")
def _lines(caplog):
    log._seen.clear()
    caplog.set_level(logging.INFO, "tf_reduce_ops")
    with tro.patched():
        yield lambda: [
            (r.levelname, r.message)
            for r in caplog.records
            if r.name == "tf_reduce_ops"
        ]


@pytest.mark.parametrize("traced", [False, True])
def test_each_call_site_is_recorded_once(lines, traced):
    def step(x):
        for _ in range(3):
            tf.norm(x)
            tf.nn.moments(tf.cast(x, tf.int32), [0])
        keras.layers.UnitNormalization()(x)

    first = inspect.getsourcelines(step)[1]
    (tf.function(step) if traced else step)(tf.ones([2, 2]))
    norm, moments, layer = lines()[:3]
    assert norm == ("INFO", f"{__file__}:{first + 2}: tf.norm is replaced")
    assert moments == (
        "WARNING",
        f"{__file__}:{first + 3}: tf.nn.moments is left to stock, since stock computes"
        " it in integers",
    )
    assert layer[1].startswith(f"{__file__}:{first + 4}: keras.")
    assert len(lines()) == 3


@pytest.mark.parametrize("kind", [TypeError, ValueError])
def test_a_bug_of_ours_is_no_refusal(lines, monkeypatch, kind):
    def broken(*args):
        raise kind("a bug")

    monkeypatch.setattr(matrix_norms, "norm", broken)
    with pytest.raises(kind, match="a bug"):
        tf.norm([3.0, 4.0])


def test_wrong_arguments_get_stocks_error_and_no_line(lines):
    with pytest.raises(ValueError, match="must be a supported vector norm"):
        tf.norm([1.0], ord=-1)
    with pytest.raises(TypeError, match="unexpected keyword argument 'axes'"):
        tf.norm([1.0], axes=0)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.math.reduce_std([1.0], 3)
    assert not lines()


def test_a_symbolic_call_is_no_refusal(lines):
    tf.norm(tf_keras.Input((3,)), axis=1)
    assert "WARNING" not in dict(lines())


def use(name):
    """Uses what `info` lists under this name, by its public API."""
    path, _, option = name.partition(", ")
    host, *parts = path.split(".")
    host = {"tf": tf, "keras": keras, "tf_keras": tf_keras}[host]
    thing, x = functools.reduce(getattr, parts, host), tf.ones([2, 32])
    if parts[0] == "optimizers":
        optimizer = host.optimizers.SGD(**{option: 1.0}) if option else thing()
        weights = keras.Variable(x) if host is keras else tf.Variable(x)
        return optimizer.apply_gradients([(x, weights)])
    if parts[-1] == "BatchNormalization":
        return thing(synchronized=option == "synchronized")(x, training=True)
    if parts[0] in ("layers", "constraints", "metrics"):
        return thing()(*[x] * (1 + (parts[0] == "metrics")))
    if parts[-1].endswith("lookup_sparse"):
        return thing(x, tf.sparse.eye(2, dtype=tf.int64), None)
    if "segment_" in path:
        ids = tf.constant([0, 1])
        return thing(x, ids, *[2] * ("unsorted" in path), *[ids] * ("sparse" in path))
    if parts[-1] == "embedding_lookup":
        return thing(x, [0], max_norm=1.0)
    if "entropy" in path:
        labels = tf.constant([0, 1]) if "sparse" in path else x
        is_named = host is tf
        return thing(labels=labels, logits=x) if is_named else thing(labels, x, True)
    arguments = {
        "dot_product_attention": [tf.ones([1, 40, 1, 2])] * 3,
        "fused_batch_norm": [x[None, None], x[0], x[0]],
        "cdist": [x, x],
        "cosine_similarity": [x, x],
        "moments": [x, [0]],
        "weighted_moments": [x, [0], x],
        "clip_by_norm": [x, 1.0],
        "global_norm": [[x]],
        "clip_by_global_norm": [[x], 1.0],
        "per_image_standardization": [x[None]],
    }
    return thing(*arguments.get(parts[-1], [x]))


@pytest.mark.parametrize("name", switch.patched_names())
def test_what_info_lists_runs_on_our_kernels(name, lines):
    before = tro.cpu_info().calls
    with tf.device("/CPU:0"):
        use(name)
    assert (
        tro.cpu_info().calls > before or "segment_max" in name
    )  # It only counts rows.
    assert set(dict(lines())) == {"INFO"}


def test_info_lists_each_host(capsys):
    command_line.info()
    listed = capsys.readouterr().out.split()
    for host in ("keras", "tf_keras"):
        assert f"{host}.layers.LayerNormalization" in listed
    assert "tf.norm" in listed
    assert tf.norm([3e20, 4e20]) == np.inf
