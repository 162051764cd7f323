"""The segment traversal by itself, on NumPy arrays."""

import itertools

import numpy as np
import pytest
from support import expect, maps, oracle, segments
from support.table import BY_NAME, ROWS, every_row

from tf_reduce_ops import _cpu

SMALL = {
    "row_length": 19,
    "serial_steps": 7,
    "staged_elements": 24,
    "chunk_elements": 40,
    "chunk_steps": 5,
    "task_elements": 16,
    "parallel_elements": 1,
}


@pytest.fixture(params=_cpu.instruction_sets())
def _every_instruction_set(request):
    _cpu.use_instruction_set(request.param)
    yield
    _cpu.use_instruction_set(_cpu.instruction_sets()[-1])


def run(row, x, groups, count=None, **options):
    results = _cpu.segments(
        row.kind, x, groups, count, parameter=row.parameter, **options
    )
    return results if row.output is None else results[row.output]


def dtypes_of(row):
    """Those that the op keeps, since the module gives its results the input's dtype."""
    kept = [d for d in row.dtypes if not _cpu.refuse_dtypes(row.kind, d, d)]
    return [d for d in kept if row.result_dtype(d) == oracle.dtype_of(d)]


@pytest.mark.sampled(6)
@pytest.mark.usefixtures("_every_instruction_set")
@every_row
def test_every_way_through_memory(row, rng):
    for dtype in dtypes_of(row):
        for width, order in [(1, "sorted"), (1, "any"), (3, "sorted"), (2, "any")]:
            count = 30 if width > 1 else rng.choice([12, 30])  # Few are scattered.
            x = oracle.sample(rng, (300, width), dtype)
            ids = segments.draw_ids(rng, 300, count, order)
            got = run(row, x, ids, count, sizes=SMALL, threads=3)
            segments.check(row, got, x, ids, count, "eager")
            expect.equal(
                run(row, x, ids, count, sizes=SMALL).view("u1"), got.view("u1")
            )
            segments.check(row, run(row, x, ids, count), x, ids, count, "eager")


@pytest.mark.usefixtures("_every_instruction_set")
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_sums_of_wide_rows_are_taken_as_bags(dtype, rng):
    row = BY_NAME["sum"]
    for width, order in itertools.product([8, 27, 130], ["sorted", "any"]):
        x = oracle.sample(rng, (3000, width), dtype)
        ids = segments.draw_ids(rng, 3000, 200, order)
        ids[1000:2500] = ids[1000]  # One bag takes several tiles.
        got = run(row, x, ids, 200, sizes=SMALL, threads=3)
        segments.check(row, got, x, ids, 200, "eager")
        expect.equal(run(row, x, ids, 200, sizes=SMALL).view("u1"), got.view("u1"))
    with pytest.raises(ValueError, match="too large"):
        run(row, x, ids + 200, 200)


@pytest.mark.parametrize("width", [1, 5, 511, 512, 513, 1100])
@pytest.mark.parametrize("name", ["sum", "variance", "logsumexp"])
def test_runs_and_widths_at_every_boundary(name, width, rng):
    edges = [2048, 2049, 4095, 4097, 16385, 33000] if width == 1 else [127, 128, 129]
    lengths = rng.permutation([*range(35 if width < 9 else 4), *edges])
    ids = np.repeat(np.arange(len(lengths)), lengths)
    for dtype in ("float16", "float64"):
        x = oracle.sample(rng, (len(ids), width), dtype)
        got = run(BY_NAME[name], x, segments.splits_of(lengths), threads=2)
        segments.check(BY_NAME[name], got, x, ids, len(lengths), "eager")


@pytest.mark.parametrize("count", [1, 1024, 1025, 2600, 70_000, 20_000_000])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_ids_in_any_order_reach_their_segments(count, dtype, rng):
    ids = rng.integers(-1, count, 5000)
    x = oracle.sample(rng, (5000, 1), dtype)
    want = np.zeros((count + 1, 1), dtype)
    np.add.at(want, ids, x)
    expect.equal(_cpu.segments("sum", x, ids, count, sizes=SMALL, threads=2), want[:-1])


