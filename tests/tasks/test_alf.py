from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evopolicy
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.runs.record import pack, unpack
from evopolicy.search.alf import Alf, AlfState, attainment, pairs, quotas
from evopolicy.search.loop import Budget, Search, run_search, start_search
from evopolicy.search.maes import MaEs
from evopolicy.search.parts import Scores
from evopolicy.search.species import PAPER, AlfSettings, speciate

GENOME = GraphGenome(inputs=3, outputs=1)
PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])


class Judge:
    def __init__(self, fitness):
        self.fitness = fitness

    def score(self, population, rng):
        outputs = GENOME.act(population, np.ones((3, 1)))[:, 0, 0].astype(float)
        return Scores(objectives=-self.fitness(outputs, rng)[:, None], violation=np.zeros(len(outputs)))


def search(chosen, fitness, generations, start=None):
    strategy = Alf(GENOME, chosen)
    start = start or start_search(strategy, {}, 0)
    return run_search(strategy, Judge(fitness), start, Budget(generations))


@PRESETS
@pytest.mark.parametrize("flaw", ["negative", "nan", "noisy"])
def test_flawed_fitness_without_a_target_is_still_optimised(preset, flaw):
    rng = np.random.default_rng(0)

    def fitness(policy):
        miss = abs(policy.act([1.0])[0] - 2)
        if flaw == "nan" and rng.random() < 0.5:
            return np.nan if miss > 0.3 else -miss
        return -1000 - miss + rng.normal(0, 0.1) * (flaw == "noisy") if flaw != "nan" else -miss

    run = evopolicy.evolve(fitness, inputs=1, outputs=1, preset=preset, generations=30, recurrent=False)
    assert run.policy().act([1.0]) == pytest.approx(2, abs=0.15)
    assert not run.summary["solved"]


@settings(max_examples=25)
@given(
    st.sampled_from([AlfSettings(patience=2), PAPER.model_copy(update={"patience": 2})]),
    st.integers(4, 70),
    st.lists(st.floats() | st.just(0.0), min_size=1, max_size=4),
)
def test_no_fitness_whatever_makes_it_die_out(chosen, size, values):
    chosen = chosen.model_copy(update={"population": size, "growth": 2.0})
    state = search(chosen, lambda outputs, rng: rng.choice(values, len(outputs)), 15).state
    assert all(size <= sum(moment.species.values()) <= 2 * size for moment in state.history)
    assert all(np.isfinite(species.leader["weights"]).all() for species in state.species)


def test_a_run_with_no_finite_fitness_says_so(tmp_path):
    run = evopolicy.evolve(
        lambda policy: np.nan, tmp_path / "run", inputs=1, outputs=1, target=0, generations=3
    )
    assert (run.summary["solved"], run.summary["fitness"]) == (False, None)
    assert "no finite fitness" in str(evopolicy.load(tmp_path / "run"))


def test_luck_alone_never_solves():
    rng = np.random.default_rng(0)
    run = evopolicy.evolve(lambda policy: rng.normal(), inputs=1, outputs=1, target=1.5, generations=60)
    assert max(moment.best for moment in run.history.moments) > 2.5
    assert not run.summary["solved"] and abs(run.summary["fitness"]) < 1


@pytest.mark.parametrize(("rematch", "adopted"), [(9.0, True), (-9.0, False)])
def test_under_noise_a_bred_leader_is_tuned_only_if_it_wins_again(rematch, adopted):
    generations = iter(
        [(0, 1.0), (-1, 5.0), (0, rematch)]
    )  # who stands out: leaders are first, the bred last

    def fitness(outputs, rng):
        merit, (who, score) = rng.random(len(outputs)) / 2, next(generations)
        merit[who] = score
        return merit

    lucky = search(AlfSettings(), fitness, 2)
    before, after = lucky.state.species[0], search(AlfSettings(), fitness, 3, lucky).state.species[0]
    assert before.fitness == 5 and not np.array_equal(before.maes.mean, before.leader["weights"])
    assert np.array_equal(after.maes.mean, before.leader["weights"]) == adopted


def test_all_who_share_the_best_score_are_tried():
    verdicts = iter([None, None, 1.0])
    strategy = Alf(GENOME, AlfSettings(), 1.0, lambda individual, rng: next(verdicts))
    judge = Judge(lambda outputs, rng: (np.arange(len(outputs)) % 11 == 0) * 1.0)
    result = run_search(strategy, judge, start_search(strategy, {}, 0), Budget(5))
    assert (result.stopped, result.generations) == ("solved", 1)


