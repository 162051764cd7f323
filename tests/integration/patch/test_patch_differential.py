"""Calls each patched function and its original with the same good or bad arguments."""

import collections
import contextlib
import dataclasses
import functools
import logging
import re
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import oracle
from support import stock_formulas as formulas
from support.stock_arguments import Draw, WeakTensor
from tensorflow.python.framework import ops
from tensorflow.python.ops.resource_variable_ops import default_variable_creator_v2

import tf_reduce_ops as tro
from tf_reduce_ops._patch import log
from tf_reduce_ops._patch.targets import Reason

MANUAL = " ".join((Path(__file__).parents[3] / "docs/patch.md").read_text().split())
VARIABLES = collections.deque(maxlen=32)
"""A traced function does not keep its layer's variables alive."""
MEAN = 0.25
"""The error of a mean is relative to the mean of the magnitudes, which is larger."""
HOSTS = {"tf": tf, "keras": keras, "tf_keras": tf_keras}


@dataclasses.dataclass
class Case:
    formula: object
    required: dict
    optional: dict
    absolute_below: float = 0
    """Below this magnitude, the bound in docs/accuracy.md is on the absolute error."""
    call: object = None
    """Takes the function or class, and then the arguments."""


def call_layer(layer, x, dtype=None, **options):
    given = {name: options.pop(name) for name in ["mask"] if name in options}
    # Outside the function being traced, which may not create variables.
    with tf.init_scope(), tf.variable_creator_scope(lambda _, **o: eager_variable(o)):
        made = layer(dtype=dtype, **options)
        made.build(x.shape if hasattr(x, "shape") else np.shape(x))
        made.built = True
    training = {"training": True} if "Batch" in layer.__name__ else {}
    return made(x, **given, **training)


def call_loss(loss, logits, labels, **options):
    return loss(labels, logits, **options)


def eager_variable(options):
    VARIABLES.append(default_variable_creator_v2(**options))
    return VARIABLES[-1]


def layer_case(formula, absolute_below=0, **draws):
    def of_cast_input(x, dtype=None, **options):
        return formula(x, **options)

    draws = {"dtype": Draw.policy, **draws}
    return Case(of_cast_input, X, draws, absolute_below, call_layer)


def constraint_case(formula, **draws):
    return Case(formula, X, AXIS | draws, call=lambda kind, x, **o: kind(**o)(x))


def with_old_names(formula):
    def renamed(*args, keep_dims=None, dim=None, **options):
        old = {"keepdims": keep_dims, "axis": dim}
        return formula(
            *args, **options | {k: v for k, v in old.items() if v is not None}
        )

    return renamed


def layer_norm(x, axis=-1, epsilon=1e-3, center=True, scale=True):
    return formulas.layer_norm(x, None, None, axis, epsilon)


