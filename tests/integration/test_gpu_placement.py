"""Outside jit, each op that our functions put in a graph can run on a GPU."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support import kinds
from tensorflow.python.framework import kernels

import tf_reduce_ops as tro


@functools.cache
def gpu_kernels(op):
    found = kernels.get_registered_kernels_for_op(op).kernel
    return [k for k in found if k.device_type in ("GPU", "DEFAULT") and not k.label]


pytestmark = pytest.mark.skipif(
    not gpu_kernels("MatMul"), reason="this TensorFlow has no GPU kernels"
)


def fits(kernel, node):
    return all(
        {node.attr[c.name].type, *node.attr[c.name].list.type} - {0}
        <= set(c.allowed_values.list.type)
        for c in kernel.constraint
    )


def stranded(fn, *specs):
    """The ops of `fn` and its gradient that have no GPU kernel, with their dtypes."""

    def with_gradient(*arrays):
        floats = [x for x in arrays if x.dtype.is_floating or x.dtype.is_complex]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            y = fn(*arrays)
        return y, floats and tape.gradient(y, floats)

    function = tf.function(with_gradient, autograph=False)
    graph = function.get_concrete_function(*specs).graph.as_graph_def()
    nodes = [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
    return {
        (n.op, *(tf.as_dtype(a.type).name for _, a in sorted(n.attr.items()) if a.type))
        for n in nodes
        if not any(fits(kernel, n) for kernel in gpu_kernels(n.op))
    }


def test_the_registry_is_read_rightly():
    spec = tf.TensorSpec([3], tf.int64)
    assert not stranded(lambda x, y: x * tf.cast(y, x.dtype), tf.TensorSpec([3]), spec)
    assert stranded(
        lambda x, y: x * tf.cast(tf.strings.length(tf.as_string(y)), x.dtype),
        tf.TensorSpec([3]),
        spec,
    )


@pytest.mark.sampled(7)
@pytest.mark.parametrize("function", kinds.FUNCTIONS, ids=lambda f: f.name)
@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
)
def test_every_kind_of_input(function, dtype):
    if dtype.startswith("complex") and not function.takes_complex:
        return
    found = {}
    for kind in function.kinds:
        label = np.asarray(kinds.labels(kind))
        specs = (
            tf.TensorSpec([None, kinds.COLUMNS], dtype),
            tf.TensorSpec([None], label.dtype),
        )
        for op in stranded(functools.partial(kinds.call, function, kind), *specs):
            found.setdefault(op, []).append(kind)
    assert not found


@pytest.mark.parametrize("name", ["sum", "max", "euclidean_norm"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers(name, dtype):
    function = next(f for f in kinds.FUNCTIONS if f.name == name)
    for kind in function.kinds:
        label = tf.TensorSpec([None], np.asarray(kinds.labels(kind)).dtype)
        call = functools.partial(kinds.call, function, kind)
        assert not stranded(call, tf.TensorSpec([None, kinds.COLUMNS], dtype), label)


LAYERS = {
    "batch_norm": lambda x, w, _: tro.batch_norm(x, w[0], w[1]),
    "masked batch_norm": lambda x, w, ids: tro.batch_norm(x, where=ids[:, None] > 0),
    "group_norm": lambda x, w, _: tro.group_norm(x, 2, w[0], w[1]),
    "dense loss": lambda x, *_: tro.softmax_cross_entropy_with_logits(x * x, x),
    "sparse loss": lambda x, _, ids: tro.sparse_softmax_cross_entropy_with_logits(
        ids, x, ignore_class=0, label_smoothing=0.1
    ),
    "linear loss": lambda x, w, ids: tro.linear_cross_entropy(ids, x, w, w[0]),
    "mean linear loss": lambda x, w, ids: tro.linear_cross_entropy(
        ids, x, w, ignore_class=0, reduction="mean"
    ),
    "bags": lambda x, w, ids: tro.embedding_lookup_sparse(
        w, *(tf.SparseTensor(ids[:, None], y, [9]) for y in (ids, x[:, 0]))
    ),
    "clipped ragged bags": lambda x, w, ids: tro.embedding_lookup_sparse(
        w, tf.RaggedTensor.from_row_splits(ids, ids, validate=False), max_norm=1
    ),
    "cumsum": lambda x, _, ids: tro.cumsum(x, where=ids[:, None] > 0),
    "cumprod": lambda x, *_: tro.cumprod(x, exclusive=True),
    "ragged cumulative_logsumexp": lambda x, _, ids: (
        tro.cumulative_logsumexp(
            tf.RaggedTensor.from_row_splits(x, ids, validate=False), 1
        ).values
    ),
    "argmax": lambda x, *_: tf.cast(tro.argmax(x), x.dtype) * x,
    "sparse argmin": lambda x, _, ids: (
        x * tf.cast(tro.argmin(tf.SparseTensor(ids[:, None], x[:, 0], [9])), x.dtype)
    ),
    "weighted_moments": lambda x, w, _: tro.weighted_moments(x, [1], w[0]),
    "merged rows": lambda x, _, ids: tro.to_dense(
        tro.l2_normalize(tf.SparseTensor(ids[:, None], x[:, 0], [9]))
    ),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_layers_and_losses(name, dtype):
    specs = tf.TensorSpec([None, 8], dtype), tf.TensorSpec([8, 8], dtype)
    assert not stranded(LAYERS[name], *specs, tf.TensorSpec([None], tf.int64))