def test_the_population_grows_on_extinction_and_shrinks_with_progress():
    stuck = search(PAPER, lambda outputs, rng: np.zeros(len(outputs)), 60)
    sizes = [sum(moment.species.values()) for moment in stuck.state.history]
    assert set(sizes[: PAPER.patience + 1]) == {150} and sizes[-1] == 300
    assert 0 in stuck.state.history[-1].species  # it holds the best
    rising = iter(range(1, 100))
    freed = search(PAPER, lambda outputs, rng: np.full(len(outputs), next(rising)), 80, stuck)
    sizes = [sum(moment.species.values()) for moment in freed.state.history[60:]]
    assert sizes[-1] == 150 and all(
        after == max(150, int(0.95 * before)) for before, after in pairwise(sizes)
    )


def test_the_threshold_steers_towards_five_to_ten_species():
    history = search(PAPER, lambda outputs, rng: -np.abs(outputs - 2), 150).state.history
    assert 5 <= np.median([len(moment.species) for moment in history[30:]]) <= 10


def test_networks_built_alike_are_told_apart_by_what_they_do():
    weights = np.array([[1, 2, 3], [-1, -2, -3], [2, 4, 6.5], [-3, -6, -8], [0, 0, 0], [0, 0, 0]])
    population = GENOME.reweighted(GENOME.create(1, np.random.default_rng(0)), weights)
    probes = Alf(GENOME, PAPER).init({}, 0).probes
    assert speciate(GENOME, population, [], probes, 0.6, most=9).tolist() == [0, 1, 0, 1, 2, 2]
    assert speciate(GENOME, population, [], probes, 0.6, most=2).tolist()[:4] == [0, 1, 0, 1]


def test_parents_differ_and_are_drawn_in_proportion():
    appeal = np.array([0.6, 0.3, 0.1, 0.5, 0.0, 0.0])
    drawn = pairs(appeal, np.array([0, 3, 4, 6]), np.array([20_000, 5, 5]), np.random.default_rng(0))
    assert drawn[20_000:].tolist() == [[3, 3]] * 5 + [[4, 5]] * 5
    kinds, counts = np.unique(drawn[:20_000], axis=0, return_counts=True)
    assert kinds.tolist() == [[0, 1], [0, 2], [1, 2]]
    expected = [appeal[a] * appeal[b] * (1 / (1 - appeal[a]) + 1 / (1 - appeal[b])) for a, b in kinds]
    np.testing.assert_allclose(counts / 20_000, expected, atol=0.01)


def test_attainment_shifts_negative_fitness():
    assert attainment(np.array([-np.inf, -100, 50, 300]), worst=-100, goal=200).tolist() == [0, 0, 0.5, 1]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=10), st.integers(10, 500), st.integers(1, 20))
def test_quotas_add_up_and_leave_nobody_out(claims, total, least):
    shares = quotas(np.array(claims), total, least)
    assert shares.sum() == total and shares.min() >= min(least, total // len(claims))


@pytest.mark.parametrize(("size", "rotated", "generations"), [(8, True, 300), (120, False, 2200)])
def test_tuning_learns_the_shape_of_a_narrow_valley(size, rotated, generations):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(size, size)))[0] if rotated else np.eye(size)
    tuning, widths = MaEs.around({}, np.ones(size), 1.0), np.geomspace(1, 1000, size)
    for _ in range(generations):
        noise = tuning.noise(12, rng)
        tuning = tuning.updated(noise, -(((tuning.weights(noise) @ axes) * widths) ** 2).sum(axis=1))
    assert np.abs(tuning.mean).max() < 1e-4


@pytest.mark.parametrize("chosen", [AlfSettings(patience=3, population=70), PAPER])
def test_a_saved_search_goes_on_as_if_it_had_never_stopped(chosen):
    def fitness(outputs, rng):
        return -np.abs(outputs - 2) + rng.normal(0, 0.1, len(outputs))

    saved = unpack(Search[AlfState], *pack(search(chosen, fitness, 20)))
    assert pack(search(chosen, fitness, 40, saved).state) == pack(search(chosen, fitness, 40).state)


def test_a_long_history_is_thinned_evenly():
    chosen = AlfSettings(population=4, growth=1)
    history = search(chosen, lambda outputs, rng: -np.abs(outputs), 2203).state.history
    assert [moment.generation for moment in history] == [*range(1, 2203, 4), 2203]
