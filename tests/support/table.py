"""One row for each reduction and scan. The generic tests run on every row."""

import dataclasses
import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import pytest

import tf_reduce_ops as tro
from support import expect, modes, oracle
from tf_reduce_ops import _cpu


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    fn: Callable
    kind: str  # Its name in the pybind11 module.
    reference: Callable
    identity: float  # The result for no elements.
    parameter: float = 0
    exact: Callable | None = None  # The reference for integer results, if it has them.
    complex_result: str | None = "real"  # "real", "complex", or None if it takes none.
    takes_dtype: bool = True
    propagates_nan: bool = True
    # Allowed error in ulp: up to 32 bits; float64 kernels; float64 portable lowering.
    # These are the bounds in docs/accuracy.md.
    ulps: tuple = dataclasses.field(kw_only=True)
    output: int | None = None  # Which result this is, if the op has several.
    cancels: bool = False  # The error may also be a fraction of reference(abs(x)).
    cancelled_bits: tuple = (40, 49)  # That fraction, up to 32 bits and for float64.
    least_scale: float = 0  # Below this magnitude the error is absolute.

    @property
    def dtypes(self):
        complexes = oracle.COMPLEX if self.complex_result else []
        return oracle.FLOATS + complexes + (oracle.INTEGERS if self.exact else [])

    def result_dtype(self, dtype):
        real = self.complex_result == "real"
        return oracle.real_dtype(dtype) if real else oracle.dtype_of(dtype)

    def __call__(self, x, axis=None, keepdims=False, **options):
        return self._select(self.fn(x, axis, keepdims=keepdims, **options))

    def run_kernel(self, x, axes, **options):
        """Runs the CPU kernel on NumPy arrays."""
        options = {"parameter": self.parameter, **options}
        return self._select(_cpu.reduce(self.kind, x, axes, **options))

    def _select(self, results):
        return results if self.output is None else results[self.output]

    def bound(self, dtype, mode):
        double = oracle.is_double(dtype)
        return self.ulps[double + (double and modes.is_portable(mode))]

    def check(self, got, x, axis=None, keepdims=False, where=None, dtype=None, mode=""):
        """Asserts that `got` is this reduction of `x`, within the promised error.

        `got` may be a dict of results by name, which then share one reference.
        """
        results = got if isinstance(got, dict) else {mode: got}
        label = f"{self.name} of {x.dtype}{list(x.shape)}, axis {axis}, "
        dtype = self.result_dtype(x.dtype) if dtype is None else oracle.dtype_of(dtype)
        assert {y.dtype for y in results.values()} == {dtype}, label + mode
        mask = np.broadcast_to(True if where is None else where, x.shape)
        x, mask = (oracle.slices(a, axis, keepdims) for a in (x, mask))
        if oracle.is_integer(dtype):
            want = oracle.exactly(self.exact, x, mask, dtype)
            for name, y in results.items():
                self._check_integers(y, want, x, mask, label + name)
            return
        x = oracle.widen(x)
        double = oracle.is_double(dtype)
        with np.errstate(all="ignore"):
            want = np.asarray(self.reference(x, mask))
            slack = self.reference(np.abs(x), mask) if self.cancels else 0
            fraction = 2.0 ** -self.cancelled_bits[int(double)]
            slack = np.where(np.isfinite(slack), slack, 0) * fraction
        ulps = self.bound(dtype, mode)
        scale = np.maximum(np.abs(want), self.least_scale)
        # Only input that is not finite, or too little of it, may give NaN.
        nan = (mask & ~np.isfinite(x)).any(-1)
        if np.isnan(self.identity):
            nan |= mask.sum(-1) <= self.parameter
        options = {"scale": scale, "slack": slack, "nan": nan}
        for name, y in results.items():
            oracle.assert_close(y, want, ulps, label + name, **options)

    def _check_integers(self, got, want, x, mask, label):
        assert got.shape == want.shape, label
        wrong = got != want
        if self.kind in ("euclidean_norm", "p_norm"):
            # Float64's precision is all that is promised for large norms.
            squares = oracle.total(oracle.widen(x) ** 2, mask)
            error = np.abs(oracle.widen(got) - oracle.widen(want))
            wrong &= (squares < 2.0**63) | (error > 1 + np.sqrt(squares) * 2.0**-47)
        assert not wrong.any(), f"{label}: got {got}, want {want}"


def _integer_mean(values, _):
    return int(Fraction(sum(values), len(values))) if values else 0


