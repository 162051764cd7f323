"""Random sparse tensors, each with the dense array that it means."""

import dataclasses

import numpy as np
import tensorflow as tf

from support import oracle


@dataclasses.dataclass
class Sample:
    indices: np.ndarray
    values: np.ndarray
    shape: tuple

    @classmethod
    def draw(cls, rng, shape, count, dtype="float64"):
        """Unordered, with repeats. Floats are small eighths, so repeats add exactly."""
        count = count if all(shape) else 0
        indices = (rng.random((count, len(shape))) * shape).astype(np.int64)
        values = oracle.sample(rng, (count,), dtype)
        if not oracle.is_integer(dtype):
            values = (
                np.round(
                    values.astype(complex if dtype in oracle.COMPLEX else float) * 8
                )
                / 8
            ).astype(values.dtype)
        return cls(indices, values, tuple(shape))

    @classmethod
    def of(cls, x):
        return cls(x.indices.numpy(), x.values.numpy(), tuple(x.dense_shape.numpy()))

    def dense(self):
        result = np.zeros(self.shape, self.values.dtype)
        with np.errstate(all="ignore"):
            for index, value in zip(self.indices, self.values, strict=True):
                result[tuple(index)] += value
        return result

    def tensor(self):
        return tf.SparseTensor(
            self.indices, tf.constant(self.values), tf.constant(self.shape, tf.int64)
        )

    def at_entries(self, dense):
        """A gradient to the dense array, as the gradient to the values."""
        return np.array([dense[tuple(index)] for index in self.indices], dense.dtype)
