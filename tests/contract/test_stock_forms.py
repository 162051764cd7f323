"""Every function under `tro.stock_ops()`: its answers, its range and its gradients."""

import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, maps, modes, oracle
from support.maps import every_map
from support.table import ROWS, every_row

import tf_reduce_ops as tro
from tf_reduce_ops import _ops

ULPS = 32
"""The bound in docs/export.md, for slices of up to 32 elements."""
MODES = pytest.mark.parametrize("mode", ["eager", "graph", "jit"])


def run_stock(mode, fn, *args):
    """As `modes.run`, and fails if any of our ops is run or traced."""
    with tro.stock_ops(), mock.patch.object(_ops, "_wrapper", pytest.fail):
        return modes.run(mode, fn, *args)


def check_all(row, mode, cases):
    """Each case is an array and the options for it."""

    def run(*arrays):
        return [
            row(x, **options) for x, (_, options) in zip(arrays, cases, strict=True)
        ]

    bounded = dataclasses.replace(row, ulps=(ULPS,) * 3, cancelled_bits=(20, 49))
    results = run_stock(mode, run, *(x for x, _ in cases))
    for got, (x, options) in zip(results, cases, strict=True):
        bounded.check(np.asarray(got), x, **options)


@pytest.mark.sampled(21)
@MODES
@every_row
def test_reductions_of_every_dtype(row, mode, rng):
    cases = []
    for dtype in row.dtypes:
        x = oracle.sample(rng, (3, 4, 5), dtype)
        where = rng.random((3, 1, 5)) < 0.6
        where[0] = False
        cases += [(x, {"axis": (0, 2), "keepdims": True})]
        cases += [(x, {"axis": -1, "where": where})]
    x = oracle.sample(rng, (2,) * 7, "float32")
    cases += [(x, {"axis": (0, 2, 4, 6)}), (x[0, 0], {"axis": None})]
    cases += [(x[0, 0, 0, 0, 0], {"axis": ()}), (np.zeros((2, 0), "f4"), {"axis": 1})]
    check_all(row, mode, cases)


@pytest.mark.sampled(21)
@MODES
@every_row
def test_reductions_over_the_whole_range(row, mode, rng):
    odd = [np.nan, np.inf, -np.inf, 0, 2]
    pairs = np.array([[a, b] for a in odd for b in odd], np.float32)
    arrays = [maps.far_rows(rng, 6, dtype) for dtype in oracle.FLOATS]
    check_all(row, mode, [(x, {"axis": 1}) for x in [*arrays, pairs]])


def test_a_long_product_stays_in_range():
    x = np.repeat(np.float32([1.375, -1 / 1.375]), 1001)
    want = oracle.widen(x).prod()
    oracle.assert_close(run_stock("eager", tro.reduce_prod, x), want, 2 * x.size)


@pytest.mark.parametrize(("factor", "want"), [(1e300, np.inf), (1e-300, 0)])
def test_the_exponent_of_a_long_product_does_not_wrap(factor, want):
    assert run_stock("eager", tro.reduce_prod, np.full(2_200_000, factor)) == want


def check_slopes(got, want, terms, x, label):
    """A gradient is promised wherever float32, or float64, holds it with some room."""
    scale = np.maximum(terms, abs(want)).max(-1, keepdims=True)
    info = oracle.finfo(x.dtype)
    room = (scale < float(info.max) / 64) & (
        scale > float(info.smallest_normal) * 2**24
    )
    kept = (room | (scale == 0))[:, 0]
    assert kept.any()
    oracle.assert_close(got[kept], want[kept], ULPS, label, scale=scale[kept])


@pytest.mark.sampled(21)
@MODES
@pytest.mark.parametrize(
    "row",
    [
        r
        for r in ROWS
        if r.kind not in ("sum", "mean", "prod", "moments", "count_nonzero")
    ],
    ids=lambda row: row.name,
)
def test_gradients_of_reductions_over_the_whole_range(row, mode, rng):
    for dtype in ("float32", "float64"):
        x = maps.far_rows(rng, 6, dtype)
        where = np.ones(x.shape, bool)
        where[:, 1] = False
        x[:, 1] = np.nan
        with np.errstate(all="ignore"):
            wide = oracle.widen(x)
            sizes = abs(row.reference(wide, where))
            want = maps.reduction_slopes(row.kind, wide, where, row.parameter)
        info = oracle.finfo(dtype)
        fits = sizes < float(info.max)
        if row.kind in ("variance", "p_norm"):  # See "Range" in docs/export.md.
            least, most = float(info.smallest_normal) * 2**24, float(info.max) / 2**24
            fits = (sizes == 0) | ((least < sizes) & (sizes < most))
        gradient = derivatives.gradient(lambda x, where: row(x, 1, where=where))
        got = run_stock(mode, gradient, x, where)
        check_slopes(got[fits], want[fits], 0, x, f"{row.name} of {dtype}")


