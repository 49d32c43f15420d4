"""The models that the rows outside the test set teach: propensities, effects, the guard and RIO."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from evopolicy.evidence.balance import check_randomized
from evopolicy.evidence.fixed_effects import Key, LabelKeys, find_label_keys, label_levels
from evopolicy.policies.encoder import Encoder, fit_encoder
from evopolicy.policies.feasibility import check_feasible
from evopolicy.policies.guard import open_guard
from evopolicy.policies.guard_fitting import fit_guard
from evopolicy.policies.profile_fitting import fit_profiles
from evopolicy.policies.requirements import state_requirements
from evopolicy.policies.table_policy import Harness
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.fitting import Candidate, Sample, fit_effects, fit_plain
from evopolicy.predictors.predictor import KINDS, FittedPredictor, Predictor, predict_rows
from evopolicy.predictors.propensity import Propensities, PropensityModel, count_propensity, learn_propensity
from evopolicy.predictors.rio import Rio, fit_rio, natural_bounds
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Decisions, Rows, joined
from evopolicy.tables.objectives import Goals
from evopolicy.tables.roles import Roles
from evopolicy.tables.splitting import Split, folds_of
from evopolicy.tabular.screening import find_modifiers, guarded_features, keeping_private, showing
from evopolicy.tabular.settings import Settings

MOST_TRAINING_ROWS = 300_000
MODEL_SEED = 0  # --seed moves the search alone, so that it cannot change what the table is taken to say
_MOST_TRAINING_CELLS = 40_000_000  # rows times features
_MANY_ROWS = 100_000
KNOWN_ROWS, _SCREENED_ROWS = 20_000, 60_000  # of the training rows, and as many validation rows


@dataclass(frozen=True)
class TrainingData:
    """The rows outside the test set, each part in random order."""

    decisions: Decisions
    training: Rows
    validation: Rows
    known: Rows  # some of both, on which a recommendation must hold up

    @property
    def goals(self) -> Goals:
        return self.decisions.roles.goals

    def observed_objectives(self, rows: Rows) -> Array:
        """(objectives, rows)."""
        return self.goals.observed(rows.values, rows.targets)


@dataclass(frozen=True)
class FittedModels:
    data: TrainingData
    contexts: Contexts  # of the training rows
    harness: Harness
    propensity: PropensityModel
    out_of_fold: Propensities  # of the training rows
    effects: FittedPredictor  # corrects every held-out estimate, whichever predictor the search used
    predictor: Predictor
    candidates: list[Candidate]
    label_keys: LabelKeys
    modifiers: list[str]  # the context columns that change what the actions do

    def encode(self, rows: Rows) -> Contexts:
        return _encode(self.data.decisions, self.harness.encoder, rows)

    def calibrate_intervals(self) -> dict[str, Rio]:
        contexts, actions = self.encode(self.data.validation), self.data.validation.actions
        inputs = self.effects.inputs.plain(contexts, actions)
        return {
            target: fit_rio(
                inputs,
                predicted[0],
                self.data.validation.targets[target],
                natural_bounds(self.data.training.targets[target]),
            )
            for target, predicted in predict_rows(self.predictor, contexts, actions[None]).items()
        }


def fit_models(
    decisions: Decisions, split: Split, settings: Settings, users: Predictor | None, kept: Collection[str]
) -> FittedModels:
    """Policies may read the context columns `kept`, whether or not they are shown to matter."""
    roles, known = decisions.roles, split.known
    space = decisions.space if settings.paper else decisions.space.with_gates()
    encoder = fit_encoder(known.values, roles.context, decisions.readings, decisions.labels, roles.time)
    most = min(MOST_TRAINING_ROWS, _MOST_TRAINING_CELLS // encoder.width)
    training = known.take(slice(min(split.training_count, most)))
    validation = known.take(slice(split.training_count, split.training_count + most))
    # The models learn from profiles that never saw a row's own outcome.
    crossed = _encode(decisions, encoder, training)
    profiles, profiled = fit_profiles(
        encoder, space, training, crossed.features, _folds(training), not roles.chances_known
    )
    crossed = replace(crossed, features=np.vstack([crossed.features, profiled])) if profiles else crossed
    encoder = keeping_private(encoder.model_copy(update={"profiles": profiles}), roles, known.values)
    everything = open_guard(space, encoder.width, space.typical(training.actions))
    requirements = state_requirements(roles.require, space)
    harness = Harness(encoder=encoder, space=space, guard=everything, requirements=requirements)
    check_feasible(harness, crossed)

    propensity, propensities = fit_propensity(roles, harness, training, crossed)
    learn, check = (
        Sample(contexts, rows.actions, rows.targets, rows.logged, rows.weights)
        for rows, contexts in ((training, crossed), (validation, _encode(decisions, encoder, validation)))
    )
    screened = slice(_SCREENED_ROWS)
    keys = find_label_keys(
        encoder,
        training.take(screened),
        crossed.features[:, screened],
        code_actions(space, training.actions[:, screened]),
    )
    if keys.confounding and not roles.chances_known:
        learn, check = _levelled(
            keys.confounding, encoder, space, joined([training, validation]), learn, check
        )
    kinds = [settings.predictor] if isinstance(settings.predictor, str) else KINDS
    own_effects = not (users or settings.paper)
    effects, candidates = fit_effects(
        propensity, propensities, learn, check, _folds(training), kinds if own_effects else KINDS, MODEL_SEED
    )
    predictor: Predictor = users or effects
    if settings.paper and not users:
        predictor, candidates = fit_plain(space, learn, check, kinds, settings.seed)

    modifiers = find_modifiers(
        roles.goals,
        encoder,
        effects,
        keys.mattering,
        (training.take(screened), crossed.take(screened), propensities.take(screened)),
        (
            validation.take(screened),
            check.contexts.take(screened),
            propensity.propensities(space, check.contexts.take(screened)),
        ),
    )
    encoder = showing(encoder, decisions, [*modifiers, *(kept if own_effects else roles.context)])
    guard = everything
    if not settings.paper:
        features, rng = guarded_features(encoder, crossed.features), np.random.default_rng(MODEL_SEED)
        guard = fit_guard(features, encoder.measurements, training.actions, propensities, rng)
    del learn, crossed
    known = joined([rows.take(slice(KNOWN_ROWS)) for rows in (training, validation)])
    return FittedModels(
        data=TrainingData(decisions, training, validation, known),
        contexts=_encode(decisions, encoder, training),
        harness=harness.model_copy(update={"encoder": encoder, "guard": guard}),
        propensity=propensity,
        out_of_fold=propensities,
        effects=effects,
        predictor=predictor,
        candidates=candidates,
        label_keys=keys,
        modifiers=modifiers,
    )


def _levelled(
    keys: list[Key], encoder: Encoder, space: ActionSpace, rows: Rows, learn: Sample, check: Sample
) -> tuple[Sample, Sample]:
    others = encoder.features_without(
        [*(name for key in keys for name in key), *(profile.name for profile in encoder.profiles)]
    )
    features = np.hstack([sample.contexts.features[others] for sample in (learn, check)])
    levels, compared = label_levels(keys, rows, features, code_actions(space, rows.actions))
    first, second = (
        replace(sample, levels=dict(zip(rows.targets, levels[:, part], strict=True)), compared=compared[part])
        for sample, part in ((learn, slice(len(learn.contexts))), (check, slice(len(learn.contexts), None)))
    )
    return first, second


def fit_propensity(
    roles: Roles, harness: Harness, rows: Rows, contexts: Contexts
) -> tuple[PropensityModel, Propensities]:
    if not roles.randomized:
        return learn_propensity(harness.space, contexts, rows.actions, _folds(rows), rows.weights)
    propensity, propensities = count_propensity(
        harness.space, contexts, rows.actions, roles.strata, rows.weights
    )
    if not roles.propensity:
        unprofiled = contexts.features[: sum(column.width for column in harness.encoder.columns)]
        check_randomized(
            rows, unprofiled, propensities, [name for name in roles.context if name not in roles.strata]
        )
    return propensity, propensities


def _folds(rows: Rows) -> Array:
    return folds_of(rows.groups, 2 if len(rows) > _MANY_ROWS else 4)


def _encode(decisions: Decisions, encoder: Encoder, rows: Rows) -> Contexts:
    """Contexts hold what is known before a decision, and never an outcome."""
    known_before = dict.fromkeys([*decisions.roles.context, *decisions.roles.strata])
    return encoder.encode(rows.values[list(known_before)])
