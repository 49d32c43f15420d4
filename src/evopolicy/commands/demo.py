"""`demo`: `fit` on a simulated table, and the truth beside the estimate."""

from inspect import unwrap
from os import PathLike

from evopolicy.commands.fit import fit
from evopolicy.progress import say
from evopolicy.results.table_run import TableRun
from evopolicy.runs.driver import resumable
from evopolicy.tables.renewals import PROBLEM, simulate_renewals, true_means

_ROWS, _NEW_CUSTOMERS = 40_000, 200_000


@resumable("demo")
def demo(
    *,
    out: str | PathLike[str] | None = None,
    seed: int = 0,
    generations: int | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> TableRun:
    """The run. Its summary also has `true_gain`: the recommended policy's, on new simulated customers."""
    say("A simulated table of subscription renewals: which discount, and whether to call or write?")
    effort = {"seed": seed, "generations": generations, "seconds": seconds, "threads": threads}
    # Unwrapped, so that its search is checkpointed as part of this run.
    run: TableRun = unwrap(fit)(simulate_renewals(_ROWS, seed=0), **effort, **PROBLEM)
    new = run.prescribe(simulate_renewals(_NEW_CUSTOMERS, seed=1), threads=threads)
    practice = true_means(new, new["discount"], new["contact"])
    policy = true_means(new, new["prescribed_discount"], new["prescribed_contact"])
    true_gain = {name: policy[name] - practice[name] for name in policy}
    return run.with_summary({**run.summary, "simulated": True, "true_gain": true_gain})
