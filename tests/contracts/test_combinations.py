"""Each genome, judge and strategy that go together run, save and resume. The others are refused by name."""

import numpy as np
import pytest
from builders import MAILING, mailing
from contracts.random_search import RandomSearch
from results import result_of

import evopolicy
from evopolicy import InputError
from evopolicy.search.settings import CUSTOM, STRATEGIES


class Linear(evopolicy.Genome):
    inputs = outputs = 0

    def __init__(self, inputs, outputs):
        self.inputs, self.outputs = inputs, outputs

    def create(self, count, rng):
        return {"weights": rng.standard_normal((count, self.outputs, self.inputs), np.float32)}

    def breed(self, population, parents, rng):
        weights = population["weights"][parents[:, 0]]
        return {"weights": weights + 0.2 * rng.standard_normal(weights.shape, np.float32)}

    def act(self, population, observations, state=None):
        return (population["weights"] @ observations).astype(np.float32)


def start(judge, folder, **options):
    if judge == "task":
        return evopolicy.evolve(
            "cartpole", folder, target=1000, steps=20, confirmations=2, population=8, **options
        )
    mailing(300).write_csv(table := folder.parent / "past.csv")
    conditions = 2 if options.get("genome") == "rules" else 0
    quick = {"predictor": "linear", "population": 8, "conditions": conditions}
    return evopolicy.fit(table, out=folder, **MAILING, **quick, **options)


def combinations(allowed):
    return [
        (judge, genome, strategy)
        for judge, genomes in STRATEGIES.items()
        for genome, strategies in genomes.items()
        for strategy in ("alf", "maes", "nsga2", CUSTOM)
        if (strategy in (*strategies, CUSTOM)) == allowed
    ]


def parts_of(genome, strategy):
    return {
        "genome": Linear if genome == CUSTOM else genome,
        "strategy": RandomSearch if strategy == CUSTOM else strategy,
    }


@pytest.mark.parametrize(("judge", "genome", "strategy"), combinations(allowed=True))
def test_an_allowed_combination_runs_saves_and_resumes(tmp_path, judge, genome, strategy):
    parts = parts_of(genome, strategy)
    start(judge, tmp_path / "whole", generations=4, **parts)
    start(judge, tmp_path / "cut", generations=2, **parts)
    assert evopolicy.load(tmp_path / "cut").summary["generations"] == 2
    again = {name: part for name, part in parts.items() if not isinstance(part, str)}
    if again:
        with pytest.raises(InputError, match=r"does not keep (Linear|RandomSearch)\. Give it again"):
            evopolicy.resume(tmp_path / "cut", generations=4)
    evopolicy.resume(tmp_path / "cut", generations=4, **again)
    apart = ("test_openings", "warnings")
    assert result_of(tmp_path / "cut", apart) == result_of(tmp_path / "whole", apart)


@pytest.mark.parametrize(("judge", "genome", "strategy"), combinations(allowed=False))
def test_any_other_is_refused_by_name(tmp_path, judge, genome, strategy):
    with pytest.raises(InputError, match=f"'{strategy}' cannot evolve a {genome} genome on a {judge}"):
        start(judge, tmp_path / "run", **parts_of(genome, strategy))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genome": "dence"}, "Did you mean 'dense'"),
        ({"strategy": "cma"}, "There is no strategy 'cma'"),
        ({"genome": "rules", "hidden": 3}, "--hidden is for a graph genome"),
        ({"strategy": "maes", "minimize_size": True}, "needs a front"),
        ({"genome": Linear(3, 9)}, "has 3 inputs and 9 outputs"),
        ({"genome": lambda inputs, outputs: None}, "lacks 'inputs'"),
        ({"strategy": lambda genome, size: genome}, "lacks 'state_type', 'init'"),
        ({"strategy": RandomSearch(None, 8)}, "or its class"),
    ],
)
def test_a_part_that_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        start("task", tmp_path / "run", **options)


@pytest.mark.parametrize(
    "parts",
    [{"genome": "dense"}, {"genome": "rules"}, {"genome": "dense", "strategy": RandomSearch}],
    ids=["dense", "rules", "random"],
)
def test_cartpole_is_solved(parts):
    assert evopolicy.evolve("cartpole", generations=300, **parts).summary["solved"]


def test_a_random_search_finds_a_policy_for_a_table():
    run = evopolicy.fit(
        mailing(1000), strategy=RandomSearch, generations=3, predictor="linear", conditions=0, **MAILING
    )
    assert run.summary["generations"] == 3 and run.recommended


@pytest.mark.parametrize("strategy", ["nsga2", "alf"])
def test_graphs_grow_on_a_table(strategy):
    quick = {"predictor": "linear", "conditions": 0, "population": 32, "generations": 60}
    run = evopolicy.fit(mailing(1000), genome="graph", strategy=strategy, preset="paper", **quick, **MAILING)
    graphs = [policy for policy in run.policies.front.values() if getattr(policy, "genome", None)]
    neurons = [
        policy.genome.neurons(policy.individual)[0] for policy in graphs if policy.genome.kind == "graph"
    ]
    assert max(neurons) > min(neurons)