@pytest.mark.sampled(7)
@pytest.mark.usefixtures("_every_instruction_set")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "prod", "euclidean_norm"])
def test_every_way_to_scatter(name, dtype, rng):
    row, count = BY_NAME[name], 1100
    for width, rows, order in [
        (1, 2500, "any"),  # In parts, or in buckets if the table is too large.
        (2, 2500, "any"),
        (7, 2500, "sorted"),
        (3, 18_000, "any"),  # In chunks, or sorted if the table is too large.
    ]:
        x = oracle.sample(rng, (rows, width), dtype)
        ids = rng.integers(0, count, rows)
        ids = np.sort(ids) if order == "sorted" else np.where(ids % 97, ids, -1)
        for sizes in (SMALL, SMALL | {"table_bytes": 64}):
            got = run(row, x, ids, count, sizes=sizes, threads=3)
            segments.check(row, got, x, ids, count, "eager")
            expect.equal(
                run(row, x, ids, count, sizes=sizes).view("u1"), got.view("u1")
            )
            with pytest.raises(ValueError, match="too large"):
                run(row, x, np.r_[ids[:-1], count], count, sizes=sizes)


@pytest.mark.usefixtures("_every_instruction_set")
def test_short_segments_that_are_nearly_in_order(rng):
    count = 30_000  # Several tables.
    x = rng.integers(100, size=(2 * count, 1))
    for place, stray in itertools.product([0, 15_000, 41_111, -1], [-1, 0, 29_999]):
        ids = np.arange(2 * count) // 2
        ids[place] = stray
        want = np.zeros((count + 1, 1), x.dtype)
        np.add.at(want, ids, x)
        got = _cpu.segments("sum", x, ids, count, sizes=SMALL, threads=3)
        expect.equal(got, want[:-1])


@pytest.mark.usefixtures("_every_instruction_set")
def test_scattered_products_that_leave_the_range_and_come_back(rng):
    ids = np.tile(rng.integers(0, 5, 400), 2)
    x = np.exp(rng.standard_normal((800, 1)) / 8) * 2.0**100
    x[400:] *= 2.0**-200
    x = x.astype(np.float32)
    segments.check(BY_NAME["prod"], run(BY_NAME["prod"], x, ids, 5), x, ids, 5, "eager")


def test_one_row_out_of_order_is_seen_wherever_it_is():
    x = np.arange(70.0)[:, None]
    for place in range(70):
        for stray in (-1, 0, 3):
            ids = np.repeat([1, 2], 35)
            ids[place] = stray
            want = [[x[ids == s].sum()] for s in range(4)]
            for sizes in ({}, SMALL):
                expect.equal(_cpu.segments("sum", x, ids, 4, sizes=sizes), want)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("name", ["mean", "variance", "sample_std", "moments_mean"])
def test_float64_is_reduced_again_where_it_left_the_range(name, width, rng):
    x = maps.far_rows(rng, 50, "float64").reshape(-1, 1)
    x = np.hstack([x, x[::-1]])[:, :width].copy()
    ids = np.arange(len(x)) // 50
    ids[[0, 50]] = 1, 0
    for sizes in ({}, SMALL):
        got = run(BY_NAME[name], x, ids, ids[-1] + 1, sizes=sizes)
        segments.check(BY_NAME[name], got, x, ids, ids[-1] + 1, "eager")


@every_row
def test_zeros_that_are_not_stored(row, rng):
    lengths = np.array([0, 1, 2, 255, 256, 299, 300])
    stored = np.arange(300) < lengths[:, None]
    for dtype in ("float32", "float64"):
        dense = np.where(stored, oracle.sample(rng, stored.shape, dtype), 0)
        got = run(row, dense[stored][:, None], segments.splits_of(lengths), length=300)
        row.check(got[:, 0], dense, 1)


