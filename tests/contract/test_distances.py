"""Cosine similarity and cdist, through TensorFlow, in every mode."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support import derivatives, expect, maps, modes, oracle
from support.derivatives import pulled_back

import tf_reduce_ops as tro

KINDS = {
    1: "abs_sum",
    2: "euclidean_norm",
    np.inf: "abs_max",
    3: "p_norm",
    0.5: "p_norm",
}


def check_sum(got, terms, sizes, shape, slack=1):
    """`got` is `terms` summed to `shape`, within the bound for a gradient."""
    padded = (1,) * (terms.ndim - len(shape)) + shape
    axes = tuple(a for a, n in enumerate(padded) if n == 1)
    want, squares = (t.sum(axes).reshape(shape) for t in (terms, sizes**2))
    maps.check_slopes(got, want, slack * np.sqrt(squares))


def check_cosine(results, a, b, g):
    y, slopes = results
    u, v = np.broadcast_arrays(oracle.widen(a), oracle.widen(b))
    g = oracle.widen(g)[..., None]
    with np.errstate(all="ignore"):
        want = maps.over(
            maps.total(u * v), np.sqrt(maps.total(u * u) * maps.total(v * v))
        )
        oracle.assert_close(y, want[..., 0], maps.bound(a.dtype), scale=1)
        assert (np.abs(oracle.widen(y)) <= 1).all()
        for got, x, pair in zip(slopes, (a, b), [(u, v), (v, u)], strict=True):
            terms, sizes = maps.cosine_slopes(*pair)
            check_sum(got, terms * g, sizes * g, x.shape)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_cosine(dtype, kernel_mode, rng):
    far = maps.far_rows(rng, 21, dtype)
    shapes = [
        ((5, 40), (5, 40)),
        ((70, 3), (3,)),
        ((4, 1, 17), (6, 17)),
        ((2,) * 9,) * 2,
    ]
    pairs = [[oracle.sample(rng, s, dtype) for s in pair] for pair in shapes]
    pairs += [[far, rng.permutation(far)], [far, -far]]
    upstream = [
        oracle.sample(rng, np.broadcast(a, b).shape[:-1], dtype) for a, b in pairs
    ]

    def fn(pairs, upstream):
        return list(
            map(functools.partial(pulled_back, tro.cosine_similarity), pairs, upstream)
        )

    results = modes.run(kernel_mode, fn, pairs, upstream)
    for got, pair, g in zip(results, pairs, upstream, strict=True):
        check_cosine(got, *pair, g)


def test_all_pairs_keep_zero_vectors_and_nan_to_themselves(mode, rng):
    a = oracle.sample(rng, (40, 24), "float32")
    a[1], a[2, 3], a[3, 0] = 0, np.nan, np.inf
    got = modes.run(mode, lambda a: tro.cosine_similarity(a[:, None], a), a)
    each = [tro.cosine_similarity(point, a) for point in a]
    expect.close(got, each, atol=2.0**-22, nan=True)
    expect.equal(np.diagonal(got)[4:], np.ones(36))


def test_cosine_over_other_axes_and_of_nan(mode, rng):
    a, b = rng.standard_normal((2, 3, 4, 5))
    got = modes.run(mode, lambda a, b: tro.cosine_similarity(a, b, [0, 2], True), a, b)
    dot = lambda u, v: (u * v).sum((0, 2), keepdims=True)  # noqa: E731
    oracle.assert_close(got, dot(a, b) / np.sqrt(dot(a, a) * dot(b, b)), 32, scale=1)
    a, b = np.float32([[0, 0], [np.inf, 1]]), np.float32([[np.nan, 1], [1, 1]])
    assert np.isnan(modes.run(mode, tro.cosine_similarity, a, b)).all()


def check_distances(results, a, b, g, order, mode):
    y, (of_a, of_b) = results
    x = oracle.widen(a)[..., :, None, :] - oracle.widen(b)[..., None, :, :]
    mask = np.ones(x.shape, bool)
    with np.errstate(all="ignore"):
        want = oracle.norm(x, mask, order)
        terms = (
            maps.reduction_slopes(KINDS[order], x, mask, order)
            * oracle.widen(g)[..., None]
        )
    exact = KINDS[order] != "p_norm"
    ulps = (
        (4 if exact and not modes.is_portable(mode) else 32)
        if oracle.is_double(a.dtype)
        else 1
        if exact
        else 4
    )
    # A GPU computes these in float32, within 8 ulp for a gradient.
    in_blocks = mode == "as_gpu" and a.dtype == np.float32 and order in (1, 2)
    oracle.assert_close(y, want, 8 // order if in_blocks else ulps)
    for got, points, sign, axis in [(of_a, a, 1, -2), (of_b, b, -1, -3)]:
        check_sum(
            got,
            sign * terms.sum(axis),
            np.sqrt((terms**2).sum(axis)),
            points.shape,
            1 + in_blocks,
        )


@pytest.mark.sampled(4)
@pytest.mark.parametrize("order", KINDS)
def test_cdist(order, kernel_mode, rng):
    cases = [((7, 5), (20, 5), dtype) for dtype in oracle.FLOATS]
    cases += [
        ((2, 1, 3, 4), (3, 5, 4), "bfloat16"),
        ((3, 4), (2, 5, 4), "float16"),
        ((0, 2), (3, 2), "f4"),
        ((2, 0), (3, 0), "f4"),
    ]
    pairs = [
        [oracle.sample(rng, s, dtype, 100) for s in shapes] for *shapes, dtype in cases
    ]
    for dtype in oracle.FLOATS if order >= 1 else []:
        far = maps.far_rows(rng, 4, dtype)[1::5]
        pairs.append([far, np.vstack([far, far * far.dtype.type(-2)])])
    shapes = [
        np.broadcast(a[..., :, None, :1], b[..., None, :, :1]).shape[:-1]
        for a, b in pairs
    ]
    upstream = [
        oracle.sample(rng, s, a.dtype) for s, (a, _) in zip(shapes, pairs, strict=True)
    ]

    def fn(pairs, upstream):
        distances = functools.partial(tro.cdist, ord=order)
        return list(map(functools.partial(pulled_back, distances), pairs, upstream))

    results = modes.run(kernel_mode, fn, pairs, upstream)
    for got, pair, g in zip(results, pairs, upstream, strict=True):
        check_distances(got, *pair, g, order, kernel_mode)


@pytest.mark.parametrize("order", [1, 2])
def test_cdist_in_float32_blocks(order, rng):
    """Sizes around a GPU's blocks, with points and upstream gradients of any scale."""
    cases = [
        (16, 33, 130, 1, 1),
        (37, 5, 17, 2.0**-100, 2.0**-60),
        (3, 70, 3, 2.0**126, 2.0**-20),
        (18, 19, 1, 2.0**-100, 2.0**122),
        (9, 4, 64, 2.0 ** rng.integers(-110, 110, 64), 1),
    ]
    pairs, upstream = [], []
    for n, m, depth, scale, of_upstream in cases:
        a, b = (np.float32(rng.uniform(-3, 3, (k, depth)) * scale) for k in (n, m))
        b[0], b[1, 1:] = a[0], a[1, 1:]
        pairs.append([a, b])
        upstream.append(np.float32(rng.uniform(-1, 1, (n, m)) * of_upstream))

    def fn(pairs, upstream):
        distances = functools.partial(tro.cdist, ord=order)
        return list(map(functools.partial(pulled_back, distances), pairs, upstream))

    results = modes.run("as_gpu", fn, pairs, upstream)
    for got, pair, g in zip(results, pairs, upstream, strict=True):
        check_distances(got, *pair, g, order, "as_gpu")


