"""JAX's persistent compilation cache, for binaries only."""

import os

import jax

from granjax._utils.atomic_files import get_cache_directory


def use_compile_cache() -> None:
    """Enables the cache if its directory is private, because cached programs are executed."""
    if jax.config.jax_compilation_cache_dir:
        return
    cache_directory = get_cache_directory() / "compiled"
    try:
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = cache_directory.stat()
    except OSError:
        return
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
        return
    jax.config.update("jax_compilation_cache_dir", str(cache_directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
