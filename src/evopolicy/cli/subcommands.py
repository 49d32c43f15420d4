"""The commands for tables, tasks and runs. `output` is imported late, since it loads numerical libraries."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

import typer

import evopolicy
from evopolicy.cli.options import REQUIRED, option, shared, switch

app = typer.Typer()
Texts = list[str]


@app.command()
@option("--out RUN", "Keep the run in this folder.", Path)
@shared("--seed --generations --seconds --threads --overwrite")
def demo(**given: Any) -> None:
    """Fit a simulated table whose truth is known."""
    from evopolicy.cli.output import show_fit, show_truth

    summary = evopolicy.demo(**given).summary
    show_fit(summary, given["out"])
    show_truth(summary)


@app.command()
@shared("TABLE")
@option("--out FILE", "Where to write it.", Path, Path("problem.toml"))
@shared("--encoding --overwrite")
def init(**given: Any) -> None:
    """Write a commented problem.toml from a table's columns."""
    evopolicy.init(**given)
    table, out = str(given["table"]), str(given["out"])
    print(f"Wrote {out}. Fill in context, action and the objectives, then run:")
    print(shlex.join(["evopolicy", "fit", table, "--spec", out, "--out", "runs/first"]))


@app.command()
@shared("TABLE --out")
@option("--spec FILE", "A problem.toml. Flags replace its settings.", Path)
@option("--context COLS", "What was known before each decision.", Texts)
@option("--action COLS", "What was decided.", Texts)
@option("--maximize SQL", 'A column, or "expression AS name", whose mean should be high.', Texts)
@option("--minimize SQL", "The same, to be low.", Texts)
@option("--limit SQL", 'A bound on an objective\'s mean, as in "mails <= 0.3".', Texts)
@option("--require SQL", "A condition that every prescribed row keeps.", Texts)
@option("--where SQL", "Use only these rows.", Texts)
@option("--randomized", "The actions were drawn at random.", bool)  # None leaves it to --spec
@option("--strata COLS", "They were drawn within these columns.", Texts)
@option("--propensity COLS", "The logged probability or density of each row's actions, or file.py:ESTIMATOR.")
@option("--group COLS", "Rows that share these stay together.", Texts)
@option("--time COLS", "Test on later rows than those that teach, by this column.")
@option("--split-seed", "Moves the split into test and other rows.  [default: 0]", int)
@option("--choice COLS", "Actions that are choices.", Texts)
@option("--ordered COLS", "Actions that are ordered levels.", Texts)
@option("--real COLS", "Actions that are real amounts.", Texts)
@shared("--gaps --known-before --keep-extremes")
@option("--reveal COLS", "Let policies, reports and exports use these, though they identify people.", Texts)
@option("--mixture COLS[=SUM]", "Actions that are shares of a sum.", Texts, keyword="mixtures")
@option("--predictor", "linear, forest, lightgbm, neural or file.py:NAME.  [default: a stack of learners]")
@option("--expert FILE", "A policy to start from: a table, a rules file, file.py:NAME or a run.", Texts)
@option("--genome", "The kind of policy: dense, graph to evolve the topology too, or rules.", default="dense")
@option("--strategy", "nsga2 or, for graphs, alf.", default="nsga2")
@option("--conditions", "The most conditions in a rule set; 0 offers none.  [default: 12]", int)
@option("--preset", "default, or paper for the published method.", default="default")
@shared("--population --generations --seconds --seed --encoding --threads --cluster --timeout --overwrite")
def fit(**given: Any) -> None:
    """Evolve a front of policies from a table, and judge it on held-out rows.

    COLS are comma-separated. Flags that take columns or SQL can be repeated.
    """
    from evopolicy.cli.output import show_fit

    show_fit(evopolicy.fit(**given).summary, given["out"])


@app.command()
@shared("RUN TABLE")
@option("--out FILE", "The table to write; its ending gives the format.", Path, REQUIRED)
@option("--policy ID|all", "The policy to apply, or a rules file.  [default: the recommended one]")
@option("--explore P", "Randomize this share of rows, and log `propensity`.", float)
@option("--seed", "Fixes the draws of --explore and of a lottery.", int)
@switch("--outcomes", "Add expected outcomes with 90% intervals.")
@option("--predictor file.py:NAME", "Your own predictor again, for --outcomes.")
@shared("--encoding --threads --overwrite")
def prescribe(**given: Any) -> None:
    """Apply a policy to new rows."""
    evopolicy.prescribe(**given)


@app.command()
@shared("RUN")
@option("--policy ID", "A policy or an expert.  [default: the recommended one]")
@option("--against EXPERT", "Say only where the policy departs from this one.")
@option("--read FILE", "Measure these rules instead of searching.", Path)
@option("--conditions", "The most conditions.  [default: as few as do, up to 12]", int)
@option("--out FILE", "Save the rules as text.", Path)
@option("--json", "Print the whole front as JSON.", bool, False, keyword="as_json")
@option("--predictor file.py:NAME", "Your own predictor again.")
@option("--task file.py:NAME", "Your own task again.")
@option("--seed", "Search anew, from this seed.", int, min=0)
@shared("--seconds --threads --overwrite")
def rules(**given: Any) -> None:
    """Show a policy as readable rules, and what they give up."""
    from evopolicy.cli.output import show_rules

    as_json = given.pop("as_json")
    found = evopolicy.rules(**given)
    if as_json:
        print(json.dumps(found.summary(), indent=2))
    else:
        show_rules(found)


