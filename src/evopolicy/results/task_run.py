"""The result of a search on a task: its policies, its summary and its history."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, Unpack, final

import numpy as np

from evopolicy.errors import InputError
from evopolicy.genomes.graph.description import Description
from evopolicy.judges.confirmation import Estimate, Verdict
from evopolicy.judges.episodes import Replay
from evopolicy.judges.task import ExamResult
from evopolicy.policies.task_policy import TaskPolicies, TaskPolicy
from evopolicy.report.shell import Page
from evopolicy.report.task_report import task_report
from evopolicy.results.run import Run
from evopolicy.runs.folder import FORMAT, read_part
from evopolicy.runs.record import Array, Record
from evopolicy.search.parts import Moment
from evopolicy.search.species import AlfSettings
from evopolicy.tasks.catalog import TaskFacts
from evopolicy.tasks.coding import MASK

_OPENINGS = {
    "solved": "Solved",
    "not confirmed": "Not confirmed on",
    "not solved": "Did not solve",
    "no target": "Searched",
}


class TaskPolicySummary(TypedDict):
    id: str
    fitness: float | None  # None where it is not finite, or was never checked
    objectives: list[float | None]
    neurons: int
    connections: int  # for rules, their conditions


class LearningSummary(TypedDict):
    settings: dict[str, Any]
    rounds: int
    policy: NotRequired[list[int]]  # the round that evolved the final policy, and its place there
    checks: int  # real episodes of the final policy, whose mean is its fitness
    history: list[dict[str, Any]]  # one entry a real episode


class SearchSummary(TaskFacts):
    """What `evolve` or `learn` knows of its search."""

    solved: bool
    target: float | None
    seed: int
    generations: int
    evaluations: int
    seconds: float
    stopped: str | None
    episodes: int
    steps: int
    failures: NotRequired[dict[str, int]]  # evaluations that hung or crashed, by cause
    exams: dict[str, ExamResult]
    learning: NotRequired[LearningSummary]


class TaskSummary(SearchSummary):
    """The keys of a task's summary.json. `fitness`, `neurons` and `connections` are the champion's."""

    format: int
    kind: Literal["task"]
    verdict: Verdict
    fitness: float | None
    interval: list[float] | None  # of the fitness, at 95% or more; None where the returns do not vary
    neurons: int
    connections: int
    recommended: str
    policies: list[TaskPolicySummary]


class History(Record):
    settings: AlfSettings | None  # ALF's, if that was the strategy
    moments: tuple[Moment, ...]  # at most about 1,000, evenly spaced, and always the last


@final
@dataclass(frozen=True)
class TaskRun(Run[TaskSummary]):
    """What `evolve` and `learn` return."""

    kind = "task"

    summary: TaskSummary
    policies: TaskPolicies
    history: History
    replay: Replay

    @classmethod
    def open(cls, folder: Path, summary: Any) -> TaskRun:
        policies, history = read_part(folder, "policies", TaskPolicies), read_part(folder, "history", History)
        # A run that was saved without an interval keeps the verdict that it was given.
        verdict = (
            "solved" if summary["solved"] else "no target" if summary["target"] is None else "not solved"
        )
        summary = {"verdict": verdict, "interval": None} | summary
        return cls(summary, policies, history, read_part(folder, "replay", Replay))

    def parts(self) -> dict[str, Record]:
        return {"policies": self.policies, "history": self.history, "replay": self.replay}

    def report(self) -> Page:
        episode = (self.replay.states, self.replay.actions, self.replay.rewards)
        return task_report(self.summary, str(self).splitlines(), self.history.moments, self.policy(), episode)

    def policy_id(self, policy: str | None = None) -> str:
        """`policy` if the run has it, and by default the champion's id."""
        return self.ids[0 if policy is None else self.position_of(policy)]

    def policy(self, policy: str | None = None) -> TaskPolicy:
        """By id, or as a rules file spells it out."""
        if policy is not None and policy not in self.ids and Path(policy).is_file():
            from evopolicy.policies.task_rules import read_task_rules

            return read_task_rules(Path(policy), self.summary["task"], self.policies.coding)
        return self.policies.policy(self.position_of(self.policy_id(policy)))

    def network(self, policy: str | None = None) -> Description:
        """A policy's neurons and links in plain terms."""
        if (described := self.policy(policy).describe()) is None:
            raise InputError(
                "This run's policies are not networks. `evopolicy rules` shows a policy as rules."
            )
        return described

    def __str__(self) -> str:
        summary, learning = self.summary, self.summary.get("learning")
        verdict, interval = _OPENINGS[summary["verdict"]], summary["interval"]
        fitness = "no finite fitness" if summary["fitness"] is None else f"fitness {summary['fitness']:,.6g}"
        fitness = "fitness not checked" if learning and not learning["checks"] else fitness
        target = "" if summary["target"] is None else f" (target {summary['target']:,.6g})"
        failures = "".join(
            f"failed the exam {name!r}, which needs {exam['needed']:,} passes; "
            for name, exam in summary["exams"].items()
            if exam["passed"] < exam["needed"] and not summary["solved"]
        )
        size = f"neurons {summary['neurons']:,}, connections" if summary["neurons"] else "size"
        ending = ", then interrupted" if summary["stopped"] == "interrupted" else ""
        lines = [
            f"{verdict} {summary['task']}: {failures}{fitness}{target}, {size} {summary['connections']:,}.",
            f"{summary['evaluations']:,} evaluations in {summary['generations']:,} generations and "
            f"{summary['seconds']:.2f} s{ending}.",
        ]
        if interval:
            lines.append("The fitness has a 95% interval of {:,.6g} to {:,.6g}.".format(*interval))
        if summary["verdict"] == "not confirmed":
            lines.append("It had too few fresh episodes to show whether it reaches the target.")
        if learning:
            basis = f"; the fitness is the mean of the {learning['checks']:,} that checked this policy"
            played = f"{summary['episodes']:,} real episodes of {summary['steps']:,} steps in all"
            lines.append(f"{played}{basis if learning['checks'] else ''}.")
            at_random = [
                episode["reward"] for episode in learning["history"] if episode["purpose"] == "random"
            ]
            if learning["checks"] and max(interval or [summary["fitness"] or 0]) < np.mean(at_random):
                lines.append(f"It does worse than random actions, which had {np.mean(at_random):,.6g}.")
        for name, exam in summary["exams"].items():
            lines.append(
                "Exam {!r}: fitness {fitness:,.6g}, passed {passed} of {starts}.".format(name, **exam)
            )
        for cause, count in summary.get("failures", {}).items():
            lines.append(f"Evaluations that failed and ranked last: {count:,}. Each {cause}.")
        if self.policies.coding.masked and MASK not in self.policies.coding.observations.keys:
            lines.append(f"It counts on action masks: call act(observation, info[{MASK!r}]).")
        if len(summary["policies"]) > 1:
            lines.append(f"The front has {len(summary['policies'])} policies.")
        return "\n".join(lines)

    __repr__ = __str__


def summarise(
    policies: TaskPolicies, fitness: Array, estimate: Estimate, **search: Unpack[SearchSummary]
) -> TaskSummary:
    """For `fitness` (policies, objectives) with the champion first, and the champion's `estimate`."""
    neurons, sizes = policies.neurons().tolist(), policies.genome.sizes(policies.population).tolist()
    scores = [[value if np.isfinite(value) else None for value in row] for row in fitness.tolist()]
    entries = [
        TaskPolicySummary(id=f"p{n:02}", fitness=row[0], objectives=row, neurons=units, connections=size)
        for n, (row, units, size) in enumerate(zip(scores, neurons, sizes, strict=True))
    ]
    failed = (
        any(exam["passed"] < exam["needed"] for exam in search["exams"].values()) and not search["solved"]
    )
    interval = [estimate.low, estimate.high]
    return {
        "format": FORMAT,
        "kind": "task",
        **search,
        "verdict": "not solved" if failed else estimate.verdict(search["target"], search["solved"]),
        "fitness": scores[0][0],
        "interval": interval if -np.inf < estimate.low < estimate.high else None,
        "neurons": neurons[0],
        "connections": sizes[0],
        "recommended": entries[0]["id"],
        "policies": entries,
    }
