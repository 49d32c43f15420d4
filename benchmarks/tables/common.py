"""What the table benchmarks share."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any


def silence() -> None:
    logging.getLogger("evopolicy").setLevel("ERROR")


def timed[Result](work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The least of `repeats` wall times, and the result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def print_table(rows: Iterable[dict[str, Any]]) -> None:
    """As Markdown, a row as soon as it is known."""
    for number, row in enumerate(rows):
        if not number:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print("| " + " | ".join(cells) + " |", flush=True)
