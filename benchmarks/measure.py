"""Times the contenders of one case against each other."""

from __future__ import annotations

import dataclasses
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], Any]

_ROUNDS = 9
_SAMPLE_SECONDS = 0.004


@dataclasses.dataclass
class Case:
    """`contenders` is called only when the case runs, since it makes the inputs."""

    group: str
    name: str
    contenders: Callable[[], tuple[dict[str, Call], Array | None]]
    """The calls by name, and the true value of the first elements of their result."""
    budget_seconds: float = 0.5
    """A slow contender sits out the rounds after it has taken this long."""
    evict: Call | None = None
    """Runs before each timed call, to push the call's own code and data from cache."""


@dataclasses.dataclass
class Result:
    seconds: float
    first_call_extra: float
    """Tracing and compiling."""
    peak_bytes: int
    """Memory that one call adds, its output included."""
    ulp: float | None


def _status_bytes(field: str) -> int:
    text = Path("/proc/self/status").read_text()
    return int(text.split(f"{field}:")[1].split()[0]) * 1024


def _seconds(call: Call, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def seconds_and_peak(call: Call) -> tuple[float, int]:
    # TensorFlow's allocator may keep what it frees, which then stays resident.
    tf = sys.modules.get("tensorflow")
    if tf:
        try:
            tf.config.experimental.reset_memory_stats("CPU:0")
        except ValueError:  # Without oneDNN it has no pool, and keeps no figures.
            tf = None
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status_bytes("VmRSS")
    seconds = _seconds(call)
    peak = max(_status_bytes("VmHWM") - before, 0)
    if tf:
        pool = tf.config.experimental.get_memory_info("CPU:0")
        peak = max(peak, pool["peak"] - pool["current"])
    return seconds, peak


def error_in_ulp(result: Any, want: Array) -> float:
    if isinstance(result, (tuple, list)):
        result = result[0]
    if str(getattr(result, "dtype", "")) == "torch.bfloat16":
        result = result.float().numpy().astype(ml_dtypes.bfloat16)
    elif hasattr(result, "numpy"):
        result = result.numpy()
    got = np.asarray(result).reshape(-1)[: want.size].real
    info = ml_dtypes.finfo(got.dtype)  # type: ignore[no-untyped-call, unused-ignore]
    size = np.maximum(np.abs(want), float(info.smallest_normal))
    unit = np.ldexp(np.longdouble(1), np.frexp(size)[1] - 1 - info.nmant)
    errors = np.abs(got.astype(np.float64) - want) / unit
    errors[np.isinf(got) & (np.abs(want) > float(info.max))] = 0
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def measure(case: Case) -> dict[str, Result]:
    """Median times over rounds in which the contenders take turns."""
    calls, want = case.contenders()
    results = {}
    for name, call in calls.items():
        start = time.perf_counter()
        value = call()
        first = time.perf_counter() - start
        ulp = None
        if want is not None and name != "floor":
            ulp = error_in_ulp(value, np.ravel(want))
        del value
        seconds, peak = seconds_and_peak(call)
        results[name] = Result(seconds, max(first - seconds, 0), peak, ulp)

    samples: dict[str, list[float]] = {name: [] for name in calls}
    for round_ in range(_ROUNDS):
        for name, call in calls.items():
            guess = results[name].seconds
            if round_ > 0 and round_ * guess > case.budget_seconds:
                continue
            if case.evict:
                case.evict()
            time.sleep(0.005)  # The last contender's threads spin for a while.
            repeats = 1 if case.evict else 1 + int(_SAMPLE_SECONDS / guess)
            if repeats > 1:  # A small input is measured in cache.
                _seconds(call, repeats)
            samples[name].append(_seconds(call, repeats))
    for name, times in samples.items():
        result = results[name]
        result.seconds = statistics.median(times)
        # The first figure may include the growth of the allocator's pool.
        result.peak_bytes = min(result.peak_bytes, seconds_and_peak(calls[name])[1])
    return results
