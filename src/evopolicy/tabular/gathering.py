"""RHEA's gathering: each expert is asked about our contexts, and one that cannot answer is left out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.experts.imitation.table_distiller import SAMPLE_ROWS
from evopolicy.experts.sources import Answers, Expert, FittedRows, Language, Source, open_expert
from evopolicy.policies.rule_columns import table_vocabulary
from evopolicy.progress import warn
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Decisions, Rows
from evopolicy.tables.ledger import ROWS_FILE, repeated_rows
from evopolicy.tabular.models import FittedModels

ASKED_ROWS = 6 * SAMPLE_ROWS
_FEWEST_ANSWERS, _LEAST_ANSWERED = 10, 0.05
_FEWEST_PROBES = 256
_HELD_BACK = 0.2  # of an expert's own examples, to measure fidelity on


class Demonstrations(NamedTuple):
    contexts: Contexts
    actions: Array  # NaN where the expert gave no usable answer

    @property
    def usable(self) -> Array:
        return Answers(self.actions).usable

    def answered(self, most: int | None = None) -> Demonstrations:
        rows = np.flatnonzero(self.usable)[:most]
        return Demonstrations(self.contexts.take(rows), self.actions[:, rows])


@dataclass(frozen=True)
class Consulted:
    source: Source
    expert: Expert
    teaching: Demonstrations  # our first training rows, unless it only has examples of its own
    checking: Demonstrations  # likewise our first validation rows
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


def gather(sources: Sequence[Source], models: FittedModels, pandas: bool) -> tuple[FittedModels, Gathered]:
    """In the models that come back, policies may also read the columns that the experts do."""
    decisions, harness, gathered = models.data.decisions, models.harness, Gathered(sources, [], {}, [])
    language = Language(harness.space, decisions.roles.context, decisions.readings, decisions.labels, pandas)
    ours, experts = models.contexts.values[:ASKED_ROWS], {}

    @contextmanager
    def may_fail(source: Source) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            gathered.failures[source.name] = str(error)
            gathered.warnings.append(f"Expert {source.name} is left out. {error}")

    for source in sources:
        with may_fail(source):
            experts[source.name] = open_expert(
                source, language, table_vocabulary(harness.encoder, harness.space), ours
            )
    read = {
        name for expert in experts.values() for name in _columns_read(expert, ours, harness.encoder.hidden)
    }
    models = models.reading(read) if read else models
    for source in (source for source in sources if source.name in experts):
        with may_fail(source):
            gathered.consulted.append(consulted := _consult(source, experts[source.name], models))
            gathered.warnings.extend(f"Expert {source.name}: {fault}." for fault in consulted.faults)
    for warning in gathered.warnings:
        warn(warning)
    return models, gathered


def _columns_read(expert: Expert, ours: pl.DataFrame, hidden: Sequence[str]) -> list[str]:
    """The `hidden` columns whose shuffling changes some answer. Every needless one would blur the policies."""
    if not expert.ask or not hidden:
        return list(hidden)
    rows = ours.head(max(_FEWEST_PROBES, ASKED_ROWS // len(hidden)))
    shuffled = (rows.with_columns(rows[name].shuffle(0)) for name in hidden)
    try:
        first, *others = np.split(expert.ask(pl.concat([rows, *shuffled])).actions, len(hidden) + 1, axis=1)
    except InputError:  # it may know only real contexts
        return list(hidden)
    return [
        name
        for name, said in zip(hidden, others, strict=True)
        if not np.allclose(said, first, equal_nan=True)
    ]


def _consult(source: Source, expert: Expert, models: FittedModels) -> Consulted:
    harness, cut = models.harness, models.data.cut
    contexts, others = (
        models.contexts.take(slice(min(cut, ASKED_ROWS))),
        models.contexts.take(slice(cut, cut + SAMPLE_ROWS)),
    )
    if expert.examples:
        values, answers = expert.examples
        order = np.random.default_rng(0).permutation(len(values))[:ASKED_ROWS]
        held = max(1, min(round(_HELD_BACK * len(order)), SAMPLE_ROWS))
        teaching, checking = (
            Demonstrations(harness.encoder.encode(values[rows]), answers.actions[:, rows])
            for rows in (order[held:], order[:held])
        )
    else:
        assert expert.ask is not None
        answers = expert.ask(contexts.values)
        teaching, checking = (
            Demonstrations(contexts, answers.actions),
            Demonstrations(others, expert.ask(others.values).actions),
        )
    usable = int(teaching.usable.sum())
    if usable < max(_FEWEST_ANSWERS, _LEAST_ANSWERED * len(teaching.contexts)) or not checking.usable.any():
        reasons = "".join(f"; {fault}" for fault in answers.faults)
        raise InputError(
            f"It has a usable answer on only {usable:,} of {len(teaching.contexts):,} rows{reasons}."
        )
    return Consulted(source, expert, teaching, checking, answers.faults)


def seen_by(consulted: Consulted, decisions: Decisions, test: Rows) -> tuple[Array, str]:
    """Which test rows an expert from an earlier run was fitted on, and a warning for the case that it was."""
    if (earlier := consulted.expert.fitted_on) is None or _same_split(earlier, decisions, test):
        return np.zeros(len(test), bool), ""
    if (theirs := earlier.values) is None:
        found, what = np.ones(len(test), bool), f"no longer has its {ROWS_FILE}, so it may have seen all"
    else:
        shared = [
            name for name in decisions.roles.columns if theirs.schema.get(name) == test.values[name].dtype
        ]
        found = repeated_rows(test.values[shared], theirs) if shared else np.zeros(len(test), bool)
        what = f"was fitted on a table that holds {found.sum():,}"
    hint = f" On the same table, --split-seed {earlier.roles.split_seed} holds out the same rows." * bool(
        earlier.held_out
    )
    return (
        found,
        f"Expert {consulted.source.name} {what} of the test rows, and those cannot judge the policies.{hint}",
    )


def _same_split(earlier: FittedRows, decisions: Decisions, test: Rows) -> bool:
    theirs, ours = earlier.roles, decisions.roles
    grouped_alike = bool(ours.group) or earlier.groups == len(np.unique(decisions.rows.groups))
    same_rule = (theirs.split_seed, theirs.group, theirs.time) == (ours.split_seed, ours.group, ours.time)
    return (
        same_rule and grouped_alike and earlier.rows == len(decisions.rows) and earlier.held_out == len(test)
    )
