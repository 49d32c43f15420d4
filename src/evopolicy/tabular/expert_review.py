"""How the experts, their distilled copies and the evolved front compare, for `summary.json`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evopolicy.errors import InputError
from evopolicy.evidence.candidates import Entry
from evopolicy.evidence.findings import Gains
from evopolicy.experts.baselines import mixture_of_experts, non_dominated, weighted_ensemble, weightings
from evopolicy.experts.imitation.table_distiller import SAMPLE_ROWS, TableDistiller
from evopolicy.experts.imitation.training_set import fidelity
from evopolicy.experts.metrics import compare_fronts
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.genomes.rules.grammar import size_of
from evopolicy.judges.table import value_rows, valuer
from evopolicy.policies.projection import POLICY
from evopolicy.policies.rule_columns import table_vocabulary
from evopolicy.policies.table_policy import decide, overridden, rules_policy
from evopolicy.runs.record import Array
from evopolicy.search.fronts import spread_evenly
from evopolicy.tables.contexts import Contexts
from evopolicy.tabular.founding import imitator_of
from evopolicy.tabular.gathering import Consulted, Demonstrations, Gathered
from evopolicy.tabular.models import MODEL_SEED, FittedModels
from evopolicy.tabular.proposal import rescored

_POINTS_SHOWN = 32
_MOST_COPIED = 8  # experts, for rules to be sought for each


@dataclass(frozen=True)
class Reviewed:
    consulted: Consulted
    distilled: Entry
    means: Array  # of the original
    fidelity: float
    overridden: float  # the share of rows on which the guard or a requirement would change its action

    @property
    def name(self) -> str:
        return self.consulted.source.name

    def actions(self, models: FittedModels, contexts: Contexts, answers: Array | None = None) -> Array:
        """The original's on these contexts, and its copy's wherever the original has none."""
        copied = decide(models.harness, [self.distilled.policy], contexts)[0][0]
        if answers is None and self.consulted.expert.ask:
            with suppress(InputError):
                answers = self.consulted.expert.ask(contexts.values).actions
        return copied if answers is None else np.where(np.isnan(answers), copied, answers)

    def on_ours(self, models: FittedModels, contexts: Contexts, asked: Demonstrations) -> Array:
        """`actions`, for the first rows of those that it has been `asked` about, if it could be."""
        answers = asked.actions[:, : len(contexts)] if self.consulted.expert.ask else None
        return self.actions(models, contexts, answers)


@dataclass(frozen=True)
class Panel:
    models: FittedModels
    gathered: Gathered
    reviewed: list[Reviewed]
    copies: list[Entry]  # of the experts that cannot have learned from these rows

    @property
    def marks(self) -> Array:
        """The means of each original and each copy."""
        return np.array([means for each in self.reviewed for means in (each.means, each.distilled.means)])

    def on_test_rows(self, contexts: Contexts) -> dict[str, tuple[Array, Array]]:
        """By name, the actions and statuses of the originals that can be asked."""
        statuses = np.full((1, len(contexts)), POLICY)
        askable = (each for each in self.reviewed if each.consulted.expert.ask)
        return {expert.name: (expert.actions(self.models, contexts)[None], statuses) for expert in askable}

    def on_sample(self, distiller: TableDistiller) -> dict[str, Array]:
        """By name, their actions on the rows that the run keeps."""
        cut = distiller.sample.training
        training, validation = (distiller.contexts.take(rows) for rows in (slice(cut), slice(cut, None)))
        return {
            expert.name: np.hstack(
                [
                    expert.on_ours(self.models, training, expert.consulted.teaching),
                    expert.on_ours(self.models, validation, expert.consulted.checking),
                ]
            )
            for expert in self.reviewed
        }

    def describe(self, gains: dict[str, Gains], shares: dict[str, float]) -> list[dict[str, Any]]:
        """`gains` are by name and `shares` by origin. One that is left out has only a name, kind and failure."""
        gathered, names = self.gathered, self.models.data.goals.names
        by_name = {each.name: each for each in self.reviewed}
        entries = []
        for source in gathered.sources:
            entry: dict[str, Any] = {
                "name": source.name,
                "kind": source.kind,
                "failure": gathered.failures.get(source.name),
            }
            if expert := by_name.get(source.name):
                code, gain = expert.consulted.expert.code, gains.get(source.name, dict.fromkeys(names))
                entry |= {
                    "code": code and code.model_dump(),
                    "faults": list(expert.consulted.faults),
                    "fidelity": expert.fidelity,
                    "overridden": expert.overridden,
                    "predicted": _by_name(names, expert.means),
                    "distilled": _by_name(names, expert.distilled.means),
                    "gain": {name: each and each.model_dump() for name, each in gain.items()},
                    "origin": expert.consulted.origin,
                    "contribution": shares.get(expert.consulted.origin, 0.0),
                }
            entries.append(entry)
        return entries

    def compare_methods(self, front: Sequence[Entry]) -> dict[str, Any] | None:
        """By method, its predicted front and RHEA's metrics. The baselines combine the originals, inside the guard."""
        models, reviewed = self.models, self.reviewed
        if not reviewed:
            return None
        harness, goals, rng = models.harness, models.data.goals, np.random.default_rng(0)
        contexts = models.contexts.take(slice(min(SAMPLE_ROWS // 2, models.data.cut)))
        restrict, value = (
            harness.restrictor(contexts),
            valuer(goals, harness.space, models.predictor, contexts),
        )

        def losses(actions: Array) -> Array:
            allowed = restrict(harness.space.outputs_for(actions))[0]
            return np.nan_to_num(value(allowed), nan=0, posinf=0, neginf=0) * goals.signs[:, None]

        said = np.array([each.on_ours(models, contexts, each.consulted.teaching) for each in reviewed])
        copies = losses(decide(harness, [each.distilled.policy for each in reviewed], contexts)[0]).mean(
            axis=2
        )
        distilled = np.nan_to_num([each.distilled.means for each in reviewed]) * goals.signs
        luck = (copies - distilled).mean(axis=0)  # of these few rows
        blends = weighted_ensemble(harness.space, said, weightings(len(said), rng))
        fronts = {
            "experts": non_dominated(distilled),
            "weighted ensemble": non_dominated(losses(blends).mean(axis=2)) - luck,
            "mixture of experts": mixture_of_experts(losses(said), rng) / len(contexts) - luck,
            "evolved": non_dominated(np.array([entry.means for entry in front]) * goals.signs),
        }
        order = np.argsort(np.arange(len(luck)) != goals.main, kind="stable")
        points = np.concatenate([distilled, *fronts.values()])[:, order]
        real = (
            models.data.observed_objectives(models.data.rows.take(slice(SAMPLE_ROWS))) * goals.signs[:, None]
        )
        reference = points.max(axis=0) + 0.1 * np.ptp(points, axis=0)
        ordered = {name: found[:, order] for name, found in fronts.items()}
        metrics = compare_fronts(ordered, ordered["experts"], reference, real[order[-1]])
        return {
            name: metrics[name].model_dump()
            | {
                "front": [
                    _by_name(goals.names, each * goals.signs)
                    for each in found[spread_evenly(found, _POINTS_SHOWN)]
                ]
            }
            for name, found in fronts.items()
        }


def review_experts(models: FittedModels, gathered: Gathered, evolved: Sequence[Entry]) -> Panel:
    """`evolved` starts with the distilled experts."""
    pairs = zip(gathered.consulted, evolved, strict=False)
    reviewed = [_review(models, consulted, entry) for consulted, entry in pairs]
    copies = [
        _copy(models, each, len(reviewed) <= _MOST_COPIED)
        for each in reviewed
        if not each.consulted.expert.learned
    ]
    return Panel(models, gathered, reviewed, copies)


def _copy(models: FittedModels, expert: Reviewed, searching: bool) -> Entry:
    """The expert as a policy: its own rules, or those or the network that imitate it best."""
    copy, consulted, harness = (
        replace(expert.distilled, expert=expert.name, given=True),
        expert.consulted,
        models.harness,
    )
    if copy.kind != "network" or not (searching or consulted.expert.rule_set):
        return copy
    values = consulted.teaching.contexts.values[:SAMPLE_ROWS]
    without = () if consulted.expert.rule_set else harness.encoder.hidden
    genome = RulesGenome(vocabulary=table_vocabulary(harness.encoder, harness.space, values, without))
    rule_set = consulted.expert.rule_set or imitator_of(
        consulted.teaching, genome, np.random.default_rng(MODEL_SEED)
    )
    (means,), policy = (
        rescored(models, genome, genome.pack([rule_set])),
        rules_policy(rule_set, genome.vocabulary),
    )
    rules = replace(copy, policy=policy, kind="rules", means=means, size=size_of(rule_set))
    return rules if _review(models, consulted, rules).fidelity >= expert.fidelity else copy


def _review(models: FittedModels, consulted: Consulted, distilled: Entry) -> Reviewed:
    harness, goals = models.harness, models.data.goals
    contexts, said = consulted.checking.answered()
    allowed, statuses = harness.restrictor(contexts)(harness.space.outputs_for(said[None]))
    faithful = fidelity(harness.space, decide(harness, [distilled.policy], contexts)[0][0], allowed[0])
    changed = overridden(harness.space, said[None], allowed, statuses).any(axis=1).mean()

    # The original is placed by its difference from its copy, which holds on rows of its own too.
    contexts, said = consulted.teaching
    copied = decide(harness, [distilled.policy], contexts)[0][0]
    both = np.array([np.where(np.isnan(said), copied, said), copied])
    original, copy = value_rows(goals, harness.space, models.predictor, contexts, both)
    difference = np.nan_to_num(original - copy, nan=0, posinf=0, neginf=0).mean(axis=1)
    return Reviewed(consulted, distilled, distilled.means + difference, float(faithful), float(changed))


def _by_name(names: list[str], means: Array) -> dict[str, float | None]:
    return {
        name: mean if np.isfinite(mean) else None for name, mean in zip(names, means.tolist(), strict=True)
    }
