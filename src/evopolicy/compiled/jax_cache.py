"""Keeps what JAX compiles for us on disk, and leaves JAX's settings as the user had them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from evopolicy.cache import cache_folder

_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"

# JAX's settings belong to the whole process, so the first thread in changes them and the last out restores.
_turn, _inside = Lock(), 0
_theirs: dict[str, Any] = {}


def _set(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()  # JAX reads the folder only once


@contextmanager
def our_cache() -> Iterator[None]:
    """A user who has set a cache folder for JAX keeps that one."""
    global _inside
    with _turn:
        if not _inside and jax.config.values[_FOLDER] is None:
            _theirs.update({name: jax.config.values[name] for name in (_FOLDER, _LEAST_SECONDS)})
            _set({_FOLDER: str(cache_folder("jax")), _LEAST_SECONDS: 0.1})
        _inside += 1
    try:
        yield
    finally:
        with _turn:
            _inside -= 1
            if _theirs and not _inside:
                _set(_theirs)
                _theirs.clear()
