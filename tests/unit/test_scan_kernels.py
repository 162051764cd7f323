"""The CPU kernels of scans, positions and weighted moments, on NumPy arrays."""

import itertools

import numpy as np
import pytest
from support import expect, oracle, table

from tf_reduce_ops import _cpu

# These reach every boundary of tiles and chunks with a small input.
SMALL = {
    "staged_elements": 256,
    "scan_chunk_elements": 700,
    "scan_serial_steps": 30,
    "scan_short_row": 5,
    "scan_slab_rows": 3,
    "parallel_elements": 1,
    "task_elements": 300,
    "row_length": 64,
    "serial_steps": 24,
    "chunk_elements": 200,
    "chunk_steps": 8,
}
SHAPES = [
    (1, 1, 1),
    (3, 7, 1),
    (70, 13, 1),
    (5, 129, 1),
    (2, 2500, 1),
    (40, 3, 2),
    (3, 900, 3),
    (2, 75, 7),
    (9, 2, 16),
    (3, 29, 21),
    (2, 95, 67),
    (1, 5, 1100),
    (1, 33, 530),
]
ORDERS = [
    {"exclusive": exclusive, "reverse": reverse}
    for exclusive, reverse in itertools.product([False, True], repeat=2)
]


@pytest.fixture(params=_cpu.instruction_sets(), autouse=True)
def instruction_set(request):
    before = _cpu.instruction_set()
    _cpu.use_instruction_set(request.param)
    yield
    _cpu.use_instruction_set(before)


def random_mask(rng, shape):
    own = [n if rng.random() < 0.7 else 1 for n in shape]
    return np.broadcast_to(rng.random(own) < 0.7, shape)


def random_rows(rng, shape):
    splits = np.unique([0, *rng.integers(0, shape[1], rng.integers(9)), shape[1]])
    starts = np.isin(np.arange(shape[1]), splits)[:, None]
    return splits, np.broadcast_to(starts, shape)


def variants(rng):
    """Each shape in each order: plain, and then masked, ragged or both."""
    for shape, order in itertools.product(SHAPES, ORDERS):
        yield shape, order, None, (None, None)
        kind = rng.integers(1, 4)
        mask = random_mask(rng, shape) if kind & 1 else None
        yield shape, order, mask, random_rows(rng, shape) if kind & 2 else (None, None)


@table.scans_with([*oracle.FLOATS, *oracle.COMPLEX, "int8", "uint64"])
def test_every_layout_on_any_number_of_threads(rng, scan, dtype):
    for shape, order, mask, (splits, starts) in variants(rng):
        x = scan.sample(rng, shape, dtype)
        options = {"where": mask, "starts": starts, **order}
        for sizes in ({}, SMALL):
            got = _cpu.scan(scan.kind, x, 1, sizes=sizes, **options)
            scan.check(got, x, 1, mask, splits=splits, **order)
        threaded = _cpu.scan(scan.kind, x, 1, sizes=SMALL, threads=3, **options)
        assert threaded.tobytes() == got.tobytes()


@table.every_scan
@pytest.mark.parametrize(
    ("source", "result"),
    [("bfloat16", "float32"), ("float32", "float64"), ("float64", "float16")],
)
def test_a_result_of_another_dtype(rng, scan, source, result):
    for shape in SHAPES:
        x = scan.sample(rng, shape, source)
        got = _cpu.scan(scan.kind, x, 1, dtype=result, sizes=SMALL)
        scan.check(got, x, 1, dtype=result)


@table.every_scan
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_special_values_and_the_ends_of_the_range(rng, scan, dtype):
    big = float(oracle.finfo(dtype).max) * 0.75
    values = [big, -big, big, -big, 1 / big * 8, 1.0, 0.0, -np.inf, np.inf, np.nan]
    for shape, order, mask, (splits, starts) in variants(rng):
        x = rng.choice(values[: rng.choice([6, 6, 7, 8, 10])], shape)
        if scan.ufunc is np.multiply:  # Long double has no room for many of these.
            x = np.where(rng.random(shape) < 6 / shape[1], x, -1)
        x = x.astype(oracle.dtype_of(dtype))
        got = _cpu.scan(
            scan.kind, x, 1, where=mask, starts=starts, sizes=SMALL, **order
        )
        scan.check(got, x, 1, mask, splits=splits, **order)


@pytest.mark.parametrize("shape", [(1, 300, 1), (1, 300, 3), (1, 300, 40)])
def test_a_second_pass_leaves_the_results_that_fit(shape):
    x = np.full(shape, 3e-308)
    x[:, 100:104] = np.array([1.5e308, 1.5e308, -1.5e308, -1.5e308])[:, None]
    got = _cpu.scan("running_sum", x, 1)
    table.SCANS[0].check(got, x, 1)
    assert np.isinf(got).any(-1).sum() == 1
    expect.close(got[:, 90], 91 * 3e-308, 1e-15)


