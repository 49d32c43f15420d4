"""The commands that work on tasks."""

from typing import Annotated

import typer
from typer import Argument, Option

import evopolicy
from evopolicy.cli.options import (
    Cluster,
    Generations,
    Overwrite,
    PopulationSize,
    RunOut,
    Seconds,
    Seed,
    Threads,
    Timeout,
)

app = typer.Typer()

TaskName = Annotated[
    str,
    Argument(
        metavar="TASK", help="xor, sine, cartpole, flappy, dpnv, snake, castle, gym:ID or file.py:NAME."
    ),
]
Target = Annotated[float | None, Option(help="The mean return that solves it.  [default: the task's own]")]


@app.command()
def evolve(
    task: TaskName,
    out: RunOut,
    genome: Annotated[str, Option(help="graph for networks that grow, dense or rules.")] = "graph",
    strategy: Annotated[str | None, Option(help="alf, maes or nsga2.  [default: the genome's own]")] = None,
    target: Target = None,
    seed: Seed = 0,
    seconds: Seconds = None,
    generations: Generations = None,
    threads: Threads = None,
    cluster: Cluster = None,
    timeout: Timeout = None,
    preset: Annotated[str, Option(help="default, or paper for the published algorithm.")] = "default",
    mutations: Annotated[
        str, Option(help="adaptive, random, or some of layer-bias,living-neuron,gates.")
    ] = "adaptive",
    alpha: Annotated[float, Option(help="Higher keeps mutations out of early layers.")] = 1.0,
    beta: Annotated[float, Option(help="Higher keeps mutations out of fit individuals.")] = 1.0,
    population: PopulationSize = None,
    fixed_population: Annotated[bool, Option("--fixed-population", help="Never let it grow.")] = False,
    ensemble: Annotated[str | None, Option(help="none, outputs (a network for each) or bagging.")] = None,
    networks: Annotated[int | None, Option(help="Networks in an ensemble.")] = None,
    recurrent: Annotated[bool | None, Option(help="Start with memory, or forbid it.")] = None,
    hidden: Annotated[int | None, Option(help="Hidden neurons to start with.")] = None,
    minimize_size: Annotated[
        bool, Option("--minimize-size", help="Keep the front of fitness against connections.")
    ] = False,
    episodes: Annotated[int | None, Option(help="Episodes that one evaluation averages.")] = None,
    confirmations: Annotated[
        int | None, Option(help="The most fresh episodes that confirm a champion.")
    ] = None,
    steps: Annotated[int | None, Option(help="The longest episode.")] = None,
    inputs: Annotated[int | None, Option(help="For a fitness function: the network's inputs.")] = None,
    outputs: Annotated[int | None, Option(help="For a fitness function: the network's outputs.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Evolve networks or rules directly on a task."""
    print(evopolicy.evolve(**locals()))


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
