"""What is learned from the rows outside the test set: practice, effects, the guard and RIO."""

from dataclasses import dataclass

import numpy as np

from evopolicy.evidence.checks import check_randomized
from evopolicy.evidence.gains import HeldOut
from evopolicy.evidence.weights import Observed, Weigher
from evopolicy.judges.table import value_rows
from evopolicy.policies.clauses import state_requirements
from evopolicy.policies.encoder import Encoder, fit_encoder
from evopolicy.policies.feasibility import check_feasible
from evopolicy.policies.guard import open_guard
from evopolicy.policies.guard_fitting import fit_guard
from evopolicy.policies.table_policy import Harness
from evopolicy.predictors.fitting import Candidate, Sample, fit_effects, fit_plain
from evopolicy.predictors.practice import Habits, Practice, count_practice, learn_practice
from evopolicy.predictors.predictor import KINDS, FittedPredictor, Predictor, predict_rows
from evopolicy.predictors.rio import Rio, fit_rio, natural_bounds
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Decisions, Rows
from evopolicy.tables.roles import Roles
from evopolicy.tables.splitting import Split, folds_of
from evopolicy.workflows.fitting.settings import Settings

MOST_TRAINING_ROWS = 300_000
_MOST_TRAINING_CELLS = 40_000_000  # rows times features
_MANY_ROWS = 100_000


@dataclass(frozen=True)
class Knowledge:
    decisions: Decisions
    training: Rows
    contexts: Contexts  # of the training rows
    validation: Rows
    observed: Observed  # the training rows' actions, and practice out of fold
    practice: Practice
    harness: Harness
    effects: FittedPredictor  # corrects every held-out estimate, whichever predictor the search used
    predictor: Predictor
    candidates: list[Candidate]
    present: "Knowledge | None" = None  # after an update: the same, with the latest rows and their practice

    @property
    def now(self) -> "Knowledge":
        """What knows the practice that the test rows come from."""
        return self.present or self

    def encode(self, rows: Rows) -> Contexts:
        return _encode(self.decisions, self.harness.encoder, rows)

    def observed_objectives(self, rows: Rows) -> Array:
        """(objectives, rows)."""
        return np.array(
            [goal.combine(rows.values, rows.targets) for goal in self.decisions.roles.goals.objectives]
        )

    def held_out(self, rows: Rows, contexts: Contexts) -> HeldOut:
        roles, space = self.decisions.roles, self.decisions.space

        def predict(actions: Array) -> Array:
            return value_rows(roles.goals, space, self.effects, contexts, actions)

        own = Observed(self.practice.habits(space, contexts), rows.actions)
        observed = self.observed_objectives(rows)
        exact = np.array([not objective.targets for objective in roles.goals.objectives])
        return HeldOut(
            observed=observed,
            residuals=np.where(exact[:, None], 0.0, np.nan_to_num(observed - predict(rows.actions[None])[0])),
            exact=exact,
            groups=np.unique(rows.groups, return_inverse=True)[1],
            weigher=Weigher(own, self.observed, rows.logged, estimated=not roles.randomized),
            predict=predict,
        )

    def calibrate_intervals(self) -> dict[str, Rio]:
        contexts, actions = self.encode(self.validation), self.validation.actions
        inputs = self.effects.inputs.plain(contexts, actions)
        return {
            target: fit_rio(
                inputs,
                predicted[0],
                self.validation.targets[target],
                natural_bounds(self.training.targets[target]),
            )
            for target, predicted in predict_rows(self.predictor, contexts, actions[None]).items()
        }


def learn_from(decisions: Decisions, split: Split, settings: Settings, users: Predictor | None) -> Knowledge:
    roles, known = decisions.roles, split.known
    space = decisions.space if settings.paper else decisions.space.with_gates()
    encoder = fit_encoder(known.values, roles.context, decisions.readings, decisions.labels, roles.time)
    requirements = state_requirements(roles.require, space)
    most = min(MOST_TRAINING_ROWS, _MOST_TRAINING_CELLS // encoder.width)
    training = known.take(slice(min(split.training_count, most)))
    validation = known.take(slice(split.training_count, split.training_count + most))
    contexts = _encode(decisions, encoder, training)
    everything = open_guard(space, encoder.width, space.typical(training.actions))
    harness = Harness(encoder=encoder, space=space, guard=everything, requirements=requirements)
    check_feasible(harness, contexts)

    practice, habits = model_practice(roles, space, training, contexts)
    learn = Sample(contexts, training.actions, training.targets, training.logged)
    check = Sample(
        _encode(decisions, encoder, validation), validation.actions, validation.targets, validation.logged
    )
    kinds = [settings.predictor] if isinstance(settings.predictor, str) else KINDS
    own_effects = not (users or settings.paper)
    effects, candidates = fit_effects(
        practice, habits, learn, check, _folds(training), kinds if own_effects else KINDS, settings.seed
    )
    predictor: Predictor = users or effects
    if settings.paper and not users:
        predictor, candidates = fit_plain(space, learn, check, kinds, settings.seed)
    if not settings.paper:
        rng = np.random.default_rng(settings.seed)
        guard = fit_guard(contexts.features, encoder.measurements, training.actions, habits, rng)
        harness = harness.model_copy(update={"guard": guard})
    observed = Observed(habits, training.actions)
    return Knowledge(
        decisions, training, contexts, validation, observed, practice, harness, effects, predictor, candidates
    )


def model_practice(
    roles: Roles, space: ActionSpace, rows: Rows, contexts: Contexts
) -> tuple[Practice, Habits]:
    if not roles.randomized:
        return learn_practice(space, contexts, rows.actions, _folds(rows))
    practice, habits = count_practice(space, contexts, rows.actions, roles.strata)
    if not roles.propensity:
        check_randomized(rows, contexts, habits, [name for name in roles.context if name not in roles.strata])
    return practice, habits


def _folds(rows: Rows) -> Array:
    return folds_of(rows.groups, 2 if len(rows) > _MANY_ROWS else 4)


def _encode(decisions: Decisions, encoder: Encoder, rows: Rows) -> Contexts:
    """Contexts hold what is known before a decision, and never an outcome."""
    known_before = dict.fromkeys([*decisions.roles.context, *decisions.roles.strata])
    return encoder.encode(rows.values[list(known_before)])
