"""What a patched program saves holds TensorFlow's ops alone."""

import gc
import logging

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import derivatives, expect
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import convert_to_constants
from tensorflow.python.ops import control_flow_util

import tf_reduce_ops as tro

HUGE = np.float32([[3e20, 4e20, 0, 0], [1, 2, 2, 4]])
NORMS = [5e20, 5]
SPEC = tf.TensorSpec([None, 4])


def op_types(graph):
    bodies = [graph.node, *(f.node_def for f in graph.library.function)]
    return {node.op for nodes in bodies for node in nodes}


def stored_ops(folder):
    data = (folder / "saved_model.pb").read_bytes()
    assert b"_tro_" not in data
    (stored,) = saved_model_pb2.SavedModel.FromString(data).meta_graphs
    listed = {op.name for op in stored.meta_info_def.stripped_op_list.op}
    return op_types(stored.graph_def) | listed


def ours(types):
    return {name for name in types if name.startswith("Tro")}


def module_of(fn, spec=SPEC, **options):
    """Its function is concrete, so that saving cannot trace it again."""
    module = tf.Module()
    function = tf.function(lambda x: fn(x), autograph=False, **options)
    module.fn = function.get_concrete_function(spec)
    return module


def saved_and_loaded(module, folder):
    tf.saved_model.save(module, str(folder))
    assert not ours(stored_ops(folder))
    assert b"Tro" not in (folder / "saved_model.pb").read_bytes()
    return tf.saved_model.load(str(folder))


def norms(x):
    return tf.norm(x, axis=1)


def rows_of(x):
    return tf.IndexedSlices(x, tf.range(tf.shape(x)[0]))


def ragged(x):
    return tf.RaggedTensor.from_row_splits(tf.reshape(x, [-1]), [0, 3, tf.size(x)])


CALLS = {
    "norm": norms,
    "1-norm": lambda x: tf.norm(x, 1, 1),
    "3-norm": lambda x: tf.norm(x, 3, 1),
    "inf-norm": lambda x: tf.norm(x, np.inf, 1),
    "matrix 1-norm": lambda x: tf.norm(x, 1, (0, 1)),
    "spectral norm": lambda x: tf.norm(x, 2, (0, 1)),
    "l2_normalize": lambda x: tf.math.l2_normalize(x, 1),
    "std": lambda x: tf.math.reduce_std(x, 1),
    "moments": lambda x: tf.add(*tf.nn.moments(x, [1])),
    "logsumexp": lambda x: tf.reduce_logsumexp(x, 1),
    "softmax": lambda x: tf.nn.softmax(x),
    "softmax of columns": lambda x: tf.nn.softmax(x, 0),
    "log_softmax": lambda x: tf.nn.log_softmax(x),
    "masked softmax": lambda x: keras.layers.Softmax()(
        x, mask=tf.range(x.shape[1]) % 3 != 1
    ),
    "cross-entropy": lambda x: tf.nn.softmax_cross_entropy_with_logits(x * x / 32, x),
    "sparse cross-entropy": lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(
        tf.ones_like(x[:, 0], tf.int32), x
    ),
    "Keras's sparse loss": lambda x: keras.losses.sparse_categorical_crossentropy(
        tf.ones_like(x[:, 0], tf.int32), keras.ops.softmax(x)
    ),
    "Keras's sparse loss, ignoring": lambda x: (
        keras.losses.sparse_categorical_crossentropy(
            tf.range(tf.shape(x)[0]) % 2, x, from_logits=True, ignore_class=1
        )
    ),
    "fused batch norm": lambda x: tf.compat.v1.nn.fused_batch_norm(
        x[:, :, None, None], [2.0], [1.0]
    )[0],
    "clip_by_norm": lambda x: tf.clip_by_norm(x, 1.0, 1),
    "varying limit": lambda x: tf.clip_by_norm(x, 1 + abs(x)),
    "global_norm": lambda x: tf.linalg.global_norm([x, None, x + 1]),
    "clip_by_global_norm": lambda x: tf.clip_by_global_norm([x, x + 1], 1.0)[0][0],
    "IndexedSlices": lambda x: tf.clip_by_norm(rows_of(x), 1.0).values,
    "ragged std": lambda x: tf.math.reduce_std(ragged(x), 1),
    "ragged softmax": lambda x: tf.nn.softmax(ragged(x)).values,
    "synchronized moments": lambda x: keras.ops.moments(x, [1], synchronized=True)[1],
    "cumsum": lambda x: tf.cumsum(x, 1, reverse=True),
    "cumprod": lambda x: tf.math.cumprod(x, 1, exclusive=True),
    "cumulative_logsumexp": lambda x: tf.math.cumulative_logsumexp(x, 1),
    "argmax": lambda x: tf.gather(x, tf.argmax(x, 1), batch_dims=1),
    "weighted_moments": lambda x: tf.add(*tf.nn.weighted_moments(x, [1], x * x)),
    "constraint": lambda x: keras.constraints.MaxNorm(1, 1)(x),
    "cosine": lambda x: keras.losses.cosine_similarity(x, x + 1),
}
for _name in ("layer_normalization", "rms_normalization", "nanvar"):
    if hasattr(keras.ops, _name):
        CALLS[_name] = lambda x, name=_name: getattr(keras.ops, name)(x, axis=1)