def _integer_norm(order, values, info):
    sizes = [abs(value) for value in values]
    if order == 0:
        return min(sum(map(bool, sizes)), info.max)
    if math.isinf(order):
        return min((max if order > 0 else min)(sizes, default=0), info.max)
    power, root = sum(size**order for size in sizes), 0
    for bit in reversed(range(80)):
        if (root | 1 << bit) ** order <= power:
            root |= 1 << bit
    return min(root, info.max)


def _norm(order, kind, ulps):
    whole = order in (0, 1, 2, 3, math.inf, -math.inf)
    return Row(
        f"norm_{order}",
        lambda x, axis, **options: tro.vector_norm(x, order, axis, **options),
        kind,
        functools.partial(oracle.norm, order=order),
        0,
        parameter=order if kind == "p_norm" else 0,
        exact=functools.partial(_integer_norm, order) if whole else None,
        ulps=ulps,
    )


EUCLIDEAN = Row(
    "euclidean_norm",
    tro.reduce_euclidean_norm,
    "euclidean_norm",
    oracle.norm,
    0,
    exact=functools.partial(_integer_norm, 2),
    complex_result="complex",
    ulps=(1, 4, 32),
)
_LINEAR = {"complex_result": "complex", "ulps": (1, 1, 1), "cancels": True}
_EXTREME = {"complex_result": None, "takes_dtype": False, "ulps": (0, 0, 0)}

_VARIANCE = (4, 16, 32)

ROWS = [
    EUCLIDEAN,
    Row(
        "sum",
        tro.reduce_sum,
        "sum",
        oracle.total,
        0,
        exact=lambda v, _: sum(v),
        **_LINEAR,
    ),
    Row(
        "mean",
        tro.reduce_mean,
        "mean",
        oracle.mean,
        np.nan,
        exact=_integer_mean,
        **_LINEAR,
    ),
    Row(
        "prod",
        tro.reduce_prod,
        "prod",
        oracle.product,
        1,
        exact=lambda v, _: functools.reduce(lambda a, b: a * b % 2**64, v, 1),
        complex_result="complex",
        ulps=(4, 4, 4),
    ),
    Row(
        "max",
        tro.reduce_max,
        "max",
        oracle.maximum,
        -np.inf,
        exact=lambda v, info: max(v, default=info.min),
        **_EXTREME,
    ),
    Row(
        "min",
        tro.reduce_min,
        "min",
        oracle.minimum,
        np.inf,
        exact=lambda v, info: min(v, default=info.max),
        **_EXTREME,
    ),
    Row(
        "variance",
        tro.reduce_variance,
        "variance",
        oracle.variance,
        np.nan,
        ulps=_VARIANCE,
    ),
    Row(
        "sample_std",
        functools.partial(tro.reduce_std, ddof=1),
        "std",
        lambda x, mask: np.sqrt(oracle.variance(x, mask, 1)),
        np.nan,
        parameter=1,
        ulps=_VARIANCE,
    ),
    Row(
        "moments_mean",
        tro.moments,
        "moments",
        oracle.mean,
        np.nan,
        output=0,
        **_LINEAR,
    ),
    Row(
        "moments_variance",
        tro.moments,
        "moments",
        oracle.variance,
        np.nan,
        output=1,
        ulps=_VARIANCE,
    ),
    Row(
        "logsumexp",
        tro.reduce_logsumexp,
        "logsumexp",
        oracle.logsumexp,
        -np.inf,
        complex_result=None,
        least_scale=1,
        ulps=(4, 4, 32),
    ),
    _norm(0, "count_nonzero", (1, 0, 0)),
    _norm(1, "abs_sum", (1, 4, 32)),
    _norm(math.inf, "abs_max", (1, 2, 2)),
    _norm(-math.inf, "abs_min", (1, 2, 2)),
    _norm(3, "p_norm", (4, 16, 32)),
    _norm(7.5, "p_norm", (4, 16, 32)),
    _norm(-1.5, "p_norm", (4, 16, 32)),
]

BY_NAME = {row.name: row for row in ROWS}
every_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


