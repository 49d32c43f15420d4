"""What rules add to a warm `fit`, and how long a new search for them takes."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import evopolicy
from benchmarks.tables.common import print_table, silence, timed
from benchmarks.tables.front_worlds import FRONT_WORLDS


def measure(names: list[str], rows: int) -> Iterator[dict[str, Any]]:
    for name in names:
        table, problem = FRONT_WORLDS[name].table(rows, 0)
        evopolicy.fit(table.head(2000), **problem)
        plain = timed(partial(evopolicy.fit, table, conditions=0, **problem))[0]
        whole, run = timed(partial(evopolicy.fit, table, **problem))
        anew = timed(partial(evopolicy.rules, run, seed=1))[0]
        yield {"table": name, "fit without rules, s": plain, "fit, s": whole, "rules anew, s": anew}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=["five offers", "four doses"])
    parser.add_argument("--rows", type=int, default=100_000)
    arguments = parser.parse_args()
    silence()
    print_table(measure(arguments.worlds, arguments.rows))
