from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike, NDArray

def api_address() -> int:
    """The address of the function table that the op library calls."""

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
    subtrahend: NDArray[Any] | None = None,
    dtype: DTypeLike | None = None,
    parameter: float = 0.0,
    threads: int = 1,
) -> NDArray[Any]:
    """Reduces `x - subtrahend`. Both, and `where`, have one shape and any strides."""

def read(arrays: Sequence[NDArray[Any]], threads: int = 1) -> None:
    """Reads every byte and computes nothing: the floor of the benchmarks."""
