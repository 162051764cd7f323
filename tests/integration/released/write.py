"""Records what a release stores and offers, for test_released.py to hold us to.

Run it once for each format, with that release's package on the path and the oldest
TensorFlow that CI tests: `python write.py format_1`. Never rewrite a folder.
"""

import functools
import inspect
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro

REDUCTIONS = "euclidean_norm sum mean prod max min variance std logsumexp".split()  # noqa: SIM905
ORDERS = [0, 1, 3, np.inf, -np.inf]
FUNCTIONS = ["plain", "compiled", "scattered", "sparsified"]
FUNCTIONS += ["fused", "segmented", "compiled_segments"]


def dense(x, where):
    """Between them, these hold every reduction op."""
    results = {}
    for name in REDUCTIONS:
        fn = getattr(tro, f"reduce_{name}")
        results[name] = fn(x, 1)
        results[f"masked {name}"] = fn(x, [0], True, where=where)
    for order in ORDERS:
        results[f"norm {order}"] = tro.vector_norm(x, order, -1)
    results["mean of moments"], results["variance of moments"] = tro.moments(x, [0])
    results["wide sample std"] = tro.reduce_std(x, dtype=tf.float64, ddof=1)
    results["integer sum"] = tro.reduce_sum(tf.cast(9 * x, tf.int32), 0)
    results["complex norm"] = tro.vector_norm(tf.complex(x, x * x), axis=0)
    results["normalised"] = tro.l2_normalize(x, 1)
    results["clipped"] = tro.clip_by_norm(x, 1.5, [1])
    (results["clipped together"], _), _ = tro.clip_by_global_norm([x, x * x], 1.0)
    results["generic"] = tro.reduce(x, 0.0, lambda a, b: a + b, 1)
    return results


def scattered(x, where):
    """Sparse and repeated input. Merging repeats takes the op TroFirstOccurrence."""
    s = tf.sparse.from_dense(tf.where(where, x, 0))
    rows = tf.IndexedSlices(x, tf.range(tf.shape(x)[0]) // 2, tf.shape(x))
    return {
        "sparse norm": tro.reduce_euclidean_norm(s, 1),
        "sparse variance": tro.reduce_variance(s, 0),
        "norm of repeated rows": tro.global_norm([rows]),
    }


def with_gradients(functions, x):
    results = {}
    for name, fn in functions.items():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = results[name] = fn(x)
            loss = tf.sin(y)
        results[f"gradient of {name}"] = tape.gradient(loss, x)
    return results


def fused(x, where):
    """The maps, the lists, the distances and every backward op, from format 2 on."""
    weights = tf.range(5.0)
    functions = {
        "layer_norm": lambda x: tro.layer_norm(x, weights, weights),
        "rms_norm": lambda x: tro.rms_norm(x, weights),
        "softmax": lambda x: tro.softmax(x, where=where),
        "log_softmax": tro.log_softmax,
        "l2_normalize": lambda x: tro.l2_normalize(x, 1),
        "clip_by_norm": lambda x: tro.clip_by_norm(x, 1.5, 1),
        "global_norm": lambda x: tro.global_norm([x]),
        "clip_by_global_norm": lambda x: tro.clip_by_global_norm([x], 1.0)[0][0],
        "moments": lambda x: tro.moments(x, [0])[1],
        "cosine": lambda x: tro.cosine_similarity(x, x * x),
        "cdist": lambda x: tro.cdist(x, x * x),
    }
    for name in REDUCTIONS:
        functions[name] = functools.partial(getattr(tro, f"reduce_{name}"), axis=1)
    for order in ORDERS:
        functions[f"norm {order}"] = functools.partial(tro.vector_norm, ord=order)
    return with_gradients(functions, x)


def segmented(x, where):
    """Every kind of the two segment ops, from format 2 on."""
    options = {"segment_ids": tf.range(tf.shape(x)[0]) % 2, "num_segments": 2}
    functions = {
        name: functools.partial(getattr(tro, f"unsorted_segment_{name}"), **options)
        for name in [*REDUCTIONS, "softmax"]
    }
    return with_gradients(functions, x)


def make_module():
    module = tf.Module()
    specs = [tf.TensorSpec([None, 5]), tf.TensorSpec([None, 5], tf.bool)]
    options = {"input_signature": specs, "autograph": False}
    module.plain = tf.function(dense, **options)
    module.compiled = tf.function(dense, jit_compile=True, **options)
    module.scattered = tf.function(scattered, **options)
    if hasattr(tro, "layer_norm"):
        module.fused = tf.function(fused, **options)
        module.segmented = tf.function(segmented, **options)
        module.compiled_segments = tf.function(segmented, jit_compile=True, **options)
    # The stored signatures of these two name the type that sparsify passes to them.
    module.doubled = tf.function(lambda m: m * 2, autograph=False)
    module.inner = tf.function(lambda m: tf.reduce_sum(m * m, 1), autograph=False)

    def sparsified(x, where):
        s = tf.sparse.from_dense(tf.where(where, x, 0))
        return {"sums": tro.sparsify(lambda m: module.inner(module.doubled(m)))(s)}

    module.sparsified = tf.function(sparsified, **options)
    return module


def describe(fn):
    return [
        {"name": p.name, "kind": p.kind.name}
        | ({} if p.default is p.empty else {"default": repr(p.default)})
        for p in inspect.signature(fn).parameters.values()
    ]


def main(folder):
    folder.mkdir()
    rng = np.random.default_rng(1)
    x = rng.standard_normal((4, 5)).astype(np.float32)
    where = rng.random((4, 5)) < 0.7
    where[:2] = True
    module = make_module()
    arrays = {"x": x, "where": where}
    for function in filter(vars(module).__contains__, FUNCTIONS):
        for name, y in getattr(module, function)(x, where).items():
            arrays[f"{function}: {name}"] = y.numpy()
    tf.saved_model.save(module, str(folder / "model"))
    np.savez_compressed(folder / "results.npz", **arrays)
    lines = [f'"{n}": {json.dumps(describe(getattr(tro, n)))}' for n in tro.__all__]
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
