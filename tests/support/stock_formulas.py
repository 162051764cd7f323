"""What each function that the patch covers should give, in long double.

Arguments come as arrays. The formulas are analytic in real input, so the imaginary part
of a result at x + ih, over a tiny h, is a derivative that no subtraction has rounded.
"""

import dataclasses

import numpy as np

from support import oracle


@dataclasses.dataclass
class Rows:
    """`IndexedSlices`, or with no `ids` a ragged matrix that is padded with NaN."""

    values: np.ndarray
    ids: np.ndarray | None = None


def axes(axis):
    return None if axis is None else tuple(map(int, np.ravel(axis)))


def total(x, axis, keepdims=True):
    return np.sum(x, axes(axis), keepdims=bool(keepdims))


def is_complex(x):
    return np.abs(np.imag(x)).max(initial=0) > 1e-50


def size(x):
    return np.abs(x) if is_complex(x) else x * np.sign(np.real(x))


def larger(a, b):
    return np.where((np.real(a) >= np.real(b)) | np.isnan(a), a, b)


def smaller(a, b):
    return -larger(-a, -b)


def peak(x, axis, keepdims=True):
    """Ties share the derivative."""
    real = np.real(x)
    wins = real == np.max(real, axes(axis), keepdims=True, initial=-np.inf)
    return total(np.where(wins, x, 0), axis, keepdims) / total(wins, axis, keepdims)


def moments(x, axes, keepdims=False, synchronized=False):
    present = ~np.isnan(x)
    count = total(present, axes)
    mean = total(np.where(present, x, 0), axes) / count
    squares = total(np.where(present, size(x - mean) ** 2, 0), axes)
    return [total(y, axes, keepdims) for y in (mean, squares / count)]


def variance(x, axis=None, keepdims=False):
    return moments(x, axis, keepdims)[1]


def std(x, axis=None, keepdims=False):
    return np.sqrt(variance(x, axis, keepdims))


def vector_norm(x, axis=None, keepdims=False, ord=2):
    if ord == 0:
        return total(np.real(size(x)) != 0, axis, keepdims)
    if np.isinf(ord):
        return np.sign(ord) * peak(np.sign(ord) * size(x), axis, keepdims)
    return total(size(x) ** ord, axis, keepdims) ** (1 / oracle.LONG(ord))


def _singular_values(x, pair):
    """Float64's vectors are enough, since u x v is stationary at a singular pair."""
    x = np.moveaxis(x, pair, (-2, -1))
    u, _, v = np.linalg.svd(
        x.astype("c16") if is_complex(x) else x.real.astype("f8"), False
    )
    u, v = oracle.widen(u).conj(), oracle.widen(v).conj()
    lengths = np.sqrt((abs(u) ** 2).sum(-2) * (abs(v) ** 2).sum(-1))
    return np.einsum("...ik,...ij,...kj->...k", u, x, v) / lengths


def norm(x, ord=None, axis=None, keepdims=False):
    pair = axes(axis)
    if ord is None or (isinstance(ord, str) and ord != "nuc"):
        return vector_norm(x, axis, keepdims)
    if pair is None or len(pair) == 1:
        return vector_norm(x, axis, keepdims, ord)
    if isinstance(ord, str) or abs(ord) == 2:
        order = 1 if isinstance(ord, str) else ord * np.inf
        return vector_norm(_singular_values(x, pair), -1, ord=order)
    along, among = pair if abs(ord) == 1 else pair[::-1]
    return vector_norm(total(size(x), along), among, True, ord * np.inf)


def keras_norm(x, ord=None, axis=None, keepdims=False):
    return norm(x, ord, range(x.ndim) if axis is None else axis, keepdims)


def logsumexp(x, axis=None, keepdims=False):
    return np.log(total(np.exp(x), axis, keepdims))


def softmax(x, axis=-1, mask=True):
    terms = np.where(np.isnan(x) | (np.real(mask) <= 0.5), 0, np.exp(x))
    return terms / larger(total(terms, axis), 1e-300)


def log_softmax(x, axis=-1):
    return x - logsumexp(x, axis, True)


def last_by_default(formula):
    return lambda x, axis=None: formula(x, -1 if axis is None else axis)


def additively_masked_softmax(x, axis=-1, mask=True):
    """A slice that is all masked gives whatever rounding leaves of it."""
    kept = np.broadcast_to(np.real(mask) > 0.5, np.broadcast(x, mask).shape)
    return np.where(total(kept, axis) > 0, softmax(x, axis, mask), np.nan)


def l2_normalize(x, axis=None, epsilon=1e-12):
    return x / np.sqrt(larger(total(size(x) ** 2, axis), epsilon))


def normalize(x, axis=-1, order=2, epsilon=None):
    floor = 1e-7 if epsilon is None else epsilon
    x = np.atleast_1d(x)
    length = (
        vector_norm(x, axis, True) if order == 2 else keras_norm(x, order, axis, True)
    )
    if order == 2 and np.size(length) == 0:
        return x
    return x / larger(length, floor)


