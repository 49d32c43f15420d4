"""The commands that put a finished run to work."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import evopolicy
from evopolicy.cli.options import Encoding, Overwrite, Run

app = typer.Typer()


@app.command()
def export(
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    format: Annotated[
        str | None,
        Option(metavar="python|onnx|sql", help="What to write.  [default: from the ending of --out]"),
    ] = None,
    policy: Annotated[
        str | None, Option(metavar="ID", help="The policy to write.  [default: the recommended one]")
    ] = None,
    lot: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Where a lottery finds each row's lot.  [default: it draws its own]"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a policy that runs without evopolicy."""
    print(f"Wrote {evopolicy.export(**locals())}.", file=sys.stderr)


@app.command()
def serve(
    run: Run,
    port: Annotated[int, Option(help="The port on 127.0.0.1; 0 takes any free one.")] = 8000,
    table: Annotated[Path | None, Option(metavar="FILE", help="A table to pick rows from.")] = None,
    predictor: Annotated[
        str | None, Option(metavar="file.py:NAME", help="Your own predictor again, if the run used one.")
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Open the what-if page and its JSON API."""
    evopolicy.serve(**locals())
