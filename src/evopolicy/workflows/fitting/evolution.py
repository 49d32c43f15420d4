"""Evolving prescriptors against the predictor, on a sample of the training rows."""

import numpy as np

from evopolicy.experts.best_actions import best_constants, try_constants
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.judges.table import TableJudge
from evopolicy.policies.table_policy import TableGenome
from evopolicy.progress import progress_bar, step
from evopolicy.runs.record import Array, Record
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.search.parts import Population
from evopolicy.workflows.fitting.knowledge import Knowledge
from evopolicy.workflows.fitting.settings import Settings

SEARCH_ROWS = 4096


class Evolution(Record):
    genome: TableGenome
    origins: tuple[str, ...]  # what each founder is
    constants: Array  # (constants, actions) the best constant actions
    search: Search[Nsga2State]


def evolve_front(knowledge: Knowledge, settings: Settings) -> Evolution:
    harness, goals = knowledge.harness, knowledge.decisions.roles.goals
    rng = np.random.default_rng(settings.seed)
    inputs, outputs = harness.encoder.width, harness.space.outputs
    units = 32 if settings.paper or len(harness.space.actions) == 1 else 48
    dense = DenseGenome(inputs=inputs, outputs=outputs, units=units, operators=settings.preset)
    genome = dense if settings.genome == "dense" else GraphGenome(inputs=inputs, outputs=outputs)

    with step("Seeding the first population"):
        judge = TableJudge(
            genome, harness, goals, knowledge.predictor, knowledge.contexts.take(slice(SEARCH_ROWS))
        )
        menu = try_constants(judge, knowledge.training.actions, rng)
        constants = best_constants(judge, menu)
        if settings.paper:
            founders, origins = genome.create(settings.population, rng), ("random",) * settings.population
            strategy = Nsga2(
                genome, settings.population, breeding_share=0.2, mate_nearby=False, patience=None
            )
        else:
            from evopolicy.experts.founders import seeded_founders

            usual = knowledge.practice.habits(harness.space, judge.contexts).usual()
            seeded, origins = seeded_founders(dense, judge, menu, constants, usual, rng)
            founders, strategy = _as_genome(genome, seeded), Nsga2(genome, settings.population)

    budget = Budget(settings.generations, settings.seconds)
    with progress_bar("Evolving") as show:

        def watch(search: Search[Nsga2State]) -> None:
            show(budget.spent(search), f"generation {search.generations}")

        start = Search[Nsga2State](state=Nsga2State(founders=founders), seed=settings.seed)
        search = run_search(strategy, judge, start, budget, watch)
    return Evolution(genome=genome, origins=origins, constants=constants, search=search)


def _as_genome(genome: TableGenome, dense: Population) -> Population:
    if isinstance(genome, DenseGenome):
        return dense
    hidden, output = dense["hidden"], dense["output"]
    return genome.from_dense(hidden[..., :-1], hidden[..., -1], output[..., :-1], output[..., -1])
