"""Tells the user why a first run pauses."""

from contextlib import AbstractContextManager
from typing import Any

from numba.core import event

from evopolicy.progress import say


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