if hasattr(keras.ops, "cdist"):
    CALLS["cdist"] = lambda x: keras.ops.cdist(x, x + 1)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CALLS)
def test_every_call_is_saved_with_its_gradient(name, tmp_path, rng):
    x = tf.constant(rng.standard_normal((2, 4)), tf.float32)

    def fn(x):
        return CALLS[name](x), derivatives.gradient(lambda x: tf.sin(CALLS[name](x)))(x)

    with tro.patched():
        module = module_of(fn)
    assert ours(op_types(module.fn.graph.as_graph_def()))
    loaded = saved_and_loaded(module, tmp_path)
    for got, want in zip(loaded.fn(x), module.fn(x), strict=True):
        expect.close(got, want, 1e-5, 1e-6)
    assert ours(op_types(module.fn.graph.as_graph_def()))


def in_a_loop(x):
    step = lambda i, y: (i + 1, norms(x))  # noqa: E731
    return tf.while_loop(lambda i, _: i < 2, step, (0, x[:, 0]))[1]


def forward_derivative(x):
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        y = norms(x)
    return accumulator.jvp(y)


def through_gradient(fn):
    """A norm is the product of its input with its gradient."""
    return lambda x: tf.reduce_sum(derivatives.gradient(fn)(x) * x, 1)


PLACES = {
    "nested": lambda x: tf.function(lambda x: norms(x))(x),
    "compiled": lambda x: tf.function(lambda x: norms(x), jit_compile=True)(x),
    "branch": lambda x: tf.cond(x[0, 0] > 0, lambda: norms(x), lambda: x[:, 0]),
    "loop": in_a_loop,
    "vectorized": lambda x: tf.vectorized_map(lambda row: tf.norm(row), x),
    "dataset": lambda x: (
        tf.data.Dataset.from_tensors(x).map(norms).get_single_element()
    ),
    "forward mode": forward_derivative,
    "tf.gradients": lambda x: tf.reduce_sum(tf.gradients(norms(x), x)[0] * x, 1),
    "gradient of a call": through_gradient(lambda x: PLACES["nested"](x)),
    "gradient of a loop": through_gradient(in_a_loop),
    "gradient of a branch": through_gradient(lambda x: PLACES["branch"](x)),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_export_form_is_written_wherever_the_call_is(place, tmp_path):
    with tro.patched():
        module = module_of(PLACES[place])
    expect.close(saved_and_loaded(module, tmp_path).fn(tf.constant(HUGE)), NORMS, 1e-5)


@pytest.mark.parametrize("place", ["nested", "branch", "loop", "vectorized"])
def test_the_original_is_written_wherever_the_call_is(place, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "norms", lambda x: tf.reduce_logsumexp(x, 1))
    fn = PLACES[place]
    if place == "vectorized":
        fn = lambda x: tf.vectorized_map(lambda row: tf.reduce_logsumexp(row), x)  # noqa: E731
    with tro.patched():
        module = module_of(fn)
    gc.collect()
    x = tf.constant([[1.0, 2, 3, 4], [0, 0, 0, 0]])
    expect.close(saved_and_loaded(module, tmp_path).fn(x), norms(x), 1e-6)
    assert ("Log1p" in stored_ops(tmp_path)) == (place == "vectorized")


def test_a_direct_call_keeps_its_op_and_one_line_is_logged(tmp_path, caplog):
    with tro.patched():
        module = module_of(lambda x: [norms(x), tf.nn.softmax(x), tro.reduce_std(x)])
        with caplog.at_level(logging.WARNING, "tf_reduce_ops"):
            tf.saved_model.save(module, str(tmp_path))
    assert ours(stored_ops(tmp_path)) == {"TroStd"}
    (line,) = [r.message for r in caplog.records if r.name == "tf_reduce_ops"]
    assert "rounds as TensorFlow's ops do" in line


@pytest.mark.parametrize(
    ("tracing", "saving"), [(True, True), (True, None), (False, True)]
)
def test_keep_kernels(tracing, saving, tmp_path, caplog):
    with tro.patched(), tro.patched(keep_kernels=tracing):
        module = module_of(norms)
    try:
        if saving:
            tro.patch()
            tro.patch(keep_kernels=True)
        tf.saved_model.save(module, str(tmp_path))
    finally:
        tro.unpatch()
    assert ours(stored_ops(tmp_path)) == {"TroEuclideanNorm"}
    assert "rounds as" not in caplog.text


def test_a_patched_concrete_function_may_be_saved_inside_stock_ops(tmp_path):
    with tro.patched():
        module = module_of(norms)
        with tro.stock_ops():
            loaded = saved_and_loaded(module, tmp_path)
    expect.close(loaded.fn(tf.constant(HUGE)), NORMS, 1e-6)


@pytest.mark.parametrize("host", [keras, tf_keras], ids=lambda host: host.__name__)
def test_a_keras_model_keeps_its_range(host, tmp_path):
    with tro.patched():
        layers = [host.layers.LayerNormalization(), host.layers.UnitNormalization()]
        model = host.Sequential([host.Input((4,)), *layers])
        want = model(HUGE)
        model.export(str(tmp_path))
    assert not ours(stored_ops(tmp_path))
    expect.close(np.linalg.norm(want, axis=1), [1, 1], 1e-6)
    loaded = tf.saved_model.load(str(tmp_path))
    expect.close(loaded.serve(HUGE), want, 1e-5)


def run_graph(graph, name):
    assert not ours(op_types(graph))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        return session.run(name, {"x:0": HUGE})


def test_frozen_and_written_graphs(tmp_path):
    with tro.patched():
        module = module_of(norms)
    frozen = convert_to_constants.convert_variables_to_constants_v2(module.fn)
    expect.close(run_graph(frozen.graph.as_graph_def(), "Identity:0"), NORMS, 1e-6)
    tf.io.write_graph(module.fn.graph, str(tmp_path), "graph.pb", as_text=False)
    written = tf.compat.v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes())
    expect.close(run_graph(written, "Identity:0"), NORMS, 1e-6)


