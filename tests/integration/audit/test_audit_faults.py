"""The audit finds each kind of fault in docs/differences.md, where it happens."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import expect, modes

import tf_reduce_ops as tro

MODES = ["eager", "graph", "jit"]
f16, f32 = np.float16, np.float32


def slope(fn):
    def with_gradient(x, *rest):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fn(x, *rest)
        return tape.gradient(y, x)

    with_gradient.inner = fn
    return with_gradient


def repeated(x):
    return tf.IndexedSlices(x, tf.constant([1, 1]), tf.constant([3, 2]))


def rows(x):
    return tf.RaggedTensor.from_row_splits(x, [0, 3], validate=False)


def head(x):
    return tf.cast(keras.activations.softmax(x), tf.float32)


def batch_norm(x):
    return LAYERS["batch"](x, training=True)


LAYERS = {"batch": layers.BatchNormalization(), "group": layers.GroupNormalization(1)}
for _layer in LAYERS.values():
    _layer.build((None, 4, 1))
xent = tf.nn
ramp = f32([-2, -1, 1, 2]).reshape(1, 4, 1)
sparse_loss = keras.losses.SparseCategoricalCrossentropy
# The function, its input, the cause, the right value, and the modes if not all.
FAULTS = {
    "norm": (lambda x: tf.norm(x), f32([3e20, 4e20]), "overflow", 5e20),
    "small row": (
        lambda x: tf.norm(x, axis=1),
        f32([[3e-25, 4e-25], [3, 4]]),
        "underflow",
        5e-25,
    ),
    "small clipped row": (
        lambda x: tf.clip_by_norm(x, 1e-26, axes=[1]),
        f32([[3e-25, 4e-25], [0, 4]]),
        "underflow",
        8e-27,
    ),
    "segment mean": (
        lambda x: tf.math.unsorted_segment_mean(x, tf.zeros(1200, tf.int32), 1),
        np.resize([1, 2, 6], 1200).astype(tf.bfloat16.as_numpy_dtype),
        "stalled sum",
        3,
    ),
    "running sum": (
        lambda x: tf.cumsum(x),
        np.ones(1024, tf.bfloat16.as_numpy_dtype),
        "stalled sum",
        None,
    ),
    "long running sum": (
        lambda x: tf.cumsum(x),
        np.full(4 * 10**6, 0.1, f32),
        "stalled sum",
        None,
    ),
    "gradient of a masked running logsumexp": (
        slope(lambda x: tf.math.cumulative_logsumexp(x)),
        f32([-1e9, -1e9]),
        "cancellation",
        None,
    ),
    "position of a NaN": (
        lambda x: tf.argmax(x),
        f32([1, 2, np.nan]),
        "NaN",
        2,
    ),
    "weighted moments": (
        lambda x: tf.nn.weighted_moments(x, [0], f32([5, 5])),
        f32([1e38, 1e38]),
        "overflow",
        None,
    ),
    "order 100": (lambda x: tf.norm(x, 100), f32([2, 3]), "overflow", 3),
    "no elements": (lambda x: tf.norm(x, math.inf), f32([]), "no elements", 0),
    "unit": (lambda x: tf.math.l2_normalize(x), f16([300, 400]), "overflow", 0.8),
    "global clip": (
        lambda x: tf.clip_by_global_norm([x[:1], x[1:]], 1.0),
        f16([300, 400]),
        "overflow",
        None,
    ),
    "clip to 0": (lambda x: tf.clip_by_norm(x, 0.0), f32([0, 0]), "NaN", 0),
    "repeated rows": (
        lambda x: tf.clip_by_norm(repeated(x), 1.0).values,
        f32([[3, 4], [3, 4]]),
        "repeated rows",
        0.4,
    ),
    "equal elements": (
        lambda x: tf.math.reduce_variance(x),
        f32([1e10] * 3),
        "cancellation",
        0,
    ),
    "ragged variance": (
        lambda x: tf.math.reduce_variance(rows(x), 1),
        f32([10000, 10001, 10002]),
        "cancellation",
        2 / 3,
    ),
    "long sum": (
        lambda x: tf.norm(x, 1, axis=0),
        np.ones((8192, 8), f16),
        "stalled sum",
        8192,
    ),
    "softmax": (lambda x: tf.nn.softmax(x), f32([-np.inf] * 2), "NaN", 0),
    "layer norm": (
        lambda x: layers.LayerNormalization(epsilon=0.0, center=False, scale=False)(x),
        f32([[2, 2]]),
        "NaN",
        0,
    ),
    "gradient of a unit vector": (
        slope(lambda x: tf.math.l2_normalize(x)[0]),
        f32([6e17, 8e17]),
        "underflow",
        None,
    ),
    "gradient of a std": (
        slope(lambda x: tf.math.reduce_std(x)),
        f32([2, 2]),
        "NaN gradient",
        0,
    ),
    "synchronized": (
        lambda x: keras.ops.moments(x, [0], synchronized=True),
        f32([10000, 10001, 10002]),
        "cancellation",
        2 / 3,
    ),
    "bfloat16 moments": (
        lambda x: keras.ops.moments(tf.cast(x, tf.bfloat16), [0]),
        f32([-1000, 1000]),
        "overflow",
        1e6,
    ),
    "constraint": (
        lambda x: keras.constraints.UnitNorm()(x),
        f16([300, 400]),
        "overflow",
        0.8,
    ),
    "lookup": (
        lambda x: tf.nn.embedding_lookup(x, [0], max_norm=1.0),
        f16([[300, 400]]),
        "overflow",
        0.8,
    ),
    "small loss": (
        lambda x: xent.sparse_softmax_cross_entropy_with_logits([0], x),
        f32([[20, 0]]),
        "cancellation",
        2.06e-9,
    ),
    "masked class": (
        lambda x: xent.softmax_cross_entropy_with_logits([[1.0, 0, 0]], x),
        f32([[0, 0, -np.inf]]),
        "NaN",
        math.log(2),
    ),
    "no label": (
        slope(lambda x: xent.softmax_cross_entropy_with_logits([[0.0, 0]], x)),
        f32([[1, 2]]),
        "wrong gradient",
        0,
    ),
    "hidden logits": (
        lambda x: sparse_loss()(tf.constant([0]), head(x)),
        f16([[0, 30, 1]]),
        "lost gradient",
        30,
    ),
    "hidden logits, dense labels": (
        lambda x: keras.losses.categorical_crossentropy(tf.eye(1, 3), head(x)),
        f16([[0, 30, 1]]),
        "lost gradient",
        30,
    ),
    "label 2049": (
        lambda x: sparse_loss(True, dtype="float16")(tf.constant([2049]), x),
        np.eye(1, 2050, 2048, f16) * 40,
        "rounded label",
        40,
    ),
    "batch norm": (batch_norm, ramp * f32(1e20), "overflow", None),
    "group norm": (lambda x: LAYERS["group"](x), ramp * f32(1e20), "overflow", None),
    "large mean": (batch_norm, ramp * 0 + f32(7e11), "cancellation", 0),
    "fused batch norm": (
        lambda x: tf.compat.v1.nn.fused_batch_norm(x, [1.0], [0.0])[0],
        f32(1e5) + f32([0, 1, 3, 8]).reshape(4, 1, 1, 1),
        "cancellation",
        None,
    ),
}
if hasattr(keras.ops, "cdist"):
    FAULTS["gradient of cdist"] = (
        slope(lambda x: keras.ops.cdist(x, x + 0)),
        f32([[1, 2]]),
        "NaN gradient",
        0,
    )
if modes.VERSION < (2, 22):
    del FAULTS["label 2049"]  # An older loss has no dtype, or casts its labels to none.
if modes.VERSION >= (2, 23):  # Stock has mended these.
    del FAULTS["unit"], FAULTS["no elements"]


def flat(results):
    return np.concatenate([np.float64(y).ravel() for y in tf.nest.flatten(results)])


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("mode", MODES)
def test_a_fault_is_found_in_each_mode_that_has_it(name, mode):
    if (name, mode) == ("long running sum", "jit") and modes.VERSION < (2, 17):
        pytest.skip("stock's compiled cumsum takes quadratic time")
    fn, x, cause, right = FAULTS[name]
    stock = flat(modes.run(mode, fn, x))
    with tro.patched():
        ours = flat(modes.run(mode, fn, x))
    with tro.audit() as report:
        audited = flat(modes.run(mode, fn, x))
    expect.close(audited, stock, 1e-3 * (mode != "eager"), nan=True)
    if np.allclose(stock, ours, 0.02, 0):
        assert not report.findings
        assert name in MODE_DEPENDENT or (name, mode) == ("position of a NaN", "jit")
        return
    (found,) = report.findings
    code = getattr(fn, "inner", fn).__code__
    assert (found.file, found.line) in {(__file__, n) for *_, n in code.co_lines()}
    assert found.cause == cause
    assert (found.calls_off, found.calls) == (1, 1)
    assert found.part == ("gradient" if hasattr(fn, "inner") else "value")
    assert found.cured_by_patch
    if right is not None:
        assert found.ours == pytest.approx(right, rel=0.01, abs=0)


MODE_DEPENDENT = {
    *("equal elements", "long sum", "masked class", "large mean", "fused batch norm"),
    *("gradient of a std", "synchronized", "clip to 0", "no label"),
    *("gradient of a unit vector", "running sum", "long running sum"),
}


def test_a_finding_counts_its_calls_and_keeps_the_worst(mode):
    fn = modes.function(mode, lambda x: tf.clip_by_norm(repeated(x), 1.0).values)
    with tro.audit() as report, modes.lowering(mode):
        for second in ([0, 0], [1, 0], [3, 4], [0, 0], [0, 1]):
            fn(tf.constant([[3, 4], second], tf.float32))
    (found,) = report.findings
    assert (found.calls_off, found.calls) == (3, 5)
    assert (found.function, found.dtype) == ("tf.clip_by_norm", "float32")
    assert found.shape == (2, 2)
    assert found.stock == pytest.approx(0.4 * 2**0.5)
    assert found.ours == pytest.approx(0.4)


def shifted_norm(x):
    layer = layers.LayerNormalization(beta_initializer=keras.initializers.Constant(0.1))
    return layer(x)


@pytest.mark.parametrize(
    ("fn", "x", "cause"),
    [
        (shifted_norm, f32([[-2e20, 1e20, 3e20]]), "overflow"),
        pytest.param(
            lambda x: tf.math.l2_normalize(x, -1),
            f16([[3e-5, 4e-5], [3, 4]]),
            "underflow",
            marks=pytest.mark.skipif(modes.VERSION >= (2, 23), reason="stock is right"),
        ),
        (lambda x: tf.norm(x, axis=1), f32([[3e20, 4e20], [np.nan, 1]]), "overflow"),
        (
            lambda x: tf.math.reduce_variance(
                tf.RaggedTensor.from_row_splits(x, [0, 3, 5]), 1
            ),
            f32([10000, 10001, 10002, 0, 100]),
            "cancellation",
        ),
    ],
)
def test_other_rows_and_an_offset_hide_neither_a_fault_nor_its_cause(fn, x, cause):
    with tro.audit() as report:
        fn(tf.constant(x))
    assert [f.cause for f in report.findings] == [cause]


def test_the_body_of_a_loop_over_a_dataset_is_audited():
    @tf.function
    def epoch(data):
        total = 0.0
        for x in data:
            total += slope(tf.norm)(x)[0]
        return total

    with tro.audit() as report:
        epoch(tf.data.Dataset.from_tensor_slices([[3, 4], [3e20, 4e20], [5.0, 12]]))
    (found,) = report.findings
    assert (found.calls_off, found.calls, report.unchecked) == (1, 3, [])


def test_a_model_that_has_converged_gives_no_finding(rng):
    targets = tf.cast(rng.normal(size=(32, 16)), tf.bfloat16)
    with tro.audit() as report:
        for margin in (1.0, 10.0, 18.0):
            xent.sparse_softmax_cross_entropy_with_logits([0], [[margin, 0.0]])
        guesses = targets * tf.cast(rng.uniform(0.2, 3, (32, 1)), tf.bfloat16)
        slope(lambda x: keras.losses.cosine_similarity(targets, x))(guesses)
    assert not report.findings


def test_findings_are_sorted_by_harm():
    with tro.audit() as report:
        xent.sparse_softmax_cross_entropy_with_logits([0], [[20.0, 0.0]])
        tf.clip_by_norm(repeated(tf.ones([2, 2])), 1.0)
        tf.norm([3e20, 4e20])
        tf.math.l2_normalize([3e20, 4e20])
    assert [f.function.rpartition(".")[2][:6] for f in report.findings] == [
        *("norm", "l2_nor", "clip_b", "sparse")
    ]
    assert report.findings[0].shape == (2,)
    text = str(report)
    assert "4 findings in 4 calls at 4 places" in text
    assert all(word in text for word in ("inf", "5e+20", "cures it"))


def test_a_result_beyond_its_dtype_is_not_cured():
    with tro.audit() as report:
        keras.ops.moments(tf.constant([-3e38, 3e38], tf.bfloat16), [0])
    (found,) = report.findings
    assert not found.cured_by_patch
    assert "wider dtype" in str(report)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("mode", MODES)
def test_bad_input_is_not_stocks_fault(bad, mode):
    def fn(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(upstream)
            results = [
                tf.norm(x, axis=1),
                tf.math.l2_normalize(x, 1),
                tf.clip_by_norm(x, 1.0, [1]),
                tf.clip_by_global_norm([x], 1.0),
                tf.nn.moments(x, [1]),
                tf.nn.softmax(x),
                tf.nn.log_softmax(x),
                tf.reduce_logsumexp(x, 1),
            ]
            y = tf.math.l2_normalize(tf.where(upstream > 0, upstream, 1) * 0 + 1, 1)
        return results, tape.gradient(y, upstream, x)

    with tro.audit() as report:
        modes.run(mode, fn, f32([[1, bad, 2], [3, 4, 5]]), np.ones((2, 3), f32))
    assert not report.findings
    assert sum(c["gradients"] for c in report.checked) == 1
