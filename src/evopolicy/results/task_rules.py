"""`rules` for a run on a task."""

from os import PathLike
from pathlib import Path
from typing import Any

from evopolicy.errors import InputError
from evopolicy.experts.imitation.request import Request
from evopolicy.experts.imitation.result import Rules, as_front
from evopolicy.experts.imitation.stages import open_stage
from evopolicy.experts.imitation.task_distiller import TaskClassroom
from evopolicy.genomes.rules.grammar import MOST_LAG
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.policies.task_rules import task_vocabulary
from evopolicy.results.run import Run, load
from evopolicy.results.task_run import TaskRun
from evopolicy.tasks.builtin import NAMES
from evopolicy.tasks.catalog import OpenedTask, open_task
from evopolicy.tasks.spaces import Space

_LAGS = 2  # for a policy with memory
MOST_OBSERVED = 2048


def task_rules(run: Run[Any], request: Request, given: Any) -> Rules:
    if not isinstance(run, TaskRun):
        raise InputError("Rules can be found for a run on a table or a task, and this run is neither.")
    name, teacher = request.policy or run.policy_id(), run.policy(request.policy)
    coding = teacher.coding
    if coding.inputs > MOST_OBSERVED:
        raise InputError(
            f"The policy has {coding.inputs:,} inputs; rules can read at most {MOST_OBSERVED:,}."
        )
    task, before = _reopened(run, teacher, given), _other_policy(run, request.against)
    lags = MOST_LAG if request.read else _LAGS * teacher.genome.recurrent
    vocabulary = task_vocabulary(run.summary["task"], coding, lags)
    with open_stage(task, coding) as stage:
        distiller = TaskClassroom(task, stage, vocabulary, teacher, before, request.rng)
        if request.read:
            return distiller.measure(name, [read_rules(request.read, vocabulary)])
        found = distiller.measure(name, list(dict.fromkeys(distiller.distil(request.most, request.effort))))
    return as_front(found).model_copy(update={"against": before and str(request.against)})


def _reopened(run: TaskRun, policy: TaskPolicy, given: Any) -> OpenedTask:
    """Only a built-in task or a registered environment is opened on the run's word: any other runs code."""
    name, coding = run.summary["task"], policy.coding
    known = name in NAMES or (name.startswith("gym:") and name.count(":") == 1)
    if given is None and (run.summary.get("code") or run.summary.get("task_in_memory") or not known):
        raise InputError(
            f"The task {name} is your own code, which a run never holds. Give it again with --task."
        )
    asked: dict[str, Any] = {"target": run.summary["target"], "steps": run.summary.get("step_limit")}
    try:
        task = open_task(name if given is None else given, **asked)
    except InputError as error:
        if "fitness function, give" not in str(error):
            raise
        task = open_task(given, **asked, inputs=coding.inputs, outputs=coding.outputs)
    widths = Space.of(task.observations).width, Space.of(task.actions).width
    if widths != (coding.inputs, coding.outputs):
        raise InputError(
            f"{task.name} has {widths[0]} inputs and {widths[1]} outputs, but the run's policy has "
            f"{coding.inputs} and {coding.outputs}. Give the task that it was evolved on."
        )
    return task


def _other_policy(run: TaskRun, against: Any) -> TaskPolicy | None:
    """An id of this run, a rules file, or another run."""
    if against is None:
        return None
    if isinstance(against, str | PathLike) and not Path(against).is_dir():
        return run.policy(str(against))
    other = load(against) if isinstance(against, str | PathLike) else against
    if not isinstance(other, TaskRun) or other.summary["task"] != run.summary["task"]:
        raise InputError(
            f"--against must be a policy id, a rules file, or another run on {run.summary['task']}."
        )
    return other.policy()
