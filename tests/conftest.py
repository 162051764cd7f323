"""Nothing here imports TensorFlow as pytest starts.

Under xdist, pytest would hold back what TensorFlow logs then, and print it after the
summary. What it logs during collection or a test is shown with a failure.
"""

import collections
import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the slow cases of a sampled test, and those that `.ci/run` leaves out.

    Both strides are prime, and so reach every mode. `SAMPLE`, a hexadecimal number that
    `.ci/run` takes from the commit, says which one of each 29 slow cases stays.
    """
    sample = int(os.environ.get("SAMPLE", "0"), 16)
    seen = collections.Counter()
    sizes = collections.Counter(item.function for item in items)
    for item in items:
        place = seen[item.function]
        seen[item.function] += 1
        if (mark := item.get_closest_marker("sampled")) and place % mark.args[0]:
            item.add_marker("slow")
        many = sizes[item.function] >= 8 and item.get_closest_marker("slow")
        is_chosen = place % 29 == sample % 29
        if many and not is_chosen and not item.get_closest_marker("unsampled"):
            item.add_marker("surplus")


class Part:
    """Keeps one part of the chosen tests, such as `PART=2/6`. The Makefile says why."""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        part, parts = map(int, os.environ.get("PART", "1/1").split("/"))
        items[:] = items[(part - 1) % max(len(items), 1) :: parts]


def pytest_configure(config):
    config.pluginmanager.register(Part())


def pytest_collection_finish():
    # Tracing makes many objects, and each collection would walk all of TensorFlow's.
    gc.freeze()
    gc.set_threshold(50_000, 5, 5)


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


def pytest_generate_tests(metafunc):
    """Runs a test that takes `mode` in every way; see support/modes.py.

    `kernel_mode` gives one mode for each implementation of an op.
    """
    from support import modes

    # A test may list its own.
    own = set()
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0]
        own.update(names.replace(",", " ").split() if isinstance(names, str) else names)
    for name, values in [("mode", modes.ALL), ("kernel_mode", modes.KERNELS)]:
        if name in metafunc.fixturenames and name not in own:
            metafunc.parametrize(name, values)
