"""The options of a search on a task, and the genome and strategy that they come to."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from evopolicy.errors import InputError
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.graph.layout import MOST_NETWORKS
from evopolicy.genomes.graph.mutation import Mutations
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.judges.episodes import random_play
from evopolicy.judges.task import TaskJudge
from evopolicy.policies.rule_columns import with_cuts
from evopolicy.policies.task_rules import task_vocabulary, unscaled
from evopolicy.search.alf import Alf
from evopolicy.search.loop import Search, start_search
from evopolicy.search.maes import WeightSearch
from evopolicy.search.nsga2 import Nsga2
from evopolicy.search.parts import Genome, Strategy
from evopolicy.search.settings import (
    Between,
    GenomeChoice,
    StrategyChoice,
    checked,
    name_parts,
    one_of,
    own_genome,
    own_strategy,
)
from evopolicy.search.species import PAPER, AlfSettings
from evopolicy.search.target import Confirming
from evopolicy.tasks.builtin import paper_ensemble
from evopolicy.tasks.catalog import OpenedTask
from evopolicy.tasks.coding import Coding

MECHANISMS = {"layer-bias": "layer_bias", "living-neuron": "living", "gates": "gates"}
MOST_POPULATION, MOST_LINKS = 1_000_000, 200_000_000
_PAPER_MUTATIONS = Mutations(prune=False, varied=False, crossover=1.0, weight_limit=8.0)
_RULE_LAGS = 1  # for a task that needs memory: one step back gives every velocity
_BAG, _DENSE_UNITS = 3, 8
_GRAPH_OPTIONS = ("preset", "mutations", "alpha", "beta", "ensemble", "networks", "recurrent", "hidden")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `evolve` and `Evolution` take beside the task and the budget. None leaves it to the preset."""

    preset: Literal["default", "paper"] = "default"
    mutations: str = "adaptive"  # "random", or some of MECHANISMS with commas between
    alpha: Annotated[float, Between(0, 10)] = 1.0
    beta: Annotated[float, Between(0, 10)] = 1.0
    population: Annotated[int | None, Between(4, MOST_POPULATION)] = None
    fixed_population: bool = False
    ensemble: Literal["none", "outputs", "bagging"] | None = None
    networks: Annotated[int | None, Between(1, MOST_NETWORKS - 1)] = None
    recurrent: bool | None = None
    hidden: Annotated[int | None, Between(0, 10_000)] = None
    minimize_size: bool = False

    def __post_init__(self) -> None:
        vars(self).update(checked(Options, vars(self)))

    @property
    def is_paper(self) -> bool:
        return self.preset == "paper"

    @property
    def size(self) -> int:
        """Of the first generation."""
        return self.population or (PAPER if self.is_paper else AlfSettings()).population

    def _mutations(self) -> Mutations:
        known = ("random", "adaptive", *MECHANISMS)
        words = {one_of("kind of mutations", word, known) for word in self.mutations.split(",")}
        switches: dict[str, Any] = {on: bool({name, "adaptive"} & words) for name, on in MECHANISMS.items()}
        base = _PAPER_MUTATIONS if self.is_paper else Mutations()
        return base._replace(alpha=self.alpha, beta=self.beta, **switches)

    def genome(self, inputs: int, outputs: int, memory: bool | None, task: str = "") -> GraphGenome:
        ensemble = self.ensemble or (paper_ensemble(task) if self.is_paper else "none")
        usual = {"none": 1, "outputs": min(outputs, MOST_NETWORKS - 1), "bagging": _BAG}[ensemble]
        networks = self.networks or usual
        if ensemble == "none" and networks > 1:
            raise InputError("--networks needs --ensemble outputs or --ensemble bagging.")
        if ensemble == "outputs" and networks > outputs:
            raise InputError(
                f"--networks is {networks}, but the task has only {outputs} outputs to share out."
            )
        return GraphGenome(
            inputs=inputs,
            outputs=outputs,
            recurrent=memory is not False if self.recurrent is None else self.recurrent,
            ensemble="bagging" if ensemble == "bagging" else "outputs",
            networks=networks,
            mutations=self._mutations(),
        )

    def settings(self, genome: GraphGenome, memory: bool | None) -> AlfSettings:
        base = PAPER if self.is_paper else AlfSettings()
        feedback = genome.recurrent and bool(memory or self.recurrent) and not self.is_paper
        size, hidden = self.size, self.hidden or 0
        links = size * (genome.voters * genome.outputs + genome.networks * hidden) * (genome.inputs + hidden)
        if links > MOST_LINKS:
            raise InputError(
                f"The first generation would hold about {links:,} links, and the limit is {MOST_LINKS:,}. "
                "Lower --population or --hidden."
            )
        room = min(MOST_LINKS / links, MOST_POPULATION / size)
        growth = 1.0 if self.fixed_population else min(base.growth, room)
        changes = {"population": size, "growth": growth, "feedback": feedback, "hidden": hidden}
        return base.model_copy(update=changes)

    def alf(self, coding: Coding, target: float | None) -> Alf:
        """For evaluations that the caller runs, which are not known to need memory."""
        genome = self.genome(coding.inputs, coding.outputs, memory=False)
        return Alf(genome, self.settings(genome, memory=False), target)


