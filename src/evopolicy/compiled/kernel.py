"""Compiling functions with Numba: the decorators, their cache on disk, and the notice of a first run."""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from evopolicy.cache import cache_folder
from evopolicy.progress import say

_SOURCE_ROOT = Path(__file__).parents[2]
_OUR_IMPORT = re.compile(rb"^from (evopolicy[\w.]*) import (\w*)", re.MULTILINE)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


@cache
def _source_hash(path: Path) -> str:
    """A hash of a file and of every file of ours that it imports.

    Numba itself only notices changes to the file that defines a kernel, not to those it inlines from.
    """
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for module, name in _OUR_IMPORT.findall(source):
        stem = _SOURCE_ROOT / module.decode().replace(".", "/")
        for imported in (stem.with_suffix(".py"), stem / f"{name.decode()}.py"):
            if imported.is_file():
                digest.update(_source_hash(imported).encode())
    return digest.hexdigest()[:16]


def kernel_with[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """`kernel` with further options of `numba.njit`. Never give the `nnan` flag: it hides NaN."""

    def compile_lazily(function: Function) -> Function:
        folder = cache_folder("numba") / _source_hash(Path(function.__code__.co_filename))
        # Numba reads this setting while decorating; the user's own kernels keep their folder.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            return cast(Function, numba.njit(**_OPTIONS | {"cache": True} | options)(function))
        except RuntimeError:  # no folder can be written, so every process compiles for itself
            return cast(Function, numba.njit(**_OPTIONS | options | {"cache": False})(function))
        finally:
            numba.config.CACHE_DIR = theirs

    return compile_lazily


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, so `threads.spread` can run it."""
    return kernel_with()(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function that only kernels call."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def borrowing[Function: Callable[..., Any]](function: Function) -> Function:
    """`inlined` without reference counts, which can cost more than the work. It must not create arrays.

    Python can still call it, uncompiled.
    """
    return cast(Function, register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function))


def lean[Function: Callable[..., Any]](function: Function) -> Function:
    """`borrowing`, for a function too large to inline into each of its callers."""
    return cast(Function, register_jitable(_nrt=False, error_model="numpy")(function))


class _FirstCompile(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            say("Compiling for this machine, which can take half a minute. Later runs reuse the result.")

    def on_end(self, _: Any) -> None:
        pass


def compiling_announced() -> AbstractContextManager[None]:
    """Within the block, say once if Numba has to compile rather than load from its cache."""
    return event.install_listener("numba:compile", _FirstCompile())
