"""Which rows test, which teach, and whether the rows without known chances are to be believed."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import cast

import numpy as np
import polars as pl

from evopolicy.errors import InputError
from evopolicy.judges.table import value_rows
from evopolicy.predictors.propensity import peers_of
from evopolicy.runs.record import Array
from evopolicy.tables.decisions import FEWEST_ROWS, UNIT, Decisions, Rows, decisions_from
from evopolicy.tables.ledger import BATCH, CHANCE, Ledger, without_propensity
from evopolicy.tables.roles import Roles
from evopolicy.tables.splitting import LockedRows, Split, choose_test, folds_of
from evopolicy.tabular.intake import Intake
from evopolicy.tabular.models import FittedModels, TrainingData
from evopolicy.tabular.off_policy import OffPolicyEvaluator
from evopolicy.tabular.outcome_models import fit_propensity
from evopolicy.tabular.vetting import vetted

# More than `fit` holds out: the old rows all teach, and these will teach at the next update.
TEST_SHARE = 0.4
_FEWEST_ALONE = 100  # rows with known chances, to try them without the others
_COMPARED_ROWS, _PRESENT_ROWS = 8000, 100_000
_WINDOW = re.compile(r"\s*(\d[\d,_]*)\s*(d|days?|w|weeks?|rows?|)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Pool:
    ledger: Ledger
    decisions: Decisions  # every row in the window
    known: Array  # the positions of those that may be fitted on
    test: LockedRows
    vouched: Array  # by row, whether its actions were randomized or their chances logged
    randomized: Array  # by row
    present: Array  # the positions of the known rows that are like the test rows

    def split(self, rows: Array) -> Split:
        """The rows with known chances weigh the learners, if there are enough. They keep their order in any split."""
        order = np.random.default_rng(self.decisions.roles.split_seed).permutation(len(self.vouched))
        order = order[np.isin(order, rows)]
        trusted = self.vouched[order] if self.vouched[order].sum() >= _FEWEST_ALONE else None
        return Split(_take(self.decisions.rows, order), self.test, trusted=trusted)

    def described(self, rows: Array) -> Decisions:
        """The decisions, with roles that say only what holds for all of these rows."""
        one_trial = np.ptp(self.decisions.rows.values[BATCH].to_numpy()[rows]) == 0
        randomized = bool(one_trial and self.randomized[rows].all())
        logged = not self.decisions.rows.values[CHANCE][rows].has_nulls()
        claims = {"randomized": randomized, "propensity": CHANCE if logged else None}
        return replace(self.decisions, roles=self.decisions.roles.model_copy(update=claims))


def pool_rows(intake: Intake, roles: Roles, window: int | str | None) -> Pool:
    index, newest = intake.ledger.index, len(intake.ledger.index.batches) - 1
    labels = {name: dict(pairs) for name, pairs in index.labels.items()}
    # The kinds of action follow from all rows, so that a narrow window cannot change them.
    everything = decisions_from(
        intake.ledger.values, without_propensity(roles), index.readings, labels, intake.left_out
    )
    everything = _vet_newest(everything, intake)
    ledger = Ledger(index, everything.rows.values)
    inside = _in_window(ledger.values, roles.time, window)
    rows = everything.rows if inside.all() else everything.rows.take(np.flatnonzero(inside))
    decisions = replace(everything, rows=rows)

    batch, logged = rows.values[BATCH].to_numpy(), rows.values[CHANCE].is_not_null().to_numpy()
    randomized = np.array([each.randomized for each in index.batches])[batch]
    new = batch == newest
    if (new & logged).sum() >= FEWEST_ROWS:
        new &= logged
    if new.sum() < FEWEST_ROWS:
        raise InputError(
            f"--window leaves {new.sum():,} of the new rows, and {FEWEST_ROWS} are needed. Widen it."
        )
    candidates = np.flatnonzero(new)
    rng = np.random.default_rng(roles.split_seed)
    test = candidates[choose_test(replace(decisions, rows=rows.take(candidates)), TEST_SHARE, rng)[0]]
    # A group under test takes no part in fitting, with its older rows either.
    known = np.flatnonzero(~np.isin(rows.groups, rows.groups[test]))
    return Pool(
        ledger,
        decisions,
        known,
        LockedRows(_take(rows, test)),
        logged | randomized,
        randomized,
        known[new[known]],
    )


def _vet_newest(everything: Decisions, intake: Intake) -> Decisions:
    """The newest batch gets the checks that `fit` gives a table."""
    batch, values = intake.ledger.index.batches[-1], everything.rows.values
    roles = everything.roles.model_copy(update={"randomized": batch.randomized, "propensity": intake.logged})
    new = replace(everything, roles=roles, rows=everything.rows.take(slice(-batch.rows, None)))
    logged = [new.rows.values[CHANCE].alias(intake.logged)] if intake.logged else []
    checked = vetted(new.with_columns(*logged), intake.blank, intake.spare)[0].rows.values
    if intake.logged:
        checked = checked.drop(CHANCE).rename({intake.logged: CHANCE})
    if UNIT in checked.columns:
        checked = checked.with_columns(checked[UNIT] + len(values))  # beyond the older batches' units
    return everything.with_columns(*pl.concat([values[: -batch.rows], checked], how="diagonal"))


def _take(rows: Rows, chosen: Array) -> Rows:
    taken = rows.take(chosen)
    chances = taken.values[CHANCE]
    return replace(taken, logged=None if chances.has_nulls() else chances.to_numpy())


def _in_window(values: pl.DataFrame, time: str | None, window: int | str | None) -> Array:
    if window is None:
        return np.ones(len(values), bool)
    if not (match := _WINDOW.fullmatch(str(window))):
        raise InputError(
            f"--window is {window!r}. Give a number of rows, such as 5000, or a span, such as 90d or 12w."
        )
    count, unit = int(re.sub("[,_]", "", match[1])), match[2].lower()[:1]
    if unit in ("d", "w"):
        if not time or values[time].dtype != pl.Datetime:
            raise InputError(
                "A --window of days needs a run whose --time column holds dates. Give a number of rows."
            )
        span = timedelta(days=min(count * (7 if unit == "w" else 1), 10**6))
        return (values[time].sort()[-1] - values[time] < span).to_numpy()
    turn = values[time].rank("ordinal").to_numpy() if time else np.arange(1, len(values) + 1)
    return turn > max(len(values) - count, 0)


def learn_pooled(
    pool: Pool, learn: Callable[[Decisions, Split], FittedModels]
) -> tuple[OffPolicyEvaluator, Split, dict[str, float] | None, bool]:
    """An evaluator with its models, their split, the effect errors with and without the other rows, and if all taught.

    An unrecorded cause can mislead any number of observational rows. They are set aside if they make the
    predicted effects worse, by over a standard error, out of fold, on the rows whose chances are known.
    """
    split, vouched = pool.split(pool.known), pool.known[pool.vouched[pool.known]]
    models = learn(pool.described(pool.known), split)
    effect_errors, all_rows = None, True
    if _FEWEST_ALONE <= len(vouched) < len(pool.known):
        own_split = pool.split(vouched)
        alone = learn(pool.described(vouched), own_split)
        squares = _squared_effect_errors(alone, models, np.flatnonzero(cast(Array, split.trusted)))
        errors, harm = np.sqrt(squares.mean(axis=1)).tolist(), squares[1] - squares[0]
        effect_errors = dict(zip(("known-chances", "all"), errors, strict=True))
        if harm.mean() > harm.std() / np.sqrt(len(harm)):
            models, split, all_rows = alone, own_split, False
    return _present(pool, models), split, effect_errors, all_rows


def _squared_effect_errors(alone: FittedModels, pooled: FittedModels, vouched: Array) -> Array:
    """(2, rows) each one's error in what the actions add to the main objective."""
    vouched, goals = vouched[vouched < len(pooled.data.rows)][:_COMPARED_ROWS], alone.data.goals
    rows, propensities = alone.data.rows.take(slice(len(vouched))), alone.learned.effects.propensities
    peers = peers_of(propensities.take(slice(len(rows))).expected(), np.random.default_rng(0))
    actions = np.concatenate([rows.actions[None], rows.actions[:, peers].transpose(1, 0, 2)])
    answers = [
        value_rows(goals, each.harness.space, each.learned.effects, each.encode(same), actions)[:, goals.main]
        for each, same in ((alone, rows), (pooled, pooled.data.rows.take(vouched)))
    ]
    left = alone.data.observed_objectives(rows)[goals.main] - answers[0][1:].mean(axis=0)
    squares = np.array([left - values[0] + values[1:].mean(axis=0) for values in answers]) ** 2
    return squares[:, np.isfinite(squares).all(axis=0)]


def _present(pool: Pool, models: FittedModels) -> OffPolicyEvaluator:
    """Practice has changed since the old rows, so the test rows are weighed by that of the new ones."""
    new = np.random.default_rng(0).permutation(pool.present)[:_PRESENT_ROWS]
    decisions, rows = pool.described(new), _take(pool.decisions.rows, new)
    parts = (models.harness.encoder, models.harness.space, rows, models.encode(rows), folds_of(rows.groups))
    return OffPolicyEvaluator(
        models, TrainingData(decisions, rows), *fit_propensity(decisions.roles, *parts, check=True)
    )
