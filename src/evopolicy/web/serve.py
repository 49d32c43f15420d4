"""`serve`: the scratchpad of a table's run, or of a study's."""

from os import PathLike
from typing import Any, Protocol, runtime_checkable

from fastapi import FastAPI

from evopolicy.errors import InputError
from evopolicy.progress import step
from evopolicy.results.run import Run, load
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table
from evopolicy.web.server import listen, run_server
from evopolicy.web.table_api import table_app


@runtime_checkable
class ServesItself(Protocol):
    """A run that brings its own page, as a study's does."""

    def app(self) -> FastAPI: ...


@decodes
def serve(
    run: Run[Any] | str | PathLike[str],
    *,
    port: int = 8000,
    table: Table | None = None,
    predictor: Any = None,
    encoding: str | None = None,
) -> None:
    """Serve the what-if page and its API on 127.0.0.1 until interrupted.

    `table` offers its rows to pick from. A run fitted with a predictor of your own needs it again.
    """
    with listen(port) as listener:
        with step("Opening the run"):
            app = _app_of(load(run), table, predictor)
        run_server(app, listener)


def _app_of(run: Run[Any], table: Table | None, predictor: Any) -> FastAPI:
    if not isinstance(run, ServesItself):
        return table_app(run, table, predictor)
    if table is not None or predictor is not None:
        raise InputError("A study's run holds its own data and predictor. Leave out --table and --predictor.")
    return run.app()
