"""How a run came about."""

from evopolicy.runs.record import Arrays, Record
from evopolicy.spaces import Reading
from evopolicy.tables.roles import Roles
from evopolicy.workflows.fitting.evolution import Evolution
from evopolicy.workflows.fitting.settings import Settings
from evopolicy.workflows.ruling.result import Rules
from evopolicy.workflows.ruling.sample import Sample


class Provenance(Record):
    roles: Roles
    settings: Settings
    evolution: Evolution  # with the whole lineage
    readings: dict[str, Reading] = {}  # noqa: RUF012  (of the context and action columns)
    sample: Sample | None = None
    rules: Rules | None = None  # for the recommended policy, or the network that they stand in for
    experts: Arrays = {}  # noqa: RUF012  (by name, their actions on the sample)
