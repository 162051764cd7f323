"""Metric learning on scikit-learn's digits, compiled with XLA.

The loss calls TensorFlow's own `tf.math.reduce_euclidean_norm`. Without the import
of tf_reduce_ops, that does not compile on TensorFlow 2.21 and older.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_reduce_ops as tro

STEPS = 600
BATCH = 128
REQUIRED_ACCURACY = 0.95


class Embedding(tf.Module):
    """Maps 64 pixels to 16 coordinates, and learns one anchor point for each digit."""

    def __init__(self) -> None:
        self.hidden = tf.Variable(tf.random.normal([64, 128], stddev=0.15))
        self.output = tf.Variable(tf.random.normal([128, 16], stddev=0.1))
        self.anchors = tf.Variable(tf.random.normal([10, 16]))

    @tf.function(jit_compile=True)
    def distances(self, pixels: tf.Tensor) -> tf.Tensor:
        points = tf.nn.relu(pixels @ self.hidden) @ self.output
        return tf.math.reduce_euclidean_norm(points[:, None] - self.anchors, axis=-1)

    @tf.function(jit_compile=True)
    def train(self, pixels: tf.Tensor, digits: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            closeness = -self.distances(pixels)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(digits, closeness)
            loss = tf.reduce_mean(losses)
        variables = [self.hidden, self.output, self.anchors]
        for variable, gradient in zip(
            variables, tape.gradient(loss, variables), strict=True
        ):
            variable.assign_sub(0.3 * gradient)
        return loss


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        (pixels / 16).astype(np.float32), digits, random_state=0, stratify=digits
    )
    tf.random.set_seed(0)
    rng = np.random.default_rng(0)
    print(f"TensorFlow {tf.__version__}, {len(train_y)} + {len(test_y)} images")
    with tf.device("/CPU:0"):
        model = Embedding()
        for step in range(STEPS + 1):
            batch = rng.choice(len(train_y), BATCH, replace=False)
            loss = model.train(train_x[batch], train_y[batch])
            if step % 100 == 0:
                accuracy = np.mean(np.argmin(model.distances(test_x), 1) == test_y)
                print(f"step {step:3}  loss {loss:.3f}  test accuracy {accuracy:.1%}")

    info = tro.cpu_info()
    print(f"The SIMD kernel ({info.instruction_set}) ran {info.calls} times.")
    if accuracy < REQUIRED_ACCURACY or info.calls < STEPS:
        raise SystemExit("The model did not train as it should on our kernel.")


if __name__ == "__main__":
    main()
