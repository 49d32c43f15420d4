"""A problem matched to a table's header: which column plays which part."""

from collections.abc import Iterable
from functools import partial

from evopolicy.errors import InputError, listed
from evopolicy.runs.record import Record
from evopolicy.spaces import ActionKind
from evopolicy.tables.cells import find_column
from evopolicy.tables.expressions import columns_of, from_sql, parse, parse_named, to_sql
from evopolicy.tables.objectives import Goals, Objective, state_goals
from evopolicy.tables.problem import ColumnSpec, Problem

MOST_CONTEXT_COLUMNS = 1000
MOST_ACTIONS = 32
_STATED_KINDS: tuple[ActionKind, ...] = ("choice", "ordered", "real")


class Roles(Record):
    """Names are the table's own and expressions are resolved SQL."""

    context: tuple[str, ...]
    action: tuple[str, ...]
    goals: Goals
    require: tuple[str, ...]
    where: tuple[str, ...]
    randomized: bool
    strata: tuple[str, ...]
    propensity: str | None
    group: tuple[str, ...]
    time: str | None
    split_seed: int
    kinds: dict[str, ActionKind]  # where stated
    specs: dict[str, ColumnSpec]
    mixtures: tuple[tuple[tuple[str, ...], float | str | None], ...]

    @property
    def expressions(self) -> list[str]:
        return [*(objective.sql for objective in self.goals.objectives), *self.require, *self.where]

    @property
    def chances_known(self) -> bool:
        return self.randomized or self.propensity is not None

    @property
    def outcomes(self) -> list[str]:
        named = (name for objective in self.goals.objectives for name in self.outcomes_in(objective.sql))
        return list(dict.fromkeys(named))

    def outcomes_in(self, sql: str) -> list[str]:
        return [name for name in columns_of(from_sql(sql)) if name not in (*self.context, *self.action)]

    def spec_of(self, name: str) -> ColumnSpec:
        return self.specs.get(name) or ColumnSpec()

    @property
    def columns(self) -> list[str]:
        """Every column that is read."""
        named = [*self.context, *self.action, *self.strata, *self.group, self.time, self.propensity]
        computed = [name for sql in self.expressions for name in columns_of(from_sql(sql))]
        return list(dict.fromkeys(filter(None, [*named, *computed])))


def assign_roles(problem: Problem, header: list[str]) -> Roles:
    found = partial(_found, header)
    context, action = found(problem.context), found(problem.action)
    objectives = [
        Objective.of(name, sense, tree, known={*context, *action})
        for sense, text in problem.objectives
        for name, tree in [parse_named(text, header)]
    ]
    stated = [(name, kind) for kind in _STATED_KINDS for name in found(getattr(problem, kind))]
    roles = Roles(
        context=context,
        action=action,
        goals=state_goals(objectives, problem.limit),
        require=tuple(to_sql(parse(text, header)) for text in problem.require),
        where=tuple(to_sql(parse(text, header)) for text in problem.where),
        randomized=problem.randomized,
        strata=found(problem.strata),
        propensity=problem.propensity and find_column(problem.propensity, header),
        group=found(problem.group),
        time=problem.time and find_column(problem.time, header),
        split_seed=problem.split_seed,
        kinds=dict(stated),
        specs={find_column(name, header): spec for name, spec in problem.columns.items()},
        mixtures=tuple(
            (found(spec.columns), find_column(spec.sum, header) if isinstance(spec.sum, str) else spec.sum)
            for spec in problem.mixtures
        ),
    )
    _check_columns(roles)
    _check_stated_kinds(roles, [name for name, _ in stated])
    return with_statements(roles, problem, header)


def with_statements(roles: Roles, problem: Problem, header: list[str]) -> Roles:
    """What the problem's flags say about single columns joins those columns' own settings."""
    said: list[tuple[Iterable[str], str, object]] = [
        (getattr(problem, setting), setting, True) for setting in ("known_before", "keep_extremes", "reveal")
    ]
    said += [([names], "gaps", meaning) for names, meaning in map(_gap_meaning, problem.gaps)]
    specs = dict(roles.specs)
    for entries, setting, value in said:
        for name in _found(header, entries):
            specs[name] = specs.get(name, ColumnSpec()).model_copy(update={setting: value})
    return roles.model_copy(update={"specs": specs})


def _found(header: list[str], entries: Iterable[str]) -> tuple[str, ...]:
    """Entries may be comma-separated lists, but an exact column name wins."""
    names = (name for entry in entries for name in ([entry] if entry in header else entry.split(",")))
    return tuple(dict.fromkeys(find_column(name, header) for name in names if name.strip()))


def _gap_meaning(text: str) -> tuple[str, str]:
    names, _, meaning = text.rpartition("=")
    if not names or (meaning := meaning.strip().lower()) not in ("zero", "0", "unknown"):
        raise InputError(f'Cannot read --gaps {text!r}. Write it as "sales=zero" or "sales=unknown".')
    return names.strip(), "zero" if meaning == "0" else meaning


def _check_columns(roles: Roles) -> None:
    bounded = (("--context", roles.context, MOST_CONTEXT_COLUMNS), ("--action", roles.action, MOST_ACTIONS))
    for flag, names, most in bounded:
        if not 1 <= len(names) <= most:
            raise InputError(f"{flag} names {len(names):,} columns. Give 1 to {most:,}.")
    if both := [name for name in roles.action if name in (*roles.context, *roles.strata)]:
        raise InputError(
            f"{listed(both)} cannot be both an action and known before the decision. Keep one role."
        )
    for objective in roles.goals.objectives:
        if set(columns_of(from_sql(objective.sql))) <= set(roles.context):
            raise InputError(
                f"Objective {objective.name!r} holds no action and no outcome, so no policy can change it. "
                "If it is an outcome, take it out of --context."
            )
    for sql in roles.require:
        if strangers := roles.outcomes_in(sql):
            raise InputError(
                f"--require uses {listed(strangers)}, which is not known when a row is prescribed. Add it to "
                "--context or, to bound an outcome's mean, make it an objective and use --limit."
            )


def _check_stated_kinds(roles: Roles, with_kind: list[str]) -> None:
    stated = with_kind + [name for names, _ in roles.mixtures for name in names]
    if strangers := [name for name in stated if name not in roles.action]:
        raise InputError(
            f"{listed(strangers)} is given a kind of action, but is not in --action. Add it there."
        )
    if twice := sorted({name for name in stated if stated.count(name) > 1}):
        raise InputError(f"{listed(twice)} is given two kinds of action. Keep one.")
    for names, total in roles.mixtures:
        if len(names) < 2:
            raise InputError(f"A mixture needs at least two columns, not only {listed(names)}.")
        if isinstance(total, str) and total not in roles.context:
            raise InputError(
                f"A mixture's sum, {total!r}, must be known before the decision. Add it to --context."
            )
