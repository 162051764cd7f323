"""One row for each function that reduces and then maps, with long double references.

A reference works along the last axis. One for a gradient also gives the size of the
terms that make up each element, since the bound is relative to a slice's largest.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import pytest

import tf_reduce_ops as tro
from support import oracle
from tf_reduce_ops import _cpu

LONG = oracle.LONG


def total(x, mask=True):
    return np.where(mask, x, 0).sum(-1, keepdims=True)


def over(x, divisor):
    return np.where(divisor == 0, 0, x / divisor)


def standardized(x, epsilon, centred):
    """The normalised slices, and the inverse of their divisor."""
    n = x.shape[-1]
    if centred:
        x = x - x[..., :1]
        x = x - total(x) / n
    gain = over(LONG(1), np.sqrt(total(x * x) / n + epsilon))
    return x * gain, gain


def standardized_slopes(x, h, epsilon, centred):
    unit, gain = standardized(x, epsilon, centred)
    n = x.shape[-1]
    terms = [h, -unit * total(h * unit) / n, -total(h) / n * centred]
    return gain * sum(terms), gain * np.maximum(abs(h), abs(terms[1]))


def limited(x, threshold, length, gain):
    norm = np.sqrt(total(x * x))
    return x * np.where(norm <= threshold, gain, length / norm)


def limited_slopes(x, g, threshold, length, gain):
    norm = np.sqrt(total(x * x))
    below = norm <= threshold
    factor = np.where(below, gain, length / norm)
    along = np.where(below, 0, x * total(g * x) / norm**2)
    return factor * (g - along), factor * np.maximum(abs(g), abs(along))


def log_shares(x, mask):
    x = np.where(mask, x, -np.inf)
    peak = x.max(-1, keepdims=True, initial=-np.inf)
    gaps = x - np.where(peak == -np.inf, 0, peak)
    ties = np.maximum(total(gaps == 0) - 1, 0)
    return gaps - np.log1p(total(np.exp(gaps), gaps != 0) + ties)


def softmax_slopes(x, g, mask):
    p, g = np.exp(log_shares(x, mask)), np.where(mask, g, 0)
    return p * (g - total(p * g)), p * np.maximum(abs(g), abs(total(p * g)))


def log_softmax_slopes(x, g, mask):
    p = np.exp(log_shares(x, mask))
    g = np.where(mask & (total(p) > 0), g, 0)
    return g - p * total(g), np.maximum(abs(g), abs(p * total(g)))


@dataclasses.dataclass(frozen=True)
class MapRow:
    name: str
    kind: str  # Its name in the pybind11 module.
    fn: Callable  # Of x and the axis.
    value: Callable  # Of x and the mask.
    slopes: Callable  # Of x, the upstream gradient and the mask.
    parameter: float = 0
    given: tuple = ()
    weights: int = 0  # How many of scale and offset it takes.
    takes_mask: bool = False
    kinds: tuple = ()  # Of input that is not dense. See support/kinds.py.
    least_scale: float = 0  # Below this magnitude the error is absolute.

    def __call__(self, x, axis, *weights, where=None):
        options = {} if where is None else {"where": where}
        return self.fn(x, *weights, axis=axis, **options)

    def run_kernel(self, x, axes, upstream=None, weights=(), **options):
        """Runs the CPU kernel on NumPy arrays, or with `upstream` its backward one."""
        return _cpu.map(
            self.kind if upstream is None else f"{self.kind}_grad",
            [x] if upstream is None else [x, upstream],
            axes,
            given=[np.broadcast_to(value, x.shape) for value in self.given],
            positions=[*weights, None, None][: self.weights],
            parameter=self.parameter,
            **options,
        )

    def check(self, got, x, axis, weights=(), where=None, label=""):
        """Asserts that `got` is this function of `x`, within the documented bound."""
        assert (got.dtype, got.shape) == (x.dtype, x.shape)
        got, wide, mask = _slices(axis, got, x, where)
        with np.errstate(all="ignore"):
            want = self.value(wide, mask)
            scale = np.maximum(abs(want), self.least_scale)
            for apply, w in zip((np.multiply, np.add), weights, strict=False):
                want = apply(want, oracle.widen(w).ravel())
                # The error of a unit is magnified by the scale.
                scale = abs(apply(scale, abs(oracle.widen(w).ravel())))
        label = f"{self.name} of {x.dtype}{list(x.shape)}, axis {axis} {label}"
        oracle.assert_close(got, want, bound(x.dtype), label, scale=scale)

    def check_gradients(self, got, x, upstream, axis, weights=(), where=None, label=""):
        """`got` has the gradient of `x`, and then those of the weights."""
        dx, wide, mask = _slices(axis, got[0], x, where)
        g = oracle.widen(oracle.slices(upstream, axis))
        label = f"gradient of {self.name}, {x.dtype}{list(x.shape)} {axis} {label}"
        with np.errstate(all="ignore"):
            h = g * oracle.widen(weights[0]).ravel() if weights else g
            check_slopes(dx, *self.slopes(wide, h, mask), label)
            terms = [g * self.value(wide, mask), g]
        for dw, w, each in zip(got[1:], weights, terms, strict=False):
            assert (dw.dtype, dw.shape) == (w.dtype, w.shape)
            each = each.reshape(g[..., :1].size, w.size)
            # Each term has the accuracy of the input's dtype, on the scale of g.
            sizes = np.maximum(abs(each), abs(g).reshape(each.shape))
            slack = oracle.ulp(np.sqrt((sizes**2).sum(0)), x.dtype)
            slack *= 32 if oracle.is_double(x.dtype) else 1 / 8
            oracle.assert_close(dw.ravel(), each.sum(0), 1, label, slack=slack)


def bound(dtype):
    """In ulp, as in docs/accuracy.md."""
    return 32 if oracle.is_double(dtype) else 4


def check_slopes(got, want, terms, label=""):
    scale = np.maximum(terms, abs(want)).max(-1, keepdims=True, initial=0)
    # The oracle's ulp stops growing at the largest float, and a term may be larger.
    info = oracle.finfo(got.dtype)
    largest, unit = LONG(float(info.max)), LONG(float(info.eps)) / 2
    slack = np.where(scale > largest, scale * unit * bound(got.dtype), 0)
    assert not np.isnan(oracle.widen(got)).any(), label
    got = np.where(slack > largest, want.astype(float).astype(got.dtype), got)
    oracle.assert_close(got, want, bound(got.dtype), label, scale=scale, slack=slack)


def _slices(axis, got, x, where):
    mask = np.broadcast_to(True if where is None else where, x.shape)
    got, x, mask = (oracle.slices(a, axis) for a in (got, x, mask))
    return got, oracle.widen(x), mask


def _standardizing(kind, epsilon):
    centred = kind == "layer_norm"
    return MapRow(
        f"{kind}_{epsilon}",
        kind,
        lambda *args, axis: getattr(tro, kind)(*args, axis=axis, epsilon=epsilon),
        lambda x, _: standardized(x, epsilon, centred)[0],
        lambda x, h, _: standardized_slopes(x, h, epsilon, centred),
        parameter=epsilon,
        weights=1 + centred,
        least_scale=float(centred),
    )


def _limiting(kind, fn, given, *limits):
    return MapRow(
        f"{kind}_{given}",
        kind,
        fn,
        lambda x, _: limited(x, *limits),
        lambda x, g, _: limited_slopes(x, g, *limits),
        given=(given,),
        kinds=("sparse", "ordered", "ragged" if kind == "l2_normalize" else "slices"),
    )


MAP_ROWS = [
    _standardizing("layer_norm", 1e-3),
    _standardizing("layer_norm", 0.0),
    _standardizing("rms_norm", 1e-6),
    _standardizing("rms_norm", 0.0),
    MapRow(
        "softmax",
        "softmax",
        tro.softmax,
        lambda x, mask: np.exp(log_shares(x, mask)),
        softmax_slopes,
        takes_mask=True,
        kinds=("ragged", "segment"),
    ),
    MapRow(
        "log_softmax",
        "log_softmax",
        tro.log_softmax,
        log_shares,
        log_softmax_slopes,
        takes_mask=True,
        kinds=("ragged",),
    ),
    _limiting("l2_normalize", tro.l2_normalize, 0.0, 0, 1, 0),
    _limiting(
        "l2_normalize", lambda x, axis: tro.l2_normalize(x, axis, 16), 16.0, 4, 1, 0.25
    ),
    _limiting(
        "clip_by_norm", lambda x, axis: tro.clip_by_norm(x, 4.5, axis), 4.5, 4.5, 4.5, 1
    ),
]
every_map = pytest.mark.parametrize("row", MAP_ROWS, ids=lambda row: row.name)


def reduction_slopes(kind, x, mask, parameter=0):
    """The gradient of a reduction, for an upstream gradient of 1."""
    x = np.where(mask, x, 0)
    n = total(mask)
    sizes = abs(x)
    if kind in ("variance", "std"):
        d = x - np.take_along_axis(x, mask.argmax(-1)[..., None], -1)
        d = np.where(mask, d - over(total(d, mask), n), 0)
        freedom = np.maximum(n - LONG(parameter), 0)
        if kind == "variance":
            return over(2 * d, freedom)
        return over(d, np.sqrt(total(d * d) * freedom))
    if kind == "logsumexp":
        return np.exp(log_shares(x, mask))
    if kind in ("max", "min", "abs_max", "abs_min"):
        keys = (sizes if "abs" in kind else x) * (1 if "max" in kind else -1)
        ties = mask & (keys == oracle.maximum(keys, mask)[..., None])
        return over(ties * (np.sign(x) if "abs" in kind else LONG(1)), total(ties))
    p = LONG({"euclidean_norm": 2, "abs_sum": 1}.get(kind, parameter))
    norm = oracle.norm(x, mask, p)[..., None]
    return np.where((sizes > 0) & (norm > 0), (sizes / norm) ** (p - 1) * np.sign(x), 0)


def cosine_slopes(a, b):
    """The gradient of the cosine by `a`, and its terms."""
    unit = over(b, np.sqrt(total(b * b)))
    return limited_slopes(a, unit, 0, 1, 0)


def far_rows(rng, length, dtype):
    """Rows at every scale: plain, far from zero, constant, and with one outlier."""
    info = oracle.finfo(dtype)
    least, most, eps = (float(v) for v in (info.smallest_normal, info.max, info.eps))
    rows = [np.zeros(length)]
    for size in (least / eps, least**0.5 / 8, 1, 30, most**0.5 * 8, most / 2.1):
        noise = rng.uniform(0.25, 1, length) * rng.choice([-1, 1], length)
        near = 1 + eps * rng.integers(-3, 4, length)
        lone = np.where(np.arange(length) == length // 2, 1 + eps, 1)
        spike = np.where(np.arange(length) == 0, 1, noise * eps * 8)
        rows += [size * r for r in (noise, near, np.full(length, -1.1), lone, spike)]
    return np.array(rows).astype(oracle.dtype_of(dtype))


def far_upstreams(rng, shape, dtype):
    """Ordinary gradients, those of a loss scale, and those at the range's ends."""
    info = oracle.finfo(dtype)
    sizes = [1, 32768, float(info.smallest_normal) * 64, float(info.max) / 2.1]
    noise = rng.uniform(0.25, 1, shape) * rng.choice([-1, 1], shape)
    return [(noise * size).astype(oracle.dtype_of(dtype)) for size in sizes]
