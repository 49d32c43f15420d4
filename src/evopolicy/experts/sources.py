"""Experts that can be asked about contexts, made from a table, a rules file, a function or an earlier run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.experts.answers import Answers, Language, ask_function
from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.genomes.rules.grammar import RuleSet, Vocabulary
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.policies.rule_columns import rule_values
from evopolicy.policies.table_policy import Harness, Policy, decide
from evopolicy.runs.user_code import CodeReference, load_code
from evopolicy.tables.cells import key_of
from evopolicy.tables.files import read_table
from evopolicy.tables.roles import Roles
from evopolicy.tables.values import read_values

ExpertKind: TypeAlias = Literal["table", "rules", "function", "run"]

_COVERED = 0.9  # of our contexts, for an expert's table to be looked up in


@dataclass(frozen=True)
class Source:
    name: str
    kind: ExpertKind
    given: Any  # for a run, an EarlierRun or the InputError that opening it raised


@dataclass(frozen=True)
class FittedRows:
    """The table that an earlier run was fitted on. Its rows cannot judge a policy that learned from that run."""

    roles: Roles
    rows: int
    groups: int
    updated: bool
    values: pl.DataFrame | None  # None if their file was deleted from the run


@dataclass(frozen=True)
class EarlierRun:
    harness: Harness
    policy: Policy
    fitted_on: FittedRows | None  # None if it cannot have seen the test rows


@dataclass(frozen=True)
class Expert:
    """It can be asked about any contexts' values, or it only has `examples`: contexts of its own, and answers."""

    ask: Callable[[pl.DataFrame], Answers] | None = None
    examples: tuple[pl.DataFrame, Answers] | None = None
    rule_set: RuleSet | None = None
    code: CodeReference | None = None
    fitted_on: FittedRows | None = None


def open_expert(source: Source, language: Language, vocabulary: Vocabulary, ours: pl.DataFrame) -> Expert:
    """`ours` are some of the contexts that it will be asked about. Whatever is wrong with it raises InputError."""
    if source.kind == "function":
        function, code = load_code(source.given) if isinstance(source.given, str) else (source.given, None)
        return Expert(lambda values: ask_function(function, language, values), code=code)
    if source.kind == "rules":
        rule_set = read_rules(source.given, vocabulary)

        def ask(values: pl.DataFrame) -> Answers:
            coverage = Coverage(vocabulary, rule_values(vocabulary.columns, values))
            return language.within_range(coverage.actions([rule_set])[0])

        return Expert(ask, rule_set=rule_set)
    if source.kind == "run":
        if isinstance(source.given, InputError):
            raise source.given
        return _earlier_run(source.given, language)
    return _table(read_table(source.given), language, ours)


def _earlier_run(run: EarlierRun, language: Language) -> Expert:
    harness, chosen = run.harness, run.policy
    ours = {key_of(name) for name in language.context}
    if absent := [name for name in harness.encoder.readings if key_of(name) not in ours]:
        raise InputError(f"It needs {listed(absent)}. Add that to --context.")

    def ask(values: pl.DataFrame) -> Answers:
        contexts = harness.encoder.encode(read_values(language.spelt(values), harness.encoder.readings))
        actions, statuses = decide(harness, [chosen], contexts)
        cells = pl.DataFrame(harness.prescribed_columns(contexts.values, actions[0], statuses[0]))
        return language.answers(language.action_values(cells))

    return Expert(ask, fitted_on=run.fitted_on)


def _table(frame: pl.DataFrame, language: Language, ours: pl.DataFrame) -> Expert:
    """A context column that it lacks is one that the expert does not look at."""
    present = {key_of(name) for name in frame.columns}
    context = [name for name in language.context if key_of(name) in present]
    if not context:
        raise InputError(f"It has none of the context columns {listed(language.context)}.")
    values = read_values(frame, {name: language.readings[name] for name in context})
    actions = language.action_values(frame)
    known = values.hstack(actions).unique(context, keep="first", maintain_order=True)

    def looked_up(contexts: pl.DataFrame) -> pl.DataFrame:
        return contexts[context].join(known, on=context, how="left", nulls_equal=True, maintain_order="left")

    if looked_up(ours)[language.space.names[0]].count() >= _COVERED * len(ours):
        return Expert(lambda contexts: language.answers(looked_up(contexts)))
    # The columns that it lacks are filled from our rows, so that its imitator learns to ignore them.
    others = ours.drop(context).sample(len(values), with_replacement=True, seed=0).get_columns()
    return Expert(examples=(values.with_columns(others), language.answers(actions)))
