"""`make check-cuda` runs these on the simulator, and tools/check_gpu.py on a GPU."""

import os

import pytest

from fastgen.testing import select_targets

TARGET = os.environ.get("FASTGEN_CUDA_TARGET")
collect_ignore_glob = [] if TARGET else ["test_*.py"]


@pytest.fixture(scope="session")
def target():
    return select_targets([TARGET])[0]
