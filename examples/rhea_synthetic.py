"""RHEA on its synthetic domain (Meyerson et al. 2024): three partial experts become the whole optimal front.

    python examples/rhea_synthetic.py --actions 10 --seed 0

It is also an example of a genome, a judge and a strategy of your own on evopolicy's search loop.
A policy is a list of rules, each a set of contexts and a set of actions held as bits. The first rule
that has the context applies, and with none nothing is done.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evopolicy.experts.baselines import mixture_of_experts, non_dominated, united_ensemble
from evopolicy.experts.metrics import ancestry, compare_fronts, contributions
from evopolicy.runs.record import Array, Record
from evopolicy.search.fronts import best_first, ranks
from evopolicy.search.lineage import Lineage
from evopolicy.search.loop import Budget, Search, run_search, start_search
from evopolicy.search.parts import Brood, Population, Result, Scores

CONTEXTS, MOST_RULES, POOL, KEPT, GENERATIONS = 7, 12, 200, 20, 500


def bits(*members: int) -> int:
    return sum(1 << member - 1 for member in members)


# (contexts, the exact set of actions, its utility there)
USEFUL = [
    (bits(1), bits(1, 2), 1),
    (bits(1), bits(1, 2, 3, 4, 5), 2),
    (bits(1), bits(1, 2, 3, 4, 5, 6), 3),
    (bits(2), bits(3, 4, 5), 1),
    (bits(2), bits(1, 2, 3, 4, 5, 6), 4),
    (bits(2), bits(1, 2, 3, 4, 6), 5),
    (bits(*range(1, CONTEXTS + 1)), bits(7, 8, 9, 10), 1),
]
EXPERTS = {"a": USEFUL[0][:2], "b": USEFUL[3][:2], "c": USEFUL[6][:2]}
REFERENCE = np.array([0.0, 32.0])  # points are (-utility, cost)
_EACH_CONTEXT = 1 << np.arange(CONTEXTS)


def behaviour(rules: Array) -> Array:
    """(policies, contexts) sets of actions, for rules (policies, rules, 2). Unused places are -1."""
    applies = (np.maximum(rules[:, :, :1], 0) & _EACH_CONTEXT) > 0
    return np.take_along_axis(rules[:, :, 1], applies.argmax(axis=1), axis=1) * applies.any(axis=1)


def losses(sets: Array) -> Array:
    """(..., 2, contexts): minus the utility, and the cost."""
    utility = sum(
        worth * ((sets == useful) & ((where & _EACH_CONTEXT) > 0)) for where, useful, worth in USEFUL
    )
    return np.stack([-utility, np.bitwise_count(sets)], axis=-2).astype(float)


def optimal_front() -> Array:
    """Any other set costs something and gives nothing, so the best mixture of these is the optimum."""
    sets = np.array([[0] * CONTEXTS, *([useful] * CONTEXTS for _, useful, _ in USEFUL)])
    return mixture_of_experts(losses(sets), np.random.default_rng(0))


def one_rule_each(rules: Array) -> Array:
    padded = np.full((len(rules), MOST_RULES, 2), -1)
    padded[:, 0] = rules
    return padded


def breed(first: Array, second: Array, actions: int, rng: Generator) -> Array:
    """Each parent's rule is kept, mixed with one of the other's, or dropped. Then about one bit flips."""
    children = np.arange(len(first))[:, None]

    def any_of(parent: Array) -> Array:
        counts = (parent[:, :, 0] >= 0).sum(axis=1, keepdims=True)
        return parent[children, (rng.random(parent.shape[:2]) * counts).astype(int)]

    rules, others = np.hstack([first, second]), np.hstack([any_of(second), any_of(first)])
    fate = np.where(rules[:, :, :1] < 0, 3, rng.integers(4, size=(*rules.shape[:2], 1)))
    mixed = rules ^ ((rules ^ others) & rng.integers(2**62, size=rules.shape))
    rules = np.where(fate == 0, rules, np.where(fate == 1, mixed, -1))
    rules = rules[children, np.argsort(rules[:, :, 0] < 0, axis=1, kind="stable")[:, :MOST_RULES]]

    counts = (rules[:, :, 0] >= 0).sum(axis=1)
    memberships = counts * (CONTEXTS + actions)
    flipped = children[:, 0].repeat(rng.binomial(memberships, 1 / np.maximum(memberships, 1)))
    rule, bit = np.divmod(rng.integers(memberships[flipped]), CONTEXTS + actions)
    is_action = bit >= CONTEXTS
    np.bitwise_xor.at(rules, (flipped, rule, is_action.astype(int)), 1 << bit - CONTEXTS * is_action)
    return rules


class UtilityJudge:
    def score(self, population: Population, rng: Generator) -> Scores:
        objectives = losses(behaviour(population["rules"])).sum(axis=2)
        return Scores(objectives=objectives, violation=np.zeros(len(objectives)))


class Members(Record):
    founders: Array
    rules: Array | None = None
    points: Array | None = None
    ids: Array | None = None
    lineage: Lineage = Lineage()


def names_of(rules: Array) -> Array:
    """A number for each policy that is the same for those that behave alike."""
    return behaviour(rules) @ _NAMING


_NAMING = np.random.default_rng(0).integers(2**63, size=CONTEXTS) | 1


@dataclass(frozen=True)
class DistinctNsga2:
    """The paper's search: no two members behave alike, and a founder whose behaviour is lost comes back."""

    actions: int
    goal: frozenset[tuple[float, ...]]
    state_type = Members

    def init(self, founders: Population, seed: int) -> Members:
        return Members(founders=founders["rules"])

    def ask(self, state: Members, rng: Generator) -> Brood:
        if state.rules is None or state.ids is None:
            return Brood(population={"rules": state.founders}, parents=np.full((len(state.founders), 2), -1))
        count, attempts = len(state.rules), 2 * POOL
        first = rng.integers(count, size=attempts)
        pairs = np.column_stack([first, (first + rng.integers(1, count, size=attempts)) % count])
        children = breed(*state.rules[pairs.T], self.actions, rng)
        alive = np.flatnonzero(children[:, 0, 0] >= 0)
        names = names_of(children[alive])
        twins = np.isin(names, names_of(state.rules))
        firsts = np.sort(np.unique(names, return_index=True)[1])
        # Half of the twins go on, to take over from the member that they behave like.
        kept = np.append(firsts[~twins[firsts]][: POOL - count], np.flatnonzero(twins)[::2])
        return Brood(population={"rules": children[alive[kept]]}, parents=state.ids[pairs[alive[kept]]])

    def tell(self, state: Members, brood: Brood, scores: Scores, rng: Generator) -> Members:
        lineage, ids = state.lineage.extended(brood.parents)
        rules, points = brood.population["rules"], scores.objectives
        if state.rules is not None:
            founders = UtilityJudge().score({"rules": state.founders}, rng).objectives
            rules, points = np.vstack([rules, state.rules]), np.vstack([points, state.points])
            distinct = rng.permutation(np.unique(names_of(rules), return_index=True)[1])
            rank = ranks(points[distinct], np.zeros(len(distinct)))
            near = distinct[rank <= np.sort(rank)[:KEPT][-1]]
            best = near[best_first(points[near], np.zeros(len(near)))[:KEPT]]
            lost = np.flatnonzero(~np.isin(names_of(state.founders), names_of(rules[best])))
            ids = np.append(np.append(ids, state.ids)[best], lost)
            rules, points = (
                np.vstack([rules[best], state.founders[lost]]),
                np.vstack([points[best], founders[lost]]),
            )
        return Members(founders=state.founders, rules=rules, points=points, ids=ids, lineage=lineage)

    def finished(self, state: Members) -> str | None:
        held = set() if state.points is None else set(map(tuple, state.points.tolist()))
        return "solved" if self.goal <= held else None

    def result(self, state: Members) -> Result:
        assert state.rules is not None and state.points is not None and state.ids is not None
        front = ranks(state.points, np.zeros(len(state.ids))) == 0
        return Result({"rules": state.rules[front]}, state.points[front], state.ids[front], state.lineage)