X, AXIS = {"x": Draw.x}, {"axis": Draw.axis}
KEEP, OLD_KEEP = {"keepdims": Draw.flag}, {"keep_dims": Draw.flag}
REDUCE, AXES = AXIS | KEEP, X | {"axes": Draw.axis}
NORM, EPSILON = REDUCE | {"ord": Draw.order}, {"epsilon": Draw.epsilon}
PAIR, LIMIT = X | {"y": Draw.other}, {"clip_norm": Draw.limit}
SOFTMAX = with_old_names(formulas.last_by_default(formulas.softmax))
LOG_SOFTMAX = with_old_names(formulas.last_by_default(formulas.log_softmax))
ONE_AXIS = {"axis": Draw.one_axis}
SCAN = ONE_AXIS | {"exclusive": Draw.flag, "reverse": Draw.flag}
POSITION = ONE_AXIS | {
    "output_type": lambda d: d.pick([tf.int32, tf.int64], [tf.uint16, tf.float32, None])
}
WEIGHTED = AXES | {"frequency_weights": Draw.size}
CASES = {
    "tf.math.cumsum": Case(formulas.cumsum, X, SCAN, 8),
    "tf.math.cumprod": Case(formulas.cumprod, X, SCAN),
    "tf.math.cumulative_logsumexp": Case(formulas.cumulative_logsumexp, X, SCAN, 1),
    "tf.math.argmax": Case(formulas.position(np.argmax), X, POSITION),
    "tf.compat.v1.argmin": Case(formulas.position(np.argmin), X, POSITION),
    "tf.nn.weighted_moments": Case(formulas.weighted_moments, WEIGHTED, KEEP, MEAN),
    "keras.ops.cumsum": Case(formulas.flat_by_default(formulas.cumsum), X, ONE_AXIS, 8),
    "keras.ops.cumprod": Case(formulas.flat_by_default(formulas.cumprod), X, ONE_AXIS),
    "tf.norm": Case(formulas.norm, X, NORM),
    "tf.compat.v1.norm": Case(with_old_names(formulas.norm), X, NORM | OLD_KEEP),
    "tf.math.reduce_euclidean_norm": Case(formulas.vector_norm, X, REDUCE),
    "tf.math.reduce_variance": Case(formulas.variance, X, REDUCE),
    "tf.math.reduce_std": Case(formulas.std, X, REDUCE),
    "tf.math.reduce_logsumexp": Case(formulas.logsumexp, X, REDUCE, 1),
    "tf.compat.v1.reduce_logsumexp": Case(
        with_old_names(formulas.logsumexp), X, REDUCE | OLD_KEEP, 1
    ),
    "tf.math.l2_normalize": Case(
        formulas.l2_normalize, X, AXIS | {"epsilon": Draw.limit}
    ),
    "tf.nn.moments": Case(formulas.moments, AXES, KEEP, MEAN),
    "tf.compat.v1.nn.moments": Case(
        with_old_names(formulas.moments), AXES, KEEP | OLD_KEEP, MEAN
    ),
    "tf.nn.softmax": Case(SOFTMAX, X, AXIS),
    "tf.nn.log_softmax": Case(LOG_SOFTMAX, X, AXIS),
    "tf.compat.v1.nn.softmax": Case(SOFTMAX, X, AXIS | {"dim": Draw.axis}),
    "tf.compat.v1.nn.log_softmax": Case(LOG_SOFTMAX, X, {"dim": Draw.axis}),
    "tf.nn.softmax_cross_entropy_with_logits": Case(
        formulas.cross_entropy, X | {"labels": Draw.other}, AXIS, 8, call_loss
    ),
    "tf.nn.sparse_softmax_cross_entropy_with_logits": Case(
        formulas.sparse_cross_entropy, X | {"labels": Draw.labels}, {}, call=call_loss
    ),
    "keras.losses.sparse_categorical_crossentropy": Case(
        formulas.sparse_cross_entropy,
        X | {"labels": Draw.labels},
        {"ignore_class": lambda d: d.pick([None, 0, -1], [np.int64(1)])},
        call=functools.partial(call_loss, from_logits=True),
    ),
    "tf.clip_by_norm": Case(
        formulas.clip_by_norm, {"t": Draw.gradient} | LIMIT, {"axes": Draw.axis}
    ),
    "tf.linalg.global_norm": Case(formulas.global_norm, {"t_list": Draw.gradients}, {}),
    "tf.clip_by_global_norm": Case(
        formulas.clip_by_global_norm,
        {"t_list": Draw.gradients} | LIMIT,
        {"use_norm": lambda d: d.pick([None, d.size()])},
    ),
    "tf.nn.embedding_lookup": Case(
        formulas.embedding_lookup,
        {"params": lambda d: d.in_any_form(d.array((3, 4))), "ids": Draw.ids},
        {"max_norm": Draw.limit},
    ),
    "keras.ops.softmax": Case(formulas.softmax, X, AXIS),
    "keras.ops.log_softmax": Case(formulas.log_softmax, X, AXIS),
    "keras.ops.logsumexp": Case(formulas.logsumexp, X, REDUCE, 1),
    "keras.ops.var": Case(formulas.variance, X, REDUCE),
    "keras.ops.std": Case(formulas.std, X, REDUCE),
    "keras.ops.nanvar": Case(formulas.variance, X, REDUCE),
    "keras.ops.nanstd": Case(formulas.std, X, REDUCE),
    "keras.ops.moments": Case(
        formulas.moments, AXES, KEEP | {"synchronized": Draw.flag}, MEAN
    ),
    "keras.ops.norm": Case(formulas.keras_norm, X, NORM),
    "keras.ops.normalize": Case(
        formulas.normalize, X, AXIS | EPSILON | {"order": Draw.order}
    ),
    "keras.ops.cdist": Case(formulas.cdist, PAIR, {}),
    "keras.ops.rms_normalization": Case(
        formulas.rms_norm, X, AXIS | EPSILON | {"scale": Draw.weights}
    ),
    "keras.ops.layer_normalization": Case(
        formulas.layer_norm,
        X,
        AXIS
        | EPSILON
        | {
            "gamma": Draw.weights,
            "beta": Draw.weights,
            "rms_scaling": lambda d: d.pick([False], [True]),
        },
        1,
    ),
    "keras.layers.RMSNormalization": layer_case(
        lambda x, axis=-1, epsilon=1e-6: formulas.rms_norm(x, None, axis, epsilon),
        **AXIS | EPSILON,
    ),
}
for host, floor in [("keras", 1e-7), ("tf_keras", 1e-6)]:
    masked = formulas.additively_masked_softmax
    CASES |= {
        f"{host}.layers.LayerNormalization": layer_case(
            layer_norm, 1, **AXIS | EPSILON, center=Draw.flag, scale=Draw.flag
        ),
        f"{host}.layers.UnitNormalization": layer_case(
            lambda x, axis=-1: formulas.l2_normalize(np.atleast_1d(x), axis), **AXIS
        ),
        f"{host}.layers.Softmax": layer_case(masked, **AXIS, mask=Draw.mask),
        f"{host}.layers.BatchNormalization": layer_case(
            formulas.batch_norm,
            1,
            synchronized=Draw.flag,
            mask=lambda d: tf.constant(d.rng.random(d.shape[:-1]) < 0.8),
        ),
        f"{host}.layers.GroupNormalization": layer_case(
            formulas.group_norm,
            1,
            groups=lambda d: d.pick([1, 2, -1], [3, 0]),
            **EPSILON,
        ),
        f"{host}.losses.cosine_similarity": Case(formulas.cosine(floor), PAIR, AXIS, 1),
        f"{host}.constraints.UnitNorm": constraint_case(
            functools.partial(formulas.constraint, min_value=1)
        ),
        f"{host}.constraints.MaxNorm": constraint_case(
            functools.partial(formulas.constraint, max_value=2),
            max_value=lambda d: d.pick([1, 3.5, np.float32(3), np.inf]),
        ),
        f"{host}.constraints.MinMaxNorm": constraint_case(
            formulas.constraint, min_value=lambda d: 0.5, rate=Draw.rate
        ),
    }


