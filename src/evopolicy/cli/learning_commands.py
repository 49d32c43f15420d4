"""The commands that alternate between real trials and a predictor."""

from typing import Annotated

import typer
from typer import Option

import evopolicy
from evopolicy.cli.options import Overwrite, RunOut, Seconds, Seed, Threads
from evopolicy.cli.task_commands import Target, TaskName

app = typer.Typer()


@app.command()
def learn(
    task: TaskName,
    out: RunOut,
    episodes: Annotated[int, Option(help="The most real episodes to run, checks included.")],
    target: Target = None,
    seed: Seed = 0,
    seconds: Seconds = None,
    threads: Threads = None,
    predictor: Annotated[str, Option(help="next-state, or return for the published kind.")] = "next-state",
    genome: Annotated[str, Option(help="dense, or graph for networks that grow.")] = "dense",
    population: Annotated[int, Option(help="Individuals in a generation.")] = 32,
    generations: Annotated[int, Option(help="Generations after each refit.")] = 40,
    confirmations: Annotated[int, Option(help="Real episodes that confirm a policy.")] = 8,
    steps: Annotated[int | None, Option(help="The longest episode.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a task from a few real episodes."""
    print(evopolicy.learn(**locals()))
