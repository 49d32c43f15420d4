"""One round: refit the predictor, then evolve the last round's population further against it."""

from typing import Any

import numpy as np
from numpy.random import Generator

from evopolicy.control.plan import LearnSettings
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.judges.model import ModelJudge
from evopolicy.policies.task_policy import TaskPolicies
from evopolicy.predictors.episodes.experience import Experience
from evopolicy.predictors.episodes.predictor import EpisodePredictor
from evopolicy.predictors.episodes.training import fit_predictor
from evopolicy.runs.record import Array, Record
from evopolicy.search.alf import Alf, AlfState
from evopolicy.search.loop import Budget, Search, run_search, start_search
from evopolicy.search.maes import MaEs, WeightSearch
from evopolicy.search.parts import Judge, Moment, Population, Result
from evopolicy.search.species import AlfSettings
from evopolicy.tasks.coding import Coding

_UNITS = {"dense": 16, "graph": 8}  # hidden neurons; a graph only starts with them
_PLAY_OFFS = 4  # samples on which finalists are compared
_STALLED = 0.1  # a gain over the last champion, as a share of the lead over an untrained network
_RIVAL_ROUNDS = 3  # that a rival has to overtake the population
_ELITES = 8
_FIT, _EVOLVE = range(3, 5)  # random streams, after those of the search loop
AnySearch = Search[MaEs] | Search[AlfState]


class Round(Record):
    """Where learning stands after a round."""

    number: int
    predictor: EpisodePredictor
    search: AnySearch
    # A population shaped by an early, wrong predictor can be stuck on a poor way of doing the task.
    # While it stalls, a fresh one evolves beside it, and takes its place if it gets ahead.
    rival: AnySearch | None
    policies: TaskPolicies  # the champion, then elites to explore with
    moments: tuple[Moment, ...]  # one a round, with the predictor's scores

    def judge(self, experience: Experience) -> ModelJudge:
        return ModelJudge(self.predictor, experience, self.policies.genome, self.policies.coding)


def alf_settings(settings: LearnSettings) -> AlfSettings:
    return AlfSettings(population=settings.population, growth=1.0, hidden=_UNITS[settings.genome])


def next_round(
    settings: LearnSettings, blank: Coding, experience: Experience, last: Round | None, final: bool
) -> Round:
    """`blank` is the task's coding before any observation has set its scale."""
    number = last.number + 1 if last else 1
    rng = np.random.default_rng([settings.seed, number, _FIT])
    predictor = fit_predictor(settings.predictor, experience, last.predictor if last else None, rng)
    coding = _scaled(blank, predictor)
    genome = GraphGenome(inputs=coding.inputs, outputs=coding.outputs)
    judge = ModelJudge(predictor, experience, genome, coding, curious=not final)
    breeder = _Breeder(settings, genome, judge, np.random.default_rng([settings.seed, number, _EVOLVE]))

    search = breeder.evolved(last.search if last else breeder.fresh())
    finalists, rival = [breeder.finalists(search)], last.rival if last else None
    if last:
        finalists.append(last.policies.policy(0).individual)
        untrained, now, before = breeder.compare([breeder.brood(breeder.fresh(), 1), *finalists])
        gain, lead = now.max() - before[0], now.max() - untrained[0]
        # Without rollouts a rival costs little, so there always is one.
        if judge.horizon == 1 or lead <= 0 or gain <= _STALLED * lead:
            young = rival and rival.generations < _RIVAL_ROUNDS * settings.generations
            rival = breeder.evolved(rival if rival and young else breeder.fresh())
            finalists.append(breeder.finalists(rival))
    by_group = breeder.compare(finalists)
    if rival and len(finalists) > 2 and by_group[2].max() > by_group[0].max():
        search, rival = rival, None
    fitness = np.concatenate(by_group)
    champion = genome.take(genome.join(finalists), fitness.argmax(0, keepdims=True))

    elites = [breeder.brood(one, _ELITES // 2 if rival else _ELITES) for one in (search, rival) if one]
    earlier, history = last.moments if last else (), breeder.strategy.result(search.state).history
    moment = Moment(
        generation=breeder.generations + (earlier[-1].generation if earlier else 0),
        evaluations=breeder.evaluations + (earlier[-1].evaluations if earlier else 0),
        best=fitness.max() if np.isfinite(fitness.max()) else None,
        median=None,
        neurons=int(genome.neurons(champion)[0]),
        species=history[-1].species if history else {0: settings.population},
    )
    return Round(
        number=number,
        predictor=predictor,
        search=search,
        rival=rival,
        policies=TaskPolicies(genome=genome, population=genome.join([champion, *elites]), coding=coding),
        moments=(*earlier, moment),
    )


class _Breeder:
    """Evolves either genome against one judge, and counts the work."""

    def __init__(self, settings: LearnSettings, genome: GraphGenome, judge: Judge, rng: Generator) -> None:
        self.settings, self.judge, self.genome, self.rng = settings, judge, genome, rng
        maes, alf = WeightSearch(genome, settings.population), Alf(genome, alf_settings(settings))
        self.strategy: Any = maes if settings.genome == "dense" else alf
        self.generations = self.evaluations = 0

    def fresh(self) -> AnySearch:
        seed = int(self.rng.integers(2**63))
        founders = _first_network(self.genome, self.rng) if self.settings.genome == "dense" else {}
        return start_search(self.strategy, founders, seed)

    def evolved(self, search: Any) -> AnySearch:
        start = search.model_copy(update={"state": self.strategy.restarted(search.state)})
        budget = Budget(start.generations + self.settings.generations)
        end = run_search(self.strategy, self.judge, start, budget)
        self.generations += end.generations - start.generations
        self.evaluations += end.evaluations - start.evaluations
        return end

    def finalists(self, search: AnySearch) -> Population:
        result: Result = self.strategy.result(search.state)
        return result.finalists or result.population

    def brood(self, search: AnySearch, count: int) -> Population:
        """The best `count` of one more generation."""
        children = self.strategy.ask(search.state, self.rng).population
        costs = self.judge.score(children, self.rng).objectives[:, 0]
        return self.genome.take(children, np.argsort(costs, kind="stable")[:count])

    def compare(self, groups: list[Population]) -> list[Array]:
        """For each group, how well its members do on samples that all share."""
        everyone = self.genome.join(groups)
        costs = np.mean([self.judge.score(everyone, self.rng).objectives[:, 0] for _ in range(_PLAY_OFFS)], 0)
        ends = np.cumsum([self.genome.count(group) for group in groups])
        return np.split(np.nan_to_num(-costs, nan=-np.inf), ends[:-1])


def _scaled(blank: Coding, predictor: EpisodePredictor) -> Coding:
    """Two deviations make one unit. The first few episodes would set a scale that later ones far exceed, so
    it follows the experience, and the population adapts as it does to the predictor."""
    centre, deviation = predictor.scaling[:, : blank.inputs]
    return blank.model_copy(update={"scaling": np.column_stack([centre, 1 / (2 * deviation)])})


def _first_network(genome: GraphGenome, rng: Generator) -> Population:
    """A dense network whose hidden units bend at many places, and whose outputs start at 0."""
    units = _UNITS["dense"]
    weights = rng.standard_normal((1, units, genome.inputs)) * 2 / np.sqrt(genome.inputs)
    hidden = np.concatenate([weights, rng.standard_normal((1, units, 1)) * 0.7], axis=2)
    return genome.from_layers(hidden, np.zeros((1, genome.outputs, units + 1)))
