"""`init`: write a commented problem.toml from a table's columns."""

from os import PathLike
from pathlib import Path

from evopolicy.runs.files import check_free, staged
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, read_table
from evopolicy.tables.problem import problem_template


@decodes
def init(
    table: Table,
    *,
    out: str | PathLike[str] = "problem.toml",
    encoding: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the template to `out` and return its path."""
    path = Path(out)
    check_free(path, overwrite)
    text = problem_template(read_table(table, drop_subtotals=True))
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return path