@pytest.mark.parametrize("v2_loops", [False, True])
def test_tf1_graphs_keep_their_names(v2_loops, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", v2_loops)
    v1 = tf.compat.v1
    with tro.patched(), tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2, 4], "x")
        ys = [tf.math.l2_normalize(x, 1), tf.nn.log_softmax(x / 1e20), in_a_loop(x)]
        wants = session.run(ys, {x: HUGE})
        stored = v1.train.export_meta_graph().graph_def
        names = [y.op.name for y in ys]
        frozen = v1.graph_util.convert_variables_to_constants(
            session, session.graph_def, names
        )
    for y, want in zip(ys, wants, strict=True):
        expect.close(run_graph(stored, y.name), want, 1e-6)
        expect.close(run_graph(frozen, y.name), want, 1e-6)


@pytest.mark.parametrize("kind", ["cond", "map_fn"])
def test_tf1_control_flow_is_imported_and_differentiated(kind, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    v1, given = tf.compat.v1, {"x:0": np.float32([[1, 2, 2, 4], [3, 0, 0, 4]])}

    def fn(x):
        return tf.nn.log_softmax(tf.math.l2_normalize(x, -1))[..., 0]

    def slopes(y):
        x = y.graph.get_tensor_by_name("x:0")
        return v1.Session().run([y, *tf.gradients(y, x)], given)

    with tro.patched(), tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [2, 4], "x")
        if kind == "cond":
            y = tf.cond(x[0, 0] > 0, lambda: fn(x), lambda: x[:, 0])
        else:
            y = tf.map_fn(fn, x)
        stored, wants = v1.train.export_meta_graph(), slopes(y)
    assert not ours(op_types(stored.graph_def))
    with tf.Graph().as_default() as graph:
        v1.train.import_meta_graph(stored)
        for got, want in zip(
            slopes(graph.get_tensor_by_name(y.name)), wants, strict=True
        ):
            expect.close(got, want, 1e-5, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("host", [keras, tf_keras], ids=lambda host: host.__name__)
def test_a_layer_that_is_quantised_here_gets_stocks_ops(host, rng):
    rows, module = np.float32(rng.standard_normal((30, 8, 32))), tf.Module()
    layer = host.layers.LayerNormalization(gamma_initializer="uniform")
    layer(rows[0])
    module.weights = [getattr(w, "_value", w) for w in layer.weights]

    def quantised():
        traced = module_of(layer, tf.TensorSpec([8, 32])).fn
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
        return lite_error(converter, traced, rows, quantise=True)

    want = quantised()
    with tro.patched():
        error, ops = quantised()
    assert ops == want[1]
    expect.close(error, want[0], 1e-3)


def lite_error(converter, fn, rows, quantise):
    """The largest error beside `fn`, and the model's ops."""
    if quantise:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x] for x in rows)
    lite = tf.lite.Interpreter(model_content=converter.convert())
    run = lite.get_signature_runner()
    errors = [abs(next(iter(run(x=x).values())) - fn(tf.constant(x))) for x in rows]
    return np.max(errors), sorted(op["op_name"] for op in lite._get_ops_details())


