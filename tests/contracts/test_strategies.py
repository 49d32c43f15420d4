"""What every strategy promises."""

import numpy as np
import pytest
from contracts.random_search import RandomSearch

from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.runs.record import pack, unpack
from evopolicy.search.alf import Alf
from evopolicy.search.loop import Budget, run_search, search_type, start_search
from evopolicy.search.maes import WeightSearch
from evopolicy.search.nsga2 import Nsga2, Rhea
from evopolicy.search.parts import Scores
from evopolicy.search.species import PAPER, AlfSettings
from evopolicy.search.target import Confirming

GENOME, SIZE = GraphGenome(inputs=3, outputs=1), 24
FOUNDERS = GENOME.create(SIZE, np.random.default_rng(0))
STRATEGIES = {
    "nsga2": Nsga2(GENOME, SIZE),
    "rhea": Rhea(Nsga2(GENOME, SIZE), np.arange(2)),
    "alf": Alf(GENOME, AlfSettings(population=SIZE)),
    "alf-paper": Alf(GENOME, PAPER),
    "maes": WeightSearch(GENOME, SIZE),
    "random": RandomSearch(GENOME, SIZE),
    "confirming": Confirming(RandomSearch(GENOME, SIZE), GENOME, None, lambda individual, rng: None),
}
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)


def miss(population):
    return np.abs(GENOME.act(population, np.ones((3, 1)))[:, 0].astype(float) - 4)


class Judge:
    """The distance of an output from 4. A share of the scores is NaN."""

    def __init__(self, lost=0.0):
        self.lost = lost

    def score(self, population, rng):
        costs = miss(population)
        costs[rng.random(len(costs)) < self.lost] = np.nan
        return Scores(objectives=costs, violation=np.zeros(len(costs)))


def searched(strategy, generations, start=None, lost=0.0, seed=0):
    start = start or start_search(strategy, FOUNDERS, seed)
    return run_search(strategy, Judge(lost), start, Budget(generations))


@each_strategy
@pytest.mark.parametrize("lost", [0.0, 0.3])
def test_it_improves_on_its_founders_and_reports_true_scores(strategy, lost):
    result = strategy.result(searched(strategy, 40, lost=lost).state)
    assert miss(result.population).min() < miss(FOUNDERS).min() / 2
    assert result.objectives.shape == (GENOME.count(result.population), 1)
    judged = np.isfinite(result.objectives)
    np.testing.assert_allclose(result.objectives[judged], miss(result.population)[judged], atol=1e-5)


@each_strategy
def test_it_has_a_result_after_one_generation_even_of_nothing_but_nan(strategy):
    assert GENOME.count(strategy.result(searched(strategy, 1, lost=1.0).state).population) >= 1


@each_strategy
def test_no_method_changes_the_state_that_it_is_given(strategy):
    search = searched(strategy, 3)
    before = pack(search)
    searched(strategy, 5, search)
    strategy.result(search.state)
    assert pack(search) == before


@each_strategy
def test_the_seed_fixes_the_search_through_saving_and_opening(strategy):
    opened = unpack(search_type(strategy), *pack(searched(strategy, 4)))
    whole = pack(searched(strategy, 8).state)
    assert pack(searched(strategy, 8, opened).state) == whole
    assert pack(searched(strategy, 40, seed=1).state) != pack(searched(strategy, 40).state)


@pytest.mark.parametrize("name", ["nsga2", "rhea", "alf"])
def test_a_lineage_leads_back_to_the_founders(name):
    result = STRATEGIES[name].result(searched(STRATEGIES[name], 6).state)
    shares = result.lineage.founder_shares(result.ids)
    assert shares.shape[1] == SIZE and shares.sum(axis=1) == pytest.approx(1)
