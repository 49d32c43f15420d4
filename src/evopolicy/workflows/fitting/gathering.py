"""RHEA's gathering: each expert is asked about our contexts, and one that cannot answer is left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evopolicy.errors import InputError
from evopolicy.experts.answers import Answers, Language
from evopolicy.policies.rule_columns import table_vocabulary
from evopolicy.progress import say
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.workflows.fitting.expert_sources import Expert, Source, open_expert
from evopolicy.workflows.fitting.knowledge import Knowledge
from evopolicy.workflows.ruling.sample import SAMPLE_ROWS

ASKED_ROWS = 6 * SAMPLE_ROWS
_FEWEST_ANSWERS, _LEAST_ANSWERED = 10, 0.05
_HELD_BACK = 0.2  # of an expert's own examples, to measure fidelity on
_MAY_HAVE_SEEN = (
    "Expert {} was fitted on other rows, or with another split. If those included this run's test rows, the "
    "held-out gains are too hopeful."
)


class Examples(NamedTuple):
    contexts: Contexts
    actions: Array  # NaN where the expert gave no usable answer

    @property
    def usable(self) -> Array:
        return Answers(self.actions).usable

    def answered(self, most: int | None = None) -> "Examples":
        rows = np.flatnonzero(self.usable)[:most]
        return Examples(self.contexts.take(rows), self.actions[:, rows])


@dataclass(frozen=True)
class Consulted:
    source: Source
    expert: Expert
    teaching: Examples  # our first training rows, unless it only has examples of its own
    checking: Examples  # likewise our first validation rows
    faults: tuple[str, ...]

    @property
    def origin(self) -> str:
        return f"expert {self.source.name}"


@dataclass(frozen=True)
class Gathered:
    sources: Sequence[Source]
    consulted: list[Consulted]
    failures: dict[str, str]  # by name, why it is left out
    warnings: list[str]


def gather(sources: Sequence[Source], knowledge: Knowledge, pandas: bool) -> Gathered:
    decisions, gathered = knowledge.decisions, Gathered(sources, [], {}, [])
    language = Language(
        knowledge.harness.space, decisions.roles.context, decisions.readings, decisions.labels, pandas
    )
    for source in sources:
        try:
            gathered.consulted.append(own := _consult(source, language, knowledge))
        except InputError as error:
            gathered.failures[source.name] = str(error)
            gathered.warnings.append(f"Expert {source.name} is left out. {error}")
            continue
        gathered.warnings.extend(f"Expert {source.name}: {fault}." for fault in own.faults)
        if not source.unseen and own.expert.split not in (
            None,
            (len(decisions.rows), decisions.roles.split_seed),
        ):
            gathered.warnings.append(_MAY_HAVE_SEEN.format(source.name))
    for warning in gathered.warnings:
        say(f"Warning: {warning}")
    return gathered


def _consult(source: Source, language: Language, knowledge: Knowledge) -> Consulted:
    harness, contexts = knowledge.harness, knowledge.contexts.take(slice(ASKED_ROWS))
    expert = open_expert(source, language, table_vocabulary(harness.encoder, harness.space), contexts.values)
    if expert.examples:
        values, answers = expert.examples
        order = np.random.default_rng(0).permutation(len(values))[:ASKED_ROWS]
        held = max(1, min(round(_HELD_BACK * len(order)), SAMPLE_ROWS))
        teaching, checking = (
            Examples(harness.encoder.encode(values[rows]), answers.actions[:, rows])
            for rows in (order[held:], order[:held])
        )
    else:
        assert expert.ask is not None
        answers, others = (
            expert.ask(contexts.values),
            knowledge.encode(knowledge.validation.take(slice(SAMPLE_ROWS))),
        )
        teaching, checking = (
            Examples(contexts, answers.actions),
            Examples(others, expert.ask(others.values).actions),
        )
    usable = int(teaching.usable.sum())
    if usable < max(_FEWEST_ANSWERS, _LEAST_ANSWERED * len(teaching.contexts)) or not checking.usable.any():
        reasons = "".join(f"; {fault}" for fault in answers.faults)
        raise InputError(
            f"It has a usable answer on only {usable:,} of {len(teaching.contexts):,} rows{reasons}."
        )
    return Consulted(source, expert, teaching, checking, answers.faults)
