"""The columns that `prescribe` adds to a list: actions, random ones among them, and expected outcomes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from evopolicy.errors import InputError, check_range, listed
from evopolicy.policies.encoder import Encoder
from evopolicy.policies.projection import INFEASIBLE
from evopolicy.policies.rationing import Prescription, computable, decide_list, ration, thriftier_than
from evopolicy.policies.table_exploration import candidate_count, explore
from evopolicy.policies.table_policy import Harness, Policy, decide, draw_lots
from evopolicy.predictors.predictor import Design, FittedPredictor, Predictor
from evopolicy.predictors.rio import Rio
from evopolicy.predictors.user_model import UserPredictor
from evopolicy.progress import say
from evopolicy.runs.record import Array, Record
from evopolicy.tables.actions import with_actions
from evopolicy.tables.contexts import Contexts, chunks
from evopolicy.tables.objectives import Goals
from evopolicy.threads import map_threads, use_threads

PROPENSITY = "propensity"
_ROWS_A_CHUNK = 32_768


class Outlook(Record):
    """What to expect of an action in a context: each outcome with its interval, and each objective."""

    goals: Goals
    predictor: FittedPredictor | None  # None where the user's own was used
    inputs: Design
    intervals: dict[str, Rio]  # by target
    pandas: bool | None = None  # whether the user's predictor and experts were given pandas frames

    def expect(self, predictor: Predictor, contexts: Contexts, actions: Array) -> dict[str, Array]:
        """Columns `expected_NAME`, and for outcomes `expected_NAME_low` and `_high`, for actions (actions, rows)."""
        space, names = self.inputs.space, self.goals.target_names
        inputs = self.inputs.plain(contexts, actions)
        columns: dict[str, Array] = {}
        expected = {}
        for target, predicted in predictor.specialise(contexts)(actions[None]).items():
            expected[target], low, high = self.intervals[target].intervals(inputs, predicted[0])
            name = f"expected_{names[target]}"
            columns |= {name: expected[target], f"{name}_low": low, f"{name}_high": high}
        frame = with_actions(space, contexts.values, actions[None], [*contexts.values.columns, *space.names])
        for objective in self.goals.objectives:
            columns.setdefault(f"expected_{objective.name}", objective.combine(frame, expected))
        return columns


@dataclass(frozen=True)
class Exploration:
    """Epsilon-greedy exploration within the guard: the random draws of one call, and what is said about them."""

    share: float
    seeds: np.random.SeedSequence
    _counts: list[tuple[int, int]] = field(default_factory=list)  # by chunk: randomized and cramped rows

    @staticmethod
    def of(share: float | None, seed: int | None, policy: str | None) -> Exploration | None:
        if share is None:
            return None
        check_range("--explore, a share of the rows,", share, 0, 1)
        if policy == "all":
            raise InputError("--explore needs the one policy that will be deployed, not --policy all.")
        return Exploration(share, np.random.SeedSequence(seed))

    def apply(
        self, harness: Harness, contexts: Contexts, actions: Array, statuses: Array, first_row: int
    ) -> tuple[Array, pl.Series]:
        """The actions to take, and the column of their propensities."""
        found = explore(harness, contexts, actions, statuses, self.share, self._rng(first_row))
        self._counts.append((int(found.randomized.sum()), int(found.cramped.sum())))
        return found.actions, pl.Series(PROPENSITY, found.propensity, nan_to_null=True)

    def drawn(
        self, harness: Harness, contexts: Contexts, actions: Array, statuses: Array, first_row: int
    ) -> Array:
        """The random actions that `apply` will give these rows, and NaN for the other rows."""
        found = explore(harness, contexts, actions, statuses, self.share, self._rng(first_row))
        return np.where(found.randomized, found.actions, np.nan)

    def _rng(self, first_row: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seeds.entropy, spawn_key=(first_row,)))

    def report(self) -> None:
        randomized, cramped = np.sum(self._counts, axis=0)
        say(
            f"Randomized {randomized:,} rows. Keep the added columns, add the outcomes, then run `evopolicy update`."
        )
        if cramped:
            say(f"For {cramped:,} more, no other action was found within the guard and the requirements.")


def lots_for(values: pl.DataFrame, seed: int | None) -> Array:
    """The same list gets the same draw, and another list another."""
    return draw_lots(len(values), int(values.hash_rows().to_numpy().sum()) if seed is None else seed)


@dataclass(frozen=True)
class Prescriber:
    """One list of contexts, worked through in chunks."""

    harness: Harness
    values: pl.DataFrame
    lots: Array
    exploring: Exploration | None

    def within_limits(
        self,
        name: str,
        front: Mapping[str, Policy],
        predicted: Mapping[str, Mapping[str, float]],
        goals: Goals,
    ) -> Prescription | None:
        """A policy's actions, rationed so that the computable limits hold on this list. None if there are none.

        `predicted` has each listed policy's mean objectives.
        """
        harness, values, goals = self.harness, self.values, computable(goals)
        if not goals.limits:
            return None
        wanted, drawn = decide_list(harness, front[name], values, self.lots), None
        if exploring := self.exploring:
            parts = (
                exploring.drawn(
                    harness, harness.encoder.encode(values[rows]), *_part(wanted, rows), rows.start
                )
                for rows in self._chunks()
            )
            drawn = np.hstack(list(parts))
        means = {policy: np.array([mean[goal] for goal in goals.names]) for policy, mean in predicted.items()}
        thriftier = [front[policy] for policy in thriftier_than(name, means, goals)]
        kept = ration(harness, goals, values, wanted, thriftier, front.get("untargeted"), self.lots, drawn)
        if changed := np.count_nonzero((kept.actions != wanted.actions).any(axis=0)):
            limits = " and ".join(limit.text for limit in goals.limits)
            say(
                f"To keep {limits} on this list, {changed:,} of its rows get a thriftier action than the policy's own."
            )
        return kept

    def columns(
        self,
        policies: Sequence[Policy],
        rationed: Prescription | None,
        expecting: tuple[Outlook, Predictor] | None,
    ) -> pl.DataFrame:
        """The added columns, policy after policy. `rationed` actions replace the one policy's own."""
        harness = self.harness

        def columns_for(contexts: Contexts, actions: Array, statuses: Array, first_row: int) -> pl.DataFrame:
            logged: list[pl.Series] = []
            if self.exploring:
                actions, *logged = self.exploring.apply(harness, contexts, actions, statuses, first_row)
            columns = [*harness.prescribed_columns(contexts.values, actions, statuses), *logged]
            if expecting:
                outlook, predictor = expecting
                columns += [
                    pl.Series(name, np.where(statuses == INFEASIBLE, np.nan, expected), nan_to_null=True)
                    for name, expected in outlook.expect(predictor, contexts, actions).items()
                ]
            return pl.DataFrame(columns)

        def for_rows(rows: slice) -> list[pl.DataFrame]:
            contexts = harness.encoder.encode(self.values[rows])
            if rationed:
                return [columns_for(contexts, *_part(rationed, rows), rows.start)]
            decided = zip(*decide(harness, policies, contexts, self.lots[rows]), strict=True)
            return [columns_for(contexts, actions, statuses, rows.start) for actions, statuses in decided]

        # The user's own code may not be safe to call from two threads.
        with use_threads(1 if expecting and isinstance(expecting[1], UserPredictor) else None):
            by_chunk = map_threads(for_rows, self._chunks())
        return pl.concat(part for of_policy in zip(*by_chunk, strict=True) for part in of_policy)

    def _chunks(self) -> Iterator[slice]:
        candidates = candidate_count(self.harness.space) if self.exploring else 1
        return chunks(len(self.values), min(_ROWS_A_CHUNK, self.harness.rows_a_chunk(candidates)))


def _part(prescription: Prescription, rows: slice) -> tuple[Array, Array]:
    return prescription.actions[:, rows], prescription.statuses[rows]


def name_new_labels(encoder: Encoder, values: pl.DataFrame) -> None:
    """Often they are known labels in another spelling, which nothing else would show."""
    for column in encoder.columns:
        if column.kind == "label" and column.keys and column.name not in encoder.unread:
            cells = values[column.name].drop_nulls()
            new = cells.filter(~cells.is_in(column.keys))
            # Where fit saw rare labels, some more are to be expected.
            if len(new) and (len(new) == len(cells) or not column.others):
                examples = listed(new.unique(maintain_order=True)[:3])
                say(
                    f"In {len(new):,} of the rows, {column.name!r} has a label such as {examples}. "
                    f"The policy knows {listed(column.labels, 6)}."
                )
