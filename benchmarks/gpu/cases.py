"""The table of cases for GPUs, and its export as StableHLO."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks.gpu.programs import Argument, Program
from benchmarks.suites import segments

Fn = Callable[..., Any]
Axes = tuple[int, ...]
REAL = ("float32", "bfloat16", "float16", "float64")
INEXACT = (*REAL, "complex64", "complex128")


def layouts(n: int) -> dict[str, tuple[tuple[int, ...], Axes]]:
    """Shapes of about `n` elements, with the axes to reduce."""
    return {
        "whole": ((n // 4096, 4096), (0, 1)),
        "long rows": ((n // 4096, 4096), (1,)),
        "short rows": ((n // 128, 128), (1,)),
        "columns": ((n // 4096, 4096), (0,)),
        "NHWC": ((n // (28 * 28 * 64), 28, 28, 64), (0, 1, 2)),
    }


@dataclasses.dataclass(frozen=True)
class Function:
    """`ours` and `plain` take the axes and then the arrays."""

    ours: Fn
    plain: Fn
    ulps: int = 4
    """The bound in docs/accuracy.md for 32 bits or fewer."""
    dtypes: Sequence[str] = INEXACT
    layouts: Sequence[str] = tuple(layouts(0))
    inputs: int = 1
    weights: int = 0
    extra: Callable[[Argument], Argument] | None = None
    """Makes from the input a last argument, which gets no gradient."""
    least_scale: float = 0
    """Below this magnitude the error is absolute."""
    centre: float = 0.25
    spread: float = 1


def _reduction(ours: Fn, plain: Fn, **options: Any) -> Function:
    return Function(lambda a, x: ours(x, a), lambda a, x: plain(x, a), **options)


def _stock(name: str, **options: Any) -> Function:
    return _reduction(getattr(tro, name), getattr(tf.math, name), **options)


def _norm(x: tf.Tensor, axes: Axes | None, keepdims: bool = False) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(x * tf.math.conj(x), axes, keepdims))


def _order(order: float, plain: Fn, ulps: int) -> Function:
    return Function(
        lambda a, x: tro.vector_norm(x, order, a),
        lambda a, x: plain(tf.abs(x), a),
        ulps,
    )


def _moments(x: tf.Tensor, axes: Axes) -> Any:
    if x.dtype.is_complex:
        return tf.reduce_mean(x, axes), tf.math.reduce_variance(x, axes)
    return tf.nn.moments(x, axes)


def _standardized(axes: Axes, x: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
    """Layer norm for two weights and RMS norm for one, in the weights' dtype."""
    shape = [n if a in axes else 1 for a, n in enumerate(x.shape)]
    scale, *offset = (tf.reshape(w, shape) for w in weights)
    wide = tf.cast(x, scale.dtype)
    if offset:
        mean, variance = tf.nn.moments(wide, axes, keepdims=True)
        y = (wide - mean) * tf.math.rsqrt(variance + 1e-3) * scale + offset[0]
    else:
        square = tf.reduce_mean(wide * wide, axes, keepdims=True)
        y = wide * tf.math.rsqrt(square + 1e-6) * scale
    return tf.cast(y, x.dtype)


