"""Evolving prescriptors against the predictor, on a sample of the training rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ConfigDict, InstanceOf, model_validator

from evopolicy.errors import InputError
from evopolicy.experts.best_actions import best_constants, try_constants
from evopolicy.experts.metrics import ancestry
from evopolicy.genomes.dense import DenseGenome, layers
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.rules.genome import RulesGenome, as_rules
from evopolicy.genomes.saving import AnyGenome
from evopolicy.judges.table import TableJudge
from evopolicy.policies.rule_columns import coverage_of, table_vocabulary
from evopolicy.progress import say, step
from evopolicy.runs.driver import Driver
from evopolicy.runs.record import Array, Record
from evopolicy.search.alf import Alf
from evopolicy.search.fronts import spread_evenly
from evopolicy.search.loop import Budget, Search, drive_search, start_search
from evopolicy.search.nsga2 import Nsga2, Rhea
from evopolicy.search.parts import Population, Result, Strategy
from evopolicy.search.settings import CUSTOM, own_genome, own_strategy
from evopolicy.search.species import AlfSettings
from evopolicy.tabular.founding import Founders, expert_networks, expert_rules, seeded_networks, seeded_rules
from evopolicy.tabular.gathering import Consulted
from evopolicy.tabular.models import MODEL_SEED, FittedModels
from evopolicy.tabular.settings import Settings

SEARCH_ROWS = 4096
_MOST_OUTPUTS, _FEWEST_ROWS = 12 * SEARCH_ROWS, 1024  # of one policy, over all rows
_DRIVER = Driver("evolution", "Evolving")


class Founding(Record):
    """What a search started from. A run keeps this much of it, since a strategy's state may be the user's class."""

    model_config = ConfigDict(extra="ignore")

    genome: AnyGenome
    origins: tuple[str, ...]  # what each founder is; the experts come first
    constants: Array  # (constants, actions) the best constant actions
    inputs: tuple[str, ...] | None = None  # the column behind each feature that its policies read


class FrontSearch[State: Record](Founding):
    """What a checkpoint holds."""

    founders: Population
    search: Search[State]

    @model_validator(mode="before")
    @classmethod
    def _with_founders(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Some checkpoints have the founders only in NSGA-II's state."""
        return (
            fields if "founders" in fields else fields | {"founders": fields["search"]["state"]["founders"]}
        )


class EvolvedFront(Founding):
    founders: Population
    search: Search[Any]
    result: InstanceOf[Result]

    def candidates(self, most: int) -> tuple[Population, Array]:
        """Individuals and their ids: the seeded founders, experts first, and at most `most` of the front.

        The founders owe nothing to luck on the search's sample.
        """
        result, seeded = self.result, np.flatnonzero(~np.isin(self.origins, ("constant", "random")))
        kept = spread_evenly(np.nan_to_num(result.objectives), most)
        parts = [self.genome.take(self.founders, seeded), self.genome.take(result.population, kept)]
        ids = np.full(len(kept), -1) if result.ids is None else result.ids[kept]
        return self.genome.join(parts), np.concatenate([seeded, ids])

    def ancestry(self, ids: Array) -> list[dict[str, float]]:
        """Each one's descent from the origins. It is "unknown" if the strategy kept no lineage."""
        if self.result.lineage:
            return ancestry(self.result.lineage, self.origins, ids)
        return [
            {self.origins[own_id] if 0 <= own_id < len(self.origins) else "unknown": 1.0} for own_id in ids
        ]