def trial(actions: int, seed: int, experts: bool) -> Search[Members]:
    """From the three experts, or from three random rules."""
    drawn = np.random.default_rng(seed).integers([2**CONTEXTS, 2**actions], size=(3, 2))
    founders = {"rules": one_rule_each(np.array(list(EXPERTS.values())) if experts else drawn)}
    strategy = DistinctNsga2(actions, frozenset(map(tuple, optimal_front().tolist())))
    return run_search(strategy, UtilityJudge(), start_search(strategy, founders, seed), Budget(GENERATIONS))


def baselines(actions: int = 10) -> dict[str, Array]:
    """The fronts that the experts reach without evolution."""
    sets = behaviour(one_rule_each(np.array(list(EXPERTS.values()))))
    each_action = 1 << np.arange(actions)
    united = united_ensemble((sets[:, :, None] & each_action) > 0) @ each_action
    return {
        "experts": non_dominated(losses(sets).sum(axis=2)),
        "weighted ensemble": non_dominated(losses(united).sum(axis=2)),
        "mixture of experts": mixture_of_experts(losses(sets), np.random.default_rng(0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="RHEA on its synthetic domain.")
    parser.add_argument("--actions", type=int, default=10, choices=range(10, 63), metavar="10..62")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rhea, alone = (trial(arguments.actions, arguments.seed, experts) for experts in (True, False))
    fronts = baselines() | {
        "evolution alone": non_dominated(alone.state.points),
        "RHEA": non_dominated(rhea.state.points),
    }
    print(f"{'':20}{'HV':>5}{'HVI':>5}{'DR':>6}{'MCR':>5}{'RUN':>6}  (cost, utility)")
    for name, own in compare_fronts(fronts, fronts["experts"], REFERENCE).items():
        points = " ".join(
            f"({cost:g},{abs(loss):g})" for loss, cost in sorted(fronts[name].tolist(), reverse=True)
        )
        print(f"{name:20}{own.hypervolume:5g}{own.hvi:5g}{own.dr:6.0%}{own.mcr:5g}{own.run:6.0%}  {points}")
    for name, search in (("RHEA", rhea), ("Evolution alone", alone)):
        found = "found" if search.stopped == "solved" else "did not find"
        print(
            f"{name} {found} all {len(optimal_front())} optimal points in {search.generations} generations."
        )
    on_front = rhea.state.ids[ranks(rhea.state.points, np.zeros(len(rhea.state.ids))) == 0]
    shares = contributions(ancestry(rhea.state.lineage, list(EXPERTS), on_front))
    print("The experts' contributions: " + ", ".join(f"{name} {shares.get(name, 0):.0%}" for name in EXPERTS))


if __name__ == "__main__":
    main()