def _by_channel(groups: int | None, x: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
    """Group norm of NHWC, or batch norm for no groups, in the weights' dtype."""
    scale, offset = weights
    wide, axes = tf.cast(x, scale.dtype), [0, 1, 2]
    if groups:
        wide, axes = (
            tf.reshape(wide, [x.shape[0], -1, groups, x.shape[3] // groups]),
            [1, 3],
        )
    mean, variance = tf.nn.moments(wide, axes, keepdims=True)
    unit = tf.reshape((wide - mean) * tf.math.rsqrt(variance + 1e-3), x.shape)
    return tf.cast(unit * scale + offset, x.dtype)


def _ids(count: int | None) -> Fn:
    """An integer for each row, below `count` or else the number of columns."""
    return lambda x: Argument(x.shape[:1], "int32", 0, count or x.shape[1])


def _shares(x: Argument) -> Argument:
    return Argument(x.shape, x.dtype, 1 / x.shape[1], 0.125 / x.shape[1])


def _loss(name: str, labels: Fn) -> Function:
    ours, plain = getattr(tro, name), getattr(tf.nn, name)
    return Function(
        lambda _, x, labels: ours(labels, x),
        lambda _, x, labels: plain(labels, x),
        dtypes=REAL,
        layouts=("long rows", "short rows"),
        extra=labels,
    )


def _log_softmax(x: tf.Tensor, axes: Axes) -> tf.Tensor:
    if axes == (x.shape.rank - 1,):
        return tf.nn.log_softmax(x)
    return x - tf.reduce_logsumexp(x, axes, keepdims=True)


def _softmax(x: tf.Tensor, axes: Axes) -> tf.Tensor:
    if axes == (x.shape.rank - 1,):
        return tf.nn.softmax(x)
    terms = tf.exp(x - tf.stop_gradient(tf.reduce_max(x, axes, keepdims=True)))
    return terms / tf.reduce_sum(terms, axes, keepdims=True)


def _clipped(x: tf.Tensor, norm: tf.Tensor) -> tf.Tensor:
    return x * tf.cast(1 / tf.maximum(tf.math.real(norm), 1), x.dtype)


def _cosine(axes: Axes, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b, axes) / (_norm(a, axes) * _norm(b, axes))


def _global_norm(*arrays: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.add_n([tf.reduce_sum(x * tf.math.conj(x)) for x in arrays]))


def _clipped_together(*arrays: tf.Tensor) -> list[tf.Tensor]:
    norm = _global_norm(*arrays)
    return [_clipped(x, norm) for x in arrays]


def _by_segment(name: str, **options: Any) -> Function:
    ours = getattr(tro, f"unsorted_segment_{name}")
    plain = (segments.TWINS | segments.COMPOSED)[name]
    return Function(
        lambda _, x, ids: ours(x, ids, _SEGMENTS),
        lambda _, x, ids: plain(x, ids, _SEGMENTS),
        dtypes=REAL,
        layouts=("short rows",),
        extra=_ids(_SEGMENTS),
        **options,
    )


def _bags(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    indices = tf.cast(_owners(ids), tf.int64)[:, None]
    bags = tf.SparseTensor(indices, ids, [ids.shape[0] // _BAG + 1])
    return tro.embedding_lookup_sparse(table, bags, combiner="sum")


def _plain_bags(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    rows = tf.gather(table, ids)
    return tf.math.unsorted_segment_sum(rows, _owners(ids), ids.shape[0] // _BAG + 1)


def _owners(ids: tf.Tensor) -> tf.Tensor:
    return tf.range(ids.shape[0]) // _BAG


def _scan(name: str, **options: Any) -> Function:
    ours, plain = getattr(tro, name), getattr(tf.math, name)
    return Function(
        lambda a, x: ours(x, a[0]),
        lambda a, x: plain(x, a[0]),
        dtypes=REAL,
        layouts=_ROWS_AND_COLUMNS,
        **options,
    )


def _at(position: Fn, axes: Axes, x: tf.Tensor) -> tf.Tensor:
    """A position has no gradient, but the element there has."""
    return tf.gather(x, position(x, axes[0]), batch_dims=1)


_BAG = 40
_SEGMENTS = 256
_ROWS_AND_COLUMNS = ("long rows", "short rows", "columns")
_LIST: dict[str, Any] = {"layouts": ("whole",), "inputs": 2}
_CHANNELS: dict[str, Any] = {
    "dtypes": REAL,
    "layouts": ("NHWC",),
    "weights": 2,
    "least_scale": 1,
}
FUNCTIONS = {
    "norm": _reduction(tro.reduce_euclidean_norm, _norm, ulps=1),
    "sum": _stock("reduce_sum", ulps=1),
    "mean": _stock("reduce_mean", ulps=1),
    "prod": _stock("reduce_prod", centre=1, spread=2.0**-14),
    "max": _stock("reduce_max", ulps=0, dtypes=REAL),
    "min": _stock("reduce_min", ulps=0, dtypes=REAL),
    "variance": _stock("reduce_variance"),
    "std": _stock("reduce_std"),
    "moments": _reduction(tro.moments, _moments),
    "logsumexp": _stock("reduce_logsumexp", dtypes=REAL, least_scale=1),
    "1-norm": _order(1, tf.reduce_sum, 1),
    "3-norm": _order(3, lambda x, a: tf.reduce_sum(x**3, a) ** (1 / 3), 4),
    "inf-norm": _order(math.inf, tf.reduce_max, 1),
    "layer_norm": Function(
        lambda a, x, scale, offset: tro.layer_norm(x, scale, offset, a),
        _standardized,
        dtypes=REAL,
        layouts=_ROWS_AND_COLUMNS,
        weights=2,
        least_scale=1,
    ),
    "rms_norm": Function(
        lambda a, x, scale: tro.rms_norm(x, scale, a),
        _standardized,
        dtypes=REAL,
        layouts=_ROWS_AND_COLUMNS,
        weights=1,
    ),
    "softmax": _reduction(tro.softmax, _softmax, dtypes=REAL),
    "log_softmax": _reduction(tro.log_softmax, _log_softmax, dtypes=REAL),
    "l2_normalize": _reduction(tro.l2_normalize, lambda x, a: x / _norm(x, a, True)),
    "clip_by_norm": Function(
        lambda a, x: tro.clip_by_norm(x, 1.0, a),
        lambda a, x: _clipped(x, _norm(x, a, True)),
    ),
    "cosine": Function(
        lambda axes, a, b: tro.cosine_similarity(a, b, axes),
        _cosine,
        dtypes=REAL,
        inputs=2,
        least_scale=1,
    ),
    "global_norm": Function(
        lambda _, *xs: tro.global_norm(xs),
        lambda _, *xs: _global_norm(*xs),
        ulps=1,
        **_LIST,
    ),
    "clip_by_global_norm": Function(
        lambda _, *xs: tro.clip_by_global_norm(xs, 1.0)[0],
        lambda _, *xs: _clipped_together(*xs),
        **_LIST,
    ),
    "cdist": Function(
        lambda _, a, b: tro.cdist(a, b),
        lambda _, a, b: _norm(a[:, None] - b[None], (2,)),
        dtypes=REAL,
        layouts=("short rows",),
        inputs=2,
    ),
    "segment sum": _by_segment("sum", ulps=1),
    "segment mean": _by_segment("mean", ulps=1),
    "segment max": _by_segment("max", ulps=0),
    "segment prod": _by_segment("prod", centre=1, spread=2.0**-4),
    "segment norm": _by_segment("euclidean_norm", ulps=1),
    "segment variance": _by_segment("variance"),
    "segment logsumexp": _by_segment("logsumexp", least_scale=1),
    "segment softmax": _by_segment("softmax"),
    "batch_norm": Function(
        lambda _, x, scale, offset: tro.batch_norm(x, scale, offset)[0],
        lambda _, *xs: _by_channel(None, *xs),
        **_CHANNELS,
    ),
    "group_norm": Function(
        lambda _, x, scale, offset: tro.group_norm(x, 8, scale, offset),
        lambda _, *xs: _by_channel(8, *xs),
        **_CHANNELS,
    ),
    "cross-entropy": _loss("softmax_cross_entropy_with_logits", _shares),
    "sparse cross-entropy": _loss(
        "sparse_softmax_cross_entropy_with_logits", _ids(None)
    ),
    "sin of l2_normalize": Function(
        lambda a, x: tf.reduce_sum(tf.sin(tro.l2_normalize(x, a)), a),
        lambda a, x: tf.reduce_sum(tf.sin(x / _norm(x, a, True)), a),
        dtypes=("float32",),
        layouts=_ROWS_AND_COLUMNS,
        least_scale=64,
    ),
    "bags": Function(
        lambda _, *xs: _bags(*xs),
        lambda _, *xs: _plain_bags(*xs),
        ulps=1,
        dtypes=REAL,
        layouts=("short rows",),
        extra=_ids(4096),
    ),
    "cumsum": _scan("cumsum", ulps=1, centre=1, spread=0.25),
    "cumprod": _scan("cumprod", centre=1, spread=2.0**-7),
    "cumulative_logsumexp": _scan("cumulative_logsumexp", least_scale=1),
    "at argmax": Function(
        lambda a, x: _at(tro.argmax, a, x),
        lambda a, x: _at(tf.argmax, a, x),
        ulps=0,
        dtypes=REAL,
        layouts=("long rows", "short rows"),
    ),
    "weighted_moments": Function(
        lambda a, x, w: tro.weighted_moments(x, a, w * w),
        lambda a, x, w: tf.nn.weighted_moments(x, a, w * w),
        dtypes=REAL,
        layouts=_ROWS_AND_COLUMNS,
        inputs=2,
    ),
}


@dataclasses.dataclass(frozen=True)
class Case:
    function: str
    dtype: str
    layout: str
    gradient: bool

    @property
    def name(self) -> str:
        passes = "with gradient" if self.gradient else "forward"
        return f"{self.function}, {self.dtype}, {self.layout}, {passes}"


def every_case() -> Iterator[Case]:
    for name, function in FUNCTIONS.items():
        for rest in itertools.product(function.dtypes, function.layouts, (False, True)):
            yield Case(name, *rest)


def covering_cases() -> Iterator[Case]:
    """Three for each function, with and without its gradient.

    Each case takes the next dtype and the next layout, so that all of them turn up.
    """
    turns = itertools.count()
    for name, function in FUNCTIONS.items():
        dtypes, shapes = function.dtypes, function.layouts
        for i in itertools.islice(turns, 3):
            dtype, layout = dtypes[i % len(dtypes)], shapes[i % len(shapes)]
            yield Case(name, dtype, layout, (i + i // 6) % 2 == 1)


def headline_cases() -> Iterator[Case]:
    """What a model spends its time in."""
    names = ("norm", "variance", "logsumexp", "layer_norm", "softmax")
    for name, dtype in itertools.product(names, ("float32", "bfloat16")):
        yield from (Case(name, dtype, at, False) for at in ("long rows", "columns"))
    for name in ("batch_norm", "group_norm", "cross-entropy", "sparse cross-entropy"):
        yield Case(name, "float32", FUNCTIONS[name].layouts[0], True)
    yield Case("cdist", "float32", "short rows", False)
    yield Case("variance", "complex64", "columns", False)
    yield Case("sin of l2_normalize", "float32", "long rows", True)


def usual_cases() -> list[Case]:
    return list(dict.fromkeys([*headline_cases(), *covering_cases()]))


def _with_gradients(
    fn: Fn, watched: int, count: int, *arrays: tf.Tensor
) -> list[tf.Tensor]:
    """The first `count` arrays are for `fn`, and the rest its upstream gradients."""
    inputs, upstream = arrays[:watched], arrays[count:]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        results = tf.nest.flatten(fn(*arrays[:count]))
    weights = [tf.cast(g, y.dtype) for g, y in zip(upstream, results, strict=True)]
    slopes = tape.gradient(results, inputs, weights)
    return [*results, *map(tf.convert_to_tensor, slopes)]


def _in_float64(fn: Fn, *arrays: tf.Tensor) -> Any:
    def widened(x: tf.Tensor) -> tf.Tensor:
        wide = tf.complex128 if x.dtype.is_complex else tf.float64
        return x if x.dtype.is_integer else tf.cast(x, wide)

    return fn(*map(widened, arrays))


def _compiled(fn: Fn) -> Any:
    return tf.function(
        lambda *xs: tf.nest.flatten(fn(*xs)), jit_compile=True, autograph=False
    )


def specs_of(arguments: Sequence[Argument]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(a.shape, a.dtype) for a in arguments]


def build(case: Case, megabytes: float) -> tuple[Program, dict[str, Any]]:
    """The case with no modules yet, and the compiled functions that give them."""
    function = FUNCTIONS[case.function]
    n = int(megabytes * 2**20) // tf.as_dtype(case.dtype).size
    shape, axes = layouts(n)[case.layout]
    if case.function == "cdist":  # It is the differences that have that size.
        shape = (math.isqrt(n // shape[1]), shape[1])
    x = Argument(shape, case.dtype, function.centre, function.spread)
    weights = "float64" if case.dtype == "float64" else "float32"
    weighted = (3,) if case.layout == "NHWC" else axes
    weight = Argument(tuple(shape[a] for a in weighted), weights, 0.5, 0.125)
    arguments = [x] * function.inputs + [weight] * function.weights
    watched = len(arguments)
    if function.extra:
        arguments.append(function.extra(x))

    fns = {
        "ours": functools.partial(function.ours, axes),
        "plain": functools.partial(function.plain, axes),
    }
    values = _compiled(fns["ours"]).get_concrete_function(*specs_of(arguments)).outputs
    if case.gradient:
        for name, fn in fns.items():
            fns[name] = functools.partial(_with_gradients, fn, watched, len(arguments))
        arguments += [Argument(tuple(y.shape), y.dtype.name, 0, 1) for y in values]
    fns["reference"] = functools.partial(_in_float64, fns["plain"])
    program = Program(
        case.name,
        arguments,
        {},
        values=len(values),
        ulps=function.ulps,
        least_scale=function.least_scale,
        input_bytes=function.inputs * n * tf.as_dtype(case.dtype).size,
    )
    return program, {name: _compiled(fn) for name, fn in fns.items()}


def export(case: Case, megabytes: float) -> Program:
    program, functions = build(case, megabytes)
    modules = {
        name: fn.experimental_get_compiler_ir(*specs_of(program.arguments))(
            stage="stablehlo", platform_name="GPU"
        )
        for name, fn in functions.items()
    }
    return dataclasses.replace(program, modules=modules)