def evolve_front(models: FittedModels, settings: Settings, experts: Sequence[Consulted] = ()) -> EvolvedFront:
    harness, goals, contexts = models.harness, models.data.goals, models.contexts.take(slice(SEARCH_ROWS))
    if not harness.encoder.visible:  # every genome could only be a constant
        settings = settings.model_copy(
            update={"genome": "dense", "strategy": settings.strategy.replace("alf", "nsga2")}
        )
    genome = _genome(models, settings)
    # A generation's cost grows with the outputs. The front is scored again on more rows afterwards.
    judge = seeding_judge = TableJudge(genome, harness, goals, models.predictor, contexts)
    if (rows := max(_FEWEST_ROWS, _MOST_OUTPUTS // genome.outputs)) < len(contexts):
        judge = TableJudge(genome, harness, goals, models.predictor, contexts.take(slice(rows)))
    strategy = _strategy(genome, judge, settings, len(experts))
    kind = FrontSearch[strategy.state_type]  # type: ignore[name-defined]
    inputs = tuple(name for name in harness.encoder.owners if name not in harness.encoder.hidden)
    start = _DRIVER.recall(kind)
    if start is None or start.inputs != inputs:
        if start:
            say("The saved search read the table in another way, so it starts again.")
        (founders, origins), constants = _founded(genome, seeding_judge, models, settings, experts)
        search = start_search(strategy, founders, settings.seed)
        start = kind(
            genome=genome,
            origins=origins,
            constants=constants,
            inputs=inputs,
            founders=founders,
            search=search,
        )
    budget = Budget(settings.generations, settings.seconds)
    search = drive_search(
        strategy,
        judge,
        start.search,
        budget,
        _DRIVER,
        lambda search: start.model_copy(update={"search": search}),
    )
    found = {"genome": genome, "search": search, "result": strategy.result(search.state)}
    return EvolvedFront.model_validate(dict(start) | found)


def _strategy(genome: Any, judge: TableJudge, settings: Settings, experts: int) -> Strategy[Any]:
    breeder = (
        rules.with_repair(coverage_of(rules.vocabulary, judge.contexts.values).pruned)
        if (rules := as_rules(genome))
        else genome
    )
    if settings.strategy == CUSTOM:
        return own_strategy(settings.given["strategy"], breeder, settings.population)
    if settings.strategy == "alf":
        return Alf(genome, AlfSettings(population=settings.population, growth=1.0))
    nsga2 = Nsga2(breeder, settings.population)
    if settings.paper:
        nsga2 = replace(nsga2, breeding_share=0.2, mate_nearby=False, patience=None)
    return Rhea(nsga2, np.arange(experts))


def _founded(
    genome: Any, judge: TableJudge, models: FittedModels, settings: Settings, experts: Sequence[Consulted]
) -> tuple[Founders, Array]:
    """The founders and the best constant actions. Networks are seeded as dense ones, whichever their genome."""
    harness, rng, rules = models.harness, np.random.default_rng(settings.seed), as_rules(genome)
    if experts and settings.genome == CUSTOM:
        raise InputError(
            "Experts cannot be distilled into a genome of your own. Choose dense, graph or rules."
        )
    with step("Seeding the first population"):
        menu = try_constants(judge, models.data.rows.actions, np.random.default_rng(MODEL_SEED))
        constants = best_constants(judge, menu)
        if settings.paper or settings.genome == CUSTOM:
            count = max(1, settings.population - len(experts))
            founders = Founders(genome.create(count, rng), ("random",) * count)
        elif not harness.encoder.visible:
            steady = genome.constant(harness.space.outputs_for(constants[:, :, None])[:, :, 0])
            founders = Founders(steady, ("constant",) * len(constants))
        elif rules:
            founders = seeded_rules(rules, judge, menu, constants, rng)
        else:
            usual = models.learned.propensity.propensities(harness.space, judge.contexts).usual()
            seeded, origins = seeded_networks(_dense(models, settings), judge, menu, constants, usual, rng)
            founders = Founders(genome.from_layers(*layers(seeded)), origins)
    if experts:
        with step("Distilling the experts"):
            if rules:
                distilled = expert_rules(rules, experts, rng)
            else:
                distilled = genome.from_layers(
                    *layers(expert_networks(_dense(models, settings), judge, experts, rng))
                )
        origins = (*(expert.origin for expert in experts), *founders.origins)
        founders = Founders(genome.join([distilled, founders.population]), origins)
    return founders, constants


def _dense(models: FittedModels, settings: Settings) -> DenseGenome:
    encoder, space = models.harness.encoder, models.harness.space
    units = 32 if settings.paper or len(space.actions) == 1 else 48
    return DenseGenome(inputs=encoder.inputs, outputs=space.outputs, units=units, operators=settings.preset)


def _genome(models: FittedModels, settings: Settings) -> AnyGenome:
    encoder, space = models.harness.encoder, models.harness.space
    if settings.genome == CUSTOM:
        return own_genome(settings.given["genome"], encoder.inputs, space.outputs)
    if settings.genome == "rules":
        vocabulary = table_vocabulary(encoder, space, models.contexts.values[:SEARCH_ROWS], encoder.hidden)
        return RulesGenome(vocabulary=vocabulary, most=settings.conditions)
    if settings.genome == "graph":
        return GraphGenome(inputs=encoder.inputs, outputs=space.outputs, networks=1)
    return _dense(models, settings)
