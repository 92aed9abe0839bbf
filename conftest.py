"""Fixtures and settings for the tests and the doctests."""

import os

import hypothesis
import numpy as np
import pytest

# Test workers share one accelerator, and each core is busy with a worker of its own.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")

hypothesis.settings.register_profile(
    "quick", deadline=None, derandomize=True, database=None, max_examples=25
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def isolate_caches(tmp_path_factory):
    """Redirects the user's cache, and shares one compilation cache between the workers."""
    import jax
    import threadpoolctl

    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = (
        base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    )
    os.environ["GRANJAX_CACHE"] = str(base_directory / "cache")
    cache_directory = os.environ.get("GRANJAX_TEST_CACHE", shared_directory / "compiled")
    jax.config.update("jax_compilation_cache_dir", str(cache_directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    jax.config.update("jax_raise_persistent_cache_errors", False)
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def public():
    """Returns a cached `read_dataset` for public data sets; skips if `GRANJAX_DATA` is not set."""
    import functools

    import granjax

    if not os.environ.get("GRANJAX_DATA"):
        pytest.skip("GRANJAX_DATA is not set")
    return functools.cache(granjax.read_dataset)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tagged(rng):
    """Returns 300 rows of 12 features, noisy copies of 3 latent factors, and 4 labels of those."""
    factors = rng.normal(size=(300, 3))
    x = np.repeat(factors, 4, axis=1) + 0.3 * rng.normal(size=(300, 12))
    return x, np.column_stack([factors > 0.3, factors.sum(axis=1) > 0]).astype(int)


@pytest.fixture(autouse=True)
def disable_timed_progress(monkeypatch):
    """Keeps progress lines, which depend on the machine's load, out of captured output."""
    monkeypatch.setattr("granjax._utils.progress._SECONDS_BETWEEN_LINES", float("inf"))


@pytest.fixture
def read(tmp_path):
    """Returns a function that writes a string or bytes to a file, and reads it as a data set."""
    import granjax

    def write_and_read(name, content, *arguments, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return granjax.read_dataset(tmp_path / name, *arguments, **options)

    return write_and_read
