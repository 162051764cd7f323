"""argmax and argmin, in every mode and on every kind of input."""

import numpy as np
import pytest
import tensorflow as tf
from support import expect, modes, oracle, table

import tf_reduce_ops as tro


def with_ties(rng, shape, dtype):
    if oracle.is_integer(dtype):
        return oracle.sample(rng, shape, dtype)
    x = rng.integers(-4, 5, shape).astype(float)
    rare = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
    x = np.where(rng.random(shape) < 0.01, rare, x)
    x[0, 0], x[1, 0] = -np.inf, np.inf
    return x.astype(oracle.dtype_of(dtype))


@table.every_position
@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", [*oracle.FLOATS, "int8", "uint64"])
def test_values(rng, row, dtype, kernel_mode):
    x, mask = with_ties(rng, (5, 70, 18), dtype), rng.random((70, 18)) < 0.3
    mask[5] = False
    cases = [(axis, where) for axis in (0, 1, -1) for where in (False, True)]
    got = modes.run(
        kernel_mode,
        lambda x, mask: [row.fn(x, a, where=mask if w else None) for a, w in cases],
        x,
        mask,
    )
    for y, (axis, where) in zip(got, cases, strict=True):
        assert y.dtype == np.int64
        row.check(y, x, axis, mask if where else None)


@table.every_position
def test_the_first_nan_wins(row, mode):
    assert modes.run(mode, row.fn, np.float32([1, 2, np.nan, np.inf, np.nan])) == 2


def test_the_defaults_are_stocks():
    x = np.array([[False, True], [True, True]])
    expect.equal(tro.argmax(x), tf.argmax(x), strict=True)
    for dtype in ("int16", "uint16", "int32"):
        expect.equal(tro.argmin(x, 1, dtype).numpy(), np.zeros(2, dtype), strict=True)


@table.every_position
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("mode", ["eager", "graph", "jit"])
def test_ragged_input_is_the_masked_dense_tensor(rng, row, axis, mode):
    if axis < 2 and mode == "jit":
        return  # As for the reductions, XLA cannot merge ragged rows.
    values = with_ties(rng, (40, 2), "float32")
    inner = tf.RaggedTensor.from_row_lengths(values, [3, 0, 9, 1, 20, 0, 7, 0])
    x = tf.RaggedTensor.from_row_lengths(inner, [2, 0, 5, 1])
    for mask in (None, rng.random((40, 2)) < 0.6):
        where = None if mask is None else x.with_flat_values(mask)
        got = modes.run(mode, lambda x, where: row.fn(x, axis, where=where), x, where)
        live = x.with_flat_values(np.ones((40, 2), bool)) if mask is None else where
        want = row.reference(x.to_tensor().numpy(), axis, live.to_tensor().numpy())
        expect.equal(got.to_tensor(-1, shape=want.shape), want)


@table.every_position
@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("axis", [0, -1])
def test_sparse_input_is_its_dense_tensor(rng, row, axis, dtype, mode):
    """Entries repeat and cancel, and some slices are full, or all of one sign."""
    shape = (4, 9, 3)
    indices = rng.integers(0, shape, (220, 3))
    signs = np.array([1, -1, 1, -1, 0, 0, 0, 0, 0])[indices[:, 1]]
    values = np.where(signs, signs, rng.integers(-2, 3, 220)).astype(dtype)
    if dtype == "float32":
        values[:2] = np.nan
    dense = np.zeros(shape, dtype)
    np.add.at(dense, tuple(indices.T), values)
    got = modes.run(
        mode, lambda i, v: row.fn(tf.SparseTensor(i, v, shape), axis), indices, values
    )
    row.check(got, dense, axis)


def test_a_sparse_axis_may_be_huge_or_have_no_entries():
    x = tf.SparseTensor([[0, 0], [0, 1], [1, 2**40]], [-1.0, -2.0, 3.0], [3, 2**41])
    expect.equal(tro.argmax(x, 1), [2, 2**40, 0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit int32"):
        tro.argmax(x, 1, tf.int32)
    none = tf.SparseTensor(np.zeros((0, 2), np.int64), np.zeros(0), [2, 5])
    expect.equal(tro.argmin(none, 1), [0, 0])


@table.every_position
@pytest.mark.parametrize("mode", ["jit", "as_gpu"])
def test_dynamic_sizes(rng, row, mode):
    x, kept = with_ties(rng, (90, 7), "float32"), rng.random(90) < 0.5

    def fn(x, kept):
        return [row.fn(tf.boolean_mask(x, kept), axis) for axis in (0, 1)]

    for axis, got in enumerate(modes.run(mode, fn, x, kept)):
        row.check(got, x[kept], axis)


def test_an_empty_axis_is_an_error():
    with pytest.raises(ValueError, match="axis 1 is empty"):
        tro.argmax(tf.zeros([2, 0]), 1)
    assert tro.argmax(tf.zeros([0, 2]), 1).shape == [0]
    for mode in ("graph", "jit"):
        with pytest.raises(modes.RAISED, match="the axis is empty"):
            modes.run(mode, lambda x: tro.argmax(x[x > 1]), np.zeros(4))


@table.every_position
@pytest.mark.parametrize("dtype", ["float16", "float32", "uint64"])
def test_the_form_for_export_and_batching(rng, row, dtype):
    x, mask = with_ties(rng, (5, 9, 40), dtype), rng.random((5, 9, 40)) < 0.2
    for where in (None, mask):
        with tro.stock_ops():
            row.check(row.fn(x, 1, where=where).numpy(), x, 1, where)
    got = tf.vectorized_map(
        lambda pair: row.fn(pair[0], where=pair[1]),
        (x, mask),
        fallback_to_while_loop=False,
    )
    row.check(got.numpy(), x, 1, mask)


@pytest.mark.parametrize(
    ("x", "arguments", "error", "message"),
    [
        ([1j], {}, TypeError, "must be real"),
        (1.0, {}, ValueError, "is a scalar"),
        ([1.0], {"axis": [0]}, TypeError, "must be an int"),
        ([1.0], {"output_type": tf.float32}, TypeError, "output_type"),
        ([1.0], {"output_type": "nonsense"}, TypeError, "output_type"),
        ([1.0], {"output_type": tf.uint16, "where": True}, TypeError, "output_type"),
        (
            np.ones(40000),
            {"output_type": tf.int16},
            tf.errors.InvalidArgumentError,
            "fit",
        ),
    ],
)
def test_bad_arguments(x, arguments, error, message):
    with pytest.raises(error, match=message):
        tro.argmax(x, **arguments)


@pytest.mark.slow
def test_a_position_past_2_to_the_31():
    x = tf.pad(
        tf.constant([1, 0], tf.bfloat16), tf.constant([[2**31 + 5, 0]], tf.int64)
    )
    assert tro.argmax(x).numpy() == 2**31 + 5
