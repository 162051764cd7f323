"""Draws arguments in every form that TensorFlow or Keras takes, and some wrong ones."""

import random

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.weak_tensor import WeakTensor

from support import oracle

DTYPES = ["float32"] * 6 + [
    *oracle.FLOATS,
    *oracle.FLOATS,
    "complex64",
    "int32",
    "bool",
]
SHAPES = [(3, 4)] * 6 + [(2, 3, 4)] * 4 + [(4,), (), (2, 1, 4), (0, 4), (3, 0)]


class Draw:
    """Each argument is usually one that stock takes."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dtype, self.shape = self.random.choice(DTYPES), self.random.choice(SHAPES)
        self.promotion = self.pick(["off"], ["all", "safe"], 0.1)

    def pick(self, usual, odd=(), chance=0.15):
        is_odd = odd and self.random.random() < chance
        return self.random.choice(odd if is_odd else usual)

    def array(self, shape=None, dtype=None):
        shape = self.shape if shape is None else shape
        dtype = oracle.dtype_of(dtype or self.dtype)
        x = oracle.sample(self.rng, shape, "c16" if dtype.kind == "c" else "f8")
        return np.asarray(x * 2).astype(dtype)

    def in_any_form(self, array):
        forms = [np.asarray, tf.Variable, lambda x: np.asarray(x)[()]]
        if array.dtype in (np.float32, np.float64, np.int32):
            forms += [
                np.ndarray.tolist,
                lambda x: WeakTensor.from_tensor(tf.constant(x)),
            ]
        return self.pick([tf.constant], forms, 0.35)(np.asarray(array))

    def any_dtype(self):
        own = self.dtype if self.dtype in oracle.FLOATS else "float32"
        return self.pick(
            [own], ["float16", "float32", "float64", "int32", "int64"], 0.3
        )

    def x(self):
        odd = [
            lambda: tf.sparse.from_dense(self.array((3, 4), "f4")),
            *[lambda: tf.RaggedTensor.from_row_lengths(self.array((7,)), [4, 1, 2])]
            * 3,
            lambda: keras.KerasTensor(self.shape, "float16"),
            lambda: self.random.choice([None, "text"]),
        ]
        return self.pick([lambda: self.in_any_form(self.array())], odd)()

    def other(self):
        shape = self.pick([self.shape], [self.shape[-2:], (*self.shape[:-1], 1)])
        return self.in_any_form(self.array(shape, self.pick([None], ["f4", "f8"])))

    def gradient(self):
        values = tf.constant(self.array((3, 4), self.pick([None], ["f2", "f4", "f8"])))
        rows = tf.IndexedSlices(values, tf.constant([2, 0, 2]), tf.constant([3, 4]))
        dense = self.in_any_form(self.array(None, self.pick([None], ["f2", "f8"])))
        return self.pick([dense, dense, rows], [None, self.x()], 0.1)

    def gradients(self):
        entries = [self.gradient() for _ in range(self.pick([1, 3], [0], 0.05))]
        return self.pick([entries, tuple(entries)], [iter(()), self.x(), "text"], 0.05)

    def ids(self):
        return self.pick([tf.constant([2, 0, 2]), [[1], [0]]], [1])

    def labels(self):
        shape = self.pick([self.shape[:-1]], [(*self.shape[:-1], 1), (7,)])
        dtype = self.pick(["int32", "int64"], ["uint8", "float32"])
        return self.in_any_form(np.asarray(self.rng.integers(0, 4, shape), dtype))

    def axis(self):
        usual = [None, 0, -1, -1, 1, (0, 1), [-1, 0], [1]]
        odd = [5, -5, (0, 0), (), 1.0, True, "0", np.int64(0), np.array([0]), range(1)]
        return self.pick(usual, [*odd, tf.constant(0), tf.constant([0, 1]), (0, 1, 2)])

    def one_axis(self):
        return self.pick([0, -1, 1], [self.axis()], 0.3)

    def flag(self):
        return self.pick(
            [True, False], [None, 1, 0, "yes", np.True_, tf.constant(True)]
        )

    def size(self):
        shape = self.pick([()], [(1,), (4,), (3, 1), (2, 3, 4)], 0.35)
        return self.in_any_form(
            np.asarray(1 + abs(self.array(shape, "f8"))).astype(
                oracle.dtype_of(self.any_dtype())
            )
        )

    def limit(self):
        odd = [0, np.inf, np.nan, None, "1", True, 1e30]
        return self.pick([0.5, 2, 100.0, *(self.size() for _ in range(4))], odd)

    def order(self):
        usual = ["euclidean", "fro", 1, 2, np.inf, 3, 0.5, np.float32(2), np.int64(1)]
        odd = ["nuc", 0, -1, -2, -np.inf, None, True, tf.constant(2.0)]
        return self.pick(usual, odd, 0.3)

    def epsilon(self):
        return self.pick([1e-3, 50.0], [0, None, "1", np.float32(0.1), np.array(0.1)])

    def weights(self):
        shape = self.pick([self.shape[-1:]], [self.shape[:2], (), (1,), (7,)])
        dtype = self.pick([None], ["float32", "float64"])
        return self.pick([self.in_any_form(self.array(shape, dtype)), None])

    def mask(self):
        shape = self.pick([self.shape, self.shape[-1:]], [(7,), (2, *self.shape)])
        flags = self.rng.random(shape) < 0.6
        dtype = self.pick(["bool", "bool", "int32", "float32"])
        return self.pick([tf.constant, np.asarray])(np.asarray(flags).astype(dtype))

    def policy(self):
        return self.pick([None, "mixed_float16", "mixed_bfloat16", "float64"])

    def rate(self):
        return self.pick([1.0, 0.5])