FUNCTIONS = [
    lambda z: tro.cosine_similarity(z[:2], z[2:4]),
    lambda z: tro.cosine_similarity(z[:2, None], z[2:]),
    lambda z: tro.cosine_similarity(z[:3], z[4], keepdims=True),
    *(lambda z, p=p: tro.cdist(z[:2], z[2:], p) for p in (2, 1.5, np.inf)),
]


@pytest.mark.sampled(11)
@pytest.mark.parametrize("fn", FUNCTIONS)
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_derivatives_match_finite_differences(fn, mode, rng):
    derivatives.check(
        functools.partial(modes.run, mode), fn, rng.standard_normal((5, 3)), rng
    )


@pytest.mark.parametrize("fn", FUNCTIONS[1:4])
def test_batching_and_unknown_shapes(fn, rng):
    z = rng.standard_normal((4, 5, 3))
    slope = derivatives.gradient(fn)
    want = np.stack([slope(tf.constant(each)) for each in z])
    expect.close(tf.vectorized_map(slope, z, False), want, atol=1e-14)
    for mode, shape in [("graph", None), ("jit", [None, None])]:
        specs = [tf.TensorSpec(shape, tf.float64)]
        expect.close(
            modes.run(mode, slope, z[0], input_signature=specs), want[0], atol=1e-14
        )


