"""The policies of forward validation: for each block, what the blocks before it teach."""

from dataclasses import dataclass
from math import inf

import numpy as np

from evopolicy.evidence.forward import Claims, Forward
from evopolicy.experts.best_actions import best_constants, best_per_row, try_constants
from evopolicy.genomes.dense import DenseGenome
from evopolicy.judges.table import TableJudge, all_combinations, value_rows, valuer
from evopolicy.policies.encoder import Encoder
from evopolicy.predictors.cloned import ClonedPredictor
from evopolicy.predictors.predictor import Predict, Predictor
from evopolicy.runs.record import Array
from evopolicy.tables.contexts import Contexts
from evopolicy.tables.decisions import Rows
from evopolicy.tables.splitting import folds_of
from evopolicy.tabular.models import MODEL_SEED, FittedModels
from evopolicy.tabular.off_policy import OffPolicyEvaluator
from evopolicy.tabular.outcome_models import learn_effects
from evopolicy.tabular.settings import Settings
from evopolicy.threads import map_threads

_FOLDS, _CLAIMING_ROWS = 2, 2048
_CONSTANTS, _TRADE_OFFS = (1, 8, 16, 16), (1, 12, 24, 24)  # by the number of objectives; blends fill the gaps


@dataclass(frozen=True)
class _Reencoded:
    """A predictor with profiles of its own."""

    encoder: Encoder
    predictor: Predictor

    def specialise(self, contexts: Contexts) -> Predict:
        return self.predictor.specialise(self.encoder.encode(contexts.values))


def walk_forward(
    evaluator: OffPolicyEvaluator, blocks: Array, settings: Settings, practice: Array, experts: int
) -> Forward:
    """A forerunner is a constant, or each row's best action at some trade-off. No outcome of its block reaches it.

    It shares the guard, which knows only contexts and actions. `practice` holds the predicted means of practice.
    """
    models, goals = evaluator.models, evaluator.data.goals
    harness, rows, space = models.harness, models.data.rows, models.harness.space
    constants, trade_offs = (counts[len(goals.names) - 1] for counts in (_CONSTANTS, _TRADE_OFFS))
    actions = np.empty((constants + trade_offs, *rows.actions.shape))
    statuses = np.zeros((len(actions), len(rows)), np.uint8)

    def stage(block: int) -> Array:
        # The first block weighs nothing, but it needs like actions for the weights' scale to be right.
        earlier, judged = (
            rows.take(np.flatnonzero(blocks < block)),
            np.flatnonzero(np.maximum(blocks, 1) == block),
        )
        predictor, contexts = _refitted(models, settings, earlier), models.contexts.take(judged)
        judge = TableJudge(DenseGenome(inputs=1, outputs=space.outputs), harness, goals, predictor, contexts)
        menu = try_constants(judge, earlier.actions, rng := np.random.default_rng(MODEL_SEED))
        steady = np.resize(best_constants(judge, menu, constants), (constants, len(space.actions)))
        best = best_per_row(judge, menu, trade_offs, rng)[0]
        asked = np.concatenate([steady[:, :, None].repeat(len(judge.contexts), axis=2), best])
        allowed, status = judge.restrict(space.outputs_for(asked))
        actions[:, :, judged], statuses[:, judged] = allowed[:, :, judge.inverse], status[:, judge.inverse]
        usual = value_rows(goals, space, predictor, contexts, rows.actions[None, :, judged])
        return np.nan_to_num(judge.mean_of(judge.value(allowed)) - np.nanmean(usual[0], axis=1))

    # The largest first, so that threads finish together.
    changes = np.array(map_threads(stage, range(blocks.max(), 0, -1))[::-1])
    sample = models.contexts.take(positions := np.flatnonzero(blocks)[:_CLAIMING_ROWS])
    claims = Claims(positions, sample, valuer(goals, space, models.predictor, sample), practice)
    arms = inf if (combinations := all_combinations(space)) is None else len(combinations)
    return Forward(
        goals, evaluator.known, blocks, actions, statuses, changes, constants, arms, experts, claims
    )


def _refitted(models: FittedModels, settings: Settings, rows: Rows) -> Predictor:
    if isinstance(models.predictor, ClonedPredictor):
        return models.predictor.fitted_on(rows)
    encoder, roles = models.harness.encoder.model_copy(update={"profiles": ()}), models.data.decisions.roles
    learned = learn_effects(
        roles,
        encoder,
        models.harness.space,
        rows,
        folds_of(rows.groups, _FOLDS),
        settings.learner,
        hasty=True,
    )
    return _Reencoded(learned.encoder, learned.effects.whole)
