"""The running reductions, in every mode and on every kind of input."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, modes, oracle, table

import tf_reduce_ops as tro
from tf_reduce_ops import _ops

ORDERS = [
    {"exclusive": exclusive, "reverse": reverse}
    for exclusive, reverse in itertools.product([False, True], repeat=2)
]
every_order = pytest.mark.parametrize(
    "order", ORDERS, ids=["plain", "reverse", "exclusive", "both"]
)
SUM, PROD, LOGSUMEXP = table.SCANS


@pytest.mark.parametrize("dtype", ["complex64", "int32", "bool"])
def test_logsumexp_takes_only_floats(dtype):
    with pytest.raises(TypeError, match="dtype"):
        tro.cumulative_logsumexp(tf.zeros([2], dtype))


@pytest.mark.sampled(5)
@table.scans_with([*oracle.FLOATS, *oracle.COMPLEX, "int16", "uint64"])
def test_values(rng, scan, dtype, kernel_mode):
    for axis, order in zip([-1, 0, 1, 1], ORDERS, strict=True):
        x = scan.sample(rng, (5, 301, 18), dtype)
        mask = rng.random((301, 18)) < 0.8 if order["exclusive"] else None
        got = modes.run(
            kernel_mode,
            lambda x, mask, axis=axis, order=order: scan.fn(
                x, axis, where=mask, **order
            ),
            x,
            mask,
        )
        scan.check(got, x, axis, mask, mode=kernel_mode, **order)


@table.every_scan
@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_result_out_of_range_does_not_spoil_the_later_ones(scan, dtype, kernel_mode):
    big = float(oracle.finfo(dtype).max) * 0.75
    small = 8 / big
    x = [
        [big, big, -big, -big, 1, 2],
        [big, big, small, small, -1, 3],
        [small, small, big, big, 0, 2],
        [-np.inf, -np.inf, 0, -20, np.inf, 1],
        [1, np.inf, -np.inf, 2, 0, 1],
        [1, 2, np.nan, np.inf, 0, 1],
    ]
    x = np.array(x).astype(oracle.dtype_of(dtype))
    got = modes.run(kernel_mode, lambda x: scan.fn(x, 1), x)
    scan.check(got, x, 1, mode=kernel_mode)


def test_long_sums_neither_drift_nor_stall(mode):
    tenths = np.full(10**6, 0.1, np.float32)
    assert modes.run(mode, tro.cumsum, tenths)[-1] == 100000
    ones = np.ones(1024, oracle.dtype_of("bfloat16"))
    assert modes.run(mode, tro.cumsum, ones)[-1] == 1024


def test_small_terms_beside_a_winner_are_kept(kernel_mode):
    got = modes.run(kernel_mode, tro.cumulative_logsumexp, np.float32([0, -20]))
    oracle.assert_close(got, [0, np.log1p(np.exp(oracle.LONG(-20)))], 4)


@table.every_scan
@pytest.mark.parametrize("mode", ["eager", "call", "portable"])
def test_dtypes_and_empty_input(rng, scan, mode):
    flags, x = rng.random((3, 40)) < 0.7, scan.sample(rng, (3, 40), "bfloat16")
    cases = [(flags, "float32"), (x, "float32"), (x, "complex64"), (x[:, :0], None)]
    cases += [(x[:0], None), (x[:, :1], None)]
    if scan.row.exact:
        cases += [(flags, "int32"), (scan.sample(rng, (3, 40), "int8"), "int64")]
    got = modes.run(
        mode,
        lambda *xs: [scan.fn(x, 1, dtype=c[1]) for x, c in zip(xs, cases, strict=True)],
        *(x for x, _ in cases),
    )
    for y, (x, dtype) in zip(got, cases, strict=True):
        scan.check(y, x, 1, dtype=dtype, mode=mode)


@table.every_scan
@every_order
@pytest.mark.sampled(5)
def test_every_order_of_derivative(rng, scan, order, mode):
    x = rng.standard_normal((2, 6))
    x[0, [1, 4]] = x[1, 3] = 0
    mask = np.array([True, True, False, True, True, True])
    derivatives.check(
        lambda fn, *args: modes.run(mode, fn, *args),
        # No finite difference can be taken of the logsumexp of no elements.
        lambda x: tf.maximum(scan.fn(x, 1, where=mask, **order), -1e3),
        x,
        rng,
    )


@pytest.mark.parametrize("scan", [SUM, PROD], ids=["sum", "prod"])
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_complex_derivatives(rng, scan, mode):
    x = oracle.sample(rng, (5,), "complex128")
    x[2] = 0
    derivatives.check(lambda fn, *args: modes.run(mode, fn, *args), scan.fn, x, rng)


def test_forward_mode_around_a_traced_gradient():
    x = tf.constant([1.0, 2, 3])
    slopes = tf.function(derivatives.gradient(tro.cumprod), autograph=False)
    with tf.autodiff.ForwardAccumulator(x, tf.ones(3)) as forward:
        y = slopes(x)
    expect.equal(forward.jvp(y), [6, 5, 3])


def test_third_derivatives_at_three_zeros():
    def along(fn, i):
        return lambda x: derivatives.gradient(fn)(x)[i]

    third = along(along(along(tro.cumprod, 0), 2), 3)
    # The prefixes with all three zeros have the other factors 2, and 2 * 5.
    assert third(tf.constant([0.0, 2, 0, 0, 5])).numpy() == 12


def gradient_terms(scan, x, g):
    """terms[j, k] is what result j adds to the gradient of element k."""
    n, x = len(x), oracle.widen(x)
    within = np.tri(n, dtype=bool)
    with np.errstate(all="ignore"):
        if scan is PROD:
            slopes = np.cumprod(np.where(np.eye(n, dtype=bool), 1, x[:, None]), 0)
        elif scan is LOGSUMEXP:
            peaks = np.maximum.accumulate(x)[:, None]
            gaps = np.where(x == peaks, 0, x - peaks)
            slopes = np.where(within & (x > -np.inf), np.exp(gaps), 0)
            slopes /= np.maximum(slopes.sum(1, keepdims=True), 1)
        else:
            slopes = np.ones((n, n))
        return np.where(
            within & (g != 0)[:, None], slopes * oracle.widen(g)[:, None], 0
        )


def check_gradient(scan, mode, x, g, each_alone=False):
    (got,) = modes.run(
        mode, lambda x, g: derivatives.pulled_back(scan.fn, [x], g)[1], x, g
    )
    terms = gradient_terms(scan, x, g)
    sizes = np.maximum(np.sqrt((terms**2).sum(0)), abs(terms.sum(0)))
    scale = sizes if each_alone else sizes.max()
    ulps = 32 if oracle.is_double(x.dtype) else 4
    oracle.assert_close(got, terms.sum(0), ulps, str(x[:8]), scale=scale)


@table.every_scan
@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_the_gradient_of_a_long_slice(rng, scan, dtype, kernel_mode):
    x, g = scan.sample(rng, 1500, dtype), oracle.sample(rng, 1500, dtype)
    check_gradient(scan, kernel_mode, x, g)
    if scan is LOGSUMEXP:
        rising = np.arange(1500, dtype=float) / 7 + 1000
        check_gradient(scan, kernel_mode, rising.astype(x.dtype), abs(g))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_of_a_product_over_the_whole_range(dtype, kernel_mode):
    big = float(oracle.finfo(dtype).max) ** 0.8
    last = np.eye(24, dtype=dtype)[-1]
    for x in (
        np.repeat([big, 1 / big], 12),
        np.repeat([1 / big, big], 12),
        np.repeat([big, 1 / big, 0, big, 1 / big], [10, 1, 1, 1, 11]),
    ):
        check_gradient(PROD, kernel_mode, x.astype(dtype), last, each_alone=True)
    # An infinite result that is not used spoils no gradient.
    x = np.array([2, 3, *[np.inf] * 22], dtype)
    check_gradient(PROD, kernel_mode, x, np.eye(24, dtype=dtype)[1], each_alone=True)


def test_an_overflow_does_not_spoil_the_earlier_tangents():
    x = tf.fill([3000], 2.0)
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
        y = tro.cumprod(x)
    expect.equal(forward.jvp(y)[:4], [1, 4, 12, 32])


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_the_gradient_at_huge_and_infinite_logits(rng, dtype, kernel_mode):
    g = oracle.sample(rng, 6, dtype)
    for x in (
        [-np.inf, -np.inf, 0, -np.inf, 1, 2],
        [-np.inf] * 6,
        [1, np.inf, 2, np.inf, -np.inf, 0],
        [-1e30, -1e30, -1e30, 1e30, 1e30, 3],
        [1e6, 1e6 + 1, 1e6 - 2, 1e6 + 3, 0, 1e6],
    ):
        check_gradient(LOGSUMEXP, kernel_mode, np.array(x).astype(g.dtype), g)


def test_higher_derivatives_at_infinite_logits_are_those_of_the_rest(rng, mode):
    x, v = np.array([-np.inf, 0.5, -np.inf, 2, 1]), rng.standard_normal(5)
    finite = np.isfinite(x)
    weights = np.array([0.0, 1, 0, 2, -3])

    def loss(weights):
        return lambda x: tf.reduce_sum(
            tf.math.multiply_no_nan(tro.cumulative_logsumexp(x), weights)
        )

    got = modes.run(mode, derivatives.all_orders(loss(weights)), x, v)
    want = modes.run(
        "eager", derivatives.all_orders(loss(weights[finite])), x[finite], v[finite]
    )
    for own, other in zip(got, want, strict=True):
        expect.close(own[finite] if own.ndim else own, other, 1e-12, 1e-15)
        assert own.ndim == 0 or not own[~finite].any()


def ragged_input(rng, scan):
    values = scan.sample(rng, (40, 2), "float64")
    inner = tf.RaggedTensor.from_row_lengths(values, [3, 0, 9, 1, 20, 0, 7, 0])
    return tf.RaggedTensor.from_row_lengths(inner, [2, 0, 5, 1])


@table.every_scan
@pytest.mark.sampled(3)
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("mode", ["eager", "graph", "call", "portable"])
def test_ragged_input_is_the_masked_dense_tensor(rng, scan, axis, mode):
    if axis < 2 and mode in ("call", "portable"):
        return  # As for the reductions, XLA cannot merge ragged rows.
    x = ragged_input(rng, scan)
    mask, g = rng.random((40, 2)) < 0.8, rng.standard_normal((40, 2))
    present = x.with_flat_values(np.ones_like(mask)).to_tensor().numpy()

    def dense(values):
        return x.with_flat_values(values).to_tensor()

    for order in ORDERS[1:3]:

        def of_ragged(values, order=order):
            where = x.with_flat_values(mask)
            y = scan.fn(x.with_flat_values(values), axis, where=where, **order)
            return y.flat_values

        def of_dense(values, order=order):
            return scan.fn(dense(values), axis, where=dense(mask), **order)[present]

        got = modes.run(
            mode, lambda v: derivatives.pulled_back(of_ragged, [v], g), x.flat_values
        )
        y, (dx,) = derivatives.pulled_back(of_dense, [x.flat_values], g.ravel())
        expect.close(got[0].ravel(), y, 1e-13, 1e-14)
        expect.close(*map(tf.convert_to_tensor, (got[1][0], dx)), 1e-12, 1e-13)


def test_sparse_input_is_its_dense_tensor():
    x = tf.SparseTensor([[1, 2], [0, 0], [1, 2]], [1.0, 2.0, 4.0], [2, 4])
    expect.equal(tro.cumsum(x, 1), [[2, 2, 2, 2], [0, 0, 5, 5]])


@table.every_scan
@pytest.mark.sampled(3)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("mode", ["call", "portable", "as_gpu"])
def test_dynamic_sizes(rng, scan, axis, mode):
    x, kept = scan.sample(rng, (30, 4), "float32"), rng.random(30) < 0.6

    def fn(x, kept):
        x = tf.boolean_mask(x, kept)
        y, (dx,) = derivatives.pulled_back(
            lambda x: scan.fn(x, axis, reverse=True, where=x < 1), [x], x
        )
        return y, dx

    y, dx = modes.run(mode, fn, x, kept)
    scan.check(y, x[kept], axis, x[kept] < 1, mode=mode, reverse=True)
    expect.close(dx, modes.run("eager", fn, x, kept)[1], 1e-5, 1e-6)


@table.every_scan
def test_unknown_shapes_and_axes_and_high_ranks(rng, scan):
    x, mask = scan.sample(rng, (2,) * 9, "float32"), rng.random((2, 1) * 4 + (2,)) < 0.8

    def fn(x, axis, mask):
        return derivatives.pulled_back(lambda x: scan.fn(x, axis, where=mask), [x], x)

    y, (dx,) = modes.run("eager", fn, x, -4, mask)
    scan.check(y, x, -4, mask)
    specs = [tf.TensorSpec(None, dtype) for dtype in ("float32", "int32", "bool")]
    # Of an unknown rank, TensorFlow broadcasts at most five axes.
    inner = (0,) * 4
    again = modes.run("graph", fn, x[inner], -4, mask[inner], input_signature=specs)
    scan.check(again[0], x[inner], -4, mask[inner])
    expect.close(again[1][0], dx[inner], 1e-6)


@table.every_scan
def test_batching(rng, scan):
    x, mask = scan.sample(rng, (3, 5, 2), "float64"), rng.random((3, 2)) < 0.8

    def each(pair):
        return derivatives.pulled_back(
            lambda x: scan.fn(x, 0, True, where=pair[1]),
            [pair[0]],
            tf.ones_like(pair[0]),
        )

    arrays = tf.constant(x), tf.constant(mask)
    y, (dx,) = tf.vectorized_map(each, arrays, fallback_to_while_loop=False)
    scan.check(y.numpy(), x, 1, mask[:, None], exclusive=True)
    for i in range(3):
        expect.close(dx[i], each((arrays[0][i], arrays[1][i]))[1][0], 1e-14)
    with tf.GradientTape() as outer:
        outer.watch(row := arrays[0][0, :, 0])
        slopes = derivatives.gradient(scan.fn)(row)
    hessian = outer.jacobian(slopes, row, unconnected_gradients="zero")
    expect.close(hessian, tf.transpose(hessian), 1e-12, 1e-14)


@table.every_scan
@pytest.mark.sampled(2)
@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize("is_ragged", [True, False])
def test_the_form_for_export(rng, scan, is_static, is_ragged):
    x, mask = scan.sample(rng, (21, 2), "float32"), rng.random((21, 2)) < 0.8
    x[3] = 0
    x[10] = -np.inf if scan is LOGSUMEXP else 0

    def fn(x, mask):
        def run(x):
            if not is_ragged:
                return scan.fn(x, 0, reverse=True, where=mask)
            rows = tf.RaggedTensor.from_row_splits(x, [0, 8, 8, 21], validate=False)
            y = scan.fn(rows, 1, True, where=rows.with_values(mask))
            return y.values

        return derivatives.pulled_back(run, [x], tf.ones_like(x))

    shape = x.shape if is_static else [None, 2]
    specs = [tf.TensorSpec(shape, dtype) for dtype in ("float32", "bool")]
    with tro.stock_ops():
        traced = tf.function(fn, autograph=False).get_concrete_function(*specs)
    assert not any(op.type in _ops.ROWS for op in traced.graph.get_operations())
    arrays = tf.constant(x), tf.constant(mask)
    for got, want in zip(
        *map(tf.nest.flatten, (traced(*arrays), fn(*arrays))), strict=True
    ):
        expect.close(tf.convert_to_tensor(got), want, 1e-5, 1e-5)


@table.every_scan
def test_the_form_for_export_keeps_the_range(scan):
    x = np.float32([[3e38, 3e38, -3e38, -3e38, 1], [3e38, 3e38, 1e-37, 1e-37, 2]])
    with tro.stock_ops():
        got = scan.fn(x, 1)
    expect.close(got, scan.fn(x, 1), 1e-6, 1)


def test_a_shape_may_depend_on_a_scan_of_constants():
    def fn(x):
        return x[: tro.cumsum(tf.ones([100], tf.int32))[40]]

    assert modes.run("jit", fn, np.ones(100)).shape == (41,)


@table.every_scan
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"axis": 2}, ValueError, "out of range"),
        ({"axis": None}, TypeError, "must be an int"),
        ({"axis": [0]}, TypeError, "must be an int"),
        ({"axis": 0.5}, TypeError, "axis"),
        ({"reverse": "yes"}, TypeError, "reverse"),
        ({"where": [True] * 4}, ValueError, "broadcast"),
        ({"where": [1.0]}, TypeError, "bool"),
        ({"dtype": "int32"}, TypeError, "float or complex"),
    ],
)
def test_bad_arguments(scan, arguments, error, message):
    with pytest.raises(error, match=message):
        scan.fn(tf.ones([2, 3]), **arguments)
