"""The commands that put a finished run to work."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import evopolicy
from evopolicy.cli.options import Overwrite, Run

app = typer.Typer()


@app.command()
def export(
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    format: Annotated[
        str | None, Option(metavar="python|onnx|sql", help="[default: from the ending of --out]")
    ] = None,
    policy: Annotated[str | None, Option(metavar="ID", help="[default: the recommended one]")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a policy that runs without evopolicy."""
    print(f"Wrote {evopolicy.export(**locals())}.", file=sys.stderr)