@pytest.mark.sampled(15)
@MODES
@every_map
def test_maps_over_the_whole_range(row, mode, rng):
    for dtype in oracle.FLOATS:
        x = maps.far_rows(rng, 6, dtype)
        upstream = maps.far_upstreams(rng, x.shape, dtype)[0]
        where = rng.random(x.shape) < 0.7 if row.takes_mask else None
        y, (dx,) = run_stock(
            mode,
            lambda x, g, where=where: derivatives.pulled_back(
                lambda x: row(x, 1, where=where), [x], g
            ),
            x,
            upstream,
        )
        wide, mask = oracle.widen(x), np.broadcast_to(where is None or where, x.shape)
        with np.errstate(all="ignore"):
            want = row.value(wide, mask)
            slopes, terms = row.slopes(wide, oracle.widen(upstream), mask)
        scale = np.where(np.isfinite(want), abs(want), 0).max(-1, keepdims=True)
        label = f"{row.name} of {dtype}"
        scale = np.maximum(scale, row.least_scale or "softmax" in row.kind)
        oracle.assert_close(y, want, ULPS, label, scale=scale)
        if x.itemsize > 2:
            check_slopes(dx, slopes, terms, x, f"gradient of {label}")


def _clipped_rows(x):
    rows = tf.IndexedSlices(x, tf.constant([5, 0, 5]), tf.constant([6, 4]))
    (first, second), norm = tro.clip_by_global_norm([rows, x], 0.5)
    return first.values + second * norm + tro.clip_by_norm(rows, 0.5).values


def _sparse(x):
    indices = [[0, 1], [2, 2], [0, 1], [1, 0]]
    s = tf.SparseTensor(indices, x[0], [3, 3])
    return tro.reduce_std(s, 1) + tro.reduce_euclidean_norm(s, 0) + tro.reduce_max(s, 1)


OTHERS = {
    "weights": lambda x: tro.layer_norm(x, x[:, 0], x[:, 1], 0) * tro.rms_norm(x, x[0]),
    "softmax_of_columns": lambda x: tro.softmax(x, 0) + tro.log_softmax(x, (0, 1)),
    "cosine": lambda x: tro.cosine_similarity(x[:, None], x[:2] + 1),
    "cdist": lambda x: sum(tro.cdist(x, x[:2] + 1, p) for p in (1, 2, 3, math.inf)),
    "global_norm": lambda x: tro.global_norm([x, None, x[0]]),
    "clipped_rows": _clipped_rows,
    "product": lambda x: tro.reduce_prod(x, 1) * tro.moments(x, 1)[1],
    "matrices": lambda x: sum(tro.norm(x, p, (0, 1)) for p in (1, 2, "nuc")),
    "complex": lambda x: tro.l2_normalize(tf.complex(x, x[0]), 1),
    "sparse": _sparse,
    "reduce": lambda x: tro.reduce(x, tf.zeros([], x.dtype), tf.add, 1, order="any"),
}


@pytest.mark.sampled(15)
@MODES
@pytest.mark.parametrize("name", OTHERS)
def test_the_other_functions_agree_with_our_kernels(name, mode, rng):
    def run(x):
        return OTHERS[name](x), derivatives.gradient(OTHERS[name])(x)

    x = rng.standard_normal((3, 4))
    for got, want in zip(
        run_stock(mode, run, x), modes.run("eager", run, x), strict=True
    ):
        expect.close(got, want, 1e-9, 1e-12)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_lists_and_distances_over_the_whole_range(size):
    def run(a, b):
        (clipped, _), norm = tro.clip_by_global_norm([a, b], size)
        cosine = tro.cosine_similarity(a, a + b)
        return [clipped[0, :1], norm, cosine * size, tro.cdist(a, b)]

    a, b = np.float32([[[3, 0]], [[0, 4]]]) * np.float32(size)
    got = np.concatenate([np.ravel(y) for y in run_stock("graph", run, a, b)])
    expect.close(got, np.array([0.6, 5, 0.6, 5]) * size, 1e-6)


@pytest.mark.parametrize("fn", [tro.l2_normalize, tro.clip_by_norm])
def test_a_negative_limit_gives_nan(fn):
    argument = "epsilon" if fn is tro.l2_normalize else "clip_norm"
    got = run_stock(
        "eager", lambda x, limit: fn(x, **{argument: limit}), np.ones(2), np.float64(-1)
    )
    assert np.isnan(got).all()


def test_unknown_rank_and_axes(rng):
    def run(x, axis):
        return (
            tro.reduce_std(x, axis),
            tro.softmax(x, axis),
            tro.layer_norm(x, axis=axis),
        )

    args = rng.standard_normal((3, 4)), np.int32([-2])
    signature = [tf.TensorSpec(None, tf.float64), tf.TensorSpec([None], tf.int32)]
    with tro.stock_ops():
        results = modes.run("graph", run, *args, input_signature=signature)
    for got, want in zip(results, modes.run("eager", run, *args), strict=True):
        expect.close(got, want, 1e-12)


def test_the_gradient_of_an_op_from_outside_the_block(rng):
    x = tf.constant(rng.standard_normal((3, 4)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = tro.cdist(tro.layer_norm(x, x[0]), x) * tro.reduce_std(x)
    got = run_stock("eager", lambda: tape.gradient(y, x))
    expect.close(got, tape.gradient(y, x), 1e-12)
