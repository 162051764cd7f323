"""What the sweep draws."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from benchmarks.contenders import Fn
from benchmarks.inputs import data
from benchmarks.measure import Array


@dataclasses.dataclass
class Draw:
    name: str
    arrays: Callable[[], list[Array]]
    """Makes the arguments. A gradient is taken of the first."""
    ours: Fn
    stock: dict[str, Fn]
    """By mode."""
    differentiable: bool = True


def in_both_modes(fn: Fn) -> dict[str, Fn]:
    return {"jit": fn, "eager": fn}


def any_shape(rng: np.random.Generator, size: int) -> tuple[int, ...]:
    """Half of the axes are short, since that is where the cliffs are."""
    sizes: list[int] = []
    for _ in range(rng.integers(5)):
        limit = min(9 if rng.random() < 0.5 else 4096, size // math.prod(sizes))
        sizes.append(int(limit ** rng.random()))
    sizes.append(size // math.prod(sizes))
    return tuple(rng.permutation(sizes).tolist())


def values(function: str, shape: tuple[int, ...], dtype: str) -> Array:
    if "int" in dtype:
        return data(shape, dtype, centre=60, spread=10)
    if "prod" in function:
        return data(shape, dtype, centre=1, spread=2**-10)
    return data(shape, dtype)
