from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike, NDArray

def api_address() -> int:
    """The address of the function table that the op library calls."""

def ops() -> list[tuple[Any, ...]]:
    """The table in cc/core/ops.h. Each row has the fields of `_table.Row`."""

def dtypes() -> list[str]:
    """The names of the dtypes that the ops take."""

def refuse_dtypes(kind: str, input: str, result: str, /) -> str | None:
    """None if the op takes these dtypes, and otherwise what it would take."""

def calls() -> int:
    """How many reductions the SIMD kernels have run in this process."""

def instruction_set() -> str:
    """The instruction set in use."""

def instruction_sets() -> list[str]:
    """The instruction sets that this processor runs, the fastest last."""

def use_instruction_set(name: str) -> None:
    """Switches every later reduction to one of `instruction_sets()`."""

def reduce(
    kind: str,
    x: NDArray[Any],
    axes: Sequence[int],
    *,
    where: NDArray[Any] | None = None,
    other: NDArray[Any] | None = None,
    dtype: DTypeLike | None = None,
    parameter: float = 0.0,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> Any:
    """Gives an array, or a tuple of them for an op with several outputs.

    `other` is an op's second input; an op of one input reduces `x - other`. Both, and
    `where`, have one shape and any strides.
    `sizes` replaces fields of `Tuning`, in cc/cpu/tuning.h.
    """

def plan(
    kind: str,
    x: NDArray[Any],
    axes: Sequence[int],
    *,
    where: NDArray[Any] | None = None,
    other: NDArray[Any] | None = None,
    sizes: dict[str, int] = ...,
) -> dict[str, Any]:
    """The fields of the `Plan` that `reduce` would follow. No element is read.

    "lanes" and "steps" have a row (begin, size) for each tile. "broken" is None, or
    an invariant that the plan breaks.
    """

def read(arrays: Sequence[NDArray[Any]], threads: int = 1) -> None:
    """Reads every byte and computes nothing: the floor of the benchmarks."""

def map(
    kind: str,
    elements: Sequence[NDArray[Any]],
    axes: Sequence[int],
    *,
    given: Sequence[NDArray[Any]] = (),
    positions: Sequence[NDArray[Any] | None] = (),
    where: NDArray[Any] | None = None,
    parameter: float = 0.0,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> list[NDArray[Any]]:
    """The op's outputs. All but `positions` have one shape, and any strides."""

def clip_list(
    arrays: Sequence[NDArray[Any]],
    limit: float,
    *,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> tuple[list[NDArray[Any]], float]:
    """The arrays clipped to a global norm, and that norm."""

def pairs(
    kind: str,
    a: NDArray[Any],
    b: NDArray[Any],
    *,
    upstream: NDArray[Any] | None = None,
    of_b: bool = False,
    parameter: float = 0.0,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> NDArray[Any]:
    """Distances by the norm `kind`, or with `upstream` the gradient of `a` or `b`."""

def segments(
    kind: str,
    x: NDArray[Any],
    groups: NDArray[Any],
    segments: int | None = None,
    *,
    parameter: float = 0.0,
    length: float = 0.0,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> Any:
    """A reduction by ids if `segments` is given, or else by splits."""

def map_segments(
    kind: str,
    elements: Sequence[NDArray[Any]],
    groups: NDArray[Any],
    segments: int | None = None,
    *,
    given: Sequence[NDArray[Any]] = (),
    parameter: float = 0.0,
    length: float = 0.0,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> NDArray[Any]:
    """Likewise, the first output of an op in the table of maps."""

def spread(
    values: NDArray[Any],
    x: NDArray[Any],
    groups: NDArray[Any],
    segments: int | None = None,
    *,
    averages: bool = False,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> NDArray[Any]:
    """The gradient of a sum or a mean of `x`, for the upstream gradient `values`."""

def scan(
    kind: str,
    x: NDArray[Any],
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    terms_first: bool = False,
    where: NDArray[Any] | None = None,
    starts: NDArray[Any] | None = None,
    other: NDArray[Any] | None = None,
    dtype: Any = None,
    from_one: bool = False,
    threads: int = 1,
    sizes: dict[str, int] = ...,
) -> Any:
    """A scan of a contiguous `x`. A recurrence takes its terms as `other`."""
