"""`rules` for a run on a table. It works on the few contexts that the run keeps, never on test rows."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evopolicy.errors import InputError, unknown
from evopolicy.evidence.aipw import Gain
from evopolicy.evidence.verdict import describe
from evopolicy.experts.imitation.request import Request
from evopolicy.experts.imitation.result import Rules, as_front
from evopolicy.experts.imitation.search import smallest_good
from evopolicy.experts.imitation.table_distiller import TableDistiller
from evopolicy.experts.imitation.training_set import disagreement
from evopolicy.experts.sources import open_expert
from evopolicy.genomes.rules.grammar import size_of
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.genomes.rules.text import percent
from evopolicy.policies.rule_columns import table_vocabulary
from evopolicy.policies.table_policy import Lottery, Policy, TablePolicy, decide
from evopolicy.results.expert_sources import find_sources
from evopolicy.results.table_run import TableRun
from evopolicy.runs.record import Array
from evopolicy.tabular.founding import imitator_of
from evopolicy.tabular.gathering import Examples

_DIFFERENT = 0.05  # of an amount's range
_NO_PREDICTOR = (
    "This run used your own predictor. Give it again with --predictor to see what the rules give up."
)


class _Teacher(NamedTuple):
    name: str
    actions: Array  # on the sample
    policy: Policy | None = None  # if it is one of the run's own
    notes: tuple[str, ...] = ()


def table_rules(run: TableRun, request: Request, predictor: Any) -> Rules:
    provenance, offered = run.provenance, run.summary.get("rules")
    if provenance.sample is None:
        raise InputError("This run keeps no contexts to find rules on. Fit it again.")
    at_hand = run.outlook.predictor is not None or run.own_predictor is not None or predictor is not None
    model = run.predictor(predictor) if at_hand else None
    distiller = TableDistiller(run.policies.harness, run.outlook.goals, model, provenance.sample)
    # The rules on offer stand for the network that they came from, except where they are compared.
    wanted = request.policy
    if offered and request.against is None and wanted in (None, offered["policy"], offered["of"]):
        if provenance.rules and request.plain and request.read is None:
            return _with_notes(provenance.rules, *_held_out(run, offered["policy"]))
        wanted = offered["of"]
    wider = replace(distiller, for_outsiders=True)
    teacher = _teacher(run, wider, wanted, request)
    notes = (*teacher.notes, *([] if at_hand else [_NO_PREDICTOR]))

    if request.read:
        return _with_notes(_measured(wider, request.read, teacher), *notes)
    before = None if request.against is None else _teacher(run, wider, request.against, request)
    for each in filter(None, (teacher, before)):
        _refuse_a_lottery(run, each)
        distiller = distiller if each.policy else wider
    if before:
        return _with_notes(_differences(distiller, teacher, before, request), *notes)
    own = distiller.own_rules(teacher.policy) if isinstance(teacher.policy, TablePolicy) else None
    if own and (request.plain or not size_of(own)):
        itself = distiller.measure(teacher.name, [own], teacher.actions)
        return _with_notes(itself, *notes, *_held_out(run, teacher.name))
    front = distiller.imitate(teacher.actions, request.most, request.effort, request.rng)
    chosen = front[-1 if request.exact_size else smallest_good(front)].rule_set
    if teacher.policy and model:
        chosen = distiller.at_the_same_cost(chosen, teacher.actions, request.rng)
    found = distiller.measure(teacher.name, [chosen, *(each.rule_set for each in front)], teacher.actions)
    return _with_notes(as_front(found), *notes)


def _measured(distiller: TableDistiller, path: Path, teacher: _Teacher) -> Rules:
    rule_set = read_rules(path, distiller.genome.vocabulary)
    moved = distiller.guarded().prescribed(rule_set).moved[:, distiller.sample.training :].any(axis=0).mean()
    note = (
        f"The guard or a requirement changes what the file asks for on {percent(float(moved))} of rows. "
        "These rules show what is prescribed."
    )
    return _with_notes(distiller.measure(teacher.name, [rule_set], teacher.actions), *[note] * bool(moved))


def _refuse_a_lottery(run: TableRun, teacher: _Teacher) -> None:
    if isinstance(teacher.policy, Lottery):
        texts = [each.get("rules") for each in run.summary["policies"] if each["id"] == teacher.name]
        raise InputError(
            f"Policy {teacher.name} gives its actions out by lot, so no rules can tell which rows get which. "
            "Name another policy; summary.json lists them." + "".join(f"\n\n{text}" for text in texts if text)
        )


def _with_notes(rules: Rules, *notes: str) -> Rules:
    return rules.model_copy(update={"notes": (*rules.notes, *notes)})


def _held_out(run: TableRun, policy: str) -> list[str]:
    main = run.summary["main"]
    gains = [each["gain"][main] for each in run.summary["policies"] if each["id"] == policy]
    against = f"{main} over {run.summary['baseline']}"
    return [
        f"They run as --policy {policy}. Their held-out gain in {against} is {describe(Gain(**gain))}."
        for gain in gains
        if gain
    ]


def _differences(distiller: TableDistiller, teacher: _Teacher, before: _Teacher, request: Request) -> Rules:
    front = distiller.imitate(teacher.actions, request.most, request.effort, request.rng, before.actions)
    chosen = front[-1 if request.exact_size else smallest_good(front)]
    rule_sets = [each.rule_set for each in (chosen, *front)]
    found = as_front(distiller.measure(teacher.name, rule_sets, teacher.actions, before.actions))
    own, other = (each.actions[:, distiller.sample.training :] for each in (teacher, before))
    differ = disagreement(distiller.harness.space, own, other) > _DIFFERENT / len(own)
    note = f"{teacher.name} departs from {before.name} on {percent(float(differ.mean()))} of rows"
    if (means := distiller.means(np.array([own, other]))) is not None:
        changes = zip(distiller.goals.names, means[0] - means[1], strict=True)
        note += ", for a predicted change of " + " and ".join(
            f"{value:+.3g} in {name}" for name, value in changes
        )
    return _with_notes(found.model_copy(update={"against": before.name}), f"{note}.", *before.notes)


def _teacher(run: TableRun, distiller: TableDistiller, given: Any, request: Request) -> _Teacher:
    """A policy of the run, an expert that it was given, or any other expert."""
    experts, ids = run.provenance.experts, run.ids
    ids += [name for name, own in run.policies.front.items() if isinstance(own, Lottery) and name not in ids]
    if given is None or (isinstance(given, str) and given in ids):
        policy = run.policies.front[name := run.policy_id(given)]
        return _Teacher(name, decide(distiller.harness, [policy], distiller.contexts)[0][0], policy)
    if isinstance(given, str | PathLike):
        there = Path(given).exists() or Path(str(given).rpartition(":")[0] or given).exists()
        if (name := str(given) if there else Path(given).name) in experts:
            return _Teacher(name, experts[name])
        if not there:
            raise unknown("policy, expert or file", str(given), [*experts, *ids])
    (source,) = find_sources([given])
    encoder, values = distiller.harness.encoder, distiller.contexts.values
    language = run.language()
    try:
        expert = open_expert(source, language, table_vocabulary(encoder, language.space), values)
        answers = expert.examples[1] if expert.examples else expert.ask(values) if expert.ask else None
        if answers is None or not answers.usable.any():
            raise InputError(
                f"It has no usable answer{''.join(f'; {f}' for f in answers.faults) if answers else ''}."
            )
    except InputError as error:
        raise InputError(f"Cannot use the expert {source.name}. {error}") from error
    notes = tuple(f"Expert {source.name}: {fault}." for fault in answers.faults)
    if not expert.examples and answers.usable.all():
        return _Teacher(source.name, answers.actions, notes=notes)
    # Where it cannot be asked, or gives no answer, rules learned from its answers stand in for it.
    examples = Examples(
        encoder.encode(expert.examples[0]) if expert.examples else distiller.contexts, answers.actions
    )
    copied = distiller.said(imitator_of(examples, distiller.genome, request.rng))
    actions = copied if expert.examples else np.where(answers.usable, answers.actions, copied)
    return _Teacher(source.name, actions, notes=notes)
