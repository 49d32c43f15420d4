"""Choosing the policy to recommend.

There are three rungs: current practice, the best untargeted action, and the best policy that uses context.
Each must be predicted to beat the one below, and the training rows must agree. An expert keeps its place unless
the rows show that the policy so chosen beats it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from evopolicy.evidence.aipw import AipwEstimator, AipwScores
from evopolicy.evidence.candidates import Entry, best_within, excesses, means_and_margins, shortfalls
from evopolicy.evidence.forward import Forward
from evopolicy.evidence.valuation import HeldOutRows
from evopolicy.policies.table_policy import Lottery
from evopolicy.runs.record import Array
from evopolicy.tables.objectives import Goals

_MATERIAL = 0.005  # of the candidates' range in the main objective: less is the predictor's noise
# Shares of a policy's predicted gain. A simpler one may cost the first, or the second if the rows find it no worse.
_NEXT_TO_NOTHING, _LITTLE = 0.005, 0.05
# The rest are standard errors.
LIMIT_MARGIN = (
    2.6  # 1.645 would do for one policy, but the best of many is flattered by the rows that taught it
)
_AGREEING = 1.0  # on the training rows; the verdict decides whether it is real
_DISAGREEING = 1.0
_SHOWN = 2.0  # the rows bear out a true gain if they come within this of it
_SHOWN_TO_LOSE = 2.5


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
    known: HeldOutRows  # the training rows
    forward: Forward | None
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
                [each for each in eligible if self._promise(each, untargeted) > least] or [best], practice
            )
        if (
            best
            and untargeted
            and not (
                self._promise(best, untargeted) > least
                and self.effects_vary
                and self._agreed(best, untargeted)
            )
        ):
            best = untargeted

        expert = self._unbeaten(entries, shortfalls(goals, means, practice.means, margins) == 0, best)
        keeps_limits = not shortfalls(goals, practice.means[None], practice.means, practice.margins)[0]
        if keeps_limits and expert and (self._lead(expert, practice) or 0) >= 0:
            return Choice(expert, practice, untargeted)
        if keeps_limits and best and self._promise(best, practice) > 0 and self._agreed(best, practice):
            return Choice(best, practice, untargeted)
        if keeps_limits and practice_allowed:
            return Choice(practice, practice, untargeted)
        best = expert or best
        if untargeted:
            return Choice(best, untargeted, untargeted)
        return Choice(best, practice, None)

    def imitable(self, practice: Lottery) -> bool:
        """Not if practice knew something, such as a score or a person, that its lottery is shown to lose without."""
        rows, imitated = self.known.aipw, self.known.imitation(practice)
        return (
            not rows.can_tell(imitated) or lead(self.goals, rows, imitated, rows.practice) > -_SHOWN_TO_LOSE
        )

    def costs_little(self, simple: Entry, leader: Entry, baseline: Entry) -> bool:
        """The rows flatter the leader, which has fitted their noise, so it means much if they find it no better."""
        loss, gain = self._promise(leader, simple), abs(self._promise(leader, baseline))
        return loss <= _NEXT_TO_NOTHING * gain or (
            loss <= _LITTLE * gain and (self._lead(simple, leader) or 0) >= 0
        )

    def _promise(self, entry: Entry, rival: Entry | None) -> float:
        """The gain that is predicted."""
        main = self.goals.main
        return float(-self.goals.signs[main] * (entry.means[main] - rival.means[main])) if rival else np.inf

    def _lead(self, entry: Entry, rival: Entry) -> float | None:
        rows, ours, theirs = self.known.aipw, self.known.value(entry.policy), self.known.value(rival.policy)
        return lead(self.goals, rows, ours, theirs) if rows.can_tell(ours) and rows.can_tell(theirs) else None

    def _unbeaten(self, entries: Sequence[Entry], qualifies: Array, best: Entry | None) -> Entry | None:
        """The expert that does best on the rows, unless the `best` other policy beats it there."""
        experts = [entry for entry in compress(entries, qualifies) if entry.given]
        if not experts:
            return None
        goals, rows = self.goals, self.known.aipw
        valued = {entry: self.known.value(entry.policy) for entry in experts}
        expert = min(
            experts, key=lambda entry: goals.signs[goals.main] * valued[entry].scores[goals.main].mean()
        )
        if not best or not rows.can_tell(valued[expert]):
            return None if best else expert
        (rival,) = (self.forward or self.known).estimates([best])
        hopeful = replace(rival.scores, scores=rival.scores.scores + np.reshape(rival.hoped, (-1, 1)) / 2)
        return expert if lead(goals, rival.aipw, valued[expert], hopeful) > -_DISAGREEING else None

    def _agreed(self, entry: Entry, rival: Entry) -> bool:
        """Where tests have shown that effects vary, rows too few to show the promised gain must only not deny it."""
        ours, theirs = self.known.value(entry.policy), self.known.value(rival.policy)
        if not (self.known.aipw.can_tell(ours) and self.known.aipw.can_tell(theirs)):
            return True
        needed, error = (
            _AGREEING * (1 + self.wary),
            self.known.aipw.difference(ours, theirs)[1][self.goals.main],
        )
        if entry.targeted and not self.wary:
            needed = np.clip(self._promise(entry, rival) / max(error, 1e-300) - _SHOWN, -_DISAGREEING, needed)
        return lead(self.goals, self.known.aipw, ours, theirs) > needed

    def _simplest(self, eligible: Sequence[Entry], practice: Entry) -> Entry:
        """The best on the main objective, or the simplest that costs little beside it."""
        goals = self.goals
        ranked = sorted(eligible, key=lambda entry: goals.signs[goals.main] * entry.means[goals.main])
        by_size = {_complexity(entry): entry for entry in reversed(ranked)}
        return next(
            by_size[size] for size in sorted(by_size) if self.costs_little(by_size[size], ranked[0], practice)
        )


def _complexity(entry: Entry) -> float:
    return np.inf if entry.kind == "network" else entry.size or 0
