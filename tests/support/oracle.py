"""Reference results, in long double or exact integers, and errors in ulp.

Each reference takes an array whose last axis is the one to reduce, and a mask.
"""

import itertools
import math

import ml_dtypes
import numpy as np

LONG = np.longdouble
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def dtype_of(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def real_dtype(dtype):
    dtype = dtype_of(dtype)
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def finfo(dtype):
    return ml_dtypes.finfo(real_dtype(dtype))


def is_integer(dtype):
    return dtype_of(dtype).kind in "iu"


def is_double(dtype):
    return real_dtype(dtype) == np.float64


def widen(x):
    x = np.asarray(x)
    if x.dtype == ml_dtypes.bfloat16:
        x = x.astype(np.float32)
    return x.astype(np.clongdouble if x.dtype.kind == "c" else LONG)


def sample(rng, shape, dtype, center=0.0):
    dtype = dtype_of(dtype)
    if is_integer(dtype):
        # Magnitudes of every size, so that some results wrap and some do not.
        info = np.iinfo(dtype)
        x = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        return np.asarray(x >> rng.integers(0, info.bits, shape).astype(dtype))
    x = center + rng.standard_normal(shape)
    if dtype.kind == "c":
        x = x + 1j * rng.standard_normal(shape)
    return np.asarray(x).astype(dtype)


def slices(x, axis, keepdims=False):
    """`x` with the reduced axes made one, and last."""
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).astype(int)
    axes = sorted(a % x.ndim for a in axes)
    kept = [a for a in range(x.ndim) if a not in axes]
    shape = [
        1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a in kept
    ]
    count = math.prod(x.shape[a] for a in axes)
    return np.ascontiguousarray(x.transpose(kept + axes)).reshape([*shape, count])


def total(x, mask):
    return np.where(mask, x, 0).sum(-1)


def magnitude(x):
    return np.sqrt(x.real**2 + x.imag**2)  # Unlike in abs, NaN beats inf.


def mean(x, mask):
    sums, count = total(x, mask), mask.sum(-1).astype(LONG)
    if x.dtype.kind != "c":
        return sums / count
    result = np.empty_like(sums)
    result.real, result.imag = sums.real / count, sums.imag / count
    return result


def product(x, mask):
    return np.where(mask, x, 1).prod(-1)


def maximum(x, mask):
    return x.max(-1, where=mask, initial=-np.inf)


def minimum(x, mask):
    return -maximum(-x, mask)


def variance(x, mask, ddof=0):
    if x.shape[-1]:
        x = x - np.take_along_axis(x, mask.argmax(-1)[..., None], -1)
    squares = total(magnitude(x - np.asarray(mean(x, mask))[..., None]) ** 2, mask)
    return squares / np.maximum(mask.sum(-1) - LONG(ddof), 0)


def logsumexp(x, mask):
    peak = maximum(x, mask)
    sums = total(np.exp(x - np.asarray(peak)[..., None]), mask)
    return np.where(np.isfinite(peak), peak + np.log(sums), peak)


def norm(x, mask, order=2):
    x = magnitude(x)
    if order == 0:
        return total(np.sign(x), mask)
    peak = maximum(x, mask) if order > 0 else minimum(x, mask)
    result = peak
    if np.isfinite(order):
        sums = total((x / np.asarray(peak)[..., None]) ** LONG(order), mask)
        ordinary = np.isfinite(peak) & (peak > 0)
        result = np.where(ordinary, peak * sums ** (1 / LONG(order)), peak)
    return np.where(mask.any(-1), result, 0)


def running(ufunc, identity, x, mask, exclusive=False, reverse=False, splits=None):
    """The scan of the last axis, afresh between each two `splits`."""
    x = np.where(mask, x, np.array(identity, x.dtype))
    result = np.empty_like(x)
    for begin, end in itertools.pairwise(
        [0, x.shape[-1]] if splits is None else splits
    ):
        row = x[..., begin:end][..., :: -1 if reverse else 1]
        first = np.full((*row.shape[:-1], 1), identity, x.dtype)
        # A complex infinity times 1 has a NaN part, so the identity is not folded.
        row = np.concatenate([first, ufunc.accumulate(row, -1, x.dtype)], -1)
        row = row[..., :-1] if exclusive else row[..., 1:]
        result[..., begin:end] = row[..., :: -1 if reverse else 1]
    return result


def first_extreme(largest, x, mask):
    best = (maximum if largest else minimum)(x, mask)
    ties = mask & ((x == np.asarray(best)[..., None]) | np.isnan(x))
    return np.where(ties.any(-1), ties.argmax(-1), -1)


def weighted_moments(x, w):
    x, total = np.where(w != 0, x, 0), w.sum(-1, keepdims=True)

    def mean_of(y):
        return np.where(total == 0, 0, (w * y).sum(-1, keepdims=True) / total)

    d = x - np.take_along_axis(x, abs(w).argmax(-1)[..., None], -1)
    return mean_of(x)[..., 0], mean_of((d - mean_of(d)) ** 2)[..., 0]


def exactly(fn, x, mask, dtype):
    """Applies `fn(list of ints, iinfo)` to each slice, and wraps to `dtype`."""
    info = np.iinfo(dtype)
    result = np.empty(x.shape[:-1], dtype)
    for index in np.ndindex(result.shape):
        value = fn(x[index][mask[index]].tolist(), info)
        result[index] = (value - info.min) % 2**info.bits + info.min
    return result


def ulp(value, dtype):
    """The spacing of `dtype` at each magnitude. Only float16 has subnormals."""
    info = finfo(dtype)
    smallest = LONG(float(info.smallest_normal))
    exponent = np.frexp(np.clip(np.abs(value), smallest, LONG(float(info.max))))[1]
    spacing = np.ldexp(LONG(1), exponent - 1 - info.nmant)
    if info.bits == 16 and info.nmant == 10:
        return spacing
    return np.where(np.abs(value) < smallest, smallest, spacing)


def error_in_ulp(got, want, scale=None, slack=0):
    """`scale` is the magnitude whose ulp counts, and `slack` an error that is free."""
    got, want = np.asarray(got), np.asarray(want)
    with np.errstate(all="ignore"):
        scale = np.abs(want) if scale is None else scale
        limit = LONG(float(finfo(got.dtype).max))
        limit += ulp(limit, got.dtype) / 2
        errors = []
        for g, w in [(widen(got).real, want.real), (widen(got).imag, want.imag)]:
            same = (g == w) | (np.isnan(g) & np.isnan(w))
            same |= np.isinf(g) & (w * np.sign(g) >= limit)
            same |= (g == 0) & (np.abs(w) < ulp(0, got.dtype))  # A flushed subnormal.
            unit = ulp(np.where(np.isfinite(scale), scale, w), got.dtype)
            error = np.maximum(np.abs(g - w) - slack, 0) / unit
            errors.append(np.where(same, 0, np.where(np.isnan(error), np.inf, error)))
    return np.maximum(*errors)


def assert_close(got, want, ulps, label="", *, nan=False, **options):
    """`nan` says where `want` may be NaN, which `got` must then be too."""
    want = widen(want)
    assert np.shape(got) == want.shape, label
    assert np.all(nan | ~np.isnan(want)), f"{label}: NaN is not expected"
    errors = error_in_ulp(got, want, **options)
    if errors.size and errors.max() > ulps:
        at = np.unravel_index(errors.argmax(), errors.shape)
        raise AssertionError(
            f"{label} at {at}: got {np.asarray(got)[at]!r}, want {want[at]!r};"
            f" {errors.max():.3g} ulp, allowed {ulps}"
        )
