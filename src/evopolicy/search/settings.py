"""Checking what a user chose: a record's settings, and which genome goes with which judge and strategy."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from evopolicy.errors import InputError, check_range, listed, unknown
from evopolicy.search.parts import Genome, Strategy

type GenomeChoice = str | Genome | Callable[[int, int], Genome]  # called with inputs and outputs
type StrategyChoice = str | Callable[[Genome, int], Strategy[Any]] | None  # with the population's size

CUSTOM = "custom"  # the name of a part of the user's own, which goes with any other
# By judge and genome, the default first. ALF needs links that grow. MA-ES follows one objective and no
# limits, and never changes a structure, which is most of what rules are.
STRATEGIES = {
    "table": {"dense": ("nsga2",), "graph": ("nsga2", "alf"), "rules": ("nsga2",), CUSTOM: ("nsga2",)},
    "task": {
        "dense": ("maes", "nsga2"),
        "graph": ("alf", "maes", "nsga2"),
        "rules": ("nsga2",),
        CUSTOM: ("nsga2", "maes"),
    },
}


class Between(NamedTuple):
    """A setting's range, as in `Annotated[int, Between(1, 8)]`."""

    low: float
    high: float


def checked(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings for the fields of `kind`, each within its `Between` or spelled as one word of its `Literal`."""
    settings, hints = dict(given), kind.__annotations__
    for name, value in given.items():
        if name not in hints:
            raise unknown("option", name, hints)
        for rule in (hints[name], *get_args(hints[name])) if value is not None else ():
            if isinstance(rule, Between):
                check_range(f"--{name}", value, *rule)
            elif get_origin(rule) is Literal:
                settings[name] = one_of(name, value, get_args(rule))
    return settings


def one_of(what: str, given: str, known: tuple[str, ...]) -> str:
    if (word := str(given).strip().casefold().replace("_", "-")) not in known:
        raise unknown(what, str(given), known)
    return word


def name_parts(judge: str, genome: GenomeChoice, strategy: StrategyChoice) -> tuple[str, str]:
    """The names of a genome and a strategy, if they go together on a "table" or a "task"."""
    genome = one_of("genome", genome, ("dense", "graph", "rules")) if isinstance(genome, str) else CUSTOM
    allowed = STRATEGIES[judge][genome]
    if not isinstance(strategy, str):
        return genome, allowed[0] if strategy is None else CUSTOM
    if (strategy := one_of("strategy", strategy, ("alf", "maes", "nsga2"))) not in allowed:
        raise InputError(
            f"The strategy {strategy!r} cannot evolve a {genome} genome on a {judge}. Choose from {listed(allowed)}."
        )
    return genome, strategy


def own_genome(given: Any, inputs: int, outputs: int) -> Genome:
    genome: Genome = given(inputs, outputs) if callable(given) else given
    _check_contract("genome", genome, Genome)
    if (genome.inputs, genome.outputs) != (inputs, outputs):
        raise InputError(
            f"The genome has {genome.inputs} inputs and {genome.outputs} outputs, but needs {inputs} and "
            f"{outputs}. Give its class, which is then called with those two numbers."
        )
    return genome


def own_strategy(given: Any, genome: Genome, size: int) -> Strategy[Any]:
    if not callable(given):
        raise InputError(
            "Give the strategy's name, or its class, which is called with the genome and the population's size."
        )
    strategy: Strategy[Any] = given(genome, size)
    _check_contract("strategy", strategy, Strategy)
    return strategy


def _check_contract(what: str, part: object, contract: type) -> None:
    if missing := [name for name in vars(contract) if name[0] != "_" and not hasattr(part, name)]:
        raise InputError(
            f"The {what} {type(part).__name__} lacks {listed(missing)}. See evopolicy.{contract.__name__}."
        )
