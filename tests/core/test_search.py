from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from evopolicy.genomes.dense import DenseGenome
from evopolicy.runs.driver import Driver
from evopolicy.runs.record import pack, unpack
from evopolicy.search.fronts import crowding, front_of, hypervolume, ranks, spread_evenly
from evopolicy.search.lineage import Lineage
from evopolicy.search.loop import Budget, Search, drive_search, run_search
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Scores

GENOME = DenseGenome(inputs=1, outputs=2, units=3)
points = st.integers(1, 4).flatmap(lambda k: arrays(float, (12, k), elements=st.integers(0, 4).map(float)))


class TwoTargets:
    """Squared distances to (0, 0) and (1, 0). The front is the segment between them."""

    def __init__(self, least_first=-np.inf):
        self.least_first = least_first

    def score(self, population, rng):
        x, y = GENOME.act(population, np.ones((1, 1)))[:, :, 0].T.astype(float)
        objectives = np.column_stack([x**2 + y**2, (x - 1) ** 2 + y**2])
        return Scores(objectives=objectives, violation=np.maximum(self.least_first - x, 0))


def fresh():
    return Search[Nsga2State](state=Nsga2State(founders=GENOME.create(40, np.random.default_rng(0))), seed=0)


@given(points)
def test_ranks_count_the_layers_of_domination(objectives):
    rank = ranks(objectives, np.zeros(len(objectives)))
    for own, point in zip(rank, objectives, strict=True):
        dominating = (objectives <= point).all(axis=1) & (objectives < point).any(axis=1)
        assert own == rank[dominating].max(initial=-1) + 1


def test_the_infeasible_and_nan_rank_last():
    objectives = np.array([[0.0, 0], [5, 5], [1, 1], [np.nan, 0]])
    assert ranks(objectives, np.array([2.0, 0, 1, 0])).tolist() == [2, 0, 1, 3]


@given(points)
def test_hypervolume_counts_the_dominated_unit_cells(objectives):
    cells = np.indices([5] * objectives.shape[1]).reshape(objectives.shape[1], -1).T
    dominated = (objectives[:, None] <= cells).all(axis=2).any(axis=0)
    assert hypervolume(objectives, np.full(objectives.shape[1], 5.0)) == dominated.sum()


def test_crowding_and_thinning_on_a_line():
    line = np.array([[0.0, 4], [1, 3], [2, 2], [4, 0]])
    assert crowding(line).tolist() == [np.inf, 1.0, 1.5, np.inf]
    assert spread_evenly(line, 3).tolist() == [0, 2, 3]
    assert front_of(np.vstack([line, line, line + 1]), np.zeros(12)).tolist() == [0, 1, 2, 3]


def test_a_child_is_half_of_each_parent():
    lineage, _ = Lineage().extended(np.full((3, 2), -1))
    lineage, _ = lineage.extended(np.array([[0, 1]]))
    lineage, ids = lineage.extended(np.array([[3, 2], [3, 3]]))
    assert lineage.founder_shares(ids).tolist() == [[0.25, 0.25, 0.5], [0.5, 0.5, 0]]


def test_nsga2_finds_a_known_front_never_loses_ground_and_stops():
    search = run_search(Nsga2(GENOME, 40, archive_size=60), TwoTargets(), fresh(), Budget(500))
    assert search.stopped == "converged"
    assert (np.diff(search.state.progress) >= -1e-12).all()
    # Under (1 - sqrt(f))^2 lies a sixth of the unit square.
    assert hypervolume(search.state.archive.objectives, np.ones(2)) == pytest.approx(5 / 6, abs=0.02)


def test_nsga2_keeps_a_constraint():
    search = run_search(Nsga2(GENOME, 40), TwoTargets(least_first=0.5), fresh(), Budget(80))
    assert search.state.archive.objectives[:, 0].min() == pytest.approx(0.25, abs=0.03)
    assert not search.state.archive.violation.any()


def test_a_saved_search_goes_on_as_if_it_had_never_stopped():
    strategy = Nsga2(GENOME, 40)
    whole = run_search(strategy, TwoTargets(), fresh(), Budget(10))
    half = unpack(Search[Nsga2State], *pack(run_search(strategy, TwoTargets(), fresh(), Budget(5))))
    assert pack(run_search(strategy, TwoTargets(), half, Budget(10)).state) == pack(whole.state)


def test_an_interrupt_passes_through_a_search_that_is_only_a_step():
    class Interrupted(TwoTargets):
        calls = count()

        def score(self, population, rng):
            if next(self.calls) == 2:
                raise KeyboardInterrupt
            return super().score(population, rng)

    with pytest.raises(KeyboardInterrupt):
        run_search(Nsga2(GENOME, 40), Interrupted(), fresh(), Budget(10))


def test_an_interrupt_keeps_the_last_whole_generation():
    def interrupt(search):
        if search.generations == 3:
            raise KeyboardInterrupt
        return search

    search = drive_search(Nsga2(GENOME, 40), TwoTargets(), fresh(), Budget(10), Driver("a", "A"), interrupt)
    assert (search.stopped, search.generations, search.evaluations) == ("interrupted", 3, 120)