def slopes(row, x, groups, count, upstream, **options):
    if row.kind in ("sum", "mean"):
        averages = row.kind == "mean"
        return _cpu.spread(upstream, x, groups, count, averages=averages, **options)
    options |= {"given": [upstream], "parameter": row.parameter}
    return _cpu.map_segments(f"{row.kind}_grad", [x], groups, count, **options)


LAYOUTS = [(1, "sorted"), (1, "any"), (3, "any"), (17, "sorted"), (1030, "sorted")]


@pytest.mark.usefixtures("_every_instruction_set")
@pytest.mark.parametrize(
    "row",
    [r for r in ROWS if r.kind not in ("prod", "moments", "count_nonzero")],
    ids=lambda r: r.name,
)
def test_slopes(row, rng):
    for dtype, (width, order) in itertools.product(oracle.FLOATS, LAYOUTS):
        rows = 2100 // width + 9
        x = oracle.sample(rng, (rows, width), dtype)
        ids = segments.draw_ids(rng, rows, 9, order)
        g = oracle.sample(rng, (9, width), dtype)
        x[ids < 0] = np.nan
        for options in ({}, {"sizes": SMALL, "threads": 2}):
            got = slopes(row, x, ids, 9, g, **options)
            segments.check_gradient(row, got, x, ids, 9, g)
        if order == "sorted":
            splits = np.searchsorted(ids, np.arange(10))
            expect.equal(slopes(row, x, splits, None, g, sizes=SMALL), got)
    x = maps.far_rows(rng, 6, "float32").reshape(-1, 1)
    ids, g = np.arange(len(x)) // 6, np.ones((len(x) // 6, 1), np.float32)
    segments.check_gradient(row, slopes(row, x, ids, len(g), g), x, ids, len(g), g)


@pytest.mark.usefixtures("_every_instruction_set")
@pytest.mark.parametrize(
    "row", [r for r in maps.MAP_ROWS if not r.weights], ids=lambda r: r.name
)
def test_programs(row, rng):
    given = [np.array(value) for value in row.given]
    for dtype, (width, order) in itertools.product(oracle.FLOATS, LAYOUTS):
        rows = 2100 // width + 9
        x, g = (oracle.sample(rng, (rows, width), dtype) for _ in range(2))
        ids = segments.draw_ids(rng, rows, 9, order)
        x[ids < 0] = np.nan
        for options in ({}, {"sizes": SMALL, "threads": 2}):
            y, dx = (
                _cpu.map_segments(kind, arrays, ids, 9, given=given, **options)
                for kind, arrays in [(row.kind, [x]), (f"{row.kind}_grad", [x, g])]
            )
            masked = -np.inf if row.kind == "log_softmax" else 0
            assert (y[ids < 0] == masked).all()
            assert (dx[ids < 0] == 0).all()
            for own in (ids == s for s in np.unique(ids[ids >= 0])):
                row.check(y[own], x[own], 0)
                row.check_gradients([dx[own]], x[own], g[own], 0)


def test_bad_groups_are_refused_and_touch_nothing(rng):
    x = np.ones((200, 1), np.float32)
    for ids in (np.arange(200), np.arange(200)[::-1], np.full(200, 2**62)):
        with pytest.raises(ValueError, match="too large"):
            _cpu.segments("sum", x, ids, 199)
    for bad in (-1, 201, 0, 2**63 - 1, -(2**63)):
        for place in (2, 20, 40):
            splits = np.arange(41) * 5
            splits[place] = bad
            with pytest.raises(ValueError, match="splits"):
                _cpu.segments("sum", x, splits, sizes=SMALL)
            with pytest.raises(ValueError, match="splits"):
                _cpu.spread(x[:40], x, splits)
            with pytest.raises(ValueError, match="splits"):
                _cpu.map_segments("softmax", [x], splits)
