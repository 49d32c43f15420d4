"""Evolving prescriptors against the predictor, on a sample of the training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evopolicy.experts.best_actions import best_constants, try_constants
from evopolicy.experts.imitation.tables import coverage_on
from evopolicy.experts.rhea import Rhea
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.rules.coverage import Repaired
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.judges.table import TableJudge
from evopolicy.policies.rule_columns import table_vocabulary
from evopolicy.policies.table_policy import TableGenome
from evopolicy.progress import progress_bar, say, step
from evopolicy.runs.journal import recall, remember
from evopolicy.runs.record import Array, Record
from evopolicy.search.loop import Budget, Search, run_search
from evopolicy.search.nsga2 import Nsga2, Nsga2State
from evopolicy.tabular.founding import (
    Founders,
    as_genome,
    expert_networks,
    expert_rules,
    seeded_rules,
)
from evopolicy.tabular.gathering import Consulted
from evopolicy.tabular.knowledge import MODEL_SEED, Knowledge
from evopolicy.tabular.settings import Settings

SEARCH_ROWS = 4096
_MOST_OUTPUTS, _FEWEST_ROWS = 12 * SEARCH_ROWS, 1024  # of one policy, over all rows
_STAGE = "evolution"


class Evolution(Record):
    genome: TableGenome
    origins: tuple[str, ...]  # what each founder is; the experts come first
    constants: Array  # (constants, actions) the best constant actions
    search: Search[Nsga2State]
    inputs: tuple[str, ...] | None = None  # the column behind each feature that its policies read


def evolve_front(knowledge: Knowledge, settings: Settings, experts: Sequence[Consulted] = ()) -> Evolution:
    harness, goals = knowledge.harness, knowledge.decisions.roles.goals
    genome, contexts = _genome(knowledge, settings), knowledge.contexts.take(slice(SEARCH_ROWS))
    judge = TableJudge(genome, harness, goals, knowledge.predictor, contexts)
    inputs, start = (
        tuple(name for name in harness.encoder.owners if name not in harness.encoder.hidden),
        recall(_STAGE, Evolution),
    )
    if start is None or start.inputs != inputs:
        if start:
            say("The saved search read the table in another way, so it starts again.")
        start = _founded(genome, judge, knowledge, settings, experts).model_copy(update={"inputs": inputs})
    # A generation's cost grows with the outputs. The front is scored again on more rows afterwards.
    if (rows := max(_FEWEST_ROWS, _MOST_OUTPUTS // genome.outputs)) < len(contexts):
        judge = TableJudge(genome, harness, goals, knowledge.predictor, contexts.take(slice(rows)))
    breeder = (
        Repaired(genome, coverage_on(genome, judge).pruned) if isinstance(genome, RulesGenome) else genome
    )
    nsga2 = Nsga2(breeder, settings.population)
    if settings.paper:
        nsga2 = replace(nsga2, breeding_share=0.2, mate_nearby=False, patience=None)
    budget = Budget(settings.generations, settings.seconds)
    with progress_bar("Evolving") as show:

        def watch(search: Search[Nsga2State]) -> None:
            remember(_STAGE, start.model_copy(update={"search": search}), search.seconds)
            show(budget.spent(search), f"generation {search.generations}")

        watch(start.search)
        search = run_search(Rhea(nsga2, np.arange(len(experts))), judge, start.search, budget, watch)
    return start.model_copy(update={"search": search})


def _founded(
    genome: TableGenome,
    judge: TableJudge,
    knowledge: Knowledge,
    settings: Settings,
    experts: Sequence[Consulted],
) -> Evolution:
    harness, rng = knowledge.harness, np.random.default_rng(settings.seed)
    with step("Seeding the first population"):
        menu = try_constants(judge, knowledge.training.actions, np.random.default_rng(MODEL_SEED))
        constants = best_constants(judge, menu)
        if settings.paper:
            count = max(1, settings.population - len(experts))
            founders = Founders(genome.create(count, rng), ("random",) * count)
        elif not harness.encoder.visible and isinstance(genome, DenseGenome):
            steady = genome.constant(harness.space.outputs_for(constants[:, :, None])[:, :, 0])
            founders = Founders(steady, ("constant",) * len(constants))
        elif isinstance(genome, RulesGenome):
            founders = seeded_rules(genome, judge, menu, constants, rng)
        else:
            from evopolicy.experts.founders import seeded_founders

            usual = knowledge.practice.propensities(harness.space, judge.contexts).usual()
            seeded, origins = seeded_founders(_dense(knowledge, settings), judge, menu, constants, usual, rng)
            founders = Founders(as_genome(genome, seeded), origins)
    if experts:
        with step("Distilling the experts"):
            if isinstance(genome, RulesGenome):
                distilled = expert_rules(genome, experts, rng)
            else:
                distilled = as_genome(
                    genome, expert_networks(_dense(knowledge, settings), judge, experts, rng)
                )
        origins = (*(each.origin for each in experts), *founders.origins)
        founders = Founders(genome.join([distilled, founders.population]), origins)
    search = Search[Nsga2State](state=Nsga2State(founders=founders.population), seed=settings.seed)
    return Evolution(genome=genome, origins=founders.origins, constants=constants, search=search)


def _dense(knowledge: Knowledge, settings: Settings) -> DenseGenome:
    encoder, space = knowledge.harness.encoder, knowledge.harness.space
    units = 32 if settings.paper or len(space.actions) == 1 else 48
    return DenseGenome(inputs=encoder.inputs, outputs=space.outputs, units=units, operators=settings.preset)


def _genome(knowledge: Knowledge, settings: Settings) -> TableGenome:
    encoder, space = knowledge.harness.encoder, knowledge.harness.space
    if not encoder.visible:  # every genome could only be a constant
        return _dense(knowledge, settings)
    if settings.genome == "rules":
        vocabulary = table_vocabulary(encoder, space, knowledge.contexts.values[:SEARCH_ROWS], encoder.hidden)
        return RulesGenome(vocabulary=vocabulary, most=settings.conditions)
    if settings.genome == "graph":
        return GraphGenome(inputs=encoder.inputs, outputs=space.outputs, networks=1)
    return _dense(knowledge, settings)
