"""What some rows teach about the actions: labels' profiles, propensities and the stacked effects."""

from dataclasses import dataclass, replace

import numpy as np

from evopolicy.evidence.balance import check_randomized
from evopolicy.evidence.fixed_effects import Key, LabelKeys, find_label_keys, label_levels
from evopolicy.policies.encoder import Encoder
from evopolicy.policies.profile_fitting import fit_profiles
from evopolicy.predictors.coding import code_actions
from evopolicy.predictors.fitting import Candidate, Sample
from evopolicy.predictors.predictor import CrossFitted
from evopolicy.predictors.propensity import Propensities, PropensityModel, count_propensity, learn_propensity
from evopolicy.predictors.stacking import fit_effects
from evopolicy.runs.record import Array
from evopolicy.spaces import ActionSpace
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Rows
from evopolicy.tables.roles import Roles

SCREENED_ROWS = 100_000


@dataclass(frozen=True)
class Learned:
    encoder: Encoder  # with the profiles
    crossed: Contexts  # of the rows, under profiles that never saw a row's own outcome
    propensity: PropensityModel
    effects: CrossFitted
    candidates: list[Candidate]
    label_keys: LabelKeys


def learn_effects(
    roles: Roles,
    encoder: Encoder,
    space: ActionSpace,
    rows: Rows,
    folds: Array,
    kind: str | None,
    trusted: Array | None = None,
    hasty: bool = False,
) -> Learned:
    """`kind` names the one learner, if not all; the `trusted` rows weigh them. A forerunner's fit is `hasty`."""
    crossed = replace(encode(roles, encoder, rows), positions=np.arange(len(rows)))
    profiles, profiled = fit_profiles(encoder, space, rows, crossed.features, folds, not roles.chances_known)
    crossed = replace(crossed, features=np.vstack([crossed.features, profiled])) if profiles else crossed
    encoder, screened = encoder.model_copy(update={"profiles": profiles}), slice(SCREENED_ROWS)
    propensity, propensities = fit_propensity(roles, encoder, space, rows, crossed, folds, not hasty)

    sample = Sample(crossed, rows.actions, rows.targets, rows.logged, rows.weights, trusted=trusted)
    coded = code_actions(space, rows.actions[:, screened])
    keys = find_label_keys(encoder, rows.take(screened), crossed.features[:, screened], coded)
    if keys.confounding and not roles.chances_known:
        sample = _levelled(keys.confounding, encoder, space, rows, sample)
    return Learned(
        encoder, crossed, propensity, *fit_effects(propensity, propensities, sample, folds, kind, hasty), keys
    )


def fit_propensity(
    roles: Roles,
    encoder: Encoder,
    space: ActionSpace,
    rows: Rows,
    contexts: Contexts,
    folds: Array,
    check: bool,
) -> tuple[PropensityModel, Propensities]:
    if not roles.randomized:
        # A row is compared with its label's other rows, so their outcomes must not shape its weight.
        blind = [at in each.of_actions for each in encoder.profiles for at in range(len(each.table))]
        if not all(blind):
            read = np.append(np.ones(encoder.width - len(blind), bool), blind)
            contexts = replace(contexts, features=contexts.features * read[:, None])
        return learn_propensity(space, contexts, rows.actions, folds, rows.weights)
    propensity, propensities = count_propensity(space, contexts, rows.actions, roles.strata, rows.weights)
    if check and not roles.propensity:
        unprofiled = contexts.features[: sum(column.width for column in encoder.columns)]
        check_randomized(
            rows, unprofiled, propensities, [name for name in roles.context if name not in roles.strata]
        )
    return propensity, propensities


def encode(roles: Roles, encoder: Encoder, rows: Rows) -> Contexts:
    """Contexts hold what is known before a decision, and never an outcome."""
    return encoder.encode(rows.values[list(dict.fromkeys([*roles.context, *roles.strata]))])


def _levelled(keys: list[Key], encoder: Encoder, space: ActionSpace, rows: Rows, sample: Sample) -> Sample:
    labels = [*(name for key in keys for name in key), *(profile.name for profile in encoder.profiles)]
    features = sample.contexts.features[encoder.features_without(labels)]
    levels, compared = label_levels(keys, rows, features, code_actions(space, rows.actions))
    return replace(sample, levels=dict(zip(rows.targets, levels, strict=True)), compared=compared)
