"""A task's observations and actions as rules see them, and a rule set as a task's policy."""

from pathlib import Path
from typing import Any

import numpy as np

from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import MOST_LAG, Column, RuleSet, Vocabulary, longest_lag
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.spaces import Action, ActionSpace
from evopolicy.tasks.builtin import observation_names
from evopolicy.tasks.coding import CHOICE, OPEN, SWITCH, WHOLE_SPAN, Coding

_FAR = 1e9  # stands in for no bound


def task_vocabulary(task: str, coding: Coding, lags: int = 0) -> Vocabulary:
    """Observations without names of their own are obs0, obs1 and so on, in the order of the network's inputs."""
    names = observation_names(task) or [f"obs{index}" for index in range(coding.inputs)]
    named = [f"action{index}" for index in range(len(coding.plan))] if len(coding.plan) > 1 else ["action"]
    actions = (_action(name, *reading) for name, reading in zip(named, coding.plan, strict=True))
    columns = tuple(Column(name=name) for name in names)
    return Vocabulary(columns=columns, space=ActionSpace(actions=tuple(actions)), lags=lags)


def _action(name: str, reading: float, low: float, high: float) -> Action:
    """One whose outputs the task's coding reads as the same number."""
    fields: dict[str, Any] = {"name": name, "low": max(low, -_FAR), "high": min(high, _FAR)}
    if reading in (CHOICE, SWITCH):
        labels = tuple(range(int(low), int(high) + 1))
        fields |= dict.fromkeys(["levels", "values"], tuple(map(float, labels))) | {"labels": labels}
    kind = {CHOICE: "choice", SWITCH: "ordered", WHOLE_SPAN: "integer"}.get(int(reading), "real")
    return Action.model_validate(fields | {"kind": kind, "span": (-1, 1) if reading == OPEN else (low, high)})


def unscaled(coding: Coding) -> Coding:
    """Rules read observations as they are."""
    return coding.model_copy(update={"scaling": np.tile(np.array([0, 1], np.float32), (coding.inputs, 1))})


def rules_for_task(rule_set: RuleSet, vocabulary: Vocabulary, coding: Coding) -> TaskPolicy:
    genome = RulesGenome(vocabulary=vocabulary.bare().model_copy(update={"lags": longest_lag(rule_set)}))
    return TaskPolicy(genome, genome.pack([rule_set]), unscaled(coding))


def read_task_rules(path: Path, task: str, coding: Coding) -> TaskPolicy:
    vocabulary = task_vocabulary(task, coding, MOST_LAG)
    return rules_for_task(read_rules(path, vocabulary), vocabulary, coding)
