"""What `--expert` names: a table, a rules file, a function or an earlier run."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, count
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import polars as pl

from evopolicy.commands.prescribe import open_table_run
from evopolicy.errors import InputError, check_range, listed
from evopolicy.experts.answers import Answers, Language, ask_function
from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.genomes.rules.grammar import RuleSet, Vocabulary
from evopolicy.genomes.rules.parsing import MOST_BYTES, read_rules
from evopolicy.policies.rule_columns import rule_values
from evopolicy.policies.table_policy import decide
from evopolicy.results.table_run import TableRun
from evopolicy.runs.user_code import CodeReference, load_code
from evopolicy.tables.encoding import decoded
from evopolicy.tables.files import is_pandas, read_table
from evopolicy.tables.sheets import split_sheet
from evopolicy.tables.values import key_of, read_values

ExpertKind: TypeAlias = Literal["table", "rules", "function", "run"]

MOST_EXPERTS = 256
_OPENS_RULES = re.compile(r"^[ \t]*(IF\s.*\sTHEN\s|(ALWAYS|OTHERWISE)\s.*=)", re.IGNORECASE | re.MULTILINE)
_COVERED = 0.9  # of our contexts, for an expert's table to be looked up in


@dataclass(frozen=True)
class Source:
    name: str
    kind: ExpertKind
    given: Any
    policy: str | None = None  # of a run
    unseen: bool = False  # it is known never to have seen the test rows


@dataclass(frozen=True)
class Expert:
    """It can be asked about any contexts' values, or it only has `examples`: contexts of its own, and answers."""

    ask: Callable[[pl.DataFrame], Answers] | None = None
    examples: tuple[pl.DataFrame, Answers] | None = None
    rule_set: RuleSet | None = None
    code: CodeReference | None = None
    run: TableRun | None = None  # the earlier run that it comes from


def find_sources(given: Any) -> list[Source]:
    """One expert, several, or a dict of them by name. One that is not there at all is refused at once."""
    several = [] if given is None else given if isinstance(given, list | tuple) else [given]
    named = given.items() if isinstance(given, dict) else [(None, each) for each in several]
    check_range("The number of experts", len(named), 0, MOST_EXPERTS)
    sources: dict[str, Source] = {}
    for name, each in named:
        found = _source(each)
        stem = str(name or found.name)
        numbered = (f"{stem} ({number})" for number in count(2))
        name = next(own for own in chain([stem], numbered) if own not in sources)
        sources[name] = Source(name, found.kind, found.given, found.policy)
    return list(sources.values())


def _source(given: Any) -> Source:
    if isinstance(given, TableRun):
        return Source(given.folder.name if given.folder else "run", "run", given)
    if isinstance(given, pl.DataFrame | pl.LazyFrame) or is_pandas(given):
        return Source("table", "table", given)
    if not isinstance(given, str | PathLike):
        return Source(getattr(given, "__name__", type(given).__name__), "function", given)
    path = Path(given)
    if path.is_dir():
        return Source(path.resolve().name, "run", path)
    if split_sheet(path)[0].is_file() and path.suffix != ".py":
        return Source(path.name, "rules" if _holds_rules(path) else "table", path)
    file_name, _, part = str(given).rpartition(":")
    if file_name and Path(file_name).is_dir():
        return Source(f"{Path(file_name).resolve().name}:{part}", "run", Path(file_name), part)
    if Path(file_name).is_file() and file_name.endswith(".py"):
        return Source(f"{Path(file_name).name}:{part}", "function", str(given))
    raise InputError(
        f"Cannot find the expert {str(given)!r}. Give a table, a rules file, file.py:function, or the folder "
        "of a run (RUN:ID for another policy than its recommended one)."
    )


def _holds_rules(path: Path) -> bool:
    if path.suffix.lower() == ".rules":
        return True
    try:
        return path.stat().st_size <= MOST_BYTES and bool(_OPENS_RULES.search(decoded(path.read_bytes())))
    except (OSError, UnicodeError):
        return False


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
        return _earlier_run(open_table_run(source.given), source.policy, language)
    return _table(read_table(source.given), language, ours)


def _earlier_run(run: TableRun, policy: str | None, language: Language) -> Expert:
    harness, chosen = run.policies.harness, run.policies.front[run.policy_id(policy)]
    ours = {key_of(name) for name in language.context}
    if absent := [name for name in harness.encoder.readings if key_of(name) not in ours]:
        raise InputError(f"It needs {listed(absent)}. Add that to --context.")

    def ask(values: pl.DataFrame) -> Answers:
        contexts = harness.encoder.encode(read_values(language.spelt(values), harness.encoder.readings))
        actions, statuses = decide(harness, [chosen], contexts)
        cells = pl.DataFrame(harness.prescribed_columns(contexts.values, actions[0], statuses[0]))
        return language.answers(language.action_values(cells))

    return Expert(ask, run=run)


def _table(frame: pl.DataFrame, language: Language, ours: pl.DataFrame) -> Expert:
    """A context column that it lacks is one that the expert does not look at."""
    present = {key_of(name) for name in frame.columns}
    context = [name for name in language.context if key_of(name) in present]
    if not context:
        raise InputError(f"It has none of the context columns {listed(language.context)}.")
    values = read_values(frame, {name: language.readings[name] for name in context})
    actions = language.action_values(frame)
    known = values.hstack(actions).unique(context, keep="first", maintain_order=True)

    def looked_up(some: pl.DataFrame) -> pl.DataFrame:
        return some[context].join(known, on=context, how="left", nulls_equal=True, maintain_order="left")

    if looked_up(ours)[language.space.names[0]].count() >= _COVERED * len(ours):
        return Expert(lambda some: language.answers(looked_up(some)))
    # The columns that it lacks are filled from our rows, so that its imitator learns to ignore them.
    others = ours.drop(context).sample(len(values), with_replacement=True, seed=0).get_columns()
    return Expert(examples=(values.with_columns(others), language.answers(actions)))
