"""`demo`: `fit` on a simulated table, and the truth beside the estimate."""

from os import PathLike
from pathlib import Path

from evopolicy.progress import say
from evopolicy.runs.folder import check_destination
from evopolicy.tables.renewals import PROBLEM, simulate_renewals, true_means
from evopolicy.workflows.fit import fit
from evopolicy.workflows.table_run import TableRun

_ROWS, _NEW_CUSTOMERS = 40_000, 200_000


def demo(
    *,
    out: str | PathLike[str] | None = None,
    seed: int = 0,
    seconds: float | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> TableRun:
    """The run. Its summary also has `true_gain`: the recommended policy's, on new simulated customers."""
    if out is not None:
        check_destination(Path(out), overwrite)
    say("A simulated table of subscription renewals: which discount, and whether to call or write?")
    run = fit(simulate_renewals(_ROWS, seed=0), seed=seed, seconds=seconds, threads=threads, **PROBLEM)
    new = run.prescribe(simulate_renewals(_NEW_CUSTOMERS, seed=1), threads=threads)
    practice = true_means(new, new["discount"], new["contact"])
    policy = true_means(new, new["prescribed_discount"], new["prescribed_contact"])
    run.summary |= {"simulated": True, "true_gain": {name: policy[name] - practice[name] for name in policy}}
    if out is not None:
        run.save(out, overwrite=overwrite)
    return run