@app.command()
@shared("RUN")
@option("--out FILE", "The file to write.", Path, REQUIRED)
@option("--format python|onnx|sql", "What to write.  [default: from the ending of --out]")
@option("--policy ID", "The policy to write.  [default: the recommended one]")
@option("--lot COLUMN", "Where a lottery finds each row's lot.  [default: it draws its own]")
@shared("--overwrite")
def export(**given: Any) -> None:
    """Write a policy that runs without evopolicy."""
    print(f"Wrote {evopolicy.export(**given)}.", file=sys.stderr)


@app.command()
@shared("RUN")
@option("--port", "The port on 127.0.0.1; 0 takes any free one.", int, 8000)
@option("--table FILE", "A table to pick rows from.", Path)
@option("--predictor file.py:NAME", "Your own predictor again, if the run used one.")
@shared("--encoding")
def serve(**given: Any) -> None:
    """Open the what-if page and its JSON API."""
    evopolicy.serve(**given)


@app.command()
@shared("TASK --out")
@option("--genome", "graph for networks that grow, dense or rules.", default="graph")
@option("--strategy", "alf, maes or nsga2.  [default: the genome's own]")
@shared("--target --seed --seconds --generations")
@option("--total-steps", "A budget of environment steps, checks included.", int)
@shared("--threads --cluster --timeout")
@option("--preset", "default, or paper for the published algorithm.", default="default")
@option("--mutations", "adaptive, random, or some of layer-bias,living-neuron,gates.", default="adaptive")
@option("--alpha", "Higher keeps mutations out of early layers.", float, 1.0)
@option("--beta", "Higher keeps mutations out of fit individuals.", float, 1.0)
@shared("--population")
@switch("--fixed-population", "Never let it grow.")
@option("--ensemble", "none, outputs (a network for each) or bagging.")
@option("--networks", "Networks in an ensemble.", int)
@option("--recurrent/--no-recurrent", "Start with memory, or forbid it.", bool, keyword="recurrent")
@option("--hidden", "Hidden neurons to start with.", int)
@switch("--minimize-size", "Keep the front of fitness against connections.")
@option("--episodes", "Episodes that one evaluation averages.", int)
@option("--confirmations", "The most fresh episodes that confirm a champion.", int)
@shared("--steps")
@option("--inputs", "For a fitness function: the network's inputs.", int)
@option("--outputs", "For a fitness function: the network's outputs.", int)
@shared("--overwrite")
def evolve(**given: Any) -> None:
    """Evolve networks or rules directly on a task."""
    print(evopolicy.evolve(**given))


@app.command()
@shared("TASK --out")
@option("--episodes", "The most real episodes to run, checks included.", int, REQUIRED)
@shared("--target --seed --seconds --threads")
@option("--predictor", "next-state, or return for the published kind.", default="next-state")
@option("--genome", "dense, or graph for networks that grow.", default="dense")
@option("--population", "Individuals in a generation.", int, 32)
@option("--generations", "Generations after each refit.", int, 40)
@option("--confirmations", "Real episodes that confirm a policy.", int, 8)
@shared("--steps --overwrite")
def learn(**given: Any) -> None:
    """Learn a task from a few real episodes."""
    print(evopolicy.learn(**given))


@app.command()
@shared("RUN TABLE --out")
@option("--policy ID", "The old policy to compare with.  [default: the recommended one]")
@option("--propensity COL", "The new rows' logged chances.  [default: propensity]")
@switch("--randomized", "The new rows are a randomized trial.")
@option("--window ROWS|SPAN", "Fit on the latest rows only: 5000, 90d or 12w.")
@shared("--gaps --known-before --keep-extremes")
@option("--predictor", "As for fit.  [default: as in the old run]")
@option("--expert FILE", "A further policy to start from.", Texts)
@shared("--population --generations --seed --seconds --encoding --threads --cluster --timeout --overwrite")
def update(**given: Any) -> None:
    """Add the rows gathered since a run, refit, and evolve on."""
    from evopolicy.cli.output import show_fit

    show_fit(evopolicy.update(**given).summary, given["out"])


@app.command()
@shared("RUN")
@option("--generations", "A larger total of generations.", int)
@option("--episodes", "For learn: a larger total of real episodes.", int)
@option("--seconds", "Search for this much longer.", float)
@option("--seed", "Only checked: a run keeps its seed.", int)
@shared("--threads --cluster --timeout")
@option("--task file.py:NAME", "Your own task again.")
@option("--predictor file.py:NAME", "Your own predictor again.")
@option("--expert FILE", "All experts again, if one is code or has moved.", Texts)
@switch("--changed-code", "Accept your code although its file has changed.")
@option("--table FILE", "The table, if it has moved.", Path)
@option("--spec FILE", "The problem.toml, if it has moved.", Path)
@option("--previous RUN", "For update: the old run, if it has moved.", Path)
@option("--populations FILE", "For covid: these, if they have moved.", list[Path])
@option("--costs FILE", "For covid: these, if they have moved.", Path)
def resume(**given: Any) -> None:
    """Go on with an interrupted run, or extend a finished one."""
    from evopolicy.cli.output import show_covid, show_fit, show_landuse

    resumed = evopolicy.resume(**given)
    shows = {"table": show_fit, "covid": show_covid, "landuse": show_landuse}
    if show := shows.get(resumed.summary["kind"]):
        show(resumed.summary, given["run"])
    else:
        print(resumed)
