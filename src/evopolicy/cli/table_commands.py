"""The commands that work on tables."""

import typer

app = typer.Typer()
