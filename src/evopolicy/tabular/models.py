"""All that is fitted before the search: the outcome models, the columns that policies read, the guard and RIO."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evopolicy.policies.encoder import fit_encoder
from evopolicy.policies.feasibility import check_feasible
from evopolicy.policies.guard import open_guard
from evopolicy.policies.guard_fitting import fit_guard
from evopolicy.policies.requirements import state_requirements
from evopolicy.policies.table_policy import Harness
from evopolicy.predictors.cloned import ClonedPredictor
from evopolicy.predictors.fitting import Candidate, Sample, fit_plain
from evopolicy.predictors.predictor import KINDS, Predictor, predict_rows
from evopolicy.predictors.rio import Rio, fit_rio, natural_bounds
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Decisions, Rows
from evopolicy.tables.objectives import Goals
from evopolicy.tables.splitting import Split, folds_of
from evopolicy.tabular.outcome_models import SCREENED_ROWS, Learned, encode, learn_effects
from evopolicy.tabular.screening import find_modifiers, guarded_features, keeping_private, loosened, showing
from evopolicy.tabular.settings import Settings

MOST_TRAINING_ROWS = 350_000
MODEL_SEED = 0  # --seed moves the search alone, so that it cannot change what the table is taken to say
_MOST_TRAINING_CELLS = 45_000_000  # rows times features
_MOST_CHECKING_ROWS = 50_000


@dataclass(frozen=True)
class TrainingData:
    """The rows that models and policies learn from, in random order."""

    decisions: Decisions
    rows: Rows

    @property
    def goals(self) -> Goals:
        return self.decisions.roles.goals

    @property
    def cut(self) -> int:
        """Imitators learn from the contexts before it, and their fidelity is measured on the rest."""
        return len(self.rows) - min(len(self.rows) // 5, _MOST_CHECKING_ROWS)

    def observed_objectives(self, rows: Rows) -> Array:
        """(objectives, rows)."""
        return self.goals.observed(rows.values, rows.targets)


@dataclass(frozen=True)
class FittedModels:
    data: TrainingData
    harness: Harness
    learned: Learned  # its effects correct every estimate, whichever predictor the search uses
    predictor: Predictor
    candidates: list[Candidate]
    modifiers: list[str]  # the context columns that change what the actions do

    @cached_property
    def contexts(self) -> Contexts:
        """Of the training rows, as they would be for new rows."""
        return self.encode(replace(self.data.rows, positions=None))

    def encode(self, rows: Rows) -> Contexts:
        """Training rows get contexts on which the models answer out of fold."""
        if rows.positions is None:
            return encode(self.data.decisions.roles, self.harness.encoder, rows)
        return replace(self.learned.crossed.take(rows.positions), visible=self.contexts.visible)

    def reading(self, columns: Collection[str]) -> "FittedModels":
        """Policies may read these columns too."""
        encoder = showing(
            self.harness.encoder, self.data.decisions, [*self.harness.encoder.visible, *columns]
        )
        return replace(self, harness=self.harness.model_copy(update={"encoder": encoder}))

    def calibrate_intervals(self) -> dict[str, Rio]:
        rows, effects = self.data.rows.take(slice(self.data.cut, None)), self.learned.effects
        contexts, predictor = self.encode(rows), self.predictor
        if isinstance(predictor, ClonedPredictor):
            predictor = predictor.fitted_on(self.data.rows.take(slice(self.data.cut)))
        predictor = effects if predictor is effects.whole else predictor
        inputs = effects.whole.inputs.plain(contexts, rows.actions)
        return {
            target: fit_rio(
                inputs, predicted[0], rows.targets[target], natural_bounds(self.data.rows.targets[target])
            )
            for target, predicted in predict_rows(predictor, contexts, rows.actions[None]).items()
        }


def fit_models(
    decisions: Decisions, split: Split, settings: Settings, users: Predictor | None
) -> FittedModels:
    roles, known = decisions.roles, split.known
    space = decisions.space if settings.paper else decisions.space.with_gates()
    encoder = fit_encoder(known.values, roles.context, decisions.readings, decisions.labels, roles.time)
    encoder = keeping_private(encoder, roles, known.values)
    used = slice(min(MOST_TRAINING_ROWS, _MOST_TRAINING_CELLS // encoder.width))
    rows, trusted = known.take(used), None if split.trusted is None else split.trusted[used]
    data = TrainingData(decisions, rows := replace(rows, positions=np.arange(len(rows))))
    guard = open_guard(space, encoder.width, space.typical(rows.actions))
    harness = Harness(
        encoder=encoder, space=space, guard=guard, requirements=state_requirements(roles.require, space)
    )
    check_feasible(harness, encode(roles, encoder, rows.take(slice(SCREENED_ROWS))))

    kind, ours = settings.learner, not (users or settings.paper)
    cloned = isinstance(users, ClonedPredictor)
    users = users.fitted_on(rows) if isinstance(users, ClonedPredictor) else users
    folds = folds_of(rows.groups)
    learned = learn_effects(roles, encoder, space, rows, folds, kind if ours else None, trusted)
    predictor, candidates = users or learned.effects.whole, learned.candidates
    if settings.paper and not users:
        parts = (
            (learned.crossed.take(part), rows.take(part)) for part in (slice(data.cut), slice(data.cut, None))
        )
        learn, check = (Sample(contexts, part.actions, part.targets) for contexts, part in parts)
        predictor, candidates = fit_plain(space, learn, check, [kind] if kind else KINDS, settings.seed)

    modifiers = find_modifiers(roles.goals, learned, rows.take(slice(SCREENED_ROWS)))
    encoder = showing(learned.encoder, decisions, modifiers if ours or cloned else roles.context)
    guard = open_guard(space, encoder.width, space.typical(rows.actions))
    if not settings.paper:
        features, rng = guarded_features(encoder, learned.crossed.features), np.random.default_rng(MODEL_SEED)
        guard = fit_guard(features, encoder.measurements, rows.actions, learned.effects.propensities, rng)
        encoder = loosened(encoder, guard, features)
    harness = harness.model_copy(update={"encoder": encoder, "guard": guard})
    return FittedModels(data, harness, learned, predictor, candidates, modifiers)
