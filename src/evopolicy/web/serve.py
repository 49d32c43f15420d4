"""`serve`: the scratchpad of a table's run."""

from os import PathLike
from typing import Any

from evopolicy.progress import step
from evopolicy.tables.files import Table
from evopolicy.web.server import listen, run_server
from evopolicy.web.table_api import table_app
from evopolicy.workflows.table_run import TableRun


def serve(
    run: TableRun | str | PathLike[str],
    *,
    port: int = 8000,
    table: Table | None = None,
    predictor: Any = None,
) -> None:
    """Serve the what-if page and its API on 127.0.0.1 until interrupted.

    `table` offers its rows to pick from. A run fitted with a predictor of your own needs it again.
    """
    with listen(port) as listener:
        with step("Opening the run"):
            app = table_app(run, table, predictor)
        run_server(app, listener)
