"""The other parts of a training step: clipping lists, cdist, and a transformer."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks import contenders
from benchmarks.contenders import Fn, in_every_mode
from benchmarks.inputs import data, long
from benchmarks.measure import Array, Call, Case
from benchmarks.suites import training

Built = tuple[dict[str, Call], "Array | None"]

_WIDTH = 768
_LAYER = [(_WIDTH, _WIDTH), (_WIDTH,)] * 4 + [(_WIDTH,)] * 5
_LAYER += [(_WIDTH, 4 * _WIDTH), (4 * _WIDTH,), (4 * _WIDTH, _WIDTH)]
_LISTS = {"192 of a transformer": _LAYER * 12, "1000 small": [(32, 32), (7,)] * 500}


def _list(shapes: list[tuple[int, ...]], dtype: str, clip: bool) -> Built:
    arrays = {shape: data(shape, dtype) for shape in set(shapes)}
    squares = {shape: (long(x) ** 2).sum() for shape, x in arrays.items()}
    norm = np.sqrt(sum(squares[shape] for shape in shapes))
    tensors = [tf.constant(arrays[shape]) for shape in shapes]
    written = clip * sum(arrays[shape].nbytes for shape in shapes)
    calls = {"floor": contenders.floor(tensors * (1 + clip), written)}
    for name, module in [("ours", tro), ("stock", tf if clip else tf.linalg)]:
        fn = (
            (lambda xs, m=module: m.clip_by_global_norm(xs, 1.0)[0])
            if clip
            else module.global_norm
        )
        calls |= in_every_mode(name, fn, tensors)
    return calls, long(arrays[shapes[0]]) / norm if clip else np.array([norm])


def _by_products(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """The usual formula, which cancels for points that are near each other."""
    squares = tf.reduce_sum(a * a, 1)[:, None] + tf.reduce_sum(b * b, 1)
    return tf.sqrt(tf.maximum(squares - 2 * tf.matmul(a, b, transpose_b=True), 1e-30))


def _cdist(points: int, depth: int, order: float, backward: bool) -> Built:
    """The points lie around 10, as data that has not been centred does."""
    a, b = (10 + data((points, depth), seed=seed) for seed in (0, 1))
    arrays = [data((points, points), seed=2), a, b] if backward else [a, b]
    tensors = list(map(tf.constant, arrays))
    wrap: Fn = training.with_gradients if backward else lambda fn: fn
    ours = wrap(functools.partial(tro.cdist, ord=order))
    calls: dict[str, Call] = {
        "ours jit": contenders.jit(ours, *tensors),
        "ours eager": functools.partial(ours, *tensors),
    }
    if order == 2:
        calls["by products, jit"] = contenders.jit(wrap(_by_products), *tensors)
    if torch := contenders.optional("torch"):

        def exact(torch: Any, a: Any, b: Any) -> Any:
            return torch.cdist(a, b, order, "donot_use_mm_for_euclid_dist")

        calls["torch"] = (
            training.torch_step(exact, arrays)
            if backward
            else functools.partial(exact, torch, *map(contenders.to_torch, arrays))
        )
    if not backward and (scipy := contenders.optional("scipy.spatial.distance")):
        calls["scipy"] = lambda: scipy.cdist(a, b, "minkowski", p=order).astype("f4")
    return calls, (np.abs(long(a[:4])[:, None] - b) ** order).sum(-1) ** (1 / order)


def _all_cosines(shape: tuple[int, int, int], dtype: str) -> Built:
    """Beside normalising and a matrix product, whose error grows with the depth."""
    n, m, depth = shape
    a, b = data((n, depth), dtype), data((m, depth), dtype, 1)

    def ours(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        return tro.cosine_similarity(a[:, None], b)

    def by_product(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        units = (tf.math.l2_normalize(x, 1) for x in (a, b))
        return tf.matmul(*units, transpose_b=True)

    tensors = tf.constant(a), tf.constant(b)
    calls = in_every_mode("ours", ours, *tensors)
    u, v = (x / np.sqrt((x * x).sum(1, keepdims=True)) for x in (long(a[:1]), long(b)))
    return calls | in_every_mode("product", by_product, *tensors), v @ u[0]


def _per_example() -> Built:
    """The gradients of a perceptron, for each of 64 examples."""
    shapes = [(64, 256), (256,), (256, 256), (256,), (256, 10), (10,)]
    tensors = [tf.constant(data((64, *shape))) for shape in shapes]
    calls: dict[str, Call] = {}
    for name, module in [("ours", tro), ("stock", tf)]:

        def each(xs: list[tf.Tensor], module: Any = module) -> Any:
            return module.clip_by_global_norm(xs, 1.0)[0]

        batched = functools.partial(tf.vectorized_map, each)
        calls |= in_every_mode(name, batched, tensors)
        del calls[f"{name} eager"]  # It would trace on each call.
    return calls, None


class OurLayerNorm(keras.layers.LayerNormalization):
    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tro.layer_norm(
            x, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )


class Block(keras.layers.Layer):
    def __init__(self, width: int, ours: bool) -> None:
        super().__init__()
        norm = OurLayerNorm if ours else keras.layers.LayerNormalization
        self.norms = [norm(), norm()]
        self.dense = [keras.layers.Dense(n * width) for n in (3, 1, 4, 1)]
        self.softmax: Fn = tro.softmax if ours else tf.nn.softmax

    def call(self, x: tf.Tensor) -> tf.Tensor:
        heads = tf.reshape(self.dense[0](self.norms[0](x)), [*x.shape[:2], 3, 4, -1])
        q, k, v = tf.unstack(tf.transpose(heads, [2, 0, 3, 1, 4]))
        weights = self.softmax(tf.matmul(q * q.shape[-1] ** -0.5, k, transpose_b=True))
        x += self.dense[1](tf.reshape(tf.transpose(weights @ v, [0, 2, 1, 3]), x.shape))
        return x + self.dense[3](tf.nn.relu(self.dense[2](self.norms[1](x))))


def _training_step(ours: bool, tokens: tf.Tensor) -> Fn:
    """Of 4 layers of width 128, which predict each of 256 tokens from itself."""
    width, module = 128, tro if ours else tf.nn
    blocks = [Block(width, ours) for _ in range(4)]
    model = keras.Sequential(
        [keras.layers.Dense(width), *blocks, keras.layers.Dense(256)]
    )
    x = tf.one_hot(tokens, 256)
    model(x)
    optimizer = keras.optimizers.SGD(0.01)
    optimizer.build(model.trainable_variables)

    def step(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(module.log_softmax(model(x)) * x)
        gradients = tape.gradient(loss, model.trainable_variables)
        clipped, _ = (tro if ours else tf).clip_by_global_norm(gradients, 1.0)
        optimizer.apply(clipped, model.trainable_variables)
        return loss

    return step


def _transformer() -> Built:
    tokens = tf.constant(np.random.default_rng(0).integers(0, 256, (16, 128)))
    calls: dict[str, Call] = {}
    for name in ("ours", "stock"):
        step = _training_step(name == "ours", tokens)
        calls |= in_every_mode(name, step, tf.one_hot(tokens, 256))
    return calls, None


def cases(megabytes: float) -> Iterator[Case]:
    for name, shapes in _LISTS.items():
        for dtype in training.DTYPES if len(shapes) < 1000 else ["float32"]:
            for clip, fn in enumerate(["global_norm", "clip_by_global_norm"]):
                build = functools.partial(_list, shapes, dtype, bool(clip))
                yield Case("lists", f"{fn}, {dtype}, {name}", build)
    for points, depth, order in [
        (2048, 384, 2),
        (2048, 3, 2),
        (2048, 64, 1),
        (512, 64, 3),
    ]:
        for backward in (False, True):
            name = (
                f"{points} points of {depth}, order {order}"
                + ", with gradient" * backward
            )
            yield Case(
                "cdist", name, functools.partial(_cdist, points, depth, order, backward)
            )
    for shape, dtype in [
        ((256, 50_000, 128), "float32"),
        ((2048, 2048, 768), "float32"),
        ((256, 50_000, 128), "bfloat16"),
    ]:
        build = functools.partial(_all_cosines, shape, dtype)
        yield Case("all cosines", f"{dtype}, {list(shape)}", build)
    yield Case("per example", "clip_by_global_norm of 64 examples", _per_example)
    yield Case("transformer", "a step on 16 sequences of 128", _transformer)
