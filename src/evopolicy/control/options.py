"""The options of a search on a task, and the genome and settings that they come to."""

from dataclasses import dataclass, fields
from typing import Any

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.graph.layout import MOST_NETWORKS
from evopolicy.genomes.graph.mutation import Mutations
from evopolicy.search.alf_parts import PAPER, Settings

MECHANISMS = {"layer-bias": "layer_bias", "living-neuron": "living", "gates": "gates"}
MOST_POPULATION, MOST_LINKS = 1_000_000, 200_000_000
_PAPER_MUTATIONS = Mutations(prune=False, varied=False, crossover=1.0, weight_limit=8.0)
_PAPER_ENSEMBLES = {"dpnv": "bagging", "snake": "outputs", "castle": "outputs"}
_BAG = 3


def _one_of(option: str, value: str, known: tuple[str, ...]) -> str:
    if (word := value.strip().casefold()) not in known:
        raise unknown(option, value, known)
    return word


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `evolve` and `Evolution` take beside the task and the budget. None leaves it to the preset."""

    preset: str = "default"  # or "paper"
    mutations: str = "adaptive"  # "random", or some of MECHANISMS with commas between
    alpha: float = 1.0
    beta: float = 1.0
    population: int | None = None
    fixed_population: bool = False
    ensemble: str | None = None  # "none", "outputs" or "bagging"
    networks: int | None = None
    recurrent: bool | None = None
    hidden: int | None = None
    minimize_size: bool = False

    @staticmethod
    def of(options: dict[str, Any]) -> "Options":
        known = [field.name for field in fields(Options)]
        for name in options.keys() - known:
            raise unknown("option", name, known)
        return Options(**options)

    def __post_init__(self) -> None:
        check_range("--alpha", self.alpha, 0, 10)
        check_range("--beta", self.beta, 0, 10)
        check_range("--population", self.population, 4, MOST_POPULATION)
        check_range("--networks", self.networks, 1, MOST_NETWORKS - 1)
        check_range("--hidden", self.hidden, 0, 10_000)

    @property
    def is_paper(self) -> bool:
        return _one_of("preset", self.preset, ("default", "paper")) == "paper"

    def _mutations(self) -> Mutations:
        words = {
            _one_of("kind of mutations", word, ("random", "adaptive", *MECHANISMS))
            for word in self.mutations.split(",")
        }
        switches = {field: bool({name, "adaptive"} & words) for name, field in MECHANISMS.items()}
        base = _PAPER_MUTATIONS if self.is_paper else Mutations()
        return base.model_copy(update=switches | {"alpha": float(self.alpha), "beta": float(self.beta)})

    def genome(self, inputs: int, outputs: int, memory: bool | None, task: str = "") -> GraphGenome:
        usual = _PAPER_ENSEMBLES.get(task, "none") if self.is_paper else "none"
        ensemble = _one_of("ensemble", self.ensemble or usual, ("none", "outputs", "bagging"))
        networks = (
            self.networks
            or {"none": 1, "outputs": min(outputs, MOST_NETWORKS - 1), "bagging": _BAG}[ensemble]
        )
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

    def settings(self, genome: GraphGenome, memory: bool | None) -> Settings:
        base = PAPER if self.is_paper else Settings()
        feedback = genome.recurrent and bool(memory or self.recurrent) and not self.is_paper
        changes: dict[str, Any] = {
            "population": self.population or base.population,
            "growth": 1.0 if self.fixed_population else base.growth,
            "feedback": feedback,
            "hidden": self.hidden or 0,
        }
        units = genome.voters * genome.outputs + genome.networks * changes["hidden"]
        links = changes["population"] * units * (genome.inputs + changes["hidden"])
        if links > MOST_LINKS:
            raise InputError(
                f"The first generation would hold about {links:,} links, and the limit is {MOST_LINKS:,}. "
                "Lower --population or --hidden."
            )
        changes["growth"] = max(
            1.0, min(changes["growth"], MOST_LINKS / links, MOST_POPULATION / changes["population"])
        )
        return base.model_copy(update=changes)