def test_cdist_of_dynamic_sizes(rng):
    a, keep = oracle.sample(rng, (6, 3), "float32"), np.array([1, 0, 1, 1, 0, 1], bool)

    def fn(a, keep):
        pair = [tf.boolean_mask(a, keep), tf.boolean_mask(a, ~keep)]
        return pulled_back(tro.cdist, pair, tro.cdist(*pair) * 0 + 1)

    got = modes.run("jit", fn, a, keep)
    check_distances(got, a[keep], a[~keep], np.ones((4, 2)), 2, "portable")


def test_no_differences_are_stored():
    x = np.ones((64, 48), "f4")
    fn = lambda a, b, g: pulled_back(tro.cdist, [a, b], g)  # noqa: E731
    assert "64,64,48" not in modes.hlo(fn, x, x, np.ones((64, 64), "f4"))


def test_all_pairs_and_one_shared_set_are_not_broadcast():
    a, b = np.ones((64, 1, 48), "f4"), np.ones((50, 48), "f4")
    for fn, shape in [(tro.cosine_similarity, (64, 50)), (tro.cdist, (64, 1, 50))]:
        both = functools.partial(pulled_back, fn)
        graph = (
            tf.function(both)
            .get_concrete_function([tf.constant(a), tf.constant(b)], tf.ones(shape))
            .graph
        )
        sizes = [
            y.shape.num_elements() or 0
            for op in graph.get_operations()
            for y in op.outputs
        ]
        assert max(sizes) == 64 * 50


def test_a_huge_order_has_the_gradient_of_the_largest_difference():
    fn = derivatives.gradient(lambda a: tro.cdist(a, [[0.0, 0]], 1e18))
    expect.equal(fn(tf.constant([[3.0, 1]])), [[1, 0]])


X = tf.ones([2, 3])


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: tro.cdist(X, X[0]), ValueError, r"\[..., m, d\]"),
        (lambda: tro.cdist(X, X[:, :2]), ValueError, r"\[..., m, d\]"),
        (
            lambda: tro.cdist(tf.ones([2, 1, 1]), tf.ones([3, 1, 1])),
            ValueError,
            "broadcast",
        ),
        (lambda: tro.cdist(X.numpy(), np.ones((2, 3))), TypeError, "must be equal"),
        (lambda: tro.cdist(X, X, 0), ValueError, "`ord`"),
        (lambda: tro.cdist(X, tf.cast(X, tf.float64)), TypeError, "must be equal"),
        (lambda: tro.cosine_similarity(X, X[:, :2]), ValueError, "broadcast"),
        (
            lambda: tro.cosine_similarity(tf.range(1), [2]),
            TypeError,
            "`a` has dtype int32",
        ),
    ],
)
def test_bad_arguments(call, error, match):
    with pytest.raises(error, match=match):
        call()
