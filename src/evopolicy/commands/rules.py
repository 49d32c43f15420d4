"""`rules`: a policy as rules that people can read, and what they give up."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.evidence.aipw import Gain
from evopolicy.evidence.verdict import CAUTIOUS, describe
from evopolicy.experts.imitation.result import Rules, as_front
from evopolicy.experts.imitation.search import SearchEffort, smallest_good
from evopolicy.experts.imitation.table_distiller import TableDistiller
from evopolicy.experts.imitation.task_distiller import TaskDistiller, open_rollouts
from evopolicy.experts.sources import RULES_HEADER, open_expert
from evopolicy.genomes.rules.genome import MOST_SIZE, USUAL_SIZE
from evopolicy.genomes.rules.grammar import MOST_LAG, size_of
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.policies.rule_columns import table_vocabulary
from evopolicy.policies.table_policy import Lottery, TablePolicy, decide
from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.policies.task_rules import task_vocabulary
from evopolicy.progress import step
from evopolicy.results.expert_sources import find_sources
from evopolicy.results.run import Run, load
from evopolicy.results.table_run import TableRun
from evopolicy.results.task_run import TaskRun
from evopolicy.runs.files import check_free, staged
from evopolicy.runs.record import Array
from evopolicy.tasks.builtin import NAMES
from evopolicy.tasks.catalog import OpenedTask, open_task
from evopolicy.tasks.coding import Coding, Space
from evopolicy.threads import use_threads

MOST_OBSERVED = 2048
_CHILDREN = 4800
_LAGS = 2  # for a policy with memory
_NO_PREDICTOR = (
    "This run used your own predictor. Give it again with --predictor to see what the rules give up."
)


@dataclass(frozen=True)
class _Asked:
    policy: Any
    against: Any
    read: Path | None
    conditions: int | None  # if stated, the best within it is wanted, and not the smallest good one
    effort: SearchEffort
    rng: Generator
    plain: bool  # no setting of the search was given, so rules that the run already has will do

    @property
    def most(self) -> int:
        return USUAL_SIZE if self.conditions is None else self.conditions


class _Teacher(NamedTuple):
    name: str
    actions: Array  # on the run's sample
    policy: TablePolicy | Lottery | None = None  # if it is one of the run's own
    notes: tuple[str, ...] = ()


def rules(
    run: Run[Any] | str | PathLike[str],
    *,
    policy: Any = None,
    against: Any = None,
    read: str | PathLike[str] | None = None,
    conditions: int | None = None,
    out: str | PathLike[str] | None = None,
    predictor: Any = None,
    task: Any = None,
    seed: int | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> Rules:
    """A front of rule sets, by size, that imitate a policy of a run or its folder.

    `policy` and `against` are ids or, for a table, experts in any form. With `against`, the rules say only
    where the policy departs from it. `read` measures a rules file instead of searching. `conditions` bounds
    the size. A `predictor` or `task` of your own is given again here. The chosen rules are saved to `out`.
    """
    check_range("--conditions", conditions, 0, MOST_SIZE)
    check_range("--seed", seed, 0, 2**31 - 1)
    check_range("--seconds", seconds, 0.001, 10**9)
    if read is not None and against is not None:
        raise InputError("--read measures a whole rule set against --policy. Drop --against.")
    if out is not None:
        check_free(Path(out), overwrite)
    opened = load(run)
    effort, rng = SearchEffort(_CHILDREN, seconds), np.random.default_rng(seed or 0)
    plain = conditions is None and seed is None and seconds is None
    asked = _Asked(policy, against, None if read is None else Path(read), conditions, effort, rng, plain)
    with use_threads(threads), threadpool_limits(1, "blas"), step("Finding rules"):
        if isinstance(opened, TableRun):
            found = _table_rules(opened, asked, predictor)
        elif isinstance(opened, TaskRun):
            found = _task_rules(opened, asked, task)
        else:
            raise InputError("Rules can be found for a run on a table or a task, and this run is neither.")
    if out is not None:
        with staged(Path(out)) as draft:
            draft.write_text(f"{RULES_HEADER}{found.text}\n", encoding="utf-8")
    return found


def _table_rules(run: TableRun, asked: _Asked, predictor: Any) -> Rules:
    """On the few contexts that the run keeps, without their outcomes."""
    provenance, offered, wanted = run.provenance, run.summary.get("rules"), asked.policy
    if provenance.sample is None:
        raise InputError("This run keeps no contexts to find rules on. Fit it again.")
    at_hand = run.outlook.predictor is not None or run.own_predictor is not None or predictor is not None
    model = run.predictor(predictor) if at_hand else None
    distiller = TableDistiller(run.policies.harness, run.outlook.goals, model, provenance.sample)
    # The rules on offer stand for the network that they came from, except where they are compared.
    if offered and asked.against is None and wanted in (None, offered["policy"], offered["of"]):
        if provenance.rules and asked.plain and asked.read is None:
            return provenance.rules.noting(*_held_out(run, offered["policy"]))
        wanted = offered["of"]
    wider = replace(distiller, for_outsiders=True)
    teacher = _teacher(run, wider, wanted, asked.rng)
    notes = (*teacher.notes, *([] if at_hand else [_NO_PREDICTOR]))
    if asked.read:
        return wider.measure_file(teacher.name, asked.read, teacher.actions).noting(*notes)

    base = None if asked.against is None else _teacher(run, wider, asked.against, asked.rng)
    for each in filter(None, (teacher, base)):
        _refuse_a_lottery(run, each)
        distiller = distiller if each.policy else wider
    exact = not base and isinstance(teacher.policy, TablePolicy) and distiller.exact_rules(teacher.policy)
    if exact and (asked.plain or not size_of(exact)):
        itself = distiller.measure(teacher.name, [exact], teacher.actions)
        return itself.noting(*notes, *_held_out(run, teacher.name))

    amended = base.actions if base else None
    front = distiller.imitate(teacher.actions, asked.most, asked.effort, asked.rng, amended)
    chosen = front[smallest_good(front) if asked.conditions is None else -1].rule_set
    # Tuning for gain would undo a cautious policy's caution.
    if teacher.policy and model and not base and teacher.name != CAUTIOUS:
        chosen = distiller.at_the_same_cost(chosen, teacher.actions, asked.rng)
    rule_sets = [chosen, *(each.rule_set for each in front)]
    found = as_front(distiller.measure(teacher.name, rule_sets, teacher.actions, amended))
    if base:
        how = distiller.departure(teacher.actions, base.actions)
        notes = (f"{teacher.name} departs from {base.name} {how}.", *base.notes, *notes)
        found = found.model_copy(update={"against": base.name})
    return found.noting(*notes)


def _teacher(run: TableRun, distiller: TableDistiller, given: Any, rng: Generator) -> _Teacher:
    """A policy of the run, an expert that it was given, or any other expert."""
    from evopolicy.tabular.founding import imitator_of
    from evopolicy.tabular.gathering import Demonstrations

    experts, ids, front = run.provenance.experts, run.ids, run.policies.front
    ids += [name for name, policy in front.items() if isinstance(policy, Lottery) and name not in ids]
    if given is None or (isinstance(given, str) and given in ids):
        policy = front[name := run.policy_id(given)]
        return _Teacher(name, decide(distiller.harness, [policy], distiller.contexts)[0][0], policy)
    if isinstance(given, str | PathLike):
        there = Path(given).exists() or Path(str(given).rpartition(":")[0] or given).exists()
        if (name := str(given) if there else Path(given).name) in experts:
            return _Teacher(name, experts[name])
        if not there:
            raise unknown("policy, expert or file", str(given), [*experts, *ids])
    (source,) = find_sources([given])
    encoder, contexts, language = distiller.harness.encoder, distiller.contexts, run.language()
    try:
        expert = open_expert(source, language, table_vocabulary(encoder, language.space), contexts.values)
        answers = expert.answers(contexts.values)
        if not answers.usable.any():
            raise InputError(f"{'; '.join(['It has no usable answer', *answers.faults])}.")
    except InputError as error:
        raise InputError(f"Cannot use the expert {source.name}. {error}") from error
    actions = answers.actions
    if expert.examples or not answers.usable.all():
        # Where it cannot be asked, or gives no answer, rules learned from its answers stand in for it.
        examples = Demonstrations(
            encoder.encode(expert.examples[0]) if expert.examples else contexts, actions
        )
        (cloned,) = distiller.guarded.coverage.actions([imitator_of(examples, distiller.genome, rng)])
        actions = cloned if expert.examples else np.where(answers.usable, actions, cloned)
    return _Teacher(source.name, actions, notes=tuple(f"Expert {source.name}: {f}." for f in answers.faults))


def _refuse_a_lottery(run: TableRun, teacher: _Teacher) -> None:
    if isinstance(teacher.policy, Lottery):
        texts = [each.get("rules") for each in run.summary["policies"] if each["id"] == teacher.name]
        raise InputError(
            f"Policy {teacher.name} gives its actions out by lot, so no rules can tell which rows get which. "
            "Name another policy; summary.json lists them." + "".join(f"\n\n{text}" for text in texts if text)
        )


def _held_out(run: TableRun, policy: str) -> list[str]:
    main, baseline = run.summary["main"], run.summary["baseline"]
    gains = [each["gain"][main] for each in run.summary["policies"] if each["id"] == policy]
    lead = f"They run as --policy {policy}. Their held-out gain in {main} over {baseline} is"
    return [f"{lead} {describe(Gain(**gain))}." for gain in gains if gain]


def _task_rules(run: TaskRun, asked: _Asked, given: Any) -> Rules:
    name, teacher = asked.policy or run.policy_id(), run.policy(asked.policy)
    if (inputs := teacher.coding.inputs) > MOST_OBSERVED:
        raise InputError(f"The policy has {inputs:,} inputs; rules can read at most {MOST_OBSERVED:,}.")
    task, base = _reopened(run, teacher.coding, given), _other_policy(run, asked.against)
    lags = MOST_LAG if asked.read else _LAGS * teacher.genome.recurrent
    vocabulary = task_vocabulary(run.summary["task"], teacher.coding, lags)
    with open_rollouts(task, teacher.coding) as rollouts:
        distiller = TaskDistiller(rollouts, vocabulary, teacher, base, asked.rng)
        if asked.read:
            return distiller.measure(name, [read_rules(asked.read, vocabulary)])
        found = distiller.measure(name, list(dict.fromkeys(distiller.distil(asked.most, asked.effort))))
    return as_front(found).model_copy(update={"against": base and str(asked.against)})


def _reopened(run: TaskRun, coding: Coding, given: Any) -> OpenedTask:
    """Only a built-in task or a registered environment is opened on the run's word: any other runs code."""
    name = run.summary["task"]
    known = name in NAMES or (name.startswith(("gym:", "gymnax:")) and name.count(":") == 1)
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
