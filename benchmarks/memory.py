"""The peak memory and the time of each function with its gradient, at two sizes.

Extra memory is the peak less what the call returns. It is given as a multiple of the
inputs and the outputs together. The exit status is 1 if that exceeds 4.
"""

from __future__ import annotations

import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # Its pool would hide memory that it reuses.

import argparse
import ctypes
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import tf_reduce_ops as tro
from benchmarks.inputs import data
from benchmarks.measure import Array, seconds_and_peak

Fn = Callable[..., Any]
Job = tuple[Fn, list[Array]]
"""A function, and its arguments. The gradients are those of the floats among them."""

_MOST = 4
_WIDTH = 40
_M_MMAP_THRESHOLD = -3
_NAMES = "sum mean prod max min euclidean_norm variance std logsumexp".split()  # noqa: SIM905
_REDUCTIONS: dict[str, Fn] = {
    **{name: getattr(tro, f"reduce_{name}") for name in _NAMES},
    "moments": tro.moments,
    **{
        f"{p}-norm": functools.partial(
            lambda p, x, axis: tro.vector_norm(x, p, axis), p
        )
        for p in (0, 1, 3, np.inf)
    },
}
_SOFTMAXES: dict[str, Fn] = {"softmax": tro.softmax, "log_softmax": tro.log_softmax}
_UNIT: dict[str, Fn] = {"l2_normalize": tro.l2_normalize}
_CLIP: dict[str, Fn] = {"clip_by_norm": lambda x, axis: tro.clip_by_norm(x, 1.0, axis)}
_LISTS: dict[str, Fn] = {
    "global_norm": lambda x, _: tro.global_norm([x]),
    "clip_by_global_norm": lambda x, _: tro.clip_by_global_norm([x], 1.0),
}
_DENSE_ONLY: dict[str, Fn] = {
    "layer_norm": lambda x, _: tro.layer_norm(x, x[0], x[1]),
    "rms_norm": lambda x, _: tro.rms_norm(x, x[0]),
    "cosine": lambda x, _: tro.cosine_similarity(x, x * x),
    "cosine with one vector": lambda x, _: tro.cosine_similarity(x, x[0]),
    **{
        f"matrix {p}-norm": functools.partial(lambda p, x, _: tro.norm(x, p, (0, 1)), p)
        for p in (1, 2, "nuc")
    },
}
_EVERYWHERE = _REDUCTIONS | _UNIT


def _shuffled(size: int, count: int) -> Array:
    return np.random.default_rng(0).integers(0, count, size)


