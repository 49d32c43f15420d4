"""`prescribe`: apply a policy to new rows."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from evopolicy.commands.load import load
from evopolicy.errors import InputError, check_range, listed
from evopolicy.policies.encoder import Encoder
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.policies.rationing import Prescription, computable, decide_list, ration, thriftier_than
from evopolicy.policies.table_exploration import candidate_count
from evopolicy.policies.table_policy import Harness, Lottery, Policy, decide, draw_lots
from evopolicy.predictors.predictor import Predictor
from evopolicy.predictors.user_model import UserPredictor, knowing_labels
from evopolicy.progress import say, warn
from evopolicy.results.own_code import predictor_of
from evopolicy.results.table_run import TableRun
from evopolicy.runs.files import check_free
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import chunks
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, check_table_name
from evopolicy.tables.lists import read_list
from evopolicy.tables.values import read_values
from evopolicy.tabular.exploration import Exploration
from evopolicy.threads import map_threads, use_threads

MOST_ROWS_WRITTEN = 200_000_000
_ROWS_A_CHUNK = 32_768


@decodes
def prescribe(
    run: TableRun | str | PathLike[str],
    table: Table,
    *,
    out: str | PathLike[str] | None = None,
    policy: str | None = None,
    explore: float | None = None,
    seed: int | None = None,
    outcomes: bool = False,
    predictor: Any = None,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> Any:
    """The table's rows, in order, with `prescribed_<action>` and `prescribed_status` added.

    `policy` is an id, or "all" to repeat the rows for each policy. `outcomes` adds expected outcomes with
    90% intervals; a run fitted with a predictor of your own then needs it again as `predictor`. The
    result is a pandas frame for a pandas frame, else a Polars frame, and is written to `out` if given.

    With no `policy`, the recommended one is used, and limits that can be computed hold on this very table.
    After the verdict `worse`, a policy must be named.

    `explore` gives that share of rows a random action within the guard, and adds `propensity` for
    `update`. Its draws are new each time, and a lottery's follow from the rows, unless `seed` is given.
    """
    check_range("--seed", seed, 0, 2**128)
    exploring = Exploration.of(explore, seed, policy)
    if out is not None:
        check_table_name(Path(out))
        check_free(Path(out), overwrite)
    run = open_table_run(run)
    ids = [each["id"] for each in run.summary["policies"]] if policy == "all" else [run.deployed_id(policy)]
    expecting = predictor_of(run, predictor, table) if outcomes else None
    given = read_list(table, run.policies.harness.encoder.readings)
    frame = given.frame
    if len(frame) * len(ids) > MOST_ROWS_WRITTEN:
        raise InputError(
            f"That would be {len(frame) * len(ids):,} rows; the limit is {MOST_ROWS_WRITTEN:,}. Split the table."
        )

    with use_threads(threads), threadpool_limits(1, "blas"):
        values = read_values(frame, run.policies.harness.encoder.readings)
        expecting = expecting and knowing_labels(expecting, frame, values)
        policies = [run.policies.front[name] for name in ids]
        limited = policy is None and bool(run.summary["limits"])
        by_lot = limited or any(isinstance(each, Lottery) for each in policies)
        lots = _lots(values, seed) if by_lot else np.zeros(len(values))
        rationed = _rationed(run, ids[0], values, lots, exploring) if limited else None
        added = _prescribed(run, policies, values, lots, rationed, expecting, exploring)
    if policy == "all":
        added.insert_column(0, pl.Series("policy", ids).gather(np.repeat(np.arange(len(ids)), len(frame))))
    if taken := [name for name in added.columns if name in frame.columns]:
        raise InputError(
            f"The table already has {listed(taken)}, which prescribe adds. Rename or drop them first."
        )
    counts = dict(added["prescribed_status"].value_counts(sort=True).iter_rows())
    (say if run.verdict == "better" else warn)(
        run.standing(ids[0] if len(ids) == 1 else run.tested or ids[0])
    )
    say("Prescribed: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".")
    _name_new_labels(run.policies.harness.encoder, values)
    if exploring:
        exploring.report()

    return given.hand_back(added, out)


def _name_new_labels(encoder: Encoder, values: pl.DataFrame) -> None:
    """Often they are known labels in another spelling, which nothing else would show."""
    for column in encoder.columns:
        if column.kind == "label" and column.keys and column.name not in encoder.unread:
            own = values[column.name].drop_nulls()
            new = own.filter(~own.is_in(column.keys))
            # Where fit saw rare labels, some more are to be expected.
            if len(new) and (len(new) == len(own) or not column.others):
                some = listed(new.unique(maintain_order=True)[:3])
                say(
                    f"In {len(new):,} of the rows, {column.name!r} has a label such as {some}. "
                    f"The policy knows {listed(column.labels, 6)}."
                )


def open_table_run(run: TableRun | str | PathLike[str]) -> TableRun:
    opened = load(run) if isinstance(run, str | PathLike) else run
    if not isinstance(opened, TableRun):
        raise InputError(f"{run} was not made from a table. Give a run that `evopolicy fit` wrote.")
    return opened


def _lots(values: pl.DataFrame, seed: int | None) -> Array:
    """The same list gets the same draw, and another list another."""
    return draw_lots(len(values), int(values.hash_rows().to_numpy().sum()) if seed is None else seed)


def _rationed(
    run: TableRun, name: str, values: pl.DataFrame, lots: Array, exploring: Exploration | None
) -> Prescription | None:
    goals, harness, front = computable(run.outlook.goals), run.policies.harness, run.policies.front
    if not goals.limits:
        return None
    wanted, drawn = decide_list(harness, front[name], values, lots), None
    if exploring:
        parts = (
            exploring.drawn(harness, harness.encoder.encode(values[rows]), *_part(wanted, rows), rows.start)
            for rows in chunks(len(values), _rows_a_chunk(harness, exploring))
        )
        drawn = np.hstack(list(parts))
    predicted = {
        each["id"]: np.array([each["predicted"][own] for own in goals.names])
        for each in run.summary["policies"]
    }
    thriftier = [front[each] for each in thriftier_than(name, predicted, goals)]
    kept = ration(harness, goals, values, wanted, thriftier, front.get("untargeted"), lots, drawn)
    if changed := np.count_nonzero((kept.actions != wanted.actions).any(axis=0)):
        limits = " and ".join(limit.text for limit in goals.limits)
        say(
            f"To keep {limits} on this list, {changed:,} of its rows get a thriftier action than the policy's own."
        )
    return kept


def _part(prescription: Prescription, rows: slice) -> tuple[Array, Array]:
    return prescription.actions[:, rows], prescription.statuses[rows]


def _rows_a_chunk(harness: Harness, exploring: Exploration | None) -> int:
    return min(_ROWS_A_CHUNK, harness.rows_a_chunk(candidate_count(harness.space) if exploring else 1))


def _prescribed(
    run: TableRun,
    policies: list[Policy],
    values: pl.DataFrame,
    lots: Array,
    rationed: Prescription | None,
    expecting: Predictor | None,
    exploring: Exploration | None,
) -> pl.DataFrame:
    """The added columns, policy after policy."""
    harness, outlook = run.policies.harness, expecting and run.outlook

    def for_rows(rows: slice) -> list[pl.DataFrame]:
        contexts = harness.encoder.encode(values[rows])
        parts = []
        decided = (
            [_part(rationed, rows)]
            if rationed
            else zip(*decide(harness, policies, contexts, lots[rows]), strict=True)
        )
        for actions, statuses in decided:
            logged: list[pl.Series] = []
            if exploring:
                actions, *logged = exploring.apply(harness, contexts, actions, statuses, rows.start)
            columns = [*harness.prescribed_columns(contexts.values, actions, statuses), *logged]
            for name, expected in (
                outlook.expect(expecting, contexts, actions).items() if outlook and expecting else ()
            ):
                columns.append(
                    pl.Series(name, np.where(statuses == INFEASIBLE, np.nan, expected), nan_to_null=True)
                )
            parts.append(pl.DataFrame(columns))
        return parts

    # The user's own code may not be safe to call from two threads.
    with use_threads(1 if isinstance(expecting, UserPredictor) else None):
        by_chunk = map_threads(for_rows, chunks(len(values), _rows_a_chunk(harness, exploring)))
    return pl.concat(part for own in zip(*by_chunk, strict=True) for part in own)
