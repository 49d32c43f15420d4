"""`resume`: go on with a run that was cut off, or give a finished one a larger budget."""

import inspect
from annotationlib import Format
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from evopolicy.errors import InputError, check_range, listed
from evopolicy.progress import say
from evopolicy.results.run import Run, load
from evopolicy.runs.checkpoint import Checkpoint, Request
from evopolicy.runs.driver import NEVER_KEPT, RECIPES, Recipe
from evopolicy.runs.folder import CHECKPOINT, UNFINISHED, damaged, locked, read_summary

_HOMES = {
    **{command: f"commands.{command}" for command in ("demo", "fit", "update", "evolve", "learn")},
    "covid fit": "studies.covid.fitting",
    "landuse fit": "studies.landuse.fitting",
}
# `resume` has a `run` of its own, and the studies call their table `data`.
_OPTIONS = {"run": "previous", "data": "table"}


def resume(
    run: str | PathLike[str],
    *,
    generations: int | None = None,
    episodes: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    cluster: Any = None,
    timeout: float | None = None,
    changed_code: bool = False,
    **inputs: Any,
) -> Run[Any]:
    """Go on from the last checkpoint in a run's folder, and return the run.

    `generations`, or `episodes` for `learn`, is a new total; `seconds` is further time to search. `inputs`
    give again what a run does not keep (`task`, `predictor`, `expert`, a frame as `table`) or what has
    moved. They must be as they were, except code with `changed_code`.
    """
    folder = Path(run)
    check_range("--seconds", seconds, 0.001, 10**9)
    if not any((folder / name).is_file() for name in (UNFINISHED, CHECKPOINT)):
        read_summary(folder)
        raise InputError(f"The run in {folder} has no {CHECKPOINT}, so it cannot go on. Start a new run.")
    with locked(folder):
        finished = None if (folder / UNFINISHED).is_file() else read_summary(folder)
        checkpoint = Checkpoint.read(folder, file := CHECKPOINT if finished else UNFINISHED)
        before, recipe = checkpoint.request, _recipe(checkpoint.request.command)
        if seed is not None and seed != before.settings.get("seed", 0):
            raise InputError(f"A run keeps its seed, {before.settings.get('seed', 0)}. Drop --seed.")
        budget = _budget(recipe, before, {"generations": generations, "episodes": episodes}, seconds)
        if finished and (reason := _nothing_to_do(finished, budget, recipe.counted)):
            say(f"The run in {folder} is finished. {reason}")
            return load(folder)

        signature = inspect.signature(recipe.workflow, annotation_format=Format.STRING)
        where = {"threads": threads, "cluster": cluster, "timeout": timeout}
        changes = budget | {name: value for name, value in where.items() if value is not None}
        if foreign := sorted(changes.keys() - signature.parameters.keys()):
            raise InputError(f"This run was made by `{recipe.command}`, which takes no --{foreign[0]}.")
        guarded = (*NEVER_KEPT, *recipe.files, *recipe.code)
        settings = {name: value for name, value in before.settings.items() if name not in guarded}
        if budget:
            settings.pop("total_steps", None)
        arguments = settings | _inputs(recipe, before, folder, inputs) | changes
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise damaged(folder, file, error) from error
        now = recipe.request(arguments, folder)
        for name, given in before.inputs.items():
            given.check_same(now.inputs[name], _option(name), changed_code)

        say(f"Resuming `{recipe.command}` after {sum(before.seconds.values()):,.1f} s of search.")
        kept = {"results": before.results + bool(finished), "seconds": before.seconds}
        return recipe.carry_out(folder, Checkpoint(now.model_copy(update=kept), checkpoint.stages), arguments)


def _recipe(command: str) -> Recipe:
    if command in _HOMES:
        import_module(f"evopolicy.{_HOMES[command]}")
    if command not in RECIPES:
        raise InputError(f"The run was made by {command!r}. Import its module, then call evopolicy.resume.")
    return RECIPES[command]


def _budget(
    recipe: Recipe, before: Request, counts: dict[str, int | None], seconds: float | None
) -> dict[str, Any]:
    """A new budget replaces the whole old one, but `learn` always has a number of episodes."""
    count = counts.pop(recipe.counted)
    check_range(f"--{recipe.counted}", count, 1, 10**9)
    if others := [name for name, given in counts.items() if given is not None]:
        raise InputError(f"`{recipe.command}` is extended with --{recipe.counted}, not --{others[0]}.")
    if count is None and seconds is None:
        return {}
    if count is None and recipe.counted == "episodes":
        count = before.settings.get("episodes")
    return {recipe.counted: count, "seconds": seconds and seconds + sum(before.seconds.values())}


def _nothing_to_do(summary: dict[str, Any], budget: dict[str, Any], counted: str) -> str | None:
    stopped, spent = summary["stopped"], summary[counted]
    if stopped == "interrupted":
        return None
    if stopped != "budget":
        return f"Its search ended as {stopped!r}, so a larger budget would change nothing."
    if not budget:
        return f"To extend it, give --{counted} above {spent:,}, or --seconds."
    if budget[counted] is not None and budget[counted] <= spent:
        return f"It has had {spent:,} {counted}; to extend it, give a larger total."
    return None


def _inputs(recipe: Recipe, before: Request, folder: Path, again: dict[str, Any]) -> dict[str, Any]:
    names = {
        _OPTIONS.get(name, name): name for name in before.inputs if name in (*recipe.files, *recipe.code)
    }
    again = {option: value for option, value in again.items() if value is not None}
    if strangers := sorted(again.keys() - names.keys()):
        raise InputError(f"The run was made without {listed(strangers)}. Drop that, or start a new run.")
    return {
        name: again[option] if option in again else before.inputs[name].found(folder, _option(name))
        for option, name in names.items()
    }


def _option(name: str) -> str:
    return f"--{_OPTIONS.get(name, name)}"