def _dense(fn: Fn, size: int) -> Job:
    return lambda x: fn(x, 1), [data([size // _WIDTH, _WIDTH])]


def _dynamic(fn: Fn, size: int) -> Job:
    """The gradient of the mask itself is stock's, and is counted."""
    keep = _shuffled(size // _WIDTH, 8) > 0
    return lambda x, keep: fn(tf.boolean_mask(x, keep), 1), [
        _dense(fn, size)[1][0],
        keep,
    ]


def _ragged(fn: Fn, size: int) -> Job:
    def call(x: tf.Tensor, splits: tf.Tensor) -> Any:
        return fn(tf.RaggedTensor.from_row_splits(x, splits, validate=False), 1)

    lengths = np.bincount(_shuffled(size, size // _WIDTH))
    return call, [data([size]), np.r_[0, lengths.cumsum()]]


def _by_id(fn: Fn, size: int, count: int | None = None) -> Job:
    ids = _shuffled(size, count or size // _WIDTH).astype(np.int32)
    return lambda x, ids: fn(x, ids, count or size // _WIDTH), [data([size]), ids]


def _sparse(fn: Fn, size: int) -> Job:
    """In any order, with some repeats."""
    shape = [size // _WIDTH, 1000]
    indices = np.stack(np.divmod(_shuffled(size, shape[0] * shape[1]), shape[1]), 1)
    return lambda x, at: fn(tf.SparseTensor(at, x, shape), 1), [data([size]), indices]


def _slices(fn: Fn, size: int) -> Job:
    rows = size // _WIDTH
    arrays = [data([rows, _WIDTH]), _shuffled(rows, rows)]
    return lambda x, ids: fn(tf.IndexedSlices(x, ids), None), arrays


def _pairs(fn: Fn, size: int) -> Job:
    """The result has `size` elements, and the differences 128 times as many."""
    shape = [int(size**0.5), 128]
    return fn, [data(shape, seed=0), data(shape, seed=1)]


def _all_cosines(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    a, b = (tf.ensure_shape(x, [None, None, 128]) for x in (a[:, None], b[None]))
    return tro.cosine_similarity(a, b)


def _dynamic_cdist(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tro.cdist(tf.boolean_mask(a, a[:, 0] > -1), b)


_PAIRS: dict[str, Fn] = {
    "cdist": tro.cdist,
    "cdist of dynamic rows": _dynamic_cdist,
    "cosine": _all_cosines,
    "vectorized cdist": lambda a, b: tf.vectorized_map(
        lambda x: tro.cdist(x[None], b), a
    ),
    "vectorized cosine": lambda a, b: tf.vectorized_map(
        lambda x: tro.cosine_similarity(x, b), a
    ),
}


def jobs() -> Iterator[tuple[str, Callable[[int], Job]]]:
    by_id = {n: getattr(tro, f"unsorted_segment_{n}") for n in [*_NAMES, "softmax"]}
    dense = _EVERYWHERE | _SOFTMAXES | _CLIP | _LISTS | _DENSE_ONLY
    kinds: list[tuple[str, Fn, dict[str, Fn]]] = [
        ("dense", _dense, dense),
        ("dynamic", _dynamic, dense),
        ("ragged", _ragged, _EVERYWHERE | _SOFTMAXES),
        ("by id", _by_id, by_id),
        (
            "10^9 segments",
            functools.partial(_by_id, count=10**9),
            {"softmax": by_id["softmax"]},
        ),
        ("sparse", _sparse, _EVERYWHERE | _CLIP | _LISTS),
        ("slices", _slices, _CLIP | _LISTS),
        ("pairs", _pairs, _PAIRS),
    ]
    for kind, build, functions in kinds:
        for name, fn in functions.items():
            yield f"{kind}: {name}", functools.partial(build, fn)


def _with_gradients(fn: Fn, *arrays: tf.Tensor) -> list[tf.Tensor]:
    """Each result is its own upstream gradient, which then takes no more memory."""
    floats = [x for x in arrays if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        results = [getattr(y, "values", y) for y in tf.nest.flatten(fn(*arrays))]
    slopes = tape.gradient(results, floats, results)
    return [*results, *map(tf.convert_to_tensor, slopes)]


def measure(job: Job, mode: str) -> tuple[float, float]:
    """The seconds, and the extra memory as a multiple."""
    fn, arrays = job
    tensors = list(map(tf.constant, arrays))
    call = functools.partial(_with_gradients, fn)
    if mode != "eager":
        specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in arrays]
        call = tf.function(call, specs, jit_compile=mode == "jit", autograph=False)
    outputs = sum(y.numpy().nbytes for y in call(*tensors))
    runs = [seconds_and_peak(lambda: call(*tensors)) for _ in range(3)]
    extra = max(max(peak for _, peak in runs) - outputs, 0)
    return min(runs)[0], extra / (outputs + sum(x.nbytes for x in arrays))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", None, __doc__)
    parser.add_argument(
        "only", nargs="?", default="", help="a regex for 'kind: function'"
    )
    parser.add_argument("--elements", type=int, default=10**6, help="of the smaller")
    args = parser.parse_args()
    tf.config.set_visible_devices([], "GPU")
    # Whatever is freed then goes back to the system, and counts when it is next used.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 16)
    print(
        "Extra memory at one size and at ten times that, and the ratio of their times."
    )
    print("\n| Case | eager | graph | jit |\n|---|---|---|---|")
    worst = 0.0
    for name, build in jobs():
        if not re.search(args.only, name):
            continue
        cells = []
        for mode in ("eager", "graph", "jit"):
            if name.startswith("dynamic") and mode != "jit":  # Only XLA has such sizes.
                cells.append("")
                continue
            small, large = (measure(build(args.elements * n), mode) for n in (1, 10))
            most = max(small[1], large[1])
            worst = max(worst, most)
            cells.append(
                f"{small[1]:.1f}, {large[1]:.1f}{' OVER' * (most > _MOST)};"
                f" {large[0] / small[0]:.0f}"
            )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    sys.exit(worst > _MOST)


if __name__ == "__main__":
    main()
