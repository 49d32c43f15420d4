"""A genome as a field of a record. A run never holds code, so of a user's genome it keeps only the name."""

from typing import Annotated, Literal, NoReturn, final

from pydantic import Field, GetPydanticSchema, ValidatorFunctionWrapHandler, WrapSerializer, WrapValidator

from evopolicy.errors import InputError
from evopolicy.genomes.dense import DenseGenome
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.runs.record import Record
from evopolicy.search.parts import Genome


@final
class AbsentGenome(Record):
    """Stands in for a user's genome in a run that was read from its folder."""

    kind: Literal["custom"] = "custom"
    name: str
    inputs: int
    outputs: int
    recurrent: bool

    def _refuse(self, *arguments: object) -> NoReturn:
        raise InputError(
            f"The genome {self.name} is your own code, which a run never holds. Give it again: "
            "run.policies.with_genome(genome)."
        )

    create = breed = act = count = take = join = sizes = weights = reweighted = _refuse
    graphs, check = Genome.graphs, Genome.check


_Saved = DenseGenome | GraphGenome | RulesGenome | AbsentGenome


def _validate(value: object, read: ValidatorFunctionWrapHandler) -> object:
    return value if hasattr(value, "act") else read(value)


def saved_form(genome: Genome) -> _Saved:
    if isinstance(genome, _Saved):
        return genome
    return AbsentGenome(
        name=type(genome).__name__, inputs=genome.inputs, outputs=genome.outputs, recurrent=genome.recurrent
    )


type AnyGenome = Annotated[
    Genome,
    GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[_Saved, Field(discriminator="kind")])),
    WrapValidator(_validate),
    WrapSerializer(lambda genome, write: write(saved_form(genome))),
]
