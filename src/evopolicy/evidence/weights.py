"""How much each held-out row says about a policy: more, the nearer and the less likely its action was.

Discrete actions must match, and count by their inverse chance. Amounts count through a biweight
kernel, divided by the mean that the kernel has under practice in that context. The weights of a
policy that stays within what was tried therefore average 1.
"""

from dataclasses import dataclass

import numpy as np

from evopolicy.compiled.kernel import kernel_with
from evopolicy.evidence.riesz import riesz_weights
from evopolicy.evidence.standard_errors import effective_count
from evopolicy.predictors.propensity import Propensities, peers_of, propensity_strata
from evopolicy.runs.record import Array
from evopolicy.threads import spread

_DRAWS = 8
_POOL = 256  # actions of like rows that stand for practice in a context
_WIDTH_PER_DEVIATION = np.sqrt(7)  # of the biweight kernel
# The kernel's deviation, in those of practice: Silverman's rule, widened to keep a tenth of the rows however many
# amounts must be near at once. Beyond the widest, its bias would outweigh what it saves in variance.
_BANDWIDTH, _LEAST_KEPT, _WIDEST = 1.2, 0.1, 0.6
_LEAST_SPREAD = 0.02  # of an amount's overall one, for a pool in which practice never varies
_OTHERS = 10  # rows for each held-out one; more would add little to the pools
_MOST_AT_AN_END = 1.5  # the mean weight that a mass at an end of the range can explain
_SET_AMOUNT = 1e4  # a density this many times an even one stands for an amount that was not drawn
_EXACT_SLACK = 0.1  # a mean weight further from 1 shows rows on which the action had no chance
_RAREST = 0.05  # an estimated chance is at least this share of the action's overall one


@dataclass(frozen=True)
class Observed:
    """Rows' actions beside what practice expected of them."""

    propensities: Propensities
    actions: Array


class ImportanceWeights:
    def __init__(self, rows: Observed, others: Observed, logged: Array | None, estimated: bool) -> None:
        """`others` only add to the picture of practice. `logged` are the rows' true chances, if known."""
        self._space, self._actions, self._logged = rows.propensities.space, rows.actions, logged
        self._propensities = rows.propensities
        chances = rows.propensities.chance_of(rows.actions)
        if estimated:
            same = self._space.combinations(rows.actions, self._space.discrete)[1]
            chances = np.maximum(chances, _RAREST * np.bincount(same)[same] / len(same))
        self._inverse = np.divide(1, chances, out=np.zeros(len(chances)), where=chances > 0)
        if self._space.continuous:
            amounts = np.concatenate([rows.actions, others.actions], axis=1)[self._space.continuous]
            self._extent = np.stack([amounts.min(axis=1), amounts.max(axis=1)])
            self._centres = np.ascontiguousarray(rows.propensities.centres.T)
            self._pool, self._pools, self._sizes, self._widths = _pool_practice(rows, others)
            if logged is not None:
                self._widths *= _widening(rows, logged)

    def weights(self, prescribed: Array) -> Array:
        """(rows,) for one policy's actions (actions, rows)."""
        nearby = self._by_nearness(prescribed)
        if self._logged is None or any(action.kind in ("real", "share") for action in self._space.actions):
            return nearby
        # Whole amounts can be matched exactly, which says far more of a policy that the rows mostly followed.
        exact = (prescribed == self._actions).all(axis=0) / self._logged
        usable = abs(exact.mean() - 1) < _EXACT_SLACK
        return exact if usable and effective_count(exact) > effective_count(nearby) else nearby

    @property
    def by_context(self) -> bool:
        """Whether the propensities differ between rows."""
        return bool(np.ptp(self._propensities.expected(), axis=1).max() > 0)

    @property
    def several_amounts(self) -> bool:
        return len(self._space.continuous) > 1

    def extrapolating(self, prescribed: Array, effects: Array, claims: Array) -> Array:
        """(rows,) where discrete actions must still match. See `riesz_weights`."""
        discrete, amounts = self._space.discrete, self._space.continuous
        taken, asked = (actions[amounts] - self._centres.T for actions in (self._actions, prescribed))
        matching = (prescribed[discrete] == self._actions[discrete]).all(axis=0)
        return matching * self._inverse * riesz_weights(taken, asked, effects, claims)

    def draws(self) -> Array:
        """(draws, actions, rows) from each row's practice."""
        return self._actions[
            :, peers_of(self._propensities.expected(), np.random.default_rng(0))[:_DRAWS]
        ].swapaxes(0, 1)

    def _by_nearness(self, prescribed: Array) -> Array:
        discrete, amounts = self._space.discrete, self._space.continuous
        matching = (prescribed[discrete] == self._actions[discrete]).all(axis=0)
        inverse = self._inverse if self._logged is None else 1 / self._logged
        if not amounts:
            return matching * inverse
        wanted, widths = np.ascontiguousarray(prescribed[amounts].T), self._widths[self._pool]
        near = matching * np.prod(
            np.maximum(1 - ((self._actions[amounts].T - wanted) / widths) ** 2, 0) ** 2, axis=1
        )
        if self._logged is not None:
            inside = np.diff(_biweight_area((self._extent[:, None] - wanted) / widths), axis=0)[0]
            weights = np.divide(
                near * inverse, np.prod(widths * inside, axis=1), out=near, where=(inside > 0).all(axis=1)
            )
            # A density on a mixture's shares has no agreed unit.
            if self._space.mixtures:
                return weights / (weights.mean() or 1.0)
            # At an edge of what was drawn from, half of the kernel has no rows; on a mass at an end, it has more.
            return weights / np.clip(weights.mean(), 0.5 ** len(amounts), _MOST_AT_AN_END)
        rows, total = np.flatnonzero(near), np.ones(len(near))
        pooled = (self._pool, self._pools, self._sizes, self._widths, self._centres, self._extent)
        spread(_sum_kernel, len(rows), rows, wanted, pooled, total)
        # The row counts among its own pool, which bounds its weight.
        return near * inverse * (self._sizes[self._pool] + 1) / (total + near)