def resolve(path):
    host, *names = path.split(".")
    return functools.reduce(
        lambda owner, name: getattr(owner, name, None), names, HOSTS[host]
    )


def parts(value):
    """The tensor that holds a value's numbers."""
    if isinstance(value, WeakTensor):
        return value.tensor
    is_composite = isinstance(
        value, (tf.IndexedSlices, tf.RaggedTensor, tf.SparseTensor)
    )
    return parts(value.values) if is_composite else value


def first_input(args):
    """The tensor that the gradient is taken of, if there is one."""
    first = args[0][0] if isinstance(args[0], (list, tuple)) and args[0] else args[0]
    x = None if isinstance(first, (tf.SparseTensor, WeakTensor)) else parts(first)
    return x if isinstance(x, tf.Tensor) and x.dtype.is_floating else None


def with_first_input(args, x):
    def replaced(value):
        if isinstance(value, (list, tuple)):
            return type(value)([replaced(value[0]), *value[1:]])
        if isinstance(value, tf.IndexedSlices):
            return tf.IndexedSlices(x, value.indices, value.dense_shape)
        if isinstance(value, formulas.Rows):
            return formulas.Rows(x, value.ids)
        return value.with_values(x) if isinstance(value, tf.RaggedTensor) else x

    return [replaced(args[0]), *args[1:]]


def upstream(size):
    return (np.arange(size) % 5 - 1.5) / 2


@dataclasses.dataclass
class Outcome:
    kinds: list
    """Each result's class, dtype and static shape."""
    values: list
    gradient: object