NOT_IN_LITERT = {
    "spectral norm": "Svd",
    "cumprod": "Cumprod",
    "cumulative_logsumexp": "CumulativeLogsumexp",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_what_converts_and_quantises_on_stock_still_does(name, tmp_path, rng):
    rows = np.float32(rng.standard_normal((30, 8, 32)))
    spec, converters = tf.TensorSpec([8, 32]), tf.lite.TFLiteConverter

    def errors(module, folder):
        tf.saved_model.save(module, str(folder), module.fn)
        return [
            lite_error(converter, module.fn, rows, quantise)
            for converter, quantise in [
                (converters.from_saved_model(str(folder)), False),
                (converters.from_saved_model(str(folder)), True),
                (converters.from_concrete_functions([module.fn], module), True),
            ]
        ]

    with tro.patched():
        module = module_of(CALLS[name], spec)
    if name in NOT_IN_LITERT:
        saved_and_loaded(module, tmp_path)
        assert NOT_IN_LITERT[name] in stored_ops(tmp_path)
        assert "Pow" not in stored_ops(tmp_path)
        return
    stock = errors(module_of(CALLS[name], spec), tmp_path / "stock")
    got = errors(module, tmp_path / "ours")
    assert got[0][0] < 1e-5
    if name == "cumsum":  # LiteRT leaves it in float32.
        assert got[1] == got[0]
    else:
        assert got[1][0] < 2 * stock[1][0]
    # A converter that quantises in this process gets stock's own ops.
    assert got[2][1] == stock[2][1]