def _pool_practice(rows: Observed, others: Observed) -> tuple[Array, Array, Array, Array]:
    """Each row's pool; the pools' residual amounts (pools, amounts, _POOL); their sizes; their kernel widths."""
    space, count = rows.propensities.space, rows.actions.shape[1]
    actions = np.concatenate([rows.actions, others.actions[:, : _OTHERS * count]], axis=1)
    centres = np.concatenate(
        [rows.propensities.centres, others.propensities.centres[:, : _OTHERS * count]], axis=1
    )
    residuals = actions[space.continuous] - centres
    same = space.combinations(actions, space.discrete)[1]
    alike = np.split(np.argsort(same, kind="stable"), np.bincount(same).cumsum()[:-1])
    members = [
        pooled[part]
        for pooled in alike
        if pooled[0] < count
        for part in propensity_strata(centres[:, pooled], _POOL)
    ]

    share = min(max(_BANDWIDTH * count**-0.2, _LEAST_KEPT ** (1 / len(residuals))), _WIDEST)
    least = _LEAST_SPREAD * actions[space.continuous].std(axis=1) + 1e-12
    pool, pools = np.zeros(len(same), np.int64), np.zeros((len(members), len(residuals), _POOL))
    sizes, widths = np.empty(len(members), np.int64), np.empty((len(members), len(residuals)))
    for index, pooled in enumerate(members):
        pool[pooled], sizes[index] = index, min(len(pooled), _POOL)
        pools[index, :, : sizes[index]] = residuals[:, pooled[-_POOL:]]
        widths[index] = _WIDTH_PER_DEVIATION * share * np.maximum(residuals[:, pooled].std(axis=1), least)
    return pool[:count], pools, sizes, widths


def _widening(rows: Observed, logged: Array) -> Array:
    """For each amount. Rows that were given a set amount weigh nothing, so the kernel must suit the others."""
    space = rows.propensities.space
    drawn = logged * np.ptp(space.bounds[:, space.continuous], axis=0).prod() < _SET_AMOUNT
    if drawn.all() or drawn.sum() < 2:
        return np.ones(len(space.continuous))
    residuals = rows.actions[space.continuous] - rows.propensities.centres
    return residuals[:, drawn].std(axis=1) / (residuals.std(axis=1) + 1e-300) * drawn.mean() ** -0.2


def _biweight_area(upto: Array) -> Array:
    clipped = np.clip(upto, -1, 1)
    return clipped - 2 * clipped**3 / 3 + clipped**5 / 5


@kernel_with(fastmath={"reassoc", "contract"})
def _sum_kernel(
    start: int, stop: int, rows: Array, wanted: Array, pooled: tuple[Array, ...], total: Array
) -> None:
    pool, pools, sizes, widths, centres, bounds = pooled
    near = np.empty(_POOL)
    for row in rows[start:stop]:
        near[:] = 1.0
        for amount in range(wanted.shape[1]):
            residuals, centre, aim = pools[pool[row], amount], centres[row, amount], wanted[row, amount]
            low, high, per_width = bounds[0, amount], bounds[1, amount], 1 / widths[pool[row], amount]
            for draw in range(_POOL):
                away = (min(high, max(low, centre + residuals[draw])) - aim) * per_width
                near[draw] *= max(1 - away * away, 0.0) ** 2
        total[row] = near[: sizes[pool[row]]].sum()
