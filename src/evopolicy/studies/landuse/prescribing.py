"""`landuse prescribe`: one policy's changes for new cells."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.progress import say
from evopolicy.studies.columns import label_of
from evopolicy.studies.landuse.cells import CONTEXT, DIFFS, MOVES, SIMULATED, numbers_of
from evopolicy.studies.landuse.moves import OBJECTIVES, Landscape
from evopolicy.studies.landuse.run import USUAL_CHANGE, LandRun
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, check_stream_name, read_batches, write_batches
from evopolicy.threads import use_threads

_ADDED = (*(f"prescribed_{name}" for name in DIFFS), *(f"predicted_{name}" for name in OBJECTIVES))


@decodes
def prescribe(
    run: LandRun | str | PathLike[str],
    cells: Table,
    *,
    out: str | PathLike[str] | None = None,
    policy: str | None = None,
    change: float | None = None,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> pl.DataFrame | None:
    """The rows of `cells`, in order, with prescribed changes and outcomes: written to `out`, or else returned.

    The policy is `policy`, or the best whose mean change is within `change`. A row with a gap gets empty cells.
    """
    run = LandRun.of(run)
    if policy is not None and change is not None:
        raise InputError("Give --policy or --change, not both.")
    policy = run.within(USUAL_CHANGE if change is None else change) if policy is None else policy
    if out is not None:
        check_stream_name(Path(out), overwrite)
    batches = _prescribed(run, cells, policy, threads)
    if out is None:
        return pl.concat(batches, how="diagonal_relaxed")
    rows = write_batches(batches, Path(out))
    trained = ", trained on simulated data," * run.summary["simulated"]
    say(
        f"Wrote {rows:,} rows to {out}. They come from policy {policy}{trained} and are a model's extrapolation."
    )
    return None


def _prescribed(run: LandRun, cells: Table, policy: str, threads: int | None) -> Iterator[pl.DataFrame]:
    network, what = run.network(policy), label_of(cells, "The table of cells")
    for batch in read_batches(cells):
        if taken := [name for name in _ADDED if name in batch.columns]:
            raise InputError(f"{what} already has {listed(taken, 3)}. Remove or rename those columns.")
        contexts = numbers_of(batch, CONTEXT, what)
        land, added = (
            Landscape(run.study.model, np.nan_to_num(contexts), True),
            np.zeros((len(_ADDED), len(batch))),
        )
        with use_threads(threads):
            added[MOVES] = land.prescribe(network)[0]
        added[len(DIFFS) :] = land.outcomes(added[MOVES])
        added[:, np.isnan(contexts).any(axis=0)] = np.nan
        batch = batch.with_columns(
            pl.Series(name, own, nan_to_null=True) for name, own in zip(_ADDED, added, strict=True)
        )
        yield batch.with_columns(pl.lit(True).alias(SIMULATED)) if run.summary["simulated"] else batch
