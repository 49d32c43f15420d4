"""Choosing the policy to recommend, before the test rows are opened.

There are three rungs: current practice, the best untargeted action, and the best policy that uses context.
Each must be predicted to beat the one below, and the rows outside the test set must agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator, AipwScores
from evopolicy.evidence.candidates import Entry, best_within, excesses, means_and_margins, shortfalls
from evopolicy.evidence.valuation import HeldOutRows
from evopolicy.policies.table_policy import Lottery
from evopolicy.tables.objectives import Goals

_CONTENDERS = 8  # of each degree of simplicity
_MATERIAL = 0.005  # of the candidates' range in the main objective: less is the predictor's noise
# The rest are standard errors.
LIMIT_MARGIN = 2.25  # 1.645 would do for one policy, but the best of many is flattered
_AGREEING = 1.0  # on training and validation rows together; the test rows decide whether it is real
_DISAGREEING = 1.0  # on validation rows alone
_TARGETING_ALONE = 2.5  # on those, where no column was shown to change the effects
_OVERRULING = 2.5  # of the predictor's ranking, which has far less noise among near neighbours


class Choice(NamedTuple):
    recommended: Entry | None
    baseline: Entry
    untargeted: Entry | None


def lead(goals: Goals, rows: AipwEstimator, policy: AipwScores, rival: AipwScores) -> float:
    """By how many standard errors the rows find a policy better than its rival on the main objective."""
    difference, error = rows.difference(policy, rival)
    return float(-goals.signs[goals.main] * difference[goals.main] / max(error[goals.main], 1e-300))


@dataclass(frozen=True)
class Chooser:
    goals: Goals
    known: HeldOutRows  # on training and validation rows
    validation: HeldOutRows
    effects_vary: bool  # whether some column was shown to change them
    # The user's predictor may have been fitted on any row, so its policies must convince on firmer ground.
    wary: bool = False

    def with_margins(self, entries: Sequence[Entry]) -> list[Entry]:
        """A limit on an outcome must hold by the predictor and by the rows, with room for their doubt."""
        goals = self.goals
        doubted = [bool(goals.objectives[limit.objective].targets) for limit in goals.limits]
        if not any(doubted):
            return list(entries)
        cautious = []
        for entry, (valued, _) in zip(
            entries, self.known.each([each.policy for each in entries]), strict=True
        ):
            means, errors = self.known.aipw.level(valued)
            hopeful = np.maximum(goals.overshoots(means) - goals.overshoots(entry.means), 0)
            doubt = LIMIT_MARGIN * errors[[limit.objective for limit in goals.limits]]
            cautious.append(replace(entry, margins=(hopeful + doubt) * doubted))
        return cautious

    def choose(self, entries: Sequence[Entry], practice: Entry, practice_allowed: bool) -> Choice:
        """`practice_allowed` says whether practice keeps the requirements."""
        goals = self.goals
        means, margins = means_and_margins(goals, entries)
        beyond = excesses(goals, means, practice.means, margins)
        plain = [index for index, entry in enumerate(entries) if not entry.targeted]
        untargeted = best_within(goals, [entries[index] for index in plain], beyond[plain]) if plain else None
        least = _MATERIAL * np.ptp(means[:, goals.main])

        best = best_within(goals, entries, beyond)
        if best and not best.members and best.targeted:
            eligible = list(compress(entries, shortfalls(goals, means, practice.means, margins) == 0))
            best = self._simplest(
                [each for each in eligible if self._promise(each, untargeted) > least] or [best]
            )
        if (
            best
            and untargeted
            and not (self._promise(best, untargeted) > least and self._pays(best, untargeted))
        ):
            best = untargeted

        keeps_limits = not shortfalls(goals, practice.means[None], practice.means, practice.margins)[0]
        if keeps_limits and best and self._promise(best, practice) > 0 and self._agreed(best, practice):
            return Choice(best, practice, untargeted)
        if keeps_limits and practice_allowed:
            return Choice(practice, practice, untargeted)
        if untargeted:
            return Choice(best, untargeted, untargeted)
        return Choice(best, practice, None)

    def imitable(self, practice: Lottery) -> bool:
        """Not if practice knew something, such as a score or a person, that its lottery is shown to lose without."""
        rows, imitated = self.known.aipw, self.known.imitation(practice)
        return not rows.can_tell(imitated) or lead(self.goals, rows, imitated, rows.practice) > -_OVERRULING

    def holds_its_own(self, simple: Entry, leader: Entry) -> bool:
        simpler, leading = (self.validation.value(each.policy) for each in (simple, leader))
        return lead(self.goals, self.validation.aipw, simpler, leading) >= -_DISAGREEING

    def _promise(self, entry: Entry, rival: Entry | None) -> float:
        """The gain that is predicted."""
        main = self.goals.main
        return float(-self.goals.signs[main] * (entry.means[main] - rival.means[main])) if rival else np.inf

    def _lead(self, on: HeldOutRows, entry: Entry, rival: Entry) -> float | None:
        ours, theirs = on.value(entry.policy), on.value(rival.policy)
        return (
            lead(self.goals, on.aipw, ours, theirs)
            if on.aipw.can_tell(ours) and on.aipw.can_tell(theirs)
            else None
        )

    def _agreed(self, entry: Entry, rival: Entry) -> bool:
        found = self._lead(self.known, entry, rival)
        return found is None or found > _AGREEING * (1 + self.wary)

    def _pays(self, targeted: Entry, untargeted: Entry) -> bool:
        found = self._lead(self.validation, targeted, untargeted)
        if not self.effects_vary:
            return not self.wary and found is not None and found > _TARGETING_ALONE
        return (found is None or found > -_DISAGREEING) and self._agreed(targeted, untargeted)

    def _simplest(self, eligible: Sequence[Entry]) -> Entry:
        """The best on the main objective, or the simplest within one paired standard error of it."""
        goals, rows = self.goals, self.validation.aipw
        ranked = sorted(eligible, key=lambda entry: goals.signs[goals.main] * entry.means[goals.main])
        sizes = sorted({_complexity(entry) for entry in ranked})
        each = max(1, min(_CONTENDERS, 2 * _CONTENDERS // len(sizes)))
        contenders = [
            one for size in sizes for one in [it for it in ranked if _complexity(it) == size][:each]
        ]
        values = self.validation.each([entry.policy for entry in contenders])
        valued = {entry: one for entry, (one, _) in zip(contenders, values, strict=True)}

        def ahead(entry: Entry, leader: Entry) -> float:
            return lead(goals, rows, valued[entry], valued[leader])

        leader = ranked[0]
        rival = max(contenders, key=lambda entry: ahead(entry, leader))
        if ahead(rival, leader) > _OVERRULING and rows.can_tell(valued[rival]):
            leader = rival
        simpler = (entry for entry in contenders if _complexity(entry) < _complexity(leader))
        return next((entry for entry in simpler if ahead(entry, leader) >= -_DISAGREEING), leader)


def _complexity(entry: Entry) -> float:
    return np.inf if entry.kind == "network" else entry.size or 0
