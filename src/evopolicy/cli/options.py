"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Run = Annotated[Path, Argument(metavar="RUN", help="The folder of a run.")]
RunOut = Annotated[Path, Option("--out", metavar="RUN", help="The folder to write the run to.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already at --out.")]
Seed = Annotated[int, Option(min=0, help="With a budget of generations, the seed fixes the result.")]
Seconds = Annotated[float | None, Option(help="A time budget for the search.")]
Generations = Annotated[int | None, Option(help="The most generations to search.")]
PopulationSize = Annotated[int | None, Option("--population", help="Individuals in a generation.")]
Threads = Annotated[int | None, Option(help="Threads to use.  [default: all cores]")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of text files that are not UTF-8 or UTF-16, as in windows-1252.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers run your task or predictor.")
]
Timeout = Annotated[
    float | None,
    Option(
        help="Seconds after which an episode or a call of your predictor is stopped.  [on a cluster: 600]"
    ),
]
Gaps = Annotated[
    list[str] | None, Option(metavar="COL=zero|unknown", help="What a blank means in this outcome.")
]
KnownBefore = Annotated[
    list[str] | None,
    Option(metavar="COLS", help="Context that was known before, though it foretells the outcome."),
]
KeepExtremes = Annotated[
    list[str] | None, Option(metavar="COLS", help="Outcomes or actions whose freak values are real.")
]