class Parts:
    """The genome and the strategy that were asked for. Each is built once the task is known."""

    def __init__(self, options: Options, genome: GenomeChoice, strategy: StrategyChoice) -> None:
        self.options, self.genome, self.strategy = options, genome, strategy
        self.kind, self.method = name_parts("task", genome, strategy)
        if self.method == "maes" and options.minimize_size:
            if strategy is not None:
                raise InputError("--minimize-size needs a front, which the strategy 'maes' does not keep.")
            self.method = "nsga2"
        for name in () if self.kind == "graph" else _GRAPH_OPTIONS:
            if getattr(options, name) != getattr(Options, name) and (name, self.kind) != ("hidden", "dense"):
                raise InputError(f"--{name} is for a graph genome, not for a {self.kind} one.")

    def genome_for(self, task: OpenedTask, coding: Coding, seed: int) -> tuple[Genome, Coding]:
        """With the coding that its policies read, since rules take observations unscaled."""
        kind, inputs, outputs = self.kind, coding.inputs, coding.outputs
        if kind == "graph":
            return self.options.genome(inputs, outputs, task.memory, task.name), coding
        if kind == "dense":
            units = self.options.hidden or _DENSE_UNITS
            return DenseGenome(inputs=inputs, outputs=outputs, units=units), coding
        if kind == "rules":
            return rules_genome(task, coding, seed)
        return own_genome(self.genome, inputs, outputs), coding

    def strategy_for(
        self, judge: TaskJudge, seed: int
    ) -> tuple[Alf | Confirming, Search[Any], AlfSettings | None]:
        """With the start of its search, and its settings if it is ALF."""
        kind, method, size = self.kind, self.method, self.options.size
        genome: Any = judge.genome
        settings = self.options.settings(genome, judge.task.memory) if kind == "graph" else None
        if settings and method == "alf":
            alf = Alf(genome, settings, judge.task.target, judge.confirm)
            alf.load_kernels()
            return alf, start_search(alf, {}, seed), settings
        strategy: Strategy[Any]
        if method == "nsga2":  # under noise, a front that stands still has not converged
            strategy = Nsga2(genome, size, mate_nearby=self.options.minimize_size, patience=None)
        elif method == "maes":
            strategy = WeightSearch(genome, size)
        else:
            strategy = own_strategy(self.strategy, genome, size)
        shape = (settings.hidden, settings.feedback) if settings else ()
        founders = genome.create(size, np.random.default_rng(seed), *shape)
        confirming = Confirming(strategy, genome, judge.task.target, judge.confirm)
        return confirming, start_search(confirming, founders, seed), None


def rules_genome(task: OpenedTask, coding: Coding, seed: int) -> tuple[RulesGenome, Coding]:
    """A genome of rules for a task, with thresholds from random play, and the coding that rules need."""
    vocabulary = task_vocabulary(task.name, coding, _RULE_LAGS if task.memory else 0)
    if task.make:
        seen = np.array(random_play(task, coding.observations, seed)[0].observations, float).T
    else:
        seen = np.tile(np.linspace(-1, 1, 21), (coding.inputs, 1))  # a fitness function shows no inputs
    columns = tuple(map(with_cuts, vocabulary.columns, seen, strict=False))
    return RulesGenome(vocabulary=vocabulary.model_copy(update={"columns": columns})), unscaled(coding)