@table.every_scan
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("inner", [1, 3, 16])
def test_long_rising_and_constant_slices(scan, dtype, inner):
    length = 600_000 // inner
    near = 1 + 1e-6 if scan.ufunc is np.multiply else 0.1
    for column in (np.full(length, near), near + np.arange(length) * 1e-9):
        x = np.tile(column[:, None], inner).astype(dtype)
        got = _cpu.scan(scan.kind, x, 0, threads=2)
        # The reference is summed pairwise, since long double would drift in series.
        for end in (length // 3, length):
            scan.row.check(got[end - 1], x[:end], 0)


def recurrence(a, b, initial, mask, splits, exclusive, reverse, terms_first):
    result = np.empty_like(a)
    for begin, end in itertools.pairwise([0, a.shape[1]] if splits is None else splits):
        h = np.full_like(a[:, 0], initial)
        for j in range(begin, end)[:: -1 if reverse else 1]:
            factor, term = np.where(mask[:, j], [a[:, j], b[:, j]], [[[1]], [[0]]])
            shown = h + term if terms_first else factor * h + term
            result[:, j] = h if exclusive else shown
            h = shown * factor if terms_first else shown
    return result


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_the_recurrence(rng, dtype):
    for shape, order, mask, (splits, starts) in variants(rng):
        a = table.SCANS[1].sample(rng, shape, dtype) * (rng.random(shape) < 0.995)
        b, initial = oracle.sample(rng, shape, dtype), rng.integers(2)
        order = {**order, "terms_first": not order["exclusive"] and rng.random() < 0.5}
        live = np.broadcast_to(True if mask is None else mask, shape)
        want, sizes = (
            recurrence(f(a), f(b), initial, live, splits, **order)
            for f in (oracle.widen, lambda x: abs(oracle.widen(x)))
        )
        options = {
            "other": b,
            "where": mask,
            "starts": starts,
            "from_one": bool(initial),
        }
        got = _cpu.scan("recurrence", a, 1, sizes=SMALL, **options, **order)
        oracle.assert_close(got, want, 1, slack=sizes * 2.0**-58)
        m, k = _cpu.scan("split_recurrence", a, 1, **options, **order)
        oracle.assert_close(m * 2**k.real, want, 1, slack=sizes * 2.0**-58)


def test_the_split_recurrence_leaves_the_range_and_comes_back():
    a = np.repeat([2.0**1000, 2.0**-1000], 50)
    m, k = _cpu.scan("split_recurrence", a, 0, other=0 * a, from_one=True)
    expect.equal(m, 1)
    expect.equal(k, np.cumsum(np.log2(a)))


@table.every_position
@pytest.mark.parametrize("dtype", oracle.FLOATS + oracle.INTEGERS)
def test_positions(rng, row, dtype):
    if oracle.is_integer(dtype):
        values = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        values = np.array([-0.0, 0, -np.inf, np.inf, np.nan], oracle.dtype_of(dtype))
    for shape in [*SHAPES, (6, 9000, 1), (1, 70_000, 1), (1, 5000, 9), (300, 40, 1)]:
        for share in (0, 3 / shape[1], 1):
            x = oracle.sample(rng, shape, dtype)
            rare = rng.choice(values, rng.integers(1, 3))
            x = np.where(rng.random(shape) < share, rng.choice(rare, shape), x)
            for mask, sizes in itertools.product(
                [None, random_mask(rng, shape)], [{}, SMALL]
            ):
                got = _cpu.reduce(
                    row.kind, x, [1], where=mask, dtype="int64", sizes=sizes, threads=2
                )
                row.check(got, x, 1, mask)


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_weighted_moments(rng, dtype):
    spread = 3 if dtype == "float16" else 30
    for shape, center in itertools.product([*SHAPES, (5, 9000, 1)], [0, 100]):
        x = oracle.sample(rng, shape, dtype, center)
        for w in (
            rng.random(shape),
            rng.random(shape) < 0.3,
            np.exp(rng.uniform(-spread, 0, shape)),
            np.broadcast_to(2.0 ** np.linspace(-spread, 0, shape[1])[:, None], shape),
        ):
            w = w.astype(x.dtype)
            hidden = np.where(w == 0, x.dtype.type(np.nan), x)
            for sizes, axes in [({}, [1]), (SMALL, [1]), ({}, [0, 1])]:
                got = _cpu.reduce(
                    "weighted_moments", hidden, axes, other=w, sizes=sizes
                )
                table.check_weighted_moments(got, x, w, axes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("inner", [1, 16])
def test_a_light_outlier_does_not_cost_the_weighted_variance(rng, dtype, inner):
    x = rng.normal(1, 1e-3, (3000, inner)).astype(dtype)
    w = np.ones_like(x)
    x[:20], w[:20] = 1e10, 1e-30
    got = _cpu.reduce("weighted_moments", x, [0], other=w)
    table.check_weighted_moments(got, x, w, 0)


def test_bad_arguments_are_refused():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match="contiguous"):
        _cpu.scan("running_sum", x.T, 0)
    with pytest.raises(TypeError, match="recurrence"):
        _cpu.scan("recurrence", x, 0)
    with pytest.raises(ValueError, match="must be real"):
        _cpu.scan("running_sum", x, 0, dtype="complex64")
    with pytest.raises(ValueError, match="one axis"):
        _cpu.reduce("argmax", x, [0, 1], dtype="int64")
