"""`prescribe`: apply a policy to new rows."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from evopolicy.results.table_run import TableRun
from evopolicy.tables.files import Table

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


def prescribe(
    run: TableRun | str | PathLike[str],
    table: Table,
    *,
    out: str | PathLike[str] | None = None,
    policy: str | None = None,
    explore: float | None = None,
    seed: int | None = None,
    outcomes: bool = False,
    predictor: Any = None,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> "pl.DataFrame | pd.DataFrame":
    """The table's rows, in order, with `prescribed_<action>` and `prescribed_status` added.

    `policy` is an id, or "all" to repeat the rows for each policy. `outcomes` adds expected outcomes with
    90% intervals; a run fitted with a predictor of your own then needs it again as `predictor`. The
    result is a pandas frame for a pandas frame, else a Polars frame, and is written to `out` if given.

    With no `policy`, the recommended one is used, and limits that can be computed hold on this very table.
    After the verdict `worse`, a policy must be named.

    `explore` gives that share of rows a random action within the guard, and adds `propensity` for
    `update`. Its draws are new each time, and a lottery's follow from the rows, unless `seed` is given.
    """
    options = {name: value for name, value in locals().items() if name != "run"}
    return TableRun.of(run).prescribe(**options)
