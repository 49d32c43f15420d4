"""Experts: a table, a rules file, a function or an earlier run, asked about contexts in the table's own language."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from evopolicy.errors import InputError, listed
from evopolicy.genomes.rules.grammar import RuleSet, Vocabulary
from evopolicy.genomes.rules.parsing import read_rules
from evopolicy.policies.rule_columns import coverage_of
from evopolicy.policies.table_policy import Harness, Policy, decide
from evopolicy.predictors.fitted_model import call_model, owner_of
from evopolicy.runs.record import Array
from evopolicy.runs.user_code import CodeReference, load_code
from evopolicy.spaces import ActionSpace, Reading
from evopolicy.tables.actions import to_numbers
from evopolicy.tables.cells import key_of
from evopolicy.tables.files import read_table
from evopolicy.tables.frames import is_pandas
from evopolicy.tables.roles import Roles
from evopolicy.tables.values import read_values

type ExpertKind = Literal["table", "rules", "function", "run"]

RULES_HEADER = (
    "# In each list, the first rule that holds decides. With a missing value, only IS NULL holds.\n\n"
)
_COVERED = 0.9  # of our contexts, for an expert's table to be looked up in
_ROWS_TO_TRY = 20  # a function that fails on them all is given the whole frame


class Answers(NamedTuple):
    actions: Array  # (actions, rows), NaN on the rows that have no usable answer
    faults: tuple[str, ...] = ()

    @property
    def usable(self) -> Array:
        return ~np.isnan(self.actions.sum(axis=0))


@dataclass(frozen=True)
class Language:
    """How the table spells its contexts and actions, which is how experts see and give them."""

    space: ActionSpace
    context: tuple[str, ...]
    readings: Mapping[str, Reading]
    labels: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    pandas: bool = False  # whether a function of a whole frame is given a pandas one

    def spelt(self, values: pl.DataFrame) -> pl.DataFrame:
        labelled = (values[name].replace(self.labels[name]) for name in self.context if name in self.labels)
        return values[list(self.context)].with_columns(labelled)

    def action_values(self, cells: pl.DataFrame) -> pl.DataFrame:
        """The columns may also be named as `prescribe` writes them, and those come first."""
        headers = {key_of(name): name for name in cells.columns}
        written = {name: headers.get(key_of(f"prescribed_{name}")) for name in self.space.names}
        cells = cells.with_columns(cells[header].alias(name) for name, header in written.items() if header)
        return read_values(cells, {name: self.readings[name] for name in self.space.names})

    def answers(self, values: pl.DataFrame, faults: tuple[str, ...] = ()) -> Answers:
        """From values of the actions. An amount out of range is moved to its end; an unknown label is no answer."""
        for action in self.space.actions:
            column = values[action.name]
            if action.kind == "ordered" and column.dtype == pl.Float64:
                beyond = column.filter(~column.is_between(action.values[0], action.values[-1]))
                nearest = np.abs(column.to_numpy()[:, None] - action.levels).argmin(axis=1)
                snapped = pl.Series(action.name, np.take(action.levels, nearest)).set(column.is_null(), None)
                values = values.with_columns(snapped)
                faults += _moved(action.name, beyond.to_numpy(), len(column), action.low, action.high)
            elif action.discrete and len(strange := column.filter(~column.is_in(list(action.values)))):
                faults += (
                    f"{len(strange) / len(column):.1%} of its {action.name} are {listed(strange.unique().sort(), 3)}, "
                    "which the table never has; those rows are left out",
                )
        return self.within_range(to_numbers(self.space, values), faults)

    def within_range(self, actions: Array, faults: tuple[str, ...] = ()) -> Answers:
        for action, amounts in zip(self.space.actions, actions, strict=True):
            if action.kind in ("real", "integer"):
                # A table's least and greatest amounts fall just short of the round ends that experts give.
                slack = 0.01 * (action.high - action.low)
                beyond = amounts[(amounts < action.low - slack) | (amounts > action.high + slack)]
                faults += _moved(action.name, beyond, len(amounts), action.low, action.high)
                amounts[:] = np.clip(amounts, action.low, action.high)
        return Answers(np.where(np.isnan(actions).any(axis=0), np.nan, actions), faults)


def _moved(name: str, beyond: Array, rows: int, low: float, high: float) -> tuple[str, ...]:
    if not len(beyond):
        return ()
    farthest = beyond[np.abs(beyond - (low + high) / 2).argmax()]
    return (
        f"{len(beyond) / rows:.1%} of its {name} are out of range, as far as {farthest:.6g}, and are moved "
        f"into {low:.6g} to {high:.6g}",
    )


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
    held_out: int  # how many of them it never saw, as the last of one split; 0 if it saw all, or was updated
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
    learned: bool = False  # a fitted model or a policy of ours, which may come from the very rows at hand

    def answers(self, values: pl.DataFrame) -> Answers:
        """For these contexts if it can be asked, else for its examples."""
        if self.examples:
            return self.examples[1]
        assert self.ask is not None
        return self.ask(values)


def open_expert(source: Source, language: Language, vocabulary: Vocabulary, ours: pl.DataFrame) -> Expert:
    """`ours` are some of the contexts that it will be asked about. Whatever is wrong with it raises InputError."""
    if source.kind == "function":
        function, code = load_code(source.given) if isinstance(source.given, str) else (source.given, None)
        exported = "exported by evopolicy" in (getattr(function, "__globals__", {}).get("__doc__") or "")
        learned = exported or hasattr(owner_of(function), "predict")
        return Expert(partial(ask_function, function, language), code=code, learned=learned)
    if source.kind == "rules":
        rule_set = read_rules(source.given, vocabulary)

        def ask(values: pl.DataFrame) -> Answers:
            return language.within_range(coverage_of(vocabulary, values).actions([rule_set])[0])

        return Expert(
            ask,
            rule_set=rule_set,
            learned=RULES_HEADER.strip().encode()[:40] in Path(source.given).read_bytes(),
        )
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

    return Expert(ask, fitted_on=run.fitted_on, learned=True)


def _table(frame: pl.DataFrame, language: Language, ours: pl.DataFrame) -> Expert:
    """A context column that it lacks is one that the expert does not look at."""
    present = {key_of(name) for name in frame.columns}
    context = [name for name in language.context if key_of(name) in present]
    if not context:
        raise InputError(f"It has none of the context columns {listed(language.context)}.")
    values = read_values(frame, {name: language.readings[name] for name in context})
    actions, learned = language.action_values(frame), key_of("prescribed_status") in present
    known = values.hstack(actions).unique(context, keep="first", maintain_order=True)

    def looked_up(contexts: pl.DataFrame) -> pl.DataFrame:
        return contexts[context].join(known, on=context, how="left", nulls_equal=True, maintain_order="left")

    if looked_up(ours)[language.space.names[0]].count() >= _COVERED * len(ours):
        return Expert(lambda contexts: language.answers(looked_up(contexts)), learned=learned)
    # The columns that it lacks are filled from our rows, so that its imitator learns to ignore them.
    others = ours.drop(context).sample(len(values), with_replacement=True, seed=0).get_columns()
    return Expert(examples=(values.with_columns(others), language.answers(actions)), learned=learned)


def ask_function(function: Callable[..., Any], language: Language, values: pl.DataFrame) -> Answers:
    """It takes a row as a dict, or columns by name, or else a whole frame. Its errors become faults."""
    frame, names = language.spelt(values), language.space.names
    if not callable(getattr(function, "predict", function)):
        raise InputError(f"It is a {type(function).__name__}, not a function.")
    if hasattr(owner_of(function), "predict"):
        return _ask_whole(function, language, frame)
    wanted = list(inspect.signature(function, annotation_format=Format.STRING).parameters)
    by_name = bool(wanted) and set(wanted) <= set(frame.columns)
    answers, errors = [], []
    for row in frame.iter_rows(named=True):
        try:
            given = function(**{name: row[name] for name in wanted}) if by_name else function(dict(row))
            answers.append(_as_cells(given, names))
        except (Exception, SystemExit) as error:
            answers.append([None] * len(names))
            errors.append(f"{type(error).__name__}: {error}")
            if len(errors) == len(answers) == min(_ROWS_TO_TRY, len(frame)):
                try:
                    return _ask_whole(function, language, frame)
                except InputError:
                    raise InputError(f"It fails with {errors[0]}") from error
    faults = [f"it fails on {len(errors) / len(frame):.1%} of the rows, first with {e}" for e in errors[:1]]
    cells = pl.DataFrame(dict(zip(names, zip(*answers, strict=True), strict=True)), strict=False)
    return language.answers(language.action_values(cells), tuple(faults))


def _as_cells(given: Any, names: list[str]) -> list[Any]:
    if isinstance(given, Mapping):
        given = [given[name] for name in names]
    cells = list(given) if isinstance(given, list | tuple) else np.ravel(given).tolist()
    if len(cells) != len(names):
        raise ValueError(f"it gave {len(cells)} values for the actions {listed(names)}")
    return [np.asarray(cell).item() for cell in cells]


def _ask_whole(model: Any, language: Language, frame: pl.DataFrame) -> Answers:
    names = language.space.names
    try:
        given = call_model(model, frame, language.pandas)
    except InputError as error:
        raise InputError(f"It {error}") from error.__cause__
    try:
        if isinstance(given, Mapping):
            given = pl.DataFrame({name: np.asarray(given[name]).tolist() for name in given}, strict=False)
        elif isinstance(given, pl.DataFrame) or (is_pandas(given) and given.ndim == 2):
            given = read_table(given)
        else:
            columns = np.asarray(given).reshape(-1, len(names)).T.tolist()
            given = pl.DataFrame(dict(zip(names, columns, strict=True)), strict=False)
    except Exception as error:
        raise InputError(f"It fails with {type(error).__name__}: {error}") from error
    if len(given) != len(frame):
        raise InputError(f"It answered {len(frame):,} rows with {len(given):,}.")
    return language.answers(language.action_values(given))
