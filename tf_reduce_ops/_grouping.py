"""Finds the entries that share an index, in ops that compile with static shapes."""

from __future__ import annotations

import tensorflow as tf


def group_ids(keys: tf.Tensor) -> tf.Tensor:
    """For each entry of a vector, an id that exactly the equal entries share.

    The id is the position of one of them, so the ids are below the vector's length.
    """
    order = tf.argsort(keys, stable=True)
    ordered = tf.gather(keys, order)
    first = tf.searchsorted(ordered, keys)
    return tf.gather(order, first)


def add_repeats(values: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """Each group's sum at its id, and zero in the other rows."""
    return tf.math.unsorted_segment_sum(values, ids, tf.shape(values)[0])