def _merged(t):
    if not isinstance(t, Rows):
        return t
    return np.stack([t.values[t.ids == i].sum(0) for i in range(t.ids.max() + 1)])


def _clipped(x, length, limit):
    return x * np.where(np.real(length) <= limit, 1, limit / length)


def clip_by_norm(t, clip_norm, axes=None):
    length = vector_norm(_merged(t), axes, True)
    if isinstance(t, Rows):
        return _clipped(t.values, length[t.ids % len(length)], clip_norm)
    return _clipped(t, length, clip_norm)


def global_norm(t_list):
    return np.sqrt(sum(np.sum(_merged(t) ** 2) for t in t_list if t is not None))


def clip_by_global_norm(t_list, clip_norm, use_norm=None):
    length = global_norm(t_list) if use_norm is None else use_norm
    values = [getattr(t, "values", t) for t in t_list if t is not None]
    return [*(_clipped(x, length, clip_norm) for x in values), length]


def embedding_lookup(params, ids, max_norm=None):
    rows = params[np.asarray(ids, int)]
    if max_norm is None:
        return rows
    return clip_by_norm(rows, max_norm, range(np.ndim(ids), rows.ndim))


def _along(weights, x, axis):
    own = [a % x.ndim for a in axes(axis)]
    if np.ndim(weights) == x.ndim or own == [x.ndim - 1]:
        return weights
    return np.reshape(weights, [n if a in own else 1 for a, n in enumerate(x.shape)])


def layer_norm(x, gamma=None, beta=None, axis=-1, epsilon=None, rms_scaling=False):
    mean, spread = moments(x, axis, True)
    y = (x - mean * (not rms_scaling)) / np.sqrt(
        spread + (1e-7 if epsilon is None else epsilon)
    )
    if gamma is not None:
        y = y * _along(gamma, x, axis)
    return y if beta is None or rms_scaling else y + _along(beta, x, axis)


def rms_norm(x, scale=None, axis=-1, epsilon=None):
    x = np.atleast_1d(x)
    square = total(x * x, axis) / total(np.ones(x.shape), axis)
    y = x / np.sqrt(square + (1e-7 if epsilon is None else epsilon))
    return y if scale is None else y * scale


def batch_norm(x, mask=True, synchronized=False):
    mean, spread = moments(
        np.where(np.expand_dims(mask, -1), x, np.nan), range(x.ndim - 1), True
    )
    return (x - mean) / np.sqrt(spread + 1e-3)


def group_norm(x, groups=32, epsilon=1e-3):
    groups = x.shape[-1] if groups == -1 else int(groups)
    grouped = x.reshape(
        len(x), int(np.prod(x.shape[1:-1])), groups, x.shape[-1] // groups
    )
    return layer_norm(grouped, None, None, (1, 3), epsilon)


def cross_entropy(x, labels, axis=-1):
    return -total(
        labels * log_softmax(x, -1 if axis is None else axis),
        -1 if axis is None else axis,
        False,
    )


def sparse_cross_entropy(x, labels, ignore_class=None):
    labels = labels.reshape(*x.shape[:-1], 1)
    return cross_entropy(
        x, (np.arange(x.shape[-1]) == labels) & (labels != ignore_class)
    )


def cdist(x, y):
    return vector_norm(x[..., :, None, :] - y[..., None, :, :], -1)


def cosine(floor):
    def formula(y_true, y_pred, axis=-1):
        a, b = (
            l2_normalize(np.atleast_1d(y), axis, floor**2) for y in (y_true, y_pred)
        )
        return -total(a * b, axis, False)

    return formula


def running(ufunc, identity):
    def formula(x, axis=0, exclusive=False, reverse=False):
        x = np.moveaxis(np.where(np.isnan(x), identity, x), int(axis), 0)
        order = slice(None, None, -1 if reverse else 1)
        y = ufunc.accumulate(x[order])
        if exclusive:
            y = np.concatenate([np.full_like(y[:1], identity), y[:-1]])
        return np.moveaxis(y[order], 0, int(axis))

    return formula


cumsum, cumprod = running(np.add, 0), running(np.multiply, 1)


def cumulative_logsumexp(x, **options):
    return np.log(cumsum(np.exp(x), **options))


def flat_by_default(scan):
    return lambda x, axis=None: scan(x.ravel() if axis is None else x, axis or 0)


def position(find):
    return lambda x, axis=0, output_type=None: find(x, int(axis or 0))


def weighted_moments(x, axes, frequency_weights, keepdims=False):
    weights = frequency_weights + 0 * x
    mean = total(weights * x, axes) / total(weights, axes)
    spread = total(weights * (x - mean) ** 2, axes) / total(weights, axes)
    return [total(y, axes, keepdims) for y in (mean, spread)]


def constraint(x, axis=0, min_value=0, max_value=1, rate=1):
    length = vector_norm(x, axis, True)
    clipped = larger(smaller(length, max_value), min_value)
    return x * (rate * clipped + (1 - rate) * length) / (1e-7 + length)