def outcome(fn, args, mode, differentiate):
    """An `Outcome`, or the kind of error."""
    kinds = []

    def evaluate(x):
        with tf.GradientTape() as tape:
            if x is not None:
                tape.watch(x)
            results = tf.nest.flatten(
                fn(*(args if x is None else with_first_input(args, x)))
            )
            ys = [parts(y) for y in results if y is not None]
            ys = [y if isinstance(y, tf.Tensor) else None for y in ys]
        kinds[:] = [
            (type(y), getattr(y, "dtype", 0), getattr(y, "shape", 0)) for y in results
        ]
        if not differentiate:
            return ys, None
        used = [y for y in ys if y is not None]
        weights = [
            tf.reshape(tf.constant(upstream(64), y.dtype)[: tf.size(y)], tf.shape(y))
            for y in used
        ]
        return ys, tf.convert_to_tensor(tape.gradient(used, x, weights, "zero"))

    if mode != "eager":
        evaluate = tf.function(evaluate, jit_compile=mode == "jit", autograph=False)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Outcome(kinds, *evaluate(first_input(args)))
    except Exception as error:
        return error


def as_arrays(value, rounded_to=None):
    if isinstance(value, tf.IndexedSlices):
        return formulas.Rows(as_arrays(value.values), value.indices.numpy())
    if isinstance(value, tf.RaggedTensor):
        return as_arrays(tf.cast(value, tf.float64).to_tensor(np.nan), rounded_to)
    if isinstance(value, tf.SparseTensor):
        return as_arrays(tf.sparse.to_dense(value), rounded_to)
    if value is None or isinstance(value, (str, range, tf.DType)):
        return value
    if isinstance(value, list):  # TensorFlow makes float32 of Python's floats.
        value = np.asarray(value, np.float32)
    value = parts(value)
    value = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    return oracle.widen(value if rounded_to is None else value.astype(rounded_to))


def reference(case, args, options, got):
    """The long-double results, and the gradient if `got` has one."""
    # A layer first rounds its input to the dtype of its result.
    is_layer = case.call is call_layer
    dtype = got.values[0].dtype.as_numpy_dtype if is_layer else None
    arrays = [
        list(map(as_arrays, x)) if name == "t_list" else as_arrays(x, dtype)
        for name, x in zip(case.required, args, strict=True)
    ]
    options = {name: as_arrays(value) for name, value in options.items()}
    is_ragged = isinstance(args[0], tf.RaggedTensor)

    def results(arrays):
        ys = case.formula(*arrays, **options)
        ys = [np.ravel(y) for y in (ys if isinstance(ys, list) else [ys])]
        is_padded = is_ragged and ys[0].size == arrays[0].size
        return [ys[0][~np.isnan(arrays[0]).ravel()]] if is_padded else ys

    if got.gradient is None:
        return results(arrays), None
    x = arrays[0][0] if isinstance(arrays[0], list) else arrays[0]
    x, slopes = getattr(x, "values", x), []
    for index in np.ndindex(x.shape):
        if not np.isnan(x[index]):
            step = np.zeros(x.shape, np.clongdouble)
            step[index] = 1e-100j
            ys = results(with_first_input(arrays, x + step))
            slopes.append(sum(y.imag @ upstream(y.size) for y in ys) * 1e100)
    return results(arrays), np.array(slopes)


def check_no_worse(ours, stock, want, least, dtype, label):
    assert ours.shape == stock.shape, label
    ours, stock = (oracle.widen(y.numpy()).ravel() for y in (ours, stock))
    info = oracle.finfo(dtype)
    bound = (32 if info.bits == 64 else 4) * float(info.eps)
    bound = bound * np.maximum(abs(want), max(least, float(info.tiny)))
    stock_error = np.nan_to_num(abs(stock - want), nan=np.inf, posinf=np.inf)
    passes = (abs(ours - want) <= stock_error + bound) | np.isinf(stock_error)
    # Where the formula has no answer, ours must be finite if stock's is.
    passes = np.where(
        np.isfinite(want), passes, np.isfinite(ours) | ~np.isfinite(stock)
    )
    assert passes.all(), f"{label}\nours {ours}\nstock {stock}\nright {want}"


