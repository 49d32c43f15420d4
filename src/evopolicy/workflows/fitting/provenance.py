"""How a run came about."""

from evopolicy.runs.record import Record
from evopolicy.tables.roles import Roles
from evopolicy.workflows.fitting.evolution import Evolution
from evopolicy.workflows.fitting.settings import Settings


class Provenance(Record):
    roles: Roles
    settings: Settings
    evolution: Evolution  # with the whole lineage