@dataclasses.dataclass(frozen=True)
class Scan:
    """Each result has the bound of `row`, the reduction of its prefix."""

    fn: Callable
    row: Row
    ufunc: np.ufunc

    @property
    def kind(self):
        return f"running_{self.row.kind}"

    def sample(self, rng, shape, dtype):
        """Factors stay near a magnitude of 1, so that long products are in range."""
        x = oracle.sample(rng, shape, dtype)
        if self.ufunc is np.multiply and oracle.is_integer(dtype):
            return x | 1
        if self.ufunc is np.multiply:
            wide = oracle.widen(x) + 2.0**-30
            return (
                (wide / abs(wide) * np.exp(rng.normal(0, 0.01, shape)))
                .astype(complex if x.dtype.kind == "c" else float)
                .astype(x.dtype)
            )
        return x

    def reference(self, x, axis, where=None, **order):
        mask = np.broadcast_to(True if where is None else where, x.shape)
        x, mask = (np.moveaxis(a, axis, -1) for a in (x, mask))
        with np.errstate(all="ignore"):
            y = oracle.running(self.ufunc, self.row.identity, x, mask, **order)
        return np.moveaxis(y, -1, axis)

    def check(self, got, x, axis, where=None, dtype=None, mode="", **order):
        dtype = x.dtype if dtype is None else oracle.dtype_of(dtype)
        label = f"{self.kind} of {x.dtype}{list(x.shape)}, axis {axis}, {order} {mode}"
        assert got.dtype == dtype, label
        if oracle.is_integer(dtype):
            want = self.reference(x.astype(dtype), axis, where, **order)
            return expect.equal(got, want, strict=True, label=label)
        x = oracle.widen(x)
        want, slack = self.reference(x, axis, where, **order), 0
        if self.row.cancels:
            sizes = self.reference(
                np.where(np.isfinite(x), abs(x), 0), axis, where, **order
            )
            slack = (
                sizes * 2.0 ** -self.row.cancelled_bits[int(oracle.is_double(dtype))]
            )
        return oracle.assert_close(
            got,
            want,
            self.row.bound(dtype, mode),
            label,
            scale=np.maximum(abs(want), self.row.least_scale),
            slack=slack,
            nan=not np.isfinite(x).all(),
        )


SCANS = [
    Scan(tro.cumsum, BY_NAME["sum"], np.add),
    Scan(tro.cumprod, BY_NAME["prod"], np.multiply),
    Scan(tro.cumulative_logsumexp, BY_NAME["logsumexp"], np.logaddexp),
]
every_scan = pytest.mark.parametrize("scan", SCANS, ids=lambda scan: scan.row.name)


def scans_with(dtypes):
    """Each scan with each of these dtypes that it takes."""
    pairs = [(s, dtype) for s in SCANS for dtype in dtypes if dtype in s.row.dtypes]
    ids = [f"{scan.row.name}-{dtype}" for scan, dtype in pairs]
    return pytest.mark.parametrize(("scan", "dtype"), pairs, ids=ids)


@dataclasses.dataclass(frozen=True)
class Position:
    fn: Callable
    kind: str

    def reference(self, x, axis, where=None):
        mask = np.broadcast_to(True if where is None else where, x.shape)
        x, mask = (np.moveaxis(a, axis, -1) for a in (oracle.widen(x), mask))
        return oracle.first_extreme(self.kind == "argmax", x, mask)

    def check(self, got, x, axis, where=None):
        label = f"{self.kind} of {x.dtype}{list(x.shape)}, axis {axis}"
        want = self.reference(x, axis, where)
        assert got.shape == want.shape, label
        expect.equal(got, want, label=label)


POSITIONS = [Position(tro.argmax, "argmax"), Position(tro.argmin, "argmin")]
every_position = pytest.mark.parametrize("row", POSITIONS, ids=lambda row: row.kind)


def check_weighted_moments(got, x, w, axis, keepdims=False, mode=""):
    """The row of `weighted_moments`, which has the bounds of `moments`."""
    label = f"weighted_moments of {x.dtype}{list(x.shape)}, axis {axis}, {mode}"
    assert [y.dtype for y in got] == [x.dtype] * 2, label
    dtype, arrays = x.dtype, np.broadcast_arrays(oracle.widen(x), oracle.widen(w))
    x, w = (oracle.slices(a, axis, keepdims) for a in arrays)
    with np.errstate(all="ignore"):
        mean, variance = oracle.weighted_moments(x, w)
        sizes = oracle.weighted_moments(abs(x), w)[0]
    row, nan = BY_NAME["moments_mean"], ((w != 0) & ~np.isfinite(x)).any(-1)
    fraction = 2.0 ** -row.cancelled_bits[int(oracle.is_double(dtype))]
    slack = np.where(np.isfinite(sizes), sizes, 0) * fraction
    oracle.assert_close(
        got[0], mean, row.bound(dtype, mode), label, slack=slack, nan=nan
    )
    ulps = BY_NAME["moments_variance"].bound(dtype, mode)
    oracle.assert_close(got[1], variance, ulps, label, nan=nan)
