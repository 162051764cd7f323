import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from support import modes

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    phases=[Phase.generate],  # Shrinking would compile hundreds of programs.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Tracing makes many objects, and each collection would walk all of TensorFlow's.
    gc.freeze()
    gc.set_threshold(50_000, 5, 5)


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


@pytest.fixture(params=modes.ALL)
def mode(request):
    """Every way to run a function; see support/modes.py."""
    return request.param


@pytest.fixture(params=modes.KERNELS)
def kernel_mode(request):
    """One mode for each implementation of an op."""
    return request.param
