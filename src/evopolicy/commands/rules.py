"""`rules`: a policy as rules that people can read, and what they give up."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from evopolicy.errors import InputError, check_range
from evopolicy.experts.imitation.request import Request
from evopolicy.experts.imitation.result import Rules
from evopolicy.experts.imitation.search import Effort
from evopolicy.genomes.rules.genome import MOST_SIZE, USUAL_SIZE
from evopolicy.progress import step
from evopolicy.results.run import Run, load
from evopolicy.runs.files import check_free, staged
from evopolicy.threads import use_threads

_CHILDREN = 4800
_HEADER = "# In each list, the first rule that holds decides. With a missing value, only IS NULL holds.\n\n"


def rules(
    run: Run[Any] | str | PathLike[str],
    *,
    policy: Any = None,
    against: Any = None,
    read: str | PathLike[str] | None = None,
    conditions: int | None = None,
    out: str | PathLike[str] | None = None,
    predictor: Any = None,
    task: Any = None,
    seed: int | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> Rules:
    """A front of rule sets, by size, that imitate a policy of a run or its folder.

    `policy` and `against` are ids or, for a table, experts in any form. With `against`, the rules say only
    where the policy departs from it. `read` measures a rules file instead of searching. `conditions` bounds
    the size. A `predictor` or `task` of your own is given again here. The chosen rules are saved to `out`.
    """
    check_range("--conditions", conditions, 0, MOST_SIZE)
    check_range("--seed", seed, 0, 2**31 - 1)
    check_range("--seconds", seconds, 0.001, 10**9)
    if read is not None and against is not None:
        raise InputError("--read measures a whole rule set against --policy. Drop --against.")
    if out is not None:
        check_free(Path(out), overwrite)
    opened = load(run)
    request = Request(
        policy=policy,
        against=against,
        read=None if read is None else Path(read),
        most=USUAL_SIZE if conditions is None else conditions,
        effort=Effort(_CHILDREN, seconds),
        rng=np.random.default_rng(seed or 0),
        plain=conditions is None and seed is None and seconds is None,
        exact_size=conditions is not None,
    )
    with use_threads(threads), threadpool_limits(1, "blas"), step("Finding rules"):
        if opened.kind == "table":
            from evopolicy.results.table_rules import table_rules
            from evopolicy.results.table_run import TableRun

            found = table_rules(TableRun.of(opened), request, predictor)
        else:
            from evopolicy.results.task_rules import task_rules

            found = task_rules(opened, request, task)
    if out is not None:
        with staged(Path(out)) as draft:
            draft.write_text(f"{_HEADER}{found.text}\n", encoding="utf-8")
    return found
