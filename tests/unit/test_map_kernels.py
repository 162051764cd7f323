"""The traversals that reduce and then map, and that of pairs, on NumPy arrays."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import expect, maps, oracle
from support.maps import MAP_ROWS, every_map

from tf_reduce_ops import _cpu

# With these, small input reaches every boundary between tiles, chunks and tasks.
SMALL = {
    "row_length": 32,
    "staged_elements": 256,
    "task_elements": 64,
    "parallel_elements": 1,
    "map_row_bytes": 512,
    "map_column_bytes": 64,
    "map_piece_bytes": 64,
    "map_column_steps": 9,
    "map_few_tiles": 3,
    "map_shared_elements": 64,
    "list_task_elements": 50,
    "pair_depth": 7,
}
LAYOUTS = [
    ((), []),
    ((19, 1), [1]),
    ((300, 3), [1]),
    ((7, 15), [1]),
    ((9, 16), [1]),
    ((131, 77), [1]),
    ((2, 4111), [1]),
    ((331, 3), [0]),
    ((21, 17), [0]),
    ((270, 70), [0]),
    ((3, 1033), [0]),
    ((5, 18, 33), [0, 2]),
    ((4, 9, 20), [1]),
    ((3, 2, 4, 2, 5), [0, 2, 4]),
]
every_dtype = pytest.mark.parametrize("dtype", oracle.FLOATS)


@pytest.fixture(params=_cpu.instruction_sets())
def _isa(request):
    before = _cpu.instruction_set()
    _cpu.use_instruction_set(request.param)
    yield
    _cpu.use_instruction_set(before)


every_isa = pytest.mark.usefixtures("_isa")


def check_row(row, x, g, axes, rng, where=None, **options):
    dtype = "float32" if x.itemsize == 2 and rng.random() < 0.5 else x.dtype
    shape = [x.shape[a] for a in axes]
    weights = [oracle.sample(rng, shape, dtype, 1) for _ in range(row.weights)]
    weights = weights[: rng.integers(0, 4)]
    (y,) = row.run_kernel(x, axes, None, weights, where=where, **options)
    row.check(y, x, axes, weights, where)
    got = row.run_kernel(x, axes, g, weights, where=where, **options)
    row.check_gradients(got, x, g, axes, weights, where)


@every_isa
@every_dtype
@every_map
def test_layouts(row, dtype, rng):
    for i, (shape, axes) in enumerate(LAYOUTS):
        x, g = (oracle.sample(rng, shape, dtype, center) for center in (i % 3, 0))
        check_row(row, x, g, axes, rng, sizes=SMALL if rng.random() < 0.5 else {})


@every_isa
@every_dtype
@every_map
def test_the_whole_range(row, dtype, rng):
    for length in (3, 100):
        x = maps.far_rows(rng, length, dtype)
        for g in maps.far_upstreams(rng, x.shape, dtype):
            for a, b, axes in [(x, g, [1]), (x.T.copy(), g.T.copy(), [0])]:
                row.check(row.run_kernel(a, axes)[0], a, axes)
                row.check_gradients(row.run_kernel(a, axes, b), a, b, axes)


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_random_shapes_strides_and_masks(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 15, 16, 17, 33, 65], rng.integers(1, 4)))
    axes = np.flatnonzero(rng.random(len(shape)) < 0.5).tolist()
    row, dtype = rng.choice(MAP_ROWS), rng.choice(oracle.FLOATS)

    def broadcast(make):
        own = [n if rng.random() < 0.6 else 1 for n in shape]
        return np.broadcast_to(make(own), shape)

    x = oracle.sample(rng, shape, str(dtype))
    g = broadcast(lambda own: oracle.sample(rng, own, str(dtype)))
    where = broadcast(lambda own: rng.random(own) < 0.7) if row.takes_mask else None
    if where is not None:
        x[~where] = np.nan
    check_row(row, x, g, axes, rng, where, sizes=SMALL, threads=2)


@every_map
def test_bits_depend_neither_on_threads_nor_on_other_slices(row, rng):
    for shape, axes in LAYOUTS[5:]:
        x, g = (oracle.sample(rng, shape, "float64") for _ in "xg")
        weights = [np.ones([shape[a] for a in axes])] * row.weights
        one, five = (
            row.run_kernel(x, axes, g, weights, threads=n, sizes=SMALL) for n in (1, 5)
        )
        assert [y.tobytes() for y in one] == [y.tobytes() for y in five]
    x = oracle.sample(rng, (8, 40), "bfloat16")
    before = row.run_kernel(x, [1])[0][0]
    x[1], x[2] = 1e30, x[2] + 100
    assert row.run_kernel(x, [1])[0][0].tobytes() == before.tobytes()


@pytest.mark.sampled(13)
@every_dtype
@every_map
def test_error_does_not_grow_with_length(row, dtype, rng):
    # Equal elements round alike, so their errors add up.
    x = np.r_[1, np.full(2**19 + 76, 0.3)].astype(oracle.dtype_of(dtype))
    g = oracle.sample(rng, x.shape, dtype, 1)
    check_row(row, x, g, [0], rng, threads=2)
    check_row(row, x[: 2**19].reshape(-1, 16), g[: 2**19].reshape(-1, 16), [0], rng)


@pytest.mark.sampled(7)
@every_isa
@every_dtype
@pytest.mark.parametrize(
    ("kind", "parameter"),
    [
        *((k, 0) for k in ("euclidean_norm", "abs_sum", "abs_max", "abs_min")),
        *((k, 0) for k in ("max", "min", "logsumexp", "variance")),
        ("std", 1),
        *(("p_norm", p) for p in (3, 0.5, -1.5)),
    ],
)
def test_gradients_of_reductions(kind, parameter, dtype, rng):
    # The package does not use the kernel for float64, which is less accurate.
    dtype = "float32" if (kind, dtype) == ("p_norm", "float64") else dtype
    cases = [(oracle.sample(rng, shape, dtype), axes) for shape, axes in LAYOUTS]
    for x, axes in [*cases, (maps.far_rows(rng, 37, dtype), [1])]:
        kept = [1 if a in axes else n for a, n in enumerate(x.shape)]
        where = np.asarray(rng.random(x.shape) < 0.8) if rng.random() < 0.5 else None
        for g in maps.far_upstreams(rng, kept, dtype):
            g = np.broadcast_to(g, x.shape)
            options = {"given": [g], "where": where, "parameter": parameter}
            (got,) = _cpu.map(f"{kind}_grad", [x], axes, sizes=SMALL, **options)
            mask = np.broadcast_to(True if where is None else where, x.shape)
            got, wide, g, mask = (oracle.slices(a, axes) for a in (got, x, g, mask))
            with np.errstate(all="ignore"):
                want = maps.reduction_slopes(kind, oracle.widen(wide), mask, parameter)
                maps.check_slopes(got, want * oracle.widen(g), 0, f"{x.shape} {axes}")


@every_isa
@every_dtype
def test_the_cosines_of_all_pairs(dtype, rng):
    shapes = [
        ((70, 1, 37), (67, 37)),
        ((3, 1, 1100), (1, 17, 1100)),
        ((2, 1, 130, 2), (2, 5, 1, 2)),
        ((3, 1, 20, 1, 9), (2, 1, 4, 9)),
    ]
    pairs = [[oracle.sample(rng, s, dtype, 0.5) for s in pair] for pair in shapes]
    far = np.concatenate([maps.far_rows(rng, 37, dtype)] * 4)
    for pair in [*pairs, (far[:, None], far)]:
        a, b = np.broadcast_arrays(*pair)
        u, v = oracle.widen(a), oracle.widen(b)
        lengths = np.sqrt(maps.total(u * u) * maps.total(v * v))
        want = maps.over(maps.total(u * v), lengths)[..., 0]
        got = _cpu.reduce("cosine", a, [a.ndim - 1], other=b, threads=3)
        oracle.assert_close(got, want, 4, scale=1)
        assert abs(got).max() <= 1


@every_isa
@every_dtype
def test_cosine_and_its_gradient(dtype, rng):
    cases = [
        (*oracle.sample(rng, (2, *s), dtype, 0.5), axes) for s, axes in LAYOUTS[1:]
    ]
    far = maps.far_rows(rng, 37, dtype)
    for a, b, axes in [*cases, (far, rng.permutation(far), [1]), (far, far, [1])]:
        ones = np.broadcast_to(1.0, a.shape)
        got = _cpu.map("cosine_grad", [a, b], axes, given=[ones])
        u, v = (oracle.widen(oracle.slices(x, axes)) for x in (a, b))
        with np.errstate(all="ignore"):
            for each, pair in zip(got, [(u, v), (v, u)], strict=True):
                maps.check_slopes(oracle.slices(each, axes), *maps.cosine_slopes(*pair))
            lengths = np.sqrt(maps.total(u * u) * maps.total(v * v))
            want = maps.over(maps.total(u * v), lengths)[..., 0]
        oracle.assert_close(_cpu.reduce("cosine", a, axes, other=b), want, 4, scale=1)


@every_isa
@pytest.mark.parametrize("size", [1e-300, 1, 1e300])
def test_lists_of_any_sizes_and_dtypes(size, rng):
    lengths = [0, 1, 15, 16, 17, 49, 50, 51, 1000, 3, 3]
    xs = [oracle.sample(rng, n, d) for n in lengths for d in oracle.FLOATS]
    xs = [x * size if x.dtype == float else x * x.dtype.type(size >= 1) for x in xs]
    want = np.sqrt(sum((oracle.widen(x) ** 2).sum() for x in xs))
    clipped, norm = _cpu.clip_list(xs, size, sizes=SMALL)
    oracle.assert_close(np.float64(norm), want, 4)
    for got, x in zip(clipped, xs, strict=True):
        oracle.assert_close(got, oracle.widen(x) * (size / want), 4)
    again, _ = _cpu.clip_list(xs, size, sizes=SMALL, threads=5)
    assert [y.tobytes() for y in again] == [y.tobytes() for y in clipped]


ORDERS = [("euclidean_norm", 2), ("abs_sum", 1), ("abs_max", np.inf)]
ORDERS += [("p_norm", p) for p in (3, 0.5)]


def check_pairs(kind, order, a, b, rng, **options):
    options["parameter"] = order
    x = oracle.widen(a)[:, :, None] - oracle.widen(b)[:, None]
    mask = np.ones(x.shape, bool)
    g = oracle.sample(rng, x.shape[:-1], a.dtype)
    with np.errstate(all="ignore"):
        want = oracle.norm(x, mask, order)
        terms = maps.reduction_slopes(kind, x, mask, order) * oracle.widen(g)[..., None]
    double = oracle.is_double(a.dtype)
    ulps = (4, 32)[double] if kind == "p_norm" else (1, 4)[double]
    oracle.assert_close(_cpu.pairs(kind, a, b, **options), want, ulps, str(x.shape))
    for of_b, sign, axis in [(False, 1, 2), (True, -1, 1)]:
        got = _cpu.pairs(kind, a, b, upstream=g, of_b=of_b, **options)
        sizes = np.sqrt((terms**2).sum(axis))
        maps.check_slopes(got, sign * terms.sum(axis), sizes, str(x.shape))


@every_isa
@every_dtype
@pytest.mark.parametrize(("kind", "order"), ORDERS)
def test_pairs(kind, order, dtype, rng):
    shapes = [
        (1, 1, 1, 1),
        (3, 5, 17, 3),
        (1, 70, 66, 9),
        (2, 1, 530, 2),
        (1, 3, 4, 600),
    ]
    for batch, n, m, d in shapes:
        a, b = (oracle.sample(rng, (batch, k, d), dtype) for k in (n, m))
        b[:, 0] = a[:, 0]
        check_pairs(kind, order, a, b, rng, sizes=SMALL if d < 10 else {}, threads=2)
    if order >= 1:
        far = maps.far_rows(rng, 9, dtype)[None]
        check_pairs(
            kind, order, far[:, 1::5].copy(), far[:, 1::5] * far.dtype.type(-2), rng
        )


def test_bits_of_pairs_do_not_depend_on_threads(rng):
    a, b, g = rng.random((1, 3, 20)), rng.random((1, 900, 20)), rng.random((1, 3, 900))
    one, five = (
        _cpu.pairs("euclidean_norm", a, b, upstream=g, threads=n, sizes=SMALL)
        for n in (1, 5)
    )
    expect.equal(one, five)


@pytest.mark.skipif("avx2" not in _cpu.instruction_sets(), reason="it reads x86 code")
def test_the_compiler_keeps_the_prefetches_of_every_loop():
    """No result would show their loss, which doubles the time of a large input."""
    code = subprocess.check_output(["objdump", "-d", _cpu.__file__], text=True)
    loops = [
        each for each in code.split("\n\n") if re.match(r"\w+ <\w*avx\d+5Loops", each)
    ]
    assert len(loops) > 100
    assert not [each.partition("\n")[0] for each in loops if "prefetch" not in each]