def compare(case, args, options, ours, stock, label):
    for (kind, dtype, shape), wanted in zip(ours.kinds, stock.kinds, strict=True):
        assert (kind, dtype) == wanted[:2], label
        # Ours may know more of a shape while tracing.
        is_static = isinstance(shape, tf.TensorShape)
        assert shape.is_subtype_of(wanted[2]) if is_static else shape == wanted[2], (
            label
        )
    pairs = list(zip(ours.values, stock.values, strict=True))
    if (
        all(y is None or np.array_equal(y, z) for y, z in pairs)
        and ours.gradient is None
    ):
        return
    with np.errstate(all="ignore"):
        values, gradient = reference(case, args, options, ours)
        # The narrowest float among the arguments and results limits the accuracy.
        leaves = [*map(parts, tf.nest.flatten([args, options])), *ours.values]
        dtypes = [
            tf.as_dtype(y.dtype).real_dtype for y in leaves if hasattr(y, "dtype")
        ]
        dtypes += [tf.float32] * any(
            isinstance(y, float) for y in tf.nest.flatten(args)
        )
        floats = [d.name for d in dtypes if d.is_floating] or ["float64"]
        dtype = max(floats, key=lambda name: float(oracle.finfo(name).eps))
        for (y, z), want in zip(pairs, values, strict=True):
            if y is not None and y.dtype.is_integer:
                assert (abs(y.numpy().ravel() - want) < 1).all() or np.array_equal(
                    y, z
                ), label
            elif y is not None:
                check_no_worse(y, z, want, case.absolute_below, dtype, label)
        if gradient is not None:
            least = max(np.nanmax(abs(gradient), initial=1), case.absolute_below)
            label += ", gradient"
            check_no_worse(ours.gradient, stock.gradient, gradient, least, dtype, label)


@contextlib.contextmanager
def promotion(mode):
    ops.set_dtype_conversion_mode(mode)
    try:
        yield
    finally:
        ops.set_dtype_conversion_mode("off")


def test_the_manual_lists_every_reason():
    for reason in Reason:
        assert reason.value in MANUAL


def check_seed(name, seed, mode, caplog):
    """Returns whether the call worked, and ran our kernels."""
    case, d = CASES[name], Draw(seed)
    args = [draw(d) for draw in case.required.values()]
    options = {
        k: draw(d) for k, draw in case.optional.items() if d.random.random() < 0.6
    }
    label = f"seed {seed}, {mode}, promotion {d.promotion}: {name} of {args}, {options}"

    def fn(*args):
        call = case.call or (
            lambda function, *args, **options: function(*args, **options)
        )
        return call(resolve(name), *args, **options)

    with promotion(d.promotion):
        differentiate = first_input(args) is not None
        stock = outcome(fn, args, mode, differentiate)
        if differentiate and isinstance(stock, Exception):
            stock = outcome(fn, args, mode, differentiate := False)
        caplog.clear()
        log._seen.clear()
        with tro.patched():
            ours = outcome(fn, args, mode, differentiate)
    if isinstance(stock, Exception):
        # Ours may work where stock has no kernel, or fails only once it runs.
        is_late = mode != "eager" and isinstance(stock, tf.errors.OpError)
        assert is_late or type(ours) is type(stock), f"{label}\n{stock!r}\n{ours!r}"
        return False
    if isinstance(ours, Exception):
        raise AssertionError(f"Only the patched call raises: {label}") from ours
    for reason in re.findall("left to stock, since (.*)", caplog.text):
        assert reason in MANUAL, label
        assert reason != Reason.ARGUMENTS.value, label  # Stock has just taken them.
    if "left to stock" in caplog.text:
        return False
    # Older releases of Keras take a repeated axis, and then mean nothing by it.
    if repr(options.get("axis")) == "(0, 0)":
        return False
    compare(case, args, options, ours, stock, label)
    return "is replaced" in caplog.text


QUICK = {"eager": range(40), "graph": range(40, 46), "jit": range(46, 50)}
SLOW = {"eager": range(50, 300), "graph": range(300, 330), "jit": range(330, 350)}


@pytest.mark.parametrize(
    "seeds", [QUICK, pytest.param(SLOW, marks=pytest.mark.slow)], ids=["few", "many"]
)
@pytest.mark.parametrize("name", list(filter(resolve, CASES)))
def test_patched_is_no_worse_than_the_original(name, seeds, caplog):
    if name == "tf.nn.softmax_cross_entropy_with_logits" and tf.__version__ < "2.21":
        pytest.skip("Stock's own kernel crashes the process on some of these labels.")
    caplog.set_level(logging.INFO, "tf_reduce_ops")
    replaced = [
        check_seed(name, seed, mode, caplog)
        for mode, some in seeds.items()
        for seed in some
    ]
    assert sum(replaced) > len(replaced) / 20
